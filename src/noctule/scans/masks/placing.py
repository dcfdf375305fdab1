"""Bringing marked voxels onto their scan's own grid, so that no lesion is lost or moved."""

import itertools

import numpy as np
from scipy import ndimage

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import number_lesions
from noctule.scans.scan import Scan

TOLERANCE = 0.1  # of a voxel: tools round affines differently
UNPLACED = (
    "the mask or its image has no orientation, so which way round the one lies on the other is "
    "unknown. Save the mask with the image's geometry, or in the image's format"
)
OUTSIDE = (
    "the mask does not overlap its image in world space, or only in part. Check that it belongs "
    "to this image and that it kept the image's header"
)


def place(inside: Array, mask: Scan, image: Scan) -> Array:
    """`inside`, which lies on the grid of `mask`, on that of `image`."""
    shape = image.pixels.shape
    if mask.affine is None or image.affine is None:
        return inside.swapaxes(0, 1) if _is_transposed(mask, image) else inside
    inside, grid = np.atleast_3d(inside), np.array((*shape, 1)[:3])
    to_mask = _choose_mapping(mask, image, np.array(inside.shape), grid)
    if inside.shape == tuple(grid) and _same(to_mask, np.eye(4), grid):
        return inside.reshape(shape)
    only_scales = inside.shape == tuple(grid) and not (mask.affine * (1 - np.eye(4))).any()
    if only_scales and not _covers_the_same(to_mask, grid, grid):
        raise InputError(
            "the mask has its image's size but an identity affine, or one that only scales. Save "
            "it with the image's header"
        )
    _require_overlap(inside, to_mask, grid)
    return _resample(inside, to_mask, grid).reshape(shape)


def _is_transposed(mask: Scan, image: Scan) -> bool:
    """Without world space: whether one file counts (row, column) where the other counts (x, y)."""
    shape, wanted = mask.pixels.shape, image.pixels.shape
    differ = mask.rows_first != image.rows_first
    fits, fits_transposed = shape == wanted, differ and (*shape[1::-1], *shape[2:]) == wanted
    if not (fits or fits_transposed):
        raise InputError(f"the mask is {shape} and its image {wanted}. Save it at the same size")
    if image.affine is not None and image.rows_first and not mask.rows_first and len(shape) == 3:
        raise InputError(UNPLACED)  # which end of a DICOM series comes first is unknown too
    if fits != fits_transposed:
        return fits_transposed
    # A square fits both ways. ITK's tools transpose; a script that saves an array does not.
    if _is_in_itks_axes(image if mask.rows_first else mask):
        return True
    if all(a is None or np.array_equal(a, np.eye(4)) for a in (mask.affine, image.affine)):
        return False
    raise InputError(UNPLACED)


def _is_in_itks_axes(scan: Scan) -> bool:
    """ITK gives a picture the identity in LPS, which a NIfTI file holds with x and y reversed."""
    if scan.affine is None or scan.tags["format"] != "NIfTI":
        return scan.tags["format"] in ("NRRD", "MetaImage")
    return bool((scan.affine.diagonal()[:2] < 0).all() and not scan.affine[:3, 3].any())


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
        return _covers_the_same(mapping, size, grid)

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


def _covers_the_same(to_mask: Array, size: Array, grid: Array) -> bool:
    corners = to_mask @ _corners(grid, 0.5)
    ends = np.array([corners.min(axis=1), corners.max(axis=1)])[:, :3]
    return bool(abs(ends - [[-0.5] * 3, size - 0.5]).max() < TOLERANCE)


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
    """Lesion by lesion, so that a small one beside a large one is kept too."""
    numbers, moved = number_lesions(inside)[0], np.zeros(grid, bool)
    to_image = np.linalg.inv(to_mask)
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        start, size = np.array([(side.start, side.stop - side.start) for side in box]).T
        corners = (to_image @ (_corners(size, 1) + np.c_[[*start, 0]]))[:3]
        low = np.floor(corners.min(axis=1)).astype(int).clip(0, grid - 1)
        high = np.ceil(corners.max(axis=1)).astype(int).clip(low, grid - 1) + 1
        offset = (to_mask @ [*low, 1])[:3] - start
        shares = _shares(numbers[box] == number, to_mask[:3, :3], offset, high - low)
        moved[tuple(map(slice, low, high))] |= _in_one_piece(shares)
    return moved


def _shares(lesion: Array, linear: Array, offset: Array, shape: Array) -> Array:
    """How much of each new voxel is marked. Its centre alone may miss a thin lesion."""
    widths = abs(linear).sum(axis=1)  # of a new voxel, in the mask's voxels
    reach = np.ceil(widths / 2).astype(int)
    shares = np.pad(lesion, np.c_[reach, reach]).astype(np.float32)
    finer = np.flatnonzero(widths > 1.001)
    for axis in finer:
        weights = (widths[axis] + 1) / 2 - abs(np.arange(-reach[axis], reach[axis] + 1))
        shares = ndimage.convolve1d(shares, weights.clip(0, 1), axis, mode="constant")
    # The nudge rounds every tie the same way, whatever the last digits of the affines.
    offset, order = offset + reach + 1e-3, min(1, len(finer))
    return np.asarray(
        ndimage.affine_transform(
            shares, linear, offset, tuple(shape), order=order, mode="grid-constant"
        )
    )


def _in_one_piece(shares: Array) -> Array:
    """What has half of the largest share, with the fullest bridges where that falls apart."""
    kept = shares > shares.max() / 2
    pieces, count = number_lesions(kept)
    if count > 1:
        from skimage.graph import MCP

        routes = MCP(np.where(kept, 0, 1 / (shares / shares.max() + 1e-6)))
        first, *others = np.c_[
            np.unravel_index(np.unique(pieces, return_index=True)[1][1:], kept.shape)
        ]
        routes.find_costs([first], others)
        for end in others:
            kept[tuple(np.transpose(routes.traceback(end)))] = True
    return np.asarray(kept)
