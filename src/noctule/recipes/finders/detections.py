"""Turning candidates' scores into outlined lesions, and choosing the thresholds for that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from noctule.features.lesions.image import NormalisedImage, UprightImage
from noctule.features.lesions.spots import suppress_neighbours
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import longest_diameter, number_lesions, split_by
from noctule.validation.matching import reaching, tally

MAX_REJECTED = 50  # rejected candidates that are listed for each scan, for the FROC curve
SAME_SPOT_MM = 4.0  # candidates closer than this are taken for one lesion
SPOT_RADIUS_MM = 5.0  # a microbleed is at most 10 mm wide
MARGIN = 0.0  # the threshold if no held-out patient gives evidence for another one
NEAR_BEST_F1 = 0.95  # thresholds that reach this share of the best F1 count as equally good
NEAR_BEST_DICE = 1e-3  # and so do those whose mean Dice is this close to the best


@dataclass(frozen=True, eq=False)
class Detections:
    """A scan's detections and its best rejected candidates, from the highest score down.

    Attributes:
        points: (n, 3), each one's best-scoring voxel in the image.
        sizes, diameters: in voxels, and the longest in the unit of the image's spacing.
        labels: the class of each of the image's voxels, from 1, or 0 outside the detections.
        stages: how many candidates each stage left.
    """

    points: Array
    scores: Array
    sizes: Array
    diameters: Array
    detected: Array
    labels: Array
    stages: dict[str, int]


def separate_spots(points: Array, scores: Array, spacing: Array) -> Array:
    """Return the indices of the candidates that score higher than their neighbours, best first."""
    order = np.argsort(-scores, kind="stable")
    return np.asarray(
        order[suppress_neighbours(points[order] * spacing, max(SAME_SPOT_MM, spacing[0]) + 0.01)]
    )


def detect_spots(
    image: NormalisedImage, points: Array, scores: Array, threshold: float, sign: float
) -> Detections:
    """Take each separate candidate as a lesion, and outline it at half of its contrast."""
    order = separate_spots(points, scores, image.spacing)
    stages = {"candidates": len(points), "separate": len(order)}
    order = order[: np.count_nonzero(scores[order] >= threshold) + MAX_REJECTED]
    values, detected = image.values.numpy(), scores[order] >= threshold
    mask, sizes, diameters = np.zeros(values.shape, bool), [], []
    for point, counts in zip(points[order], detected, strict=True):
        box, offsets = image.around(point, SPOT_RADIUS_MM)
        near, centre = sign * values[box], tuple(point - [side.start for side in box])
        half = min(near[centre], (near[centre] + np.median(near[centre[0]])) / 2)
        within = sum(each**2 for each in offsets) <= SPOT_RADIUS_MM**2
        parts = ndimage.label((near >= half) & within)[0]
        outline = (parts == parts[centre]) & ~mask[box]
        sizes.append(outline.sum())
        diameters.append(longest_diameter(np.argwhere(outline), image.spacing))
        mask[box] |= outline & counts
    measures = np.array(sizes, int), np.array(diameters)
    return Detections(
        points[order], scores[order], *measures, detected, mask.view(np.uint8), stages
    )


def detect_regions(
    image: UprightImage, points: Array, scores: Array, outline: float, threshold: float
) -> Detections:
    """Connect the voxels that reach `outline`, and keep regions whose peak reaches `threshold`."""
    order, numbers, sizes = connected_regions(image.shape, points, scores, outline)
    first = np.sort(np.unique(numbers, return_index=True)[1])
    first = first[: np.count_nonzero(scores[order[first]] >= threshold) + MAX_REJECTED]
    peaks, mask = order[first], np.zeros(image.shape, np.uint8)
    detected = scores[peaks] >= threshold
    mask[tuple(points[order[np.isin(numbers, numbers[first[detected]])]].T)] = 1
    stages = {
        "candidates": len(points),
        "likely_voxels": len(order),
        "separate": int(np.count_nonzero(sizes)),
    }
    regions, listed = split_by(numbers, points[order]), numbers[first].tolist()
    diameters = np.array([longest_diameter(regions[number], image.spacing) for number in listed])
    return Detections(
        points[peaks], scores[peaks], sizes[listed], diameters, detected, mask, stages
    )


def connected_regions(
    shape: Sequence[int], points: Array, scores: Array, outline: float
) -> tuple[Array, Array, Array]:
    """Return the candidates that reach `outline` (best first), their regions, and region sizes."""
    order = np.flatnonzero(scores >= outline)
    order = order[np.argsort(-scores[order], kind="stable")]
    mask = np.zeros(shape, bool)
    mask[tuple(points[order].T)] = True
    numbers = number_lesions(mask)[0][tuple(points[order].T)]
    return order, numbers, np.bincount(numbers)


def best_f1_threshold(scans: Sequence[tuple[Array, Array]], lesions: int) -> float:
    """Return the threshold with the best F1, given each scan's out-of-fold (matches, scores).

    With few lesions the F1 curve is jagged, so this is the middle of the nearly best thresholds.
    """
    hits = np.concatenate([scores[matches > 0] for matches, scores in scans])
    if not len(hits):
        return MARGIN
    thresholds = np.linspace(np.quantile(hits, 0.02) - 1, hits.max(), 400)
    found, false = np.sum([tally(matches, scores, thresholds) for matches, scores in scans], axis=0)
    f1 = 2 * found / (found + false + lesions)
    return float(np.median(thresholds[f1 >= NEAR_BEST_F1 * f1.max()]))


def best_dice_threshold(scans: Sequence[tuple[Array, Array, int]], thresholds: Array) -> float:
    """Return the threshold with the best mean Dice.

    Each scan gives its candidates' scores, a mark on those inside a lesion, and its number of true
    voxels. A scan without lesions scores 1 if it is left empty, and less for each false voxel.
    """
    total = np.zeros(len(thresholds))
    for scores, inside, voxels in scans:
        hits, false = reaching(scores[inside], thresholds), reaching(scores[~inside], thresholds)
        total += (2 * hits + 1) / (hits + false + voxels + 1)
    return float(np.median(thresholds[total >= total.max() - NEAR_BEST_DICE * len(scans)]))
