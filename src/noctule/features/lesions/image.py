"""Normalising a scan for the lesion finders: upright, in millimetres, with normal tissue at 1.

The result does not depend on the gain, offset or padding with which the scan was stored.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool3d, interpolate

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.masks.lesions import box_around
from noctule.scans.orientation import Reorientation, upright
from noctule.scans.scan import Scan
from noctule.scans.views import gaussian_matrix, spread_sample

MAX_VALUE = 4  # normalised values are clipped here, to limit the effect of very bright voxels
TISSUE_THRESHOLD = 0.6  # normalised values below this are fluid or background
SLICES_PER_VOLUME = 20  # a single slice gets this many times fewer candidates than a volume
COARSE_MM = 2.5  # depth is computed on voxels of this size, for speed
BRIDGE_MM = 5.0  # erosion by this much cuts thin links, such as those between scalp and brain
MAIN_MASS_RATIO = 5  # a piece of tissue this many times smaller than the largest is ignored

PADDING_BELOW = -1000  # padding with air, or with the lowest integer, is at least this low
RANGE_PERCENTILES = (1, 99.5)  # the ends of a scan's range of values, without its outliers
# These are shares of that range, measured from its low end.
PADDING_GAP = 0.02  # a lowest value this far below all the others may be padding
DARK_BAND = 0.05  # a background's values lie below this
DARK_EDGE = 0.1  # a scan whose edge is darker than this has a background
TISSUE_START = 0.15  # the tissue's level is the median of the values above this
# These are shares of the range's high end.
MIN_OFFSET = 0.05  # a background above this was stored with an offset
NEAR_ZERO = 0.2  # a low end below this counts as no signal, even without a background

MIN_DARK_SHARE = 0.15  # a background fills more than this share of a scan
MIN_VARIATION = 0.04  # real tissue, with its noise, varies by more than this share of its level
Z_SCORE_TOLERANCE = 0.05  # a mean this close to 0 and a deviation this close to 1 mean z-scores


@dataclass(frozen=True, eq=False)
class UprightImage(ABC):
    """A scan as (slices, rows, columns), in the plane of its thick slices.

    A 2D scan counts as one slice 1 mm thick.
    """

    spacing: Array
    turn: Reorientation

    @staticmethod
    def spacing_of(scan: Scan, turn: Reorientation, *, in_pixels: bool) -> Array:
        """Return the voxel's size along the turned axes. With `in_pixels`, it counts as 1 mm."""
        if not in_pixels and not scan.spacing:
            raise InputError(
                "its pixel size is unknown, and lesions are judged in mm. Give it in a column "
                "pixel_mm or with --pixel-mm"
            )
        known = () if in_pixels else scan.spacing or ()
        return np.array([*known, 1.0, 1.0, 1.0])[list(turn.axes)]

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @abstractmethod
    def grey(self, index: int) -> Array:
        """Return a slice for a picture, with 0 for black and about 1 for usual tissue."""


@dataclass(frozen=True, eq=False)
class NormalisedImage(UprightImage):
    """A single grey scan, with its `values`."""

    values: Tensor

    @classmethod
    def of(cls, scan: Scan, *, in_pixels: bool = False) -> NormalisedImage:
        """Normalise and orient a scan."""
        turn = upright(scan, None)
        spacing = cls.spacing_of(scan, turn, in_pixels=in_pixels)
        turn = replace(turn, window=inside_border(turn.apply(scan.pixels)))
        values = np.ascontiguousarray(turn.apply(scan.pixels))
        floor, level = floor_and_level(values)
        scaled = (torch.from_numpy(values) - floor).div_(level).clamp_(0, MAX_VALUE)
        return cls(spacing, turn, scaled)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def grey(self, index: int) -> Array:
        return self.values[index].numpy()

    def smooth(self, values: Tensor, in_plane: float, across: float = 0.0) -> Tensor:
        """Smooth `values` with a Gaussian, whose widths within and across slices are in mm."""
        slices, rows, columns = (
            torch.from_numpy(gaussian_matrix(size, width / step))
            for size, width, step in zip(
                values.shape, (across, in_plane, in_plane), self.spacing, strict=True
            )
        )
        smoothed = rows @ values @ columns.T
        return (slices @ smoothed.flatten(1)).view_as(values) if across else smoothed

    def sample(self, values: Tensor, points: Tensor, offsets: Tensor, step: int = 0) -> Tensor:
        """Interpolate (points, n) values at in-plane `offsets` (n, 2) in mm, `step` slices away."""
        last = torch.tensor(values.shape) - 1
        in_voxels = offsets / torch.from_numpy(self.spacing[1:]).float()
        positions = (points[:, None, 1:] + in_voxels).clamp_(min=0)
        corner = positions.floor().minimum(last[1:] - 1)
        down, right = (positions - corner).clamp_(max=1).unbind(2)
        width, flat = values.shape[2], values.flatten()
        plane = (points[:, :1].long() + step).clamp(0, int(last[0])) * values.shape[1]
        index = (plane + corner[..., 0].long()) * width + corner[..., 1].long()
        upper, lower = (flat[left].lerp(flat[left + 1], right) for left in (index, index + width))
        return upper.lerp(lower, down)

    def around(self, point: Array, reach: float) -> tuple[tuple[slice, ...], list[Array]]:
        """Return the box within `reach` mm of a voxel, and its offsets in mm along each axis."""
        steps = np.ceil(reach / self.spacing).astype(int)
        ends = np.maximum(point - steps, 0), np.minimum(point + steps + 1, self.values.shape)
        box = tuple(map(slice, *ends, strict=True))
        axes = zip(np.ogrid[box], point, self.spacing, strict=True)
        return box, [(indices - centre) * step for indices, centre, step in axes]

    def with_values(self, values: Tensor) -> NormalisedImage:
        """Return this image with slightly changed values, reusing its `depth`."""
        other = replace(self, values=values)
        vars(other)["depth"] = self.depth
        return other

    @property
    def count_divisor(self) -> int:
        """The divisor for counts that are set per volume, such as the number of candidates."""
        return SLICES_PER_VOLUME if len(self.values) == 1 else 1

    def slices_in(self, millimetres: float) -> int:
        """Return the number of slices, at least one, that is closest to this distance."""
        return max(1, round(millimetres / self.spacing[0]))

    @cached_property
    def depth(self) -> Tensor:
        """Each voxel's depth in mm within the main mass of tissue. It is negative outside."""
        zoom = np.minimum(1, self.spacing / COARSE_MM)
        shape = np.round(self.values.shape * zoom).clip(min=1).astype(int)
        steps = self.values.shape * self.spacing / shape
        coarse = adaptive_avg_pool3d(self.values[None], shape.tolist())[0].numpy()

        def distance_inside(mask: Array) -> Array:
            # Assume that tissue cut off by the field of view continues a little beyond it.
            extended = np.pad(mask, [(0, 0), (3, 3), (3, 3)], mode="edge")
            padded = np.pad(extended, [(0, 0), (1, 1), (1, 1)])
            return np.asarray(ndimage.distance_transform_edt(padded, steps)[:, 4:-4, 4:-4])

        def distance_outside(mask: Array) -> Array:
            return np.asarray(ndimage.distance_transform_edt(~mask, steps))

        cores, count = ndimage.label(distance_inside(coarse > TISSUE_THRESHOLD) > BRIDGE_MM)
        if not count:
            return torch.zeros_like(self.values)
        sizes = np.bincount(cores.ravel())[1:]
        main = np.isin(cores, 1 + np.flatnonzero(sizes > sizes.max() / MAIN_MASS_RATIO))
        grown = distance_outside(main) <= 2 * BRIDGE_MM
        filled = np.stack([ndimage.binary_fill_holes(each) for each in grown])
        signed = np.where(filled, distance_inside(filled), -distance_outside(filled)) - BRIDGE_MM
        small = torch.from_numpy(signed).float()[None, None]
        return interpolate(small, self.values.shape, mode="trilinear")[0, 0]


def at(values: Tensor, points: Tensor) -> Tensor:
    """Return the values at the voxels `points`, of shape (n, 3)."""
    return values[points.long().unbind(1)]


def circle(radius: float, count: int) -> Tensor:
    """Return evenly spaced offsets (count, 2) on a circle of this radius."""
    angles = torch.arange(count) * (2 * torch.pi / count)
    return radius * torch.stack([angles.cos(), angles.sin()], dim=1)


def inside_border(values: Array) -> tuple[slice, ...]:
    """Return the box of (slices, rows, columns) inside a border of padding, or the whole scan."""
    sample = spread_sample(values)
    if _is_far_below_zero(sample) or background_if_padded(sample) is not None:
        rest = values > values.min()
        inner = rest[box := box_around(rest)]
        if inner.all() and min(inner.shape[1:]) > 1:
            return box
    return (slice(0, None),) * 3


def floor_and_level(values: Array, *, strict: bool = True) -> tuple[float, float]:
    """Return the value that means no signal, and how far normal tissue lies above it.

    `strict` looks for the true zero, or raises InputError. Otherwise the darkest values serve.
    """
    sample = spread_sample(values)
    if (background := background_if_padded(sample)) is not None:
        sample = np.where(sample == sample.min(), background, sample)
    edge = np.concatenate([sample[:, [0, -1]].ravel(), sample[:, :, [0, -1]].ravel()])
    if strict:
        _reject_standardised(sample, edge)
    low, high = np.percentile(sample, RANGE_PERCENTILES)
    if high == low:
        return float(low), 1.0
    # In a crop without background, the darkest values are tissue too, and zero is the floor.
    has_background = np.median(edge) < low + DARK_EDGE * (high - low)
    floor = low if has_background or low < NEAR_ZERO * high or not strict else 0.0
    level = np.median(sample[sample > low + TISSUE_START * (high - low)]) - floor
    if high - low < MIN_VARIATION * level:
        raise InputError(
            f"its values all lie between {low:g} and {high:g}, and no background shows where "
            "zero is. Subtract the offset that it was stored with"
        )
    return float(floor), float(level)


def background_if_padded(sample: Array) -> float | None:
    """Return the true background value if the lowest value is padding, and otherwise None."""
    rest = sample[sample > sample.min()]
    if not len(rest):
        return None
    lowest, low, high = np.percentile(rest, [0, *RANGE_PERCENTILES])
    if _is_far_below_zero(sample) and low >= 0:
        is_offset = low > MIN_OFFSET * high and _has_dark_background(rest)
        if not is_offset:
            return 0.0
    has_gap = lowest - sample.min() > PADDING_GAP * (high - lowest)
    return float(lowest) if has_gap and _has_dark_background(rest) else None


def _is_far_below_zero(sample: Array) -> bool:
    """Return whether the lowest value is typical of padding and far below all other values."""
    if (lowest := sample.min()) > PADDING_BELOW:
        return False
    rest = sample[sample > lowest]
    return bool(len(rest) and rest.min() > PADDING_BELOW / 2)


def _has_dark_background(values: Array) -> bool:
    """Return whether many values lie near the bottom of the range, as a background's do."""
    low, high = np.percentile(values, RANGE_PERCENTILES)
    return bool((values < low + DARK_BAND * (high - low)).mean() > MIN_DARK_SHARE)


def _reject_standardised(sample: Array, edge: Array) -> None:
    """Reject a z-scored scan, which has lost the zero that lesion contrast is measured from."""
    background = np.median(edge) if (edge == np.median(edge)).mean() > 0.5 else np.nan
    brain = sample[sample != np.nan_to_num(background)]
    if not 0.05 < brain.size / sample.size < 0.95:  # no masked brain to judge by
        return
    is_mid_range = 0.1 < (brain < background).mean() < 0.9  # a real background is darkest
    is_unit = abs(brain.mean()) < Z_SCORE_TOLERANCE and abs(brain.std() - 1) < Z_SCORE_TOLERANCE
    if is_mid_range or is_unit:
        raise InputError(
            "its values seem to be standardised (z-scored) within the brain, so how dark a lesion "
            "is cannot be told. Give the scan as it was before that step"
        )
