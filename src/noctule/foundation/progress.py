"""Progress callbacks, through which long jobs report to their caller without printing."""

from collections.abc import Callable, Iterable, Iterator

Progress = Callable[[str, float, float], None]
"""Called with a stage's name, the amount done and the total, from any thread.

If the total is 0, the first argument is a message to show.
"""


def silent(stage: str, done: float, total: float) -> None:
    """Ignore a progress report."""


def tracked[Item](
    items: Iterable[Item], stage: str, total: int, progress: Progress
) -> Iterator[Item]:
    """Yield `items`, reporting each as it arrives."""
    progress(stage, 0, max(total, 1))
    for done, item in enumerate(items, 1):
        progress(stage, done, total)
        yield item
