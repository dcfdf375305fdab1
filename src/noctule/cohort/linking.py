"""Joining rows into connected sets."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from noctule.foundation.types import Array

Link = tuple[int, int]


class Sets:
    """Disjoint sets of rows."""

    def __init__(self, count: int, links: Iterable[Link] = ()) -> None:
        self.parent = list(range(count))
        for link in links:
            self.join(*link)

    def root(self, row: int) -> int:
        """The first row of this row's set."""
        while self.parent[row] != row:
            self.parent[row] = row = self.parent[self.parent[row]]
        return row

    def join(self, one: int, other: int) -> None:
        """Merge the sets of two rows."""
        low, high = sorted((self.root(one), self.root(other)))
        self.parent[high] = low

    def joined(self, links: Iterable[Link]) -> "Sets":
        """New sets, with these links too."""
        return Sets(len(self.parent), [*enumerate(self.parent), *links])

    def count(self) -> int:
        """How many sets there are."""
        return sum(row == parent for row, parent in enumerate(self.parent))

    def numbers(self) -> Array:
        """Each row's set, numbered from 0 in order of first appearance."""
        roots = [self.root(row) for row in range(len(self.parent))]
        return np.unique(roots, return_inverse=True)[1]


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[Link]:
    """Link each row to the first row with the same key. Empty keys link nothing."""
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key and first.setdefault(key, row) != row:
            yield first[key], row
