"""Binarise a mask that holds labels or blurred outlines, and reject a scan given as a mask."""

import numpy as np
from scipy import ndimage

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import above_half_peak, box_around, number_lesions
from noctule.scans.readers.pictures import border_of

INTEGER_TOLERANCE = 0.1  # integers that were stored with a scale factor may be off by this much
MAX_PLAIN_LABEL = 16  # integers up to this value are labels, because a blur needs more levels
LESION_NUMBERS = (1.9, 200)  # a maximum in this range is a lesion number, not a full-scale value
MAX_SLOPE_FRACTION = 0.5  # of the levels; some numbered classes may be thin layers between others
NOISE_FRACTION = 0.04  # of the maximum; anything fainter is noise
NUMBERED_NOISE_LEVEL = 0.2  # the noise level in a mask whose lesions are numbered from 1
# The height (as a fraction of a peak) and the reach (in voxels) of the ripples around a peak.
INTERPOLATION_RIPPLES, JPEG_RIPPLES = (0.1, 6), (0.4, 16)
PLATEAU_LEVEL = 0.7  # of the maximum; the median of higher values ignores JPEG's overshoot
PLATEAU_WINDOW = 5  # in voxels; extends a plateau over its blurred edge
FLAT_TOLERANCE = 0.002  # relative; allows for rounding error on a plateau
MIN_EXTREMA = 8  # fewer specks or local minima than this may occur by chance
# These separate a scan from a blurred mask, which has flat peaks on an empty background.
FOREGROUND_LEVEL = 0.1  # of the maximum; lower values may be noise
MIN_BODY_FRACTION = {2: 0.02, 3: 0.05}  # of a 2D image or a volume; a scan's tissue fills more
MAX_FOREGROUND_FRACTION = 0.9  # of a slice; only a scan has so little background
MIN_CORE_FRACTION = 0.05  # of a slice; a smaller interior is too small to judge its flatness


def find_marked(values: Array) -> tuple[Array, tuple[str, ...] | None]:
    """Return the marked voxels and their labels. The labels are None for a blurred mask."""
    if (lowest := values.min()) < -0.5 and np.median(border_of(values)) == lowest:
        values = values - lowest  # the background is negative, such as -1
    elif lowest < min(-0.5, -values.max() / 2):
        raise _not_a_mask_error(values)
    inside = values > 0
    if not inside.any():
        return inside, ()
    box = box_around(inside, 1)
    crop = values[box].clip(0)
    is_integer = crop.max() > 0.5 and abs(crop - crop.round()).max() < INTEGER_TOLERANCE
    crop = crop.round() if is_integer else crop
    levels = np.unique(crop[crop > 0])
    is_numbered = LESION_NUMBERS[0] < levels[-1] < LESION_NUMBERS[1]
    allowed = MAX_SLOPE_FRACTION if is_integer and is_numbered else 0
    if (is_integer and levels[-1] <= MAX_PLAIN_LABEL) or _slope_fraction(crop, levels) <= allowed:
        inside[box] = crop > 0
        return inside, tuple(f"{level:g}" for level in levels)
    has_ringing = not is_numbered and _has_ringing(crop)
    ripple, reach = JPEG_RIPPLES if has_ringing else INTERPOLATION_RIPPLES
    _reject_scan(values, ripple if has_ringing else NOISE_FRACTION)
    if has_ringing:  # ringing also overshoots the mask's true value
        crop = crop.clip(max=np.median(crop[crop > PLATEAU_LEVEL * levels[-1]]))
    floor = NUMBERED_NOISE_LEVEL if is_numbered else NOISE_FRACTION * levels[-1]
    inside[box] = _threshold_blurred(np.where(crop > floor, crop, 0), ripple, reach)
    if is_numbered and levels[-1] > MAX_PLAIN_LABEL and number_lesions(inside)[1] > 2 * levels[-1]:
        raise InputError(
            "its lesion numbers were interpolated, so lesions with low numbers look like the "
            "ripples around those with high numbers. Resample the mask by nearest neighbour"
        )
    return inside, None


def _threshold_blurred(values: Array, ripple: float, reach: int) -> Array:
    """Threshold each lesion at half of its peak, dropping ripples near stronger peaks."""
    nearby_peak = ndimage.maximum_filter(values, 2 * reach + 1)
    peaks = above_half_peak(values) & (values > ripple * nearby_peak)
    # A label that surrounds a higher label has no peak of its own, so keep plateaus too.
    plateaus = ndimage.maximum_filter(np.where(_is_flat(values), values, 0), PLATEAU_WINDOW)
    return np.asarray(peaks | ((plateaus > 0) & (values > plateaus / 2)))


def _is_flat(values: Array) -> Array:
    return np.asarray(ndimage.morphological_gradient(values, 3) <= FLAT_TOLERANCE * values)


def _slope_fraction(values: Array, levels: Array) -> float:
    """Return the fraction of levels that lie mostly on slopes. Labels form plateaus instead."""
    if len(levels) == 1:
        return 0
    low, high = ndimage.minimum_filter(values, 3), ndimage.maximum_filter(values, 3)
    marked = values > 0
    level, on_slope = np.searchsorted(levels, values[marked]), (low < values) & (values < high)
    return float((np.bincount(level, on_slope[marked]) / np.bincount(level) > 0.5).mean())


def _has_ringing(values: Array) -> bool:
    """Return whether faint peaks show JPEG ringing, which remains after conversion to PNG."""
    peaks = (values == ndimage.maximum_filter(values, 3)) & (values > 0)
    return number_lesions(peaks & (values < NOISE_FRACTION * values.max()))[1] >= MIN_EXTREMA


def _reject_scan(values: Array, min_depth: float) -> None:
    """Raise InputError if the values are uneven or have many local minima, as tissue does."""
    from skimage.morphology import local_minima

    plane = np.atleast_3d(values)
    plane = plane[:, :, plane.sum(axis=(0, 1)).argmax()]
    peak = plane.max()
    floor = FOREGROUND_LEVEL * peak
    plateau, foreground = np.median(plane[plane >= peak / 2]), abs(plane) > floor
    deep = (plane > floor) & (plane < (1 - min_depth) * plateau)
    minima = number_lesions(local_minima(plane, allow_borders=False) & deep)[1]
    core = ndimage.minimum_filter(foreground, 2 * JPEG_RIPPLES[1] + 1)
    is_uneven = core.mean() > MIN_CORE_FRACTION and _is_flat(plane)[core].mean() < 0.5
    is_large = (values > floor).mean() > MIN_BODY_FRACTION[values.ndim]
    has_tissue = is_large and (minima >= MIN_EXTREMA or is_uneven)
    if foreground.mean() > MAX_FOREGROUND_FRACTION or has_tissue:
        raise _not_a_mask_error(plane)


def _not_a_mask_error(values: Array) -> InputError:
    return InputError(
        f"it looks like a scan, not a mask: it has {len(np.unique(values)):,} grey levels that "
        "vary as tissue does. Check the mask column, or save the mask as 0 and 1 in PNG or NIfTI"
    )
