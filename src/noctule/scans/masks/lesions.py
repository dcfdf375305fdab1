"""The connected components (lesions) of a mask, with their outlines and sizes."""

import zlib
from collections.abc import Iterable, Sequence

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import pdist

from noctule.foundation.types import Array

FEW_POINTS = 300  # all their distances take less time than their hull
SMALL_MM = 10.0  # the usual upper size of a microbleed
SMALL_SHARE = 0.9  # of the lesions must be that small; a few may have merged with a neighbour
MAIN_SHARE = 0.9  # of a mask's voxels; the rest may be stray ones
SINGLE_SHARE = 0.97  # of the masks; with more exceptions, second objects are worth finding


def number_lesions(mask: Array) -> tuple[Array, int]:
    """Label the 26-connected lesions from 1. Return the label array and their number."""
    numbers, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return numbers, count


def borders(masks: Array) -> Array:
    """Return the marked pixels of (n, rows, columns) masks that have an unmarked 8-neighbour."""
    padded = np.pad(masks, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    across = padded[:, :, :-2] & padded[:, :, 1:-1] & padded[:, :, 2:]
    return np.asarray(masks & ~(across[:, :-2] & across[:, 1:-1] & across[:, 2:]))


def box_around(mask: Array, margin: int | Array = 0) -> tuple[slice, ...]:
    """Return the bounding box of a mask, enlarged by `margin`. The mask must not be empty."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    margins = np.broadcast_to(margin, mask.ndim).tolist()
    return tuple(slice(max(0, s.start - m), s.stop + m) for s, m in zip(box, margins, strict=True))


def above_half_peak(values: Array) -> Array:
    """Mark the values above half of their own local peak. The background must be 0.

    A global threshold would lose small lesions, because blurring lowers their peaks the most.
    """
    from skimage.morphology import reconstruction

    labels, inside = number_lesions(values > 0)[0], np.zeros(values.shape, bool)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        component = np.where(labels[box] == label, values[box], 0)
        inside[box] |= component > reconstruction(component / 2, component)
    return inside


def surface_of(mask: Array) -> Array:
    """Mark the voxels of a (slices, rows, columns) mask that have an unmarked face neighbour."""
    solid = mask[0] if len(mask) == 1 else mask
    return np.asarray(mask & ~ndimage.binary_erosion(solid))


def split_by(numbers: Array, rows: Array) -> dict[int, Array]:
    """Return the rows that belong to each number."""
    order = np.argsort(numbers, kind="stable")
    distinct, starts = np.unique(numbers[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(rows[order], starts[1:]), strict=False))


def central_voxel(voxels: Array) -> Array:
    """Return the one of (n, 3) voxels that lies nearest to their mean."""
    return np.asarray(voxels[abs(voxels - voxels.mean(0)).sum(1).argmin()])


def longest_diameter(voxels: Array, spacing: Array) -> float:
    """Return the distance between the two farthest of (n, 3) voxels, plus one pixel."""
    points = voxels * spacing
    if len(points) > FEW_POINTS:  # the ends lie on the hull; "QJ" allows a flat one
        points = points[ConvexHull(points, qhull_options="QJ").vertices]
    return float(pdist(points).max(initial=0) + spacing[1:].min()) if len(points) else 0.0


def are_small(diameters: Sequence[float]) -> bool:
    """Return whether nearly all of these lesions are as small as microbleeds."""
    return bool(diameters) and bool(np.quantile(diameters, SMALL_SHARE) <= SMALL_MM)


def is_one_object(sizes: Iterable[Sequence[int]]) -> bool:
    """Return whether masks each hold one object, given the voxels of each one's lesions."""
    is_single = [max(each) >= MAIN_SHARE * sum(each) for each in sizes if len(each)]
    return bool(is_single) and sum(is_single) >= SINGLE_SHARE * len(is_single)


def pack_labels(labels: Array) -> Array:
    """Compress a uint8 array, so that many can be held. The result is a row of bytes."""
    return np.frombuffer(zlib.compress(labels.tobytes(), 1), np.uint8).copy()


def unpack_labels(packed: Array, shape: Sequence[int]) -> Array:
    return np.frombuffer(zlib.decompress(packed.tobytes()), np.uint8).reshape(shape)
