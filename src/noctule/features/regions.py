"""Finding a region in a square grey image, by multi-scale Retinex and then clustering.

The steps and equation numbers are those of the multiple sclerosis paper. The clustering is
conditional spatial fuzzy c-means (Adhikari et al. 2015) with fuzziness m = 2.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noctule.foundation.types import Array
from noctule.scans.smoothing import gaussian_matrix

FLOOR = 0.05  # added to values in [0, 1], to avoid log 0 and not to magnify background noise
LEVELS = 256
TOLERANCE = 1e-3  # clustering stops when no centre moves by this many grey levels
MAX_ITERATIONS = 1000


def multiscale_retinex(image: Array, radii: Sequence[float]) -> Array:
    """Return log(image) - log(surround) (Eqs. 1 to 3), averaged over `radii` in pixels."""
    lifted = image.astype(np.float32) + FLOOR
    blurs = (gaussian_matrix(len(image), radius / 2**0.5) for radius in radii)
    surround = sum(np.log(blur @ lifted @ blur.T) for blur in blurs) / len(radii)
    return np.asarray(np.log(lifted) - surround)


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Fuzzy clusters, ordered from dark to bright. `memberships` is (clusters, rows, columns)."""

    memberships: Array
    centres: Array

    @property
    def labels(self) -> Array:
        """The most likely cluster of each pixel."""
        return np.asarray(self.memberships.argmax(axis=0))


def spatial_fuzzy_c_means(image: Array, clusters: int, p: float = 2, q: float = 2) -> Segmentation:
    """Cluster a uint8 image. With p = 1 and q = 0 this is plain fuzzy c-means."""
    # The plain centres never depend on the spatial term, so they are iterated on the histogram.
    counts = np.bincount(image.ravel(), minlength=LEVELS)
    levels = np.arange(LEVELS)
    centres = np.linspace(image.min(), image.max(), 2 * clusters + 1)[1::2]
    for _ in range(MAX_ITERATIONS):
        weights = _plain_memberships(levels, centres) ** 2 * counts
        previous, centres = centres, weights @ levels / weights.sum(axis=1)
        if abs(centres - previous).max() < TOLERANCE:
            break
    table = _plain_memberships(levels, centres).astype(np.float32)
    padded = table.take(np.pad(image, 1, mode="edge"), axis=1)
    across = padded[:, :, :-2] + padded[:, :, 1:-1]
    across += padded[:, :, 2:]
    joint = across[:, :-2] + across[:, 1:-1]
    joint += across[:, 2:]
    # z = mu^p (f mu)^q, where f is the window's mean; its factor of 9 cancels below.
    joint **= q
    joint *= (table ** (p + q)).take(image, axis=1)
    joint /= joint.sum(axis=0)
    weights = np.square(joint, out=across[:, :-2]).reshape(clusters, -1)
    centres = weights @ image.ravel().astype(np.float32) / (weights.sum(axis=1) + 1e-30)
    return Segmentation(joint, centres)


def _plain_memberships(levels: Array, centres: Array) -> Array:
    closeness = 1 / ((levels - centres[:, None]) ** 2 + 1e-3)
    return np.asarray(closeness / closeness.sum(axis=0))
