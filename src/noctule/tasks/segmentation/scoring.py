"""Comparing one scan's outlines with its reference: overlap, surfaces, and each lesion."""

import numpy as np
from scipy.spatial import KDTree

from noctule.foundation.types import Array
from noctule.scans.masks.lesions import (
    box_around,
    central_voxel,
    longest_diameter,
    number_lesions,
    split_by,
    surface_of,
)
from noctule.validation.matching import Reference

HAUSDORFF_PERCENTILE = 95


def compare_outlines(ours: Array, truth: Array, points: Array, spacing: Array) -> dict[str, Array]:
    """Return the fields of a `ScanScore` for two boolean masks, and the detections at `points`."""
    either = ours | truth
    # The margin keeps a lesion in one slice of a volume from passing for a 2D mask.
    box = box_around(either, 1) if either.any() else (slice(0, 1),) * 3
    is_inside, points = truth[tuple(points.T)], points - [side.start for side in box]
    ours, truth = ours[box], truth[box]
    (numbers, count), regions = number_lesions(truth), number_lesions(ours)[0]
    our_edge, true_edge = np.argwhere(surface_of(ours)), np.argwhere(surface_of(truth))
    reference = Reference(true_edge, numbers[tuple(true_edge.T)], spacing)
    matches = reference.match(points)
    matches[is_inside] = numbers[tuple(points[is_inside].T)]
    # Each voxel of an outline that touches a lesion belongs to the nearest lesion.
    owners = np.where(ours, numbers, 0)
    beside = np.isin(regions, regions[ours & truth]) & ~truth
    owners[beside] = reference.match(np.argwhere(beside), np.inf)
    outwards, inwards = (
        _distances(our_edge, true_edge, spacing),
        _distances(true_edge, our_edge, spacing),
    )
    both = np.r_[outwards, inwards]
    edge_owners = np.r_[owners[tuple(our_edge.T)], reference.numbers]

    def totals(owned: Array, weights: Array | None = None) -> Array:
        return np.bincount(owned, weights, minlength=count + 1)[1:]

    hausdorff = np.nan
    if ours.any() and truth.any():
        hausdorff = max(np.percentile(each, HAUSDORFF_PERCENTILE) for each in (outwards, inwards))
    edges = split_by(reference.numbers, true_edge).values()
    by_lesion = [
        [longest_diameter(edge, spacing) for edge in edges],
        totals(numbers[truth]),
        totals(owners[ours]),
        totals(numbers[ours & truth]),
        totals(edge_owners, both) / totals(edge_owners),
    ]
    score = {
        "matches": matches,
        "lesions": count,
        "voxels": np.count_nonzero(ours),
        "true_voxels": np.count_nonzero(truth),
        "overlap": np.count_nonzero(ours & truth),
        "hausdorff": float(hausdorff),
        "surface_distance": both.mean() if np.isfinite(hausdorff) else np.nan,
        "by_lesion": np.array(by_lesion, float).T,
    }
    return {name: np.array(value) for name, value in score.items()}


def compare_class(ours: Array, truth: Array, spacing: Array) -> dict[str, Array]:
    """Score one class. Each of its connected parts is a detection at its most central voxel."""
    parts = split_by(number_lesions(ours)[0][ours], np.argwhere(ours)).values()
    points = np.array([*map(central_voxel, parts)], int).reshape(-1, 3)
    detections = {"scores": np.zeros(len(points)), "detected": np.ones(len(points), bool)}
    return detections | compare_outlines(ours, truth, points, spacing)


def _distances(voxels: Array, others: Array, spacing: Array) -> Array:
    """Return each voxel's distance to the nearest of the others, or infinity if there are none."""
    return np.asarray(KDTree(others * spacing).query(voxels * spacing)[0])
