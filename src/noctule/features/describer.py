"""The interface between a recipe and feature extraction."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor

Features = Mapping[str, Tensor]
"""One scan's named arrays, on the CPU. The first axis of each counts the scan's views."""


@dataclass(frozen=True)
class Describer:
    """Turns uint8 images, (n, 3, size, size), into named arrays with a row for each.

    `key` names everything but the images that shapes the result; None means "do not cache".
    """

    describe: Callable[[Tensor], Features]
    key: str | None = None


PIXELS = Describer(lambda images: {"images": images})
"""For recipes that train a network on the images themselves."""
