"""The reference lesions of a mask, and matching detections to them."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from noctule.foundation.types import Array
from noctule.scans.masks.lesions import number_lesions

TOLERANCE_MM = 3.0  # about one thick slice, or the radius of a typical microbleed


@dataclass(frozen=True, eq=False)
class Reference:
    """The marked `voxels`, (n, 3), and the `numbers` of their 26-connected lesions, from 1."""

    voxels: Array
    numbers: Array
    spacing: Array

    @classmethod
    def of(cls, mask: Array, spacing: Array) -> Reference:
        """Find the lesions of a 3D mask."""
        return cls(np.argwhere(mask), number_lesions(mask)[0][mask], spacing)

    @property
    def count(self) -> int:
        return int(self.numbers.max(initial=0))

    def contains(self, points: Array) -> Array:
        """Mark those of the (n, 3) voxels that are part of a lesion."""
        return np.asarray(self.match(points, 0) > 0)

    def match(self, points: Array, within: float = TOLERANCE_MM) -> Array:
        """Return the nearest lesion within this many mm of each of (n, 3) voxels, or 0."""
        tree = KDTree(self.voxels * self.spacing)
        _, nearest = tree.query(points * self.spacing, distance_upper_bound=within + 1e-4)
        return np.asarray(np.pad(self.numbers, (0, 1))[nearest])


def tally(matches: Array, scores: Array, thresholds: Array) -> tuple[Array, Array]:
    """Count the lesions found and the false positives at each threshold. Extra hits are ignored."""
    best = np.full(matches.max(initial=0) + 1, -np.inf)
    np.maximum.at(best, matches, scores)
    return reaching(best[1:], thresholds), reaching(scores[matches == 0], thresholds)


def reaching(scores: Array, thresholds: Array) -> Array:
    """Count the scores that reach each threshold."""
    return len(scores) - np.searchsorted(np.sort(scores), thresholds)
