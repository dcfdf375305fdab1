"""What a network sees of a scan: upright square slices with robustly scaled intensities."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field, field_validator

from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.scans.orientation import Plane, upright
from noctule.scans.scan import Scan

KNEE = 0.85  # the brightness given to the upper percentile; brighter values ease towards 1
MOST_ZOOM = 1.5  # cropping further would hide how large things are


class ViewSettings(Settings):
    """How scans are prepared. Nothing here learns from more than one scan."""

    size: int = Field(224, ge=28, le=1024)
    trim: bool = True
    ct: Literal["auto", "yes", "no"] = "auto"
    ct_window: tuple[tuple[float, Annotated[float, Field(gt=0)]], ...] = (
        (40, 80),
        (40, 400),
        (-600, 1500),
    )
    plane: Plane = "axial"
    slice_mm: float = Field(4.0, gt=0)
    most_slices: int = Field(48, ge=1, le=512)

    @field_validator("ct_window", mode="before")
    @classmethod
    def _one_or_three_windows(cls, value: Any) -> Any:
        if not isinstance(value, list | tuple):
            return value
        windows = [value] if value and not isinstance(value[0], list | tuple) else value
        if len(windows) not in (1, 3):
            raise ValueError("give one [level, width] pair, or three")
        return windows

    def summary(self, dimensions: int) -> str:
        """The preparation, in a sentence for a paper."""
        slabs = ""
        if dimensions == 3:
            slabs = f"averaged into {self.plane} slabs of at least {self.slice_mm:g} mm, "
        trimmed = ", trimmed of empty margins" if self.trim else ""
        return (
            f"Each scan was {slabs}scaled by its own 0.5th and 99.5th percentiles (any CT by "
            f"fixed Hounsfield windows){trimmed} and resized to "
            f"{self.size} x {self.size} pixels."
        )


@dataclass(frozen=True, eq=False)
class Views:
    """A scan as a network's input.

    Attributes:
        images: uint8, (views, 1 or 3, size, size). A 2D scan has one view.
        slices: for each view, the index of its middle slice in the file's own array.
        axis: the axis of that array along which the views lie.
    """

    images: Array
    slices: Array
    axis: int


def prepare_views(scan: Scan, settings: ViewSettings) -> Views:
    """Turn, sample, scale, trim and resize a scan. No edge with content is cut off."""
    turn = upright(scan, settings.plane)
    values, axis = turn.apply(scan.channels), turn.axes[0]
    indices = np.arange(len(values))[:: -1 if turn.flipped[0] else 1]
    if len(values) > 1:
        thickness = scan.spacing[axis] if scan.spacing else settings.slice_mm
        per_slab = max(settings.slice_mm / thickness, len(values) / settings.most_slices, 1)
        edges = np.linspace(0, len(values), max(1, round(len(values) / per_slab)) + 1).round()
        slabs = [slice(int(a), int(b)) for a, b in pairwise(edges)]
        # Averaged rather than skipped, so that no finding falls between two samples.
        values = np.stack([values[slab].mean(axis=0) for slab in slabs])
        indices = np.array([indices[(slab.start + slab.stop) // 2] for slab in slabs])
    if settings.ct == "yes" or (settings.ct == "auto" and scan.colour is None and is_ct(scan)):
        level, width = np.array(settings.ct_window, np.float32).T
        values = ((values[..., :1] - level) / width + 0.5).clip(0, 1)
    else:
        values = scale_robustly(values)
    if settings.trim:
        content = values.max(axis=-1) > 0.1
        filled = content.any(axis=(1, 2)) if content.any() else np.ones(len(content), bool)
        outline = content.any(axis=0)
        values = values[filled, _extent(outline.mean(axis=1)), _extent(outline.mean(axis=0))]
        indices = indices[filled]
    images = [[resize(channel, settings.size) for channel in np.moveaxis(v, -1, 0)] for v in values]
    return Views((255 * np.array(images)).round().clip(0, 255).astype(np.uint8), indices, axis)


def is_ct(scan: Scan) -> bool:
    """Whether the values are Hounsfield units: by DICOM tags, else by their air and tissue."""
    if scan.tags.get("Modality"):
        return scan.tags.get("units") == "Hounsfield"
    counts, _ = np.histogram(
        spread_sample(scan.pixels), [-np.inf, -1100, -900, -700, -500, -100, 100, np.inf]
    )
    _, air, _, between, _, tissue, _ = counts / counts.sum()
    return bool(air > 0.01 and tissue > 0.01 and min(air, tissue) > between)


def scale_robustly(values: Array) -> Array:
    """Map (slices, rows, columns, channels) to [0, 1] whatever their gain and offset."""
    sample = spread_sample(values)
    low, high = np.percentile(sample, [0.5, 99.5]).astype(np.float32)
    if high == low:  # content on less than a percentile's worth of background
        low, high = values.min(), values.max()
    scaled = _without_hot_pixels((values - low) * (KNEE / np.float32(high - low or 1)))
    # A small bright lesion lies above the percentile: clipping there would erase it.
    bright = scaled > KNEE
    excess = scaled[bright] - KNEE
    scaled[bright] = KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)
    return scaled.clip(0, 1, out=scaled)


def resize(image: Array, size: int) -> Array:
    """A float32 image stretched to a square, smoothed where it shrinks."""
    square = Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(square)


def _without_hot_pixels(values: Array) -> Array:
    """Replace each pixel that exceeds all eight neighbours by half the range."""
    padded = np.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
    sides = np.maximum(padded[:, :, :-2], padded[:, :, 2:])
    rows = np.maximum(sides, padded[:, :, 1:-1])
    around = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), sides[:, 1:-1])
    return np.where(values > around + 0.5, sides[:, 1:-1], values)


def _extent(filled: Array) -> slice:
    """The span of rows or columns with content, widened so as to zoom by at most `MOST_ZOOM`."""
    used = np.flatnonzero(filled > 0.02)
    if not len(used):
        return slice(None)
    length = max(used[-1] + 1 - used[0], math.ceil(len(filled) / MOST_ZOOM))
    start = np.clip((used[0] + used[-1] + 1 - length) // 2, 0, len(filled) - length)
    return slice(start, start + length)


def spread_sample(values: Array) -> Array:
    """About a million evenly spread values."""
    long_axes = [size > 16 for size in values.shape]
    step = math.ceil((values.size / 1e6) ** (1 / max(1, sum(long_axes))))
    return values[tuple(slice(None, None, step if long else 1) for long in long_axes)]
