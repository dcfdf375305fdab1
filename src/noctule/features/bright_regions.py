"""How the MS paper finds lesions in a square grey image, with its equation numbers.

Multi-scale Retinex evens out the brightness, and conditional spatial fuzzy c-means (Adhikari et al.
2015, with m = 2) clusters it. Finding the brain first is our addition.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from noctule.foundation.types import Array
from noctule.scans.views import BACKGROUND_LEVEL, gaussian_matrix

REGION = "Region of interest"
LOG_RATIOS = (-0.2, 0.6)  # black and white; a fixed scale keeps how bright a lesion is
FLOOR = 0.05  # added to values in [0, 1], to avoid log 0 and not to magnify background noise
LEVELS = 256
TOLERANCE = 1e-3  # clustering stops when no centre moves by this many grey levels
MAX_ITERATIONS = 1000
DARKEST_TISSUE = 0.6  # of the median in the image's middle; bone and fluid are darker in FLAIR
THINNEST = 0.02  # half the thickness of the scalp, as a share of the image's side
SMALLEST_PART = 0.1  # of the largest; a low slice cuts the brain into several parts


class Segmentation(NamedTuple):
    """One way to find the region of interest."""

    brain: bool
    retinex_radii: tuple[float, ...]
    clusters: int
    region_clusters: int

    def __str__(self) -> str:
        return (
            f"{'brain' if self.brain else 'whole image'}, radii {list(self.retinex_radii)}, "
            f"{self.region_clusters} of {self.clusters} clusters"
        )


def segment(grey: Array, ways: Sequence[Segmentation], cortex: float) -> list[dict[str, Array]]:
    """Return the uint8 pictures of each way's steps. The ways share the steps that they can.

    `cortex` is the share of the image's side that is peeled off the brain.
    """
    depth = brain_depth(grey) if any(way.brain for way in ways) else np.ones_like(grey)
    inside = {True: depth > cortex, False: np.ones(grey.shape, bool)}

    @cache
    def enhanced(brain: bool, radii: tuple[float, ...]) -> Array:
        pixels = [radius * len(grey) for radius in radii]
        ratios = multiscale_retinex(grey, pixels, depth > 0 if brain else None)
        black, white = LOG_RATIOS if brain else (ratios.min(), ratios.max())
        levels = (255 * (ratios - black) / (white - black or 1)).clip(0, 255)
        return np.asarray(levels.astype(np.uint8) * inside[brain])

    @cache
    def labels(brain: bool, radii: tuple[float, ...], count: int) -> Array:
        return spatial_fuzzy_c_means(enhanced(brain, radii), count, inside=inside[brain]).labels

    def pictures(brain: bool, radii: tuple[float, ...], count: int, kept: int) -> dict[str, Array]:
        levels, clusters = enhanced(brain, radii), labels(brain, radii, count)
        return {
            "Retinex": levels,
            "csFCM clusters": clusters.astype(np.uint8) * (255 // (count - 1)),
            REGION: levels * (clusters >= count - kept),
        }

    return [pictures(*way) for way in ways]


def brain_depth(image: Array) -> Array:
    """Return how deep each pixel of brain tissue lies, as a share of the side. Others get 0.

    The brain is what is left of the tissue once thin parts, such as the scalp, are eroded away.
    """
    side, quarter = len(image), len(image) // 4
    middle = image[quarter:-quarter, quarter:-quarter]
    content = middle[middle > BACKGROUND_LEVEL]
    tissue = image > DARKEST_TISSUE * (np.median(content) if content.size else BACKGROUND_LEVEL)

    def depth(mask: Array) -> Array:
        return np.asarray(ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1] / side)

    thinnest = max(THINNEST, 1 / side)  # less than a pixel would erode nothing
    parts, count = ndimage.label(depth(tissue) > thinnest)
    if not count:
        return np.zeros(image.shape)
    sizes = np.bincount(parts.ravel())
    cores = (parts > 0) & (sizes[parts] >= SMALLEST_PART * sizes[1:].max())
    # Growing twice as far as they were eroded closes the sulci, so depth is from the outer surface.
    closed = ndimage.distance_transform_edt(~cores) <= 2 * thinnest * side
    return np.asarray((depth(ndimage.binary_fill_holes(closed)) - thinnest).clip(min=0) * tissue)


def multiscale_retinex(image: Array, radii: Sequence[float], inside: Array | None = None) -> Array:
    """Return log(image) - log(surround) (Eqs. 1 to 3), averaged over `radii` in pixels.

    Only the pixels marked `inside` count towards a surround.
    """
    lifted = image.astype(np.float32) + FLOOR
    weights = np.ones_like(lifted) if inside is None else inside + np.float32(1e-9)
    blurs = (gaussian_matrix(len(image), radius / 2**0.5) for radius in radii)
    sums = (blur @ np.stack([lifted * weights, weights]) @ blur.T for blur in blurs)
    surround = sum(np.log(total / weight) for total, weight in sums) / len(radii)
    return np.asarray(np.log(lifted) - surround)


@dataclass(frozen=True, eq=False)
class Clusters:
    """Fuzzy clusters, ordered from dark to bright. `memberships` is (clusters, rows, columns)."""

    memberships: Array
    centres: Array

    @property
    def labels(self) -> Array:
        """The most likely cluster of each pixel."""
        return np.asarray(self.memberships.argmax(axis=0))


def spatial_fuzzy_c_means(
    image: Array, clusters: int, p: float = 2, q: float = 2, inside: Array | None = None
) -> Clusters:
    """Cluster a uint8 image. With p = 1 and q = 0 this is plain fuzzy c-means.

    Only the pixels marked `inside` place the centres, unless there are none.
    """
    inside = inside if inside is not None and inside.any() else np.ones(image.shape, bool)
    values = image[inside]
    # The plain centres never depend on the spatial term, so they are iterated on the histogram.
    counts = np.bincount(values, minlength=LEVELS)
    levels = np.arange(LEVELS)
    centres = np.linspace(values.min(), values.max(), 2 * clusters + 1)[1::2]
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
    sums, totals = np.stack([image * inside, inside]).reshape(2, -1).astype(np.float32) @ weights.T
    centres = sums / (totals + 1e-30)
    return Clusters(joint, centres)


def _plain_memberships(levels: Array, centres: Array) -> Array:
    closeness = 1 / ((levels - centres[:, None]) ** 2 + 1e-3)
    return np.asarray(closeness / closeness.sum(axis=0))
