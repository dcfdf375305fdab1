"""Scores of candidates to lesions with outlines, and the thresholds that decide which count."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import strongest_apart
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import number_lesions
from noctule.validation.matching import reaching, tally

MOST_REJECTED = 50
SAME_SPOT_MM = 4.0
SPOT_RADIUS_MM = 5.0
MARGIN = 0.0  # the threshold where held-out patients offer no evidence for another


@dataclass(frozen=True, eq=False)
class Detections:
    """A scan's detections and its best rejected candidates, from the highest score down.

    Attributes:
        points: (n, 3), each one's best-scoring voxel in the image.
        sizes: in voxels.
        mask: the detections' outlines, of the image's shape.
        stages: how many candidates each stage left.
    """

    points: Array
    scores: Array
    sizes: Array
    detected: Array
    mask: Array
    stages: dict[str, int]


def separate_spots(points: Array, scores: Array, spacing: Array) -> Array:
    """The indices of the candidates that outscore their neighbours, best first."""
    order = np.argsort(-scores, kind="stable")
    return np.asarray(
        order[strongest_apart(points[order] * spacing, max(SAME_SPOT_MM, spacing[0]) + 0.01)]
    )


def detect_spots(
    image: NormalisedImage, points: Array, scores: Array, threshold: float, sign: float
) -> Detections:
    """Each separate candidate is a lesion, outlined at half its contrast."""
    order = separate_spots(points, scores, image.spacing)
    stages = {"candidates": len(points), "separate": len(order)}
    order = order[: np.count_nonzero(scores[order] >= threshold) + MOST_REJECTED]
    values, detected = image.values.numpy(), scores[order] >= threshold
    mask, sizes = np.zeros(values.shape, bool), []
    for point, counts in zip(points[order], detected, strict=True):
        box, offsets = image.around(point, SPOT_RADIUS_MM)
        near, centre = sign * values[box], tuple(point - [side.start for side in box])
        half = min(near[centre], (near[centre] + np.median(near[centre[0]])) / 2)
        within = sum(each**2 for each in offsets) <= SPOT_RADIUS_MM**2
        parts = ndimage.label((near >= half) & within)[0]
        outline = (parts == parts[centre]) & ~mask[box]
        sizes.append(outline.sum())
        mask[box] |= outline & counts
    return Detections(points[order], scores[order], np.array(sizes, int), detected, mask, stages)


def detect_regions(
    shape: Sequence[int], points: Array, scores: Array, outline: float, threshold: float
) -> Detections:
    """Connected voxels that score `outline` are a lesion if their best scores `threshold`."""
    order, numbers, sizes = connected_regions(shape, points, scores, outline)
    first = np.sort(np.unique(numbers, return_index=True)[1])
    first = first[: np.count_nonzero(scores[order[first]] >= threshold) + MOST_REJECTED]
    peaks, mask = order[first], np.zeros(shape, bool)
    detected = scores[peaks] >= threshold
    mask[tuple(points[order[np.isin(numbers, numbers[first[detected]])]].T)] = True
    stages = {
        "candidates": len(points),
        "likely_voxels": len(order),
        "separate": int(np.count_nonzero(sizes)),
    }
    return Detections(points[peaks], scores[peaks], sizes[numbers[first]], detected, mask, stages)


def connected_regions(
    shape: Sequence[int], points: Array, scores: Array, outline: float
) -> tuple[Array, Array, Array]:
    """The candidates that score `outline`, best first; their regions; and the regions' sizes."""
    order = np.flatnonzero(scores >= outline)
    order = order[np.argsort(-scores[order], kind="stable")]
    mask = np.zeros(shape, bool)
    mask[tuple(points[order].T)] = True
    numbers = number_lesions(mask)[0][tuple(points[order].T)]
    return order, numbers, np.bincount(numbers)


def best_f1_threshold(scans: Sequence[tuple[Array, Array]], lesions: int) -> float:
    """The threshold for held-out (matches, scores) of each scan.

    With few lesions the F1 curve is jagged, so this is the middle of its near-best stretch.
    """
    hits = np.concatenate([scores[matches > 0] for matches, scores in scans])
    if not len(hits):
        return MARGIN
    thresholds = np.linspace(np.quantile(hits, 0.02) - 1, hits.max(), 400)
    found, false = np.sum([tally(matches, scores, thresholds) for matches, scores in scans], axis=0)
    f1 = 2 * found / (found + false + lesions)
    return float(np.median(thresholds[f1 >= 0.95 * f1.max()]))


def best_dice_threshold(scans: Sequence[tuple[Array, Array, int]], thresholds: Array) -> float:
    """The threshold of best mean Dice, given each scan's (scores, inside a lesion, true voxels).

    A scan without lesions scores 1 if it is left empty, and less for each voxel that is not.
    """
    total = np.zeros(len(thresholds))
    for scores, inside, voxels in scans:
        hits, false = reaching(scores[inside], thresholds), reaching(scores[~inside], thresholds)
        total += (2 * hits + 1) / (hits + false + voxels + 1)
    return float(np.median(thresholds[total >= total.max() - 1e-3 * len(scans)]))
