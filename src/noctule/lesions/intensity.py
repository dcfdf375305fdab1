"""A scan's zero and its tissue's level, whatever gain, offset or padding it was stored with."""

import numpy as np

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.masks.lesions import box_around
from noctule.scans.views import spread_sample

PADDING_BELOW = -1000  # tools that pad with air, or with the lowest integer, go at least this low
LEAST_VARIATION = 0.04  # of its level: any tissue, with its noise, varies more


def inside_border(values: Array) -> tuple[slice, ...]:
    """The box of (slices, rows, columns) that lies within a border of padding, if there is one."""
    sample = spread_sample(values)
    if _is_far_below_zero(sample) or _padding_stands_for(sample) is not None:
        rest = values > values.min()
        inner = rest[box := box_around(rest)]
        if inner.all() and min(inner.shape[1:]) > 1:
            return box
    return (slice(0, None),) * 3


def floor_and_level(values: Array) -> tuple[float, float]:
    """The value that stands for no signal, and how far ordinary tissue lies above it."""
    sample = spread_sample(values)
    if (background := _padding_stands_for(sample)) is not None:
        sample = np.where(sample == sample.min(), background, sample)
    edge = np.concatenate([sample[:, [0, -1]].ravel(), sample[:, :, [0, -1]].ravel()])
    _require_magnitude(sample, edge)
    low, high = np.percentile(sample, [1, 99.5])
    if high == low:
        return float(low), 1.0
    # In a crop without background, the darkest values are tissue too, and zero is the floor.
    has_background = np.median(edge) < low + 0.1 * (high - low)
    floor = low if has_background or low < 0.2 * high else 0.0
    level = np.median(sample[sample > low + 0.15 * (high - low)]) - floor
    if high - low < LEAST_VARIATION * level:
        raise InputError(
            f"its values all lie between {low:g} and {high:g}, and no background shows where "
            "zero is. Subtract the offset that it was stored with"
        )
    return float(floor), float(level)


def _padding_stands_for(sample: Array) -> float | None:
    """If the lowest value is padding rather than the scan's own background: that background."""
    rest = sample[sample > sample.min()]
    if not len(rest):
        return None
    lowest, low, high = np.percentile(rest, [0, 1, 99.5])
    if _is_far_below_zero(sample) and low >= 0:
        is_offset = low > 0.05 * high and _has_dark_level(rest)
        if not is_offset:
            return 0.0
    has_gap = lowest - sample.min() > 0.02 * (high - lowest)
    return float(lowest) if has_gap and _has_dark_level(rest) else None


def _is_far_below_zero(sample: Array) -> bool:
    """Whether the lowest value is one that tools pad with, and nothing else comes near it."""
    if (lowest := sample.min()) > PADDING_BELOW:
        return False
    rest = sample[sample > lowest]
    return bool(len(rest) and rest.min() > PADDING_BELOW / 2)


def _has_dark_level(values: Array) -> bool:
    """Whether many values crowd at the very bottom, as a background's do."""
    low, high = np.percentile(values, [1, 99.5])
    return bool((values < low + 0.05 * (high - low)).mean() > 0.15)


def _require_magnitude(sample: Array, edge: Array) -> None:
    """Standardising within the brain loses its zero, and lesions are judged by contrast to that."""
    background = np.median(edge) if (edge == np.median(edge)).mean() > 0.5 else np.nan
    brain = sample[sample != np.nan_to_num(background)]
    if not 0.05 < brain.size / sample.size < 0.95:
        return
    is_amid = 0.1 < (brain < background).mean() < 0.9
    if is_amid or (abs(brain.mean()) < 0.05 and abs(brain.std() - 1) < 0.05):
        raise InputError(
            "its values seem to be standardised (z-scored) within the brain, so how dark a lesion "
            "is cannot be told. Give the scan as it was before that step"
        )
