"""Prepare a scan as network input: upright square slices with robustly scaled intensities."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Annotated, Any, Literal

import numpy as np
from PIL import Image
from pydantic import Field, field_validator

from noctule.foundation.settings import Settings
from noctule.foundation.types import Array
from noctule.scans.orientation import Plane, upright
from noctule.scans.scan import Scan

SMALLEST_VIEW = 28  # two of DINOv2's patches
PERCENTILES = (0.5, 99.5)  # used instead of the extremes, so that outliers do not set the scale
KNEE = 0.85  # the brightness of the upper percentile; brighter values are compressed towards 1
HOT_PIXEL_MARGIN = 0.5  # of the scaled range; one pixel so far above its neighbours is an artefact
BACKGROUND_LEVEL = 0.1  # of the scaled range; keeps background noise from counting as content
MIN_CONTENT_FRACTION = 0.02  # of a row or column; a few stray pixels must not prevent trimming
MAX_ZOOM = 1.5  # cropping further would hide the true size of structures
# CT has a peak for air near -1000 HU and one for tissue near 0 HU, with few values between them.
HOUNSFIELD_BINS = (-np.inf, -1100, -900, -700, -500, -100, 100, np.inf)
MIN_PEAK_FRACTION = 0.01  # of all voxels; a few outliers must not count as air or tissue
MIN_LUNG_FRACTION = 0.03  # of all voxels; no other modality has many values near -800
SAMPLE_SIZE = 1e6  # limits the time spent on percentiles and histograms
SHORT_AXIS = 16  # axes up to this length, such as channels, are not subsampled

MIN_SIGMA = 1e-3  # avoids division by zero
TRUNCATE = 4  # in sigmas; weights further out are negligible


class ViewSettings(Settings):
    """Settings for preprocessing. Each scan is prepared independently of all others."""

    size: int = Field(224, ge=SMALLEST_VIEW, le=1024)
    trim: bool = True
    ct: Literal["auto", "yes", "no"] = "auto"
    ct_window: tuple[tuple[float, Annotated[float, Field(gt=0)]], ...] = (
        (40, 80),
        (40, 400),
        (-600, 1500),
    )
    ct_crops: bool = False  # models that were trained before this setting did without it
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

    def is_ct(self, scan: Scan) -> bool:
        """Return whether this scan is to be shown in CT windows."""
        if self.ct != "auto" or scan.colour is not None:
            return self.ct == "yes"
        return is_ct(scan, crops=self.ct_crops)

    def summary(self, dimensions: int) -> str:
        """Describe the preprocessing in one sentence for a paper's methods section."""
        slabs = ""
        if dimensions == 3:
            slabs = f"averaged into {self.plane} slabs of at least {self.slice_mm:g} mm, "
        trimmed = ", trimmed of empty margins" if self.trim else ""
        return (
            f"Each scan was {slabs}scaled by its own {PERCENTILES[0]}th and {PERCENTILES[1]}th "
            f"percentiles (any CT by fixed Hounsfield windows){trimmed} and resized to "
            f"{self.size} x {self.size} pixels."
        )


@dataclass(frozen=True, eq=False)
class Views:
    """A scan prepared as input for a network.

    Attributes:
        images: a uint8 array of shape (views, 1 or 3, size, size). A 2D scan has one view.
        slices: for each view, the index of its middle slice in the original array.
        axis: the axis of the original array along which the views were taken.
    """

    images: Array
    slices: Array
    axis: int


def prepare_views(scan: Scan, settings: ViewSettings) -> Views:
    """Reorient, average into slabs, scale, trim and resize a scan. Only empty margins are cut."""
    turn = upright(scan, settings.plane)
    values, axis = turn.apply(scan.channels), turn.axes[0]
    indices = np.arange(len(values))[:: -1 if turn.flipped[0] else 1]
    if len(values) > 1:
        thickness = scan.spacing[axis] if scan.spacing else settings.slice_mm
        per_slab = max(settings.slice_mm / thickness, len(values) / settings.most_slices, 1)
        edges = np.linspace(0, len(values), max(1, round(len(values) / per_slab)) + 1).round()
        slabs = [slice(int(a), int(b)) for a, b in pairwise(edges)]
        # Slices are averaged rather than skipped, so that no finding falls between two samples.
        values = np.stack([values[slab].mean(axis=0) for slab in slabs])
        indices = np.array([indices[(slab.start + slab.stop) // 2] for slab in slabs])
    values = windowed(values, settings) if settings.is_ct(scan) else scale_robustly(values)
    if settings.trim:
        content = values.max(axis=-1) > BACKGROUND_LEVEL
        filled = content.any(axis=(1, 2)) if content.any() else np.ones(len(content), bool)
        outline = content.any(axis=0)
        rows, columns = _crop_range(outline.mean(axis=1)), _crop_range(outline.mean(axis=0))
        values, indices = values[filled, rows, columns], indices[filled]
    images = [[resize(channel, settings.size) for channel in np.moveaxis(v, -1, 0)] for v in values]
    return Views((255 * np.array(images)).round().clip(0, 255).astype(np.uint8), indices, axis)


def is_ct(scan: Scan, *, crops: bool = True) -> bool:
    """Return whether the values are Hounsfield units, from DICOM tags or else the histogram."""
    if scan.tags.get("Modality"):
        return scan.tags.get("units") == "Hounsfield"
    counts, _ = np.histogram(spread_sample(scan.pixels), HOUNSFIELD_BINS)
    padding, air, lung, between, _, tissue, _ = counts / counts.sum()
    if crops and lung > MIN_LUNG_FRACTION and lung > padding:  # a crop of lung shows no air
        return True
    has_both_peaks = air > MIN_PEAK_FRACTION and tissue > MIN_PEAK_FRACTION
    return bool(has_both_peaks and min(air, tissue) > between)


def windowed(values: Array, settings: ViewSettings) -> Array:
    """Map Hounsfield units to [0, 1], with one channel for each window."""
    level, width = np.array(settings.ct_window, np.float32).T
    return np.asarray(((values[..., :1] - level) / width + 0.5).clip(0, 1))


def scale_robustly(values: Array, whole: Array | None = None) -> Array:
    """Scale (slices, rows, columns, channels) to [0, 1], whatever their gain and offset.

    If they are only a part of a scan, the `whole` scan sets the scale.
    """
    whole = values if whole is None else whole
    low, high = np.percentile(spread_sample(whole), PERCENTILES).astype(np.float32)
    if high == low:  # the content is so small that both percentiles are background
        low, high = whole.min(), whole.max()
    scaled = _remove_hot_pixels((values - low) * (KNEE / np.float32(high - low or 1)))
    # A small bright lesion lies above the upper percentile, so clipping there would erase it.
    bright = scaled > KNEE
    excess = scaled[bright] - KNEE
    scaled[bright] = KNEE + (1 - KNEE) * excess / (excess + 1 - KNEE)
    return scaled.clip(0, 1, out=scaled)


def resize(image: Array, size: int) -> Array:
    """Resize a float32 image to a square, with antialiasing where it shrinks."""
    square = Image.fromarray(image).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(square)


def _remove_hot_pixels(values: Array) -> Array:
    """Replace each pixel that is much brighter than all eight of its neighbours."""
    padded = np.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)], mode="reflect")
    left_right_max = np.maximum(padded[:, :, :-2], padded[:, :, 2:])
    row_max = np.maximum(left_right_max, padded[:, :, 1:-1])
    up_down_max = np.maximum(row_max[:, :-2], row_max[:, 2:])
    neighbour_max = np.maximum(up_down_max, left_right_max[:, 1:-1])
    return np.where(values > neighbour_max + HOT_PIXEL_MARGIN, left_right_max[:, 1:-1], values)


def _crop_range(fractions: Array) -> slice:
    """Return the range of rows or columns with content, widened to respect `MAX_ZOOM`."""
    used = np.flatnonzero(fractions > MIN_CONTENT_FRACTION)
    if not len(used):
        return slice(None)
    length = max(int(used[-1] + 1 - used[0]), math.ceil(len(fractions) / MAX_ZOOM))
    start = np.clip((used[0] + used[-1] + 1 - length) // 2, 0, len(fractions) - length)
    return slice(start, start + length)


def spread_sample(values: Array) -> Array:
    """Return about `SAMPLE_SIZE` evenly spaced values of an array."""
    long_axes = [size > SHORT_AXIS for size in values.shape]
    step = math.ceil((values.size / SAMPLE_SIZE) ** (1 / max(1, sum(long_axes))))
    return values[tuple(slice(None, None, step if long else 1) for long in long_axes)]


@lru_cache(maxsize=64)
def gaussian_matrix(size: int, sigma: float) -> Array:
    """Return a smoothing matrix for `sigma` in samples. Rows sum to 1, so edges are not dimmed."""
    offsets = np.subtract.outer(np.arange(size), np.arange(size)) / max(sigma, MIN_SIGMA)
    weights = np.where(abs(offsets) < TRUNCATE, np.exp(-0.5 * offsets**2), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
