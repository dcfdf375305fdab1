"""A scan as the lesion finders see it: upright, in millimetres, with ordinary tissue at 1."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool3d, interpolate

from noctule.foundation.aliases import Array
from noctule.lesions.intensity import floor_and_level, inside_border
from noctule.scans.orientation import Turn, upright
from noctule.scans.scan import Scan
from noctule.scans.smoothing import gaussian_matrix

COARSE_MM = 2.5
BRIDGE_MM = 5.0  # tissue joined by anything thinner, as the scalp is to the brain, is separate


@dataclass(frozen=True, eq=False)
class Frame:
    """`values` is (slices, rows, columns); a 2D scan is one slice, searched as if 1 mm thick."""

    values: Tensor
    spacing: Array
    turn: Turn

    @classmethod
    def of(cls, scan: Scan, spacing: tuple[float, ...]) -> "Frame":
        """The frame of a scan, in the plane of its thick slices."""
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

    def with_values(self, values: Tensor) -> "Frame":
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
