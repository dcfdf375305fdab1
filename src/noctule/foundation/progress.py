"""How long work tells its caller where it stands, without printing."""

from collections.abc import Callable, Iterable, Iterator

from noctule.foundation.types import Item

Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the amount done and the total, from any thread.

With a total of 0, the name is a message.
"""


def silent(stage: str, done: float, total: float) -> None:
    """The progress callback that shows nothing."""


def tracked(items: Iterable[Item], stage: str, total: int, progress: Progress) -> Iterator[Item]:
    """Yield `items`, reporting each as it arrives."""
    progress(stage, 0, max(total, 1))
    for done, item in enumerate(items, 1):
        progress(stage, done, total)
        yield item
