"""Bringing a case's further scan onto the grid of its first one, in world space."""

import numpy as np
from scipy import ndimage

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.scan import Scan

MIN_OVERLAP = 0.5  # of the smaller field of view
PROBES = 12  # along each axis, to measure the overlap
TOLERANCE = 1e-3  # in voxels


def grid_mapping(scan: Scan, first: Scan) -> Array:
    """Return the (4, 4) map from the indices of `first` to those of `scan`, or raise InputError."""
    if scan.pixels.ndim != first.pixels.ndim:
        raise InputError("one of it and the case's first scan is a volume, and the other is not")
    if scan.affine is None or first.affine is None:
        if scan.pixels.shape != first.pixels.shape or scan.rows_first != first.rows_first:
            raise InputError(
                f"it is {scan.pixels.shape} and the case's first scan {first.pixels.shape}, and "
                "one has no position. Save both on one grid in one format, or with their geometry"
            )
        return np.eye(4)
    mapping = np.asarray(np.linalg.solve(scan.affine, first.affine))
    shares = _overlap(mapping, first, scan), _overlap(np.linalg.inv(mapping), scan, first)
    if max(shares) < MIN_OVERLAP:
        raise InputError(
            "it hardly overlaps the case's first scan in world space. Register it to that scan, "
            "or leave its cell blank"
        )
    return mapping


def onto_grid(values: Array, scan: Scan, first: Scan, outside: float) -> Array:
    """Resample values with the shape of `scan.channels` to the grid of `first`."""
    mapping, grid = grid_mapping(scan, first), _shape(first)
    is_whole = abs(mapping - mapping.round()).max() < TOLERANCE
    if is_whole and grid == _shape(scan) and (mapping.round() == np.eye(4)).all():
        return values
    resampled = [
        ndimage.affine_transform(
            channel.reshape(_shape(scan)),
            mapping.round() if is_whole else mapping,
            output_shape=grid,
            order=0 if is_whole else 1,
            mode="grid-constant",
            cval=outside,
        )
        for channel in np.moveaxis(values, -1, 0)
    ]
    return np.stack(resampled, axis=-1).reshape(*first.pixels.shape, -1)


def _shape(scan: Scan) -> tuple[int, ...]:
    return (*scan.pixels.shape, 1)[:3]


def _overlap(mapping: Array, source: Scan, target: Scan) -> float:
    """Return the share of the source's grid that lies within the target's."""
    axes = (np.linspace(0, side - 1, PROBES) for side in _shape(source))
    points = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3) @ mapping[:3, :3].T
    points += mapping[:3, 3]
    return float(((points > -0.5) & (points < np.array(_shape(target)) - 0.5)).all(1).mean())
