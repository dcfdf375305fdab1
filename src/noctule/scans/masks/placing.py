"""Resample a mask to the grid of its scan without losing or moving any lesion."""

import itertools

import numpy as np
from scipy import ndimage

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import number_lesions
from noctule.scans.scan import Scan

TOLERANCE = 0.1  # in voxels; tools round affines differently
MIN_OVERLAP = 0.9  # of the marked voxels; with less overlap, the mask is probably for another scan
MIN_DOWNSAMPLING = 1.001  # a ratio of voxel sizes closer to 1 is only rounding error
TIE_BREAK = 1e-3  # in voxels; rounds all ties the same way, whatever the affines' last digits
MIN_COVERAGE = 1e-6  # avoids division by zero in the cost of a path
NO_ORIENTATION = (
    "the mask or its image has no orientation, so it is unknown which way round the mask should "
    "be. Save the mask with the image's geometry, or in the image's format"
)
NO_OVERLAP = (
    "the mask does not overlap its image in world space, or only in part. Check that it belongs "
    "to this image and that it kept the image's header"
)


def align_mask(inside: Array, mask: Scan, image: Scan) -> Array:
    """Resample the boolean array `inside` from the grid of `mask` to the grid of `image`."""
    shape = image.pixels.shape
    if mask.affine is None or image.affine is None:
        return inside.swapaxes(0, 1) if _is_transposed(mask, image) else inside
    inside, grid = np.atleast_3d(inside), np.array((*shape, 1)[:3])
    to_mask = _choose_mapping(mask, image, np.array(inside.shape), grid)
    if inside.shape == tuple(grid) and _affines_match(to_mask, np.eye(4), grid):
        return inside.reshape(shape)
    only_scales = inside.shape == tuple(grid) and not (mask.affine * (1 - np.eye(4))).any()
    if only_scales and not _same_extent(to_mask, grid, grid):
        raise InputError(
            "the mask has its image's size but an identity affine, or one that only scales. Save "
            "it with the image's header"
        )
    _require_overlap(inside, to_mask, grid)
    return _resample(inside, to_mask, grid).reshape(shape)


def _is_transposed(mask: Scan, image: Scan) -> bool:
    """Return whether the mask must be transposed, when it or its image has no affine."""
    shape, expected = mask.pixels.shape, image.pixels.shape
    axes_differ = mask.rows_first != image.rows_first
    fits = shape == expected
    fits_transposed = axes_differ and (*shape[1::-1], *shape[2:]) == expected
    if not (fits or fits_transposed):
        raise InputError(f"the mask is {shape} and its image {expected}. Save it at the same size")
    if image.affine is not None and image.rows_first and not mask.rows_first and len(shape) == 3:
        raise InputError(NO_ORIENTATION)  # the slice order of the DICOM series is unknown too
    if fits != fits_transposed:
        return fits_transposed
    # A square fits both ways. ITK's tools transpose; a script that saves an array does not.
    if _has_itk_axes(image if mask.rows_first else mask):
        return True
    if all(a is None or np.array_equal(a, np.eye(4)) for a in (mask.affine, image.affine)):
        return False
    raise InputError(NO_ORIENTATION)


def _has_itk_axes(scan: Scan) -> bool:
    """Return whether a file has the axes that ITK gives a picture: the identity in LPS."""
    if scan.affine is None or scan.tags["format"] != "NIfTI":
        return scan.tags["format"] in ("NRRD", "MetaImage")
    # NIfTI uses RAS, in which that identity has negative x and y.
    return bool((scan.affine.diagonal()[:2] < 0).all() and not scan.affine[:3, 3].any())


def _choose_mapping(mask: Scan, image: Scan, size: Array, grid: Array) -> Array:
    """Return the affine from the image's voxel indices to the mask's.

    Tools differ in whether they follow the sform or the qform, so find the one that the mask used.
    """
    assert mask.affine is not None
    assert image.affine is not None
    mask_form, *other_forms = [form.affine for form in mask.forms.values()] or [mask.affine]
    forms = [form.affine for form in image.forms.values()] or [image.affine]
    mappings = [np.linalg.solve(mask_form, form) for form in forms]

    def is_identity(mapping: Array) -> bool:
        return bool((size == grid).all()) and _affines_match(mapping, np.eye(4), grid)

    def has_same_extent(mapping: Array) -> bool:
        return _same_extent(mapping, size, grid)

    def is_grid_aligned(mapping: Array) -> bool:
        return _affines_match(mapping, mapping.round(), grid)

    for test in (is_identity, has_same_extent):
        if matches := list(filter(test, mappings)):
            return matches[0]
    # The mask was made before the scan's header was registered, or the other way round.
    if any(is_identity(np.linalg.solve(each, f)) for each in other_forms for f in forms):
        return np.eye(4)
    to_mask_form = (np.linalg.solve(mask_form, each) for each in other_forms)
    has_two_forms = any(not _affines_match(each, np.eye(4), size) for each in to_mask_form)
    if has_two_forms or _affines_match(mappings[0], mappings[-1], grid):
        return mappings[0]
    if len(matches := list(filter(is_grid_aligned, mappings))) == 1:
        return matches[0]
    raise InputError(
        "its image's sform and qform differ, and the mask's grid does not show which it was drawn "
        "in. Save the mask on the image's whole grid"
    )


def _same_extent(to_mask: Array, size: Array, grid: Array) -> bool:
    corners = to_mask @ _corners(grid, 0.5)
    ends = np.array([corners.min(axis=1), corners.max(axis=1)])[:, :3]
    return bool(abs(ends - [[-0.5] * 3, size - 0.5]).max() < TOLERANCE)


def _corners(grid: Array, margin: float = 0) -> Array:
    sides = ((-margin, size - 1 + margin) for size in grid)
    return np.array([(*corner, 1) for corner in itertools.product(*sides)]).T


def _affines_match(one: Array, other: Array, grid: Array) -> bool:
    return bool(abs((one - other) @ _corners(grid)).max() < TOLERANCE)


def _require_overlap(inside: Array, to_mask: Array, grid: Array) -> None:
    """Raise InputError if a whole lesion, or too much of the mask, lies outside the image."""
    marked = np.argwhere(inside) if inside.any() else (np.array([inside.shape]) - 1) / 2
    to_image = np.linalg.inv(to_mask)
    in_image = marked @ to_image[:3, :3].T + to_image[:3, 3]
    within = ((in_image > -0.5) & (in_image < grid - 0.5)).all(axis=1)
    if within.mean() < MIN_OVERLAP:
        raise InputError(NO_OVERLAP)
    if not within.all():
        labels, count = number_lesions(inside)
        if len(np.unique(labels[inside][within])) < count:
            raise InputError(NO_OVERLAP)


def _resample(inside: Array, to_mask: Array, grid: Array) -> Array:
    """Resample each lesion separately, so that a small one next to a large one is kept."""
    labels, resampled = number_lesions(inside)[0], np.zeros(grid, bool)
    to_image = np.linalg.inv(to_mask)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        start, size = np.array([(side.start, side.stop - side.start) for side in box]).T
        corners = (to_image @ (_corners(size, 1) + np.c_[[*start, 0]]))[:3]
        low = np.floor(corners.min(axis=1)).astype(int).clip(0, grid - 1)
        high = np.ceil(corners.max(axis=1)).astype(int).clip(low, grid - 1) + 1
        offset = (to_mask @ [*low, 1])[:3] - start
        coverage = _coverage(labels[box] == label, to_mask[:3, :3], offset, high - low)
        resampled[tuple(map(slice, low, high, strict=True))] |= _threshold_connected(coverage)
    return resampled


def _coverage(lesion: Array, linear: Array, offset: Array, shape: Array) -> Array:
    """Return how much of each new voxel is marked. Sampling centres could miss thin lesions."""
    widths = abs(linear).sum(axis=1)  # of a new voxel, in the mask's voxels
    radius = np.ceil(widths / 2).astype(int)
    coverage = np.pad(lesion, np.c_[radius, radius]).astype(np.float32)
    finer = np.flatnonzero(widths > MIN_DOWNSAMPLING)
    for axis in finer:
        weights = (widths[axis] + 1) / 2 - abs(np.arange(-radius[axis], radius[axis] + 1))
        coverage = ndimage.convolve1d(coverage, weights.clip(0, 1), axis, mode="constant")
    offset, order = offset + radius + TIE_BREAK, min(1, len(finer))
    resampled = ndimage.affine_transform(
        coverage, linear, offset, tuple(shape), order=order, mode="grid-constant"
    )
    return np.asarray(resampled)


def _threshold_connected(coverage: Array) -> Array:
    """Threshold at half the maximum, and join any pieces along the paths of highest coverage."""
    kept = coverage > coverage.max() / 2
    pieces, count = number_lesions(kept)
    if count > 1:
        from skimage.graph import MCP

        routes = MCP(np.where(kept, 0, 1 / (coverage / coverage.max() + MIN_COVERAGE)))
        seeds = np.unique(pieces, return_index=True)[1][1:]  # one voxel of each piece
        first, *others = np.c_[np.unravel_index(seeds, kept.shape)]
        routes.find_costs([first], others)
        for end in others:
            kept[tuple(np.transpose(routes.traceback(end)))] = True
    return np.asarray(kept)
