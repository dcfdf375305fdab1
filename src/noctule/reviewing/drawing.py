"""The voxels that a reader means by a click or by a stroke of the brush."""

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from noctule.foundation.types import Array

REACHES_MM = (5.0, 15.0, 45.0)  # a lesion is tried as small first
SHARES = (0.5, 0.7)  # of a lesion's contrast; the higher one may part it from a vessel


def grow(values: Array, seed: Array, spacing: Array, sign: float | None) -> Array:
    """Return the voxels (n, 3) around `seed` that have at least half of its contrast.

    `sign` is -1 for dark lesions and 1 for bright ones. Without it, the surroundings decide. If no
    closed outline is found, only the seed and its closest likes are returned.
    """
    attempts = []
    for reach in REACHES_MM:
        steps = np.ceil(max(reach, 3 * spacing.min()) / spacing).astype(int)
        start, stop = np.maximum(seed - steps, 0), np.minimum(seed + steps + 1, values.shape)
        box, centre = tuple(map(slice, start, stop, strict=True)), tuple(seed - start)
        near = values[box] - np.median(values[box])
        near *= sign or np.sign(near[centre])
        beside = tuple(slice(max(0, at - 1), at + 2) for at in centre)
        for share in SHARES if near[centre] > 0 else ():
            parts = ndimage.label(near >= min(near[centre], share * near[beside].max()))[0]
            attempts.append(voxels := np.argwhere(parts == parts[centre]) + start)
            if (abs(voxels - seed) < steps).all():
                return np.asarray(voxels)
    closest = attempts[0] if attempts else seed[None]
    return np.asarray(closest[np.linalg.norm(closest - seed, axis=1) < 2])


def stroke(points: Array, axis: int, radius: float, spacing: Array, shape: Array) -> Array:
    """Return the voxels (n, 3) within `radius` mm of a line through points in one slice."""
    lengths = np.r_[0, np.linalg.norm(np.diff(points, axis=0), axis=1).cumsum()]
    along = np.linspace(0, lengths[-1], int(3 * lengths[-1]) + 1)
    line = np.stack([np.interp(along, lengths, each) for each in points.T], axis=1)
    reach = np.where(np.arange(3) == axis, 0, radius / spacing)
    start = np.maximum((line.min(0) - reach).round(), 0).astype(int)
    stop = np.minimum((line.max(0) + reach).round() + 1, shape).astype(int)
    box = np.argwhere(np.ones((stop - start).clip(min=0), bool)) + start
    distances = KDTree(line * spacing).query(box * spacing, distance_upper_bound=radius + 1e-6)[0]
    # Even the finest brush marks the voxels that it passes through.
    crossed = line.round().astype(int)
    crossed = crossed[((crossed >= 0) & (crossed < shape)).all(1)]
    return np.unique(np.concatenate([box[np.isfinite(distances)], crossed]), axis=0)
