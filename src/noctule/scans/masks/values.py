"""What a mask's values mark. They are labels or a blurred outline; a scan's are neither."""

import numpy as np
from scipy import ndimage

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import above_half_peak, box_around, number_lesions
from noctule.scans.readers.pictures import border_of

DRIFT = 0.1  # integers that were stored with a scale factor come back this far off at most
FEW_LEVELS = 16  # whole numbers up to this are labels: a blur needs more levels
LESION_NUMBERS = (1.9, 200)  # a highest value in this range counts lesions, and is no full scale
FAINT = 0.04  # of the full value: anything fainter is noise
FAINT_NUMBER = 0.2  # the same where lesion 1 has the value 1
# Ripples reach this share of a peak, this many voxels from it: after interpolation, and after JPEG.
SLIGHT_RIPPLES, STRONG_RIPPLES = (0.1, 6), (0.4, 16)
MANY = 8  # specks or pits
LEAST_BODY = {2: 0.02, 3: 0.05}  # of a picture and of a volume: a scan's tissue fills more


def find_marked(values: Array) -> tuple[Array, tuple[str, ...] | None]:
    """The marked voxels, and the labels that marked them; None for a blurred mask."""
    if (lowest := values.min()) < -0.5 and np.median(border_of(values)) == lowest:
        values = values - lowest  # a background of -1
    elif lowest < min(-0.5, -values.max() / 2):
        raise _looks_like_a_scan(values)
    inside = values > 0
    if not inside.any():
        return inside, ()
    box = box_around(inside, 1)
    part = values[box].clip(0)
    is_whole = part.max() > 0.5 and abs(part - part.round()).max() < DRIFT
    part = part.round() if is_whole else part
    levels = np.unique(part[part > 0])
    is_numbered = LESION_NUMBERS[0] < levels[-1] < LESION_NUMBERS[1]
    # Of many numbered classes, some may be thin layers between others.
    allowed = 0.5 if is_whole and is_numbered else 0
    if (is_whole and levels[-1] <= FEW_LEVELS) or _share_on_slopes(part, levels) <= allowed:
        inside[box] = part > 0
        return inside, tuple(f"{level:g}" for level in levels)
    rings = not is_numbered and _has_specks(part)
    ripple, reach = STRONG_RIPPLES if rings else SLIGHT_RIPPLES
    _require_no_scan(values, ripple if rings else FAINT)
    if rings:  # ringing overshoots the full value too
        part = part.clip(max=np.median(part[part > 0.7 * levels[-1]]))
    floor = FAINT_NUMBER if is_numbered else FAINT * levels[-1]
    inside[box] = _cut_blurred(np.where(part > floor, part, 0), ripple, reach)
    if is_numbered and levels[-1] > FEW_LEVELS and number_lesions(inside)[1] > 2 * levels[-1]:
        raise InputError(
            "its lesions' numbers were interpolated, so low numbers cannot be told from the "
            "ripples of high ones. Resample the mask by nearest neighbour"
        )
    return inside, None


def _cut_blurred(values: Array, ripple: float, reach: int) -> Array:
    hills = above_half_peak(values) & (
        values > ripple * ndimage.maximum_filter(values, 2 * reach + 1)
    )
    # A class around a higher one is a terrace of that one's hill, and must not be cut off.
    terraces = ndimage.maximum_filter(np.where(_is_flat(values), values, 0), 5)
    return np.asarray(hills | ((terraces > 0) & (values > terraces / 2)))


def _is_flat(values: Array) -> Array:
    return np.asarray(ndimage.morphological_gradient(values, 3) <= 0.002 * values)


def _share_on_slopes(values: Array, levels: Array) -> float:
    """Of the levels. A label forms a plateau; a blur's lie between lower and higher ones."""
    if len(levels) == 1:
        return 0
    low, high = ndimage.minimum_filter(values, 3), ndimage.maximum_filter(values, 3)
    marked = values > 0
    level, on_slope = np.searchsorted(levels, values[marked]), (low < values) & (values < high)
    return float((np.bincount(level, on_slope[marked]) / np.bincount(level) > 0.5).mean())


def _has_specks(values: Array) -> bool:
    """Whether faint peaks show that it rings, as JPEG does even when it is saved again as PNG."""
    peaks = (values == ndimage.maximum_filter(values, 3)) & (values > 0)
    return number_lesions(peaks & (values < FAINT * values.max()))[1] >= MANY


def _require_no_scan(values: Array, least_depth: float) -> None:
    """A blurred mask is hills with flat tops on flat ground. Tissue is uneven, and has pits."""
    from skimage.morphology import local_minima

    picture = np.atleast_3d(values)
    picture = picture[:, :, picture.sum(axis=(0, 1)).argmax()]
    top = picture.max()
    plateau, raised = np.median(picture[picture >= top / 2]), abs(picture) > 0.1 * top
    deep = (picture > 0.1 * top) & (picture < (1 - least_depth) * plateau)
    pits = number_lesions(local_minima(picture, allow_borders=False) & deep)[1]
    core = ndimage.minimum_filter(raised, 2 * STRONG_RIPPLES[1] + 1)
    is_uneven = core.mean() > 0.05 and _is_flat(picture)[core].mean() < 0.5
    is_large = (values > 0.1 * top).mean() > LEAST_BODY[values.ndim]
    if raised.mean() > 0.9 or (is_large and (pits >= MANY or is_uneven)):
        raise _looks_like_a_scan(picture)


def _looks_like_a_scan(values: Array) -> InputError:
    return InputError(
        f"it looks like a scan, not a mask: it has {len(np.unique(values)):,} grey levels that "
        "vary as tissue does. Check the mask column, or save the mask as 0 and 1 in PNG or NIfTI"
    )
