"""A scan as the lesion finders see it: upright, in millimetres, with ordinary tissue at 1."""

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
from noctule.scans.orientation import Turn, upright
from noctule.scans.scan import Scan
from noctule.scans.smoothing import gaussian_matrix
from noctule.scans.views import spread_sample

COARSE_MM = 2.5
BRIDGE_MM = 5.0  # tissue joined by anything thinner, as the scalp is to the brain, is separate

PADDING_BELOW = -1000  # tools that pad with air, or with the lowest integer, go at least this low
LEAST_VARIATION = 0.04  # of its level: any tissue, with its noise, varies more


@dataclass(frozen=True, eq=False)
class NormalisedImage:
    """`values` is (slices, rows, columns); a 2D scan is one slice, searched as if 1 mm thick."""

    values: Tensor
    spacing: Array
    turn: Turn

    @classmethod
    def of(cls, scan: Scan, spacing: tuple[float, ...]) -> "NormalisedImage":
        """The image of a scan, in the plane of its thick slices."""
        turn = upright(scan, None)
        turn = replace(turn, window=inside_border(turn.apply(scan.pixels)))
        values = np.ascontiguousarray(turn.apply(scan.pixels))
        floor, level = floor_and_level(values)
        scaled = (torch.from_numpy(values) - floor).div_(level).clamp_(0, 4)
        return cls(scaled, np.array([*spacing, 1.0])[list(turn.axes)], turn)

    def smooth(self, values: Tensor, in_plane: float, across: float = 0.0) -> Tensor:
        """Gaussian smoothing, with widths in mm."""
        slices, rows, columns = (
            torch.from_numpy(gaussian_matrix(size, width / step))
            for size, width, step in zip(
                values.shape, (across, in_plane, in_plane), self.spacing, strict=True
            )
        )
        smoothed = rows @ values @ columns.T
        return (slices @ smoothed.flatten(1)).view_as(values) if across else smoothed

    def sample(self, values: Tensor, points: Tensor, offsets: Tensor, step: int = 0) -> Tensor:
        """(points, offsets): the values at in-plane `offsets` (n, 2) in mm, `step` slices away."""
        last = torch.tensor(values.shape) - 1
        in_voxels = offsets / torch.from_numpy(self.spacing[1:]).float()
        places = (points[:, None, 1:] + in_voxels).clamp_(min=0)
        corner = places.floor().minimum(last[1:] - 1)
        down, right = (places - corner).clamp_(max=1).unbind(2)
        width, flat = values.shape[2], values.flatten()
        plane = (points[:, :1].long() + step).clamp(0, int(last[0])) * values.shape[1]
        index = (plane + corner[..., 0].long()) * width + corner[..., 1].long()
        upper, lower = (flat[at].lerp(flat[at + 1], right) for at in (index, index + width))
        return upper.lerp(lower, down)

    def around(self, point: Array, reach: float) -> tuple[tuple[slice, ...], list[Array]]:
        """The box within `reach` mm of a voxel, and its offsets in mm along each axis."""
        steps = np.ceil(reach / self.spacing).astype(int)
        ends = np.maximum(point - steps, 0), np.minimum(point + steps + 1, self.values.shape)
        box = tuple(map(slice, *ends))
        axes = zip(np.ogrid[box], point, self.spacing, strict=True)
        return box, [(indices - centre) * step for indices, centre, step in axes]

    def with_values(self, values: Tensor) -> "NormalisedImage":
        """The same head with slightly other values."""
        other = replace(self, values=values)
        vars(other)["depth"] = self.depth
        return other

    @property
    def fraction(self) -> int:
        """What a volume's budgets are divided by: 20 for a single slice, else 1."""
        return 20 if len(self.values) == 1 else 1

    def slices_in(self, millimetres: float) -> int:
        """How many slices, at least one, come closest to this distance."""
        return max(1, round(millimetres / self.spacing[0]))

    @cached_property
    def depth(self) -> Tensor:
        """Each voxel's depth in mm within the main mass of tissue; below 0 outside."""
        shrinking = np.minimum(1, self.spacing / COARSE_MM)
        shape = np.round(self.values.shape * shrinking).clip(min=1).astype(int)
        steps = self.values.shape * self.spacing / shape
        coarse = adaptive_avg_pool3d(self.values[None], shape.tolist())[0].numpy()

        def inside(mask: Array) -> Array:
            # Tissue that the field of view cuts off goes on beyond it.
            padded = np.pad(
                np.pad(mask, [(0, 0), (3, 3), (3, 3)], mode="edge"), [(0, 0), (1, 1), (1, 1)]
            )
            return np.asarray(ndimage.distance_transform_edt(padded, steps)[:, 4:-4, 4:-4])

        def outside(mask: Array) -> Array:
            return np.asarray(ndimage.distance_transform_edt(~mask, steps))

        cores, count = ndimage.label(inside(coarse > 0.6) > BRIDGE_MM)
        if not count:
            return torch.zeros_like(self.values)
        sizes = np.bincount(cores.ravel())[1:]
        main = np.isin(cores, 1 + np.flatnonzero(sizes > sizes.max() / 5))
        grown = outside(main) <= 2 * BRIDGE_MM
        filled = np.stack([ndimage.binary_fill_holes(each) for each in grown])
        signed = np.where(filled, inside(filled), -outside(filled)) - BRIDGE_MM
        small = torch.from_numpy(signed).float()[None, None]
        return interpolate(small, self.values.shape, mode="trilinear")[0, 0]


def at(values: Tensor, points: Tensor) -> Tensor:
    """The values at (n, 3) voxels."""
    return values[points.long().unbind(1)]


def circle(radius: float, count: int) -> Tensor:
    """(count, 2) offsets in mm."""
    angles = torch.arange(count) * (2 * torch.pi / count)
    return radius * torch.stack([angles.cos(), angles.sin()], dim=1)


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
