"""What a mask's values mark. They are labels or a blurred outline; a scan's are neither."""

import numpy as np
from scipy import ndimage

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.masks.lesions import above_half_peak, box_around, number_lesions
from noctule.scans.readers.pictures import border_of

DRIFT = 0.1  # integers that were stored with a scale factor come back this far off at most
FEW_LEVELS = 16  # whole numbers up to this are labels: a blur needs more levels
FAINT = 0.04  # of the full value: anything fainter is noise
RIPPLE = 0.1  # of a nearby peak: what interpolation leaves beside an outline
RIPPLE_IN_JPEG = 0.4
JPEG_BLOCK = 16  # pixels: as far as its ripples reach, and further than a usual blur
FEWEST_PITS = 8


def find_marked(values: Array, *, lossy: bool) -> tuple[Array, tuple[str, ...] | None]:
    """The marked voxels, and the labels that marked them; None for a blurred mask."""
    if (lowest := values.min()) < -0.5 and np.median(border_of(values)) == lowest:
        values = values - lowest  # a background of -1
    inside = values > 0
    if not inside.any():
        return inside, ()
    box = box_around(inside, 1)
    part, rounded = values[box].clip(0), values[box].clip(0).round()
    is_whole = rounded.any() and abs(part - rounded).max() < DRIFT
    part = rounded if is_whole else part
    levels = np.unique(part[part > 0])
    if not lossy and ((is_whole and levels[-1] <= FEW_LEVELS) or _are_labels(part, levels)):
        inside[box] = part > 0
        return inside, tuple(f"{level:g}" for level in levels)
    _require_no_scan(values, RIPPLE_IN_JPEG if lossy else FAINT)
    # Blurred numbers are floats, and lesion 1 must not pass for a ripple of lesion 50.
    floor = FAINT * (levels[-1] if is_whole else min(levels[-1], 1))
    part = np.where(part > floor, part, 0)
    # A class around a higher one is a terrace of that one's hill, and must not be cut off.
    terraces = ndimage.maximum_filter(np.where(_is_flat(part), part, 0), 5)
    marked = above_half_peak(part) | ((terraces > 0) & (part > terraces / 2))
    ripple, reach = (RIPPLE_IN_JPEG, 2 * JPEG_BLOCK + 1) if lossy else (RIPPLE, 9)
    inside[box] = marked & (part > ripple * ndimage.maximum_filter(part, reach))
    return inside, None


def _is_flat(values: Array) -> Array:
    return np.asarray(ndimage.morphological_gradient(values, 3) <= 0.002 * values)


def _are_labels(values: Array, levels: Array) -> bool:
    """A label forms a plateau. A blur's levels lie on slopes, between lower and higher ones."""
    if len(levels) <= 2:
        return True
    low, high = ndimage.minimum_filter(values, 3), ndimage.maximum_filter(values, 3)
    marked = values > 0
    level, on_slope = np.searchsorted(levels, values[marked]), (low < values) & (values < high)
    shares = np.bincount(level, on_slope[marked]) / np.bincount(level)
    return bool((shares > 0.5).mean() <= 0.5)


def _require_no_scan(values: Array, least_depth: float) -> None:
    """A blurred mask is hills with flat tops on flat ground. Tissue is uneven, and has pits."""
    from skimage.morphology import local_minima

    picture = np.atleast_3d(values)
    picture = picture[:, :, picture.sum(axis=(0, 1)).argmax()]
    top = picture.max()
    plateau, raised = np.median(picture[picture >= top / 2]), abs(picture) > 0.1 * top
    pits = (
        local_minima(picture, allow_borders=False)
        & raised
        & (picture < (1 - least_depth) * plateau)
    )
    has_pits = raised.mean() > 0.02 and number_lesions(pits)[1] >= FEWEST_PITS
    core = ndimage.minimum_filter(raised, 2 * JPEG_BLOCK + 1)
    is_uneven = core.mean() > 0.05 and _is_flat(picture)[core].mean() < 0.5
    if raised.mean() > 0.9 or has_pits or is_uneven:
        raise InputError(
            f"it looks like a scan, not a mask: it has {len(np.unique(picture)):,} grey levels "
            "that vary as tissue does. Check the mask column, or save the mask as 0 and 1 in a "
            "lossless format"
        )
