"""Bringing marked voxels onto their scan's own grid, so that no lesion is lost or moved."""

import itertools

import numpy as np
from scipy import ndimage

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.masks.lesions import above_half_peak, box_around, number_lesions
from noctule.scans.scan import Scan

TOLERANCE = 0.1  # of a voxel: tools round affines differently
OUTSIDE = (
    "the mask does not overlap its image in world space, or only in part. Check that it belongs "
    "to this image and that it kept the image's header"
)


def place(inside: Array, mask: Scan, image: Scan) -> Array:
    """`inside`, which lies on the grid of `mask`, on that of `image`."""
    shape = image.pixels.shape
    if mask.affine is None or image.affine is None:
        _require_same_layout(mask, image)
        return inside
    inside, grid = np.atleast_3d(inside), np.array((*shape, 1)[:3])
    to_mask = _choose_mapping(mask, image, np.array(inside.shape), grid)
    if inside.shape == tuple(grid) and _same(to_mask, np.eye(4), grid):
        return inside.reshape(shape)
    if inside.shape == tuple(grid) and np.array_equal(abs(mask.affine), np.eye(4)):
        raise InputError(
            "the mask has its image's size but an identity affine. Save it with the image's header"
        )
    _require_overlap(inside, to_mask, grid)
    return _resample(inside, to_mask, grid).reshape(shape)


def _require_same_layout(mask: Scan, image: Scan) -> None:
    if mask.pixels.shape != image.pixels.shape:
        raise InputError(
            f"the mask is {mask.pixels.shape} and its image {image.pixels.shape}. Save it at the "
            "same size"
        )
    is_series = image.tags.get("format") == "DICOM" and image.affine is not None
    if is_series and mask.tags["format"] in ("NIfTI", "Analyze", "NRRD", "MetaImage"):
        raise InputError(
            "the mask has no orientation, so which way round it lies on its DICOM image is "
            "unknown. Save it with the image's geometry"
        )


def _choose_mapping(mask: Scan, image: Scan, size: Array, grid: Array) -> Array:
    """From the image's indices to the mask's, in the form of the image that the mask was drawn in.

    A NIfTI scan has up to two affines, and tools differ in which they follow.
    """
    assert mask.affine is not None
    assert image.affine is not None
    own, *other = [form.affine for form in mask.forms.values()] or [mask.affine]
    forms = [form.affine for form in image.forms.values()] or [image.affine]
    mappings = [np.linalg.solve(own, form) for form in forms]

    def is_identity(mapping: Array) -> bool:
        return bool((size == grid).all()) and _same(mapping, np.eye(4), grid)

    def covers_the_same(mapping: Array) -> bool:
        corners = mapping @ _corners(grid, 0.5)
        ends = np.array([corners.min(axis=1), corners.max(axis=1)])[:, :3]
        return bool(abs(ends - [[-0.5] * 3, size - 0.5]).max() < TOLERANCE)

    def is_on_the_lattice(mapping: Array) -> bool:
        return _same(mapping, mapping.round(), grid)

    for test in (is_identity, covers_the_same):
        if fitting := list(filter(test, mappings)):
            return fitting[0]
    # The mask was made before the scan's header was registered, or the other way round.
    if any(is_identity(np.linalg.solve(each, f)) for each in other for f in forms):
        return np.eye(4)
    has_two_forms = any(not _same(np.linalg.solve(own, each), np.eye(4), size) for each in other)
    if has_two_forms or _same(mappings[0], mappings[-1], grid):
        return mappings[0]
    if len(fitting := list(filter(is_on_the_lattice, mappings))) == 1:
        return fitting[0]
    raise InputError(
        "its image's sform and qform differ, and the mask's grid does not show which it was drawn "
        "in. Save the mask on the image's whole grid"
    )


def _corners(grid: Array, margin: float = 0) -> Array:
    sides = ((-margin, size - 1 + margin) for size in grid)
    return np.array([(*corner, 1) for corner in itertools.product(*sides)]).T


def _same(one: Array, other: Array, grid: Array) -> bool:
    return bool(abs((one - other) @ _corners(grid)).max() < TOLERANCE)


def _require_overlap(inside: Array, to_mask: Array, grid: Array) -> None:
    """Some of every lesion, and nine tenths of all, must lie within the image."""
    marked = np.argwhere(inside) if inside.any() else (np.array([inside.shape]) - 1) / 2
    to_image = np.linalg.inv(to_mask)
    landed = marked @ to_image[:3, :3].T + to_image[:3, 3]
    within = ((landed > -0.5) & (landed < grid - 0.5)).all(axis=1)
    if within.mean() < 0.9:
        raise InputError(OUTSIDE)
    if not within.all():
        numbers, count = number_lesions(inside)
        if len(np.unique(numbers[inside][within])) < count:
            raise InputError(OUTSIDE)


def _resample(inside: Array, to_mask: Array, grid: Array) -> Array:
    """By the share of each voxel that is marked, since its centre may miss a thin lesion."""
    if not inside.any():
        return np.zeros(grid, bool)
    widths = abs(to_mask[:3, :3]).sum(axis=1)  # of an image's voxel, in the mask's voxels
    reach = np.ceil(widths / 2).astype(int)
    box = box_around(inside)
    shares = np.pad(inside[box], np.c_[reach, reach]).astype(np.float32)
    finer = np.flatnonzero(widths > 1 + TOLERANCE)
    for axis in finer:
        weights = (widths[axis] + 1) / 2 - abs(np.arange(-reach[axis], reach[axis] + 1))
        shares = ndimage.convolve1d(shares, weights.clip(0, 1), axis, mode="constant")
    # The nudge rounds every tie the same way, whatever the last digits of the affines.
    offset = to_mask[:3, 3] - [side.start for side in box] + reach + 1e-3
    moved = ndimage.affine_transform(
        shares, to_mask[:3, :3], offset, tuple(grid), order=min(1, len(finer)), mode="grid-constant"
    )
    return above_half_peak(moved) if len(finer) else np.asarray(moved > 0)
