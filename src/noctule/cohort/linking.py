"""Group rows into connected components."""

from collections.abc import Hashable, Iterable, Iterator

import numpy as np

from noctule.foundation.types import Array

Link = tuple[int, int]


class DisjointSets:
    """A union-find structure over row numbers."""

    def __init__(self, count: int, links: Iterable[Link] = ()) -> None:
        self.parent = list(range(count))
        for link in links:
            self.join(*link)

    def root(self, row: int) -> int:
        """Return the first row of the set that contains this row."""
        while self.parent[row] != row:
            self.parent[row] = row = self.parent[self.parent[row]]
        return row

    def join(self, one: int, other: int) -> None:
        low, high = sorted((self.root(one), self.root(other)))
        self.parent[high] = low

    def with_links(self, links: Iterable[Link]) -> DisjointSets:
        """Return a copy of the sets with these links added."""
        return DisjointSets(len(self.parent), [*enumerate(self.parent), *links])

    def count(self) -> int:
        return sum(row == parent for row, parent in enumerate(self.parent))

    def numbers(self) -> Array:
        """Return each row's set number, counted from 0 in order of first appearance."""
        roots = [self.root(row) for row in range(len(self.parent))]
        return np.unique(roots, return_inverse=True)[1]


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[Link]:
    """Link each row to the first row with the same key. Rows with an empty key are skipped."""
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key and first.setdefault(key, row) != row:
            yield first[key], row
