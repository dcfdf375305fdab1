"""A scan on the planned grid, and cutting the network's inputs from it in any of three planes."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool3d, grid_sample, interpolate

from noctule.features.extraction import Features
from noctule.features.sequences import MAX_VALUE
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.recipes.segmenter.plan import Plan

NEIGHBOURS = (-3, -1, 0, 1, 3)  # the slices that the network sees, in pixels from its own
THIN_SLICE = 1.5  # in pixels; a volume with thinner slices can be cut in every plane
MIN_GRID_SIDE, MAX_GRID_VOXELS = 4, 400_000_000  # beyond these, the voxel size must be wrong


@dataclass(frozen=True, eq=False)
class GridScan:
    """A scan whose pixels have the planned size.

    Attributes:
        values: (channels, slices, rows, columns), with 0 for no signal and 1 for usual tissue.
        tokens: (channels, slices, rows, columns), on a coarse grid over the same box.
        thickness: of a slice, in pixels.
    """

    values: Tensor
    tokens: Tensor
    thickness: float

    @classmethod
    def of(cls, features: Features, tokens: Tensor, plan: Plan) -> Self:
        """Resample a scan's features. A missing sequence becomes zeros."""
        shape, extent = grid_shape(features, plan)
        if shape.prod(dtype=float) > MAX_GRID_VOXELS or extent[1:].max() < MIN_GRID_SIDE:
            raise InputError(
                f"at the model's scale, a scan's content would be {shape[1]:,} x {shape[2]:,} "
                "pixels. Check that its voxel size is right, and in mm"
            )
        parts = []
        for index, (channels, (level, width)) in enumerate(
            zip(plan.channels, plan.ct_windows, strict=True)
        ):
            if f"image{index}" not in features:
                parts.append(torch.zeros(channels, *shape))
                continue
            values = features[f"image{index}"].float()
            if features["is_ct"][index]:
                values.sub_(level).div_(width).add_(1)
            values = resample(values.clamp_(0, MAX_VALUE), shape)
            values = values if len(values) == channels else values.mean(0, keepdim=True)
            parts.append(values.expand(channels, *shape))
        return cls(torch.cat(parts), tokens, float(extent[0] / shape[0]))

    @property
    def shape(self) -> Array:
        return np.array(self.values.shape[1:])

    @property
    def planes(self) -> range:
        """The axes across which slices can be cut."""
        return range(3 if self.shape[0] > 1 and self.thickness < THIN_SLICE else 1)

    def neighbours(self, slices: Tensor, axis: int, plan: Plan) -> Tensor:
        """Return the indices (n, k) of the slices that the network sees for each of these."""
        offsets = torch.tensor(NEIGHBOURS if plan.has_volumes else (0,))
        steps = (offsets.abs() / (1 if axis else self.thickness)).round().clamp(min=1).long()
        return (slices[:, None] + offsets.sign() * steps).clamp(0, self.shape[axis] - 1)

    def cut(self, volume: Tensor, axis: int, slices: Tensor, points: Tensor) -> Tensor:
        """Interpolate any volume over this scan's box, giving (n, channels x k, rows, columns).

        Args:
            slices: (n, k) indices along `axis`.
            points: (n, rows, columns, 2) places within the slices, from -1 to 1 and x first.
        """
        padding = "border" if volume is self.tokens else "zeros"
        sample = partial(grid_sample, padding_mode=padding, align_corners=False)
        if volume.shape[1] == 1 and not axis:  # the 2D kernel is several times faster
            flat = sample(volume[None, :, 0], points.flatten(0, 1)[None])[0]
            cuts = flat.view(len(volume), len(points), 1, *points.shape[1:3])
            cuts = cuts.expand(-1, -1, slices.shape[1], -1, -1)
        else:
            depth = (2 * slices + 1) / int(self.shape[axis]) - 1
            parts = [*points[:, None].unbind(-1)]
            parts.insert(2 - axis, depth[:, :, None, None])
            grid = torch.stack(torch.broadcast_tensors(*parts), dim=-1).flatten(0, 1)
            cuts = sample(volume[None], grid[None]).view(
                len(volume), *slices.shape, *grid.shape[1:3]
            )
        return cuts.transpose(0, 1).flatten(1, 2)


def grid_shape(features: Features, plan: Plan) -> tuple[Array, Array]:
    """Return a scan's shape on the planned grid, and its exact extent in that grid's pixels."""
    stored = features["box"][1].numpy()
    extent = stored * features["spacing"].numpy() / plan.pixel
    shape = extent.round().clip(min=1).astype(int)
    shape[0] = min(shape[0], stored[0])  # thick slices stay as they are
    return shape, extent


def resample(values: Tensor, shape: Array) -> Tensor:
    """Resample (channels, slices, rows, columns) values, averaging wherever they shrink."""
    slices, *plane = shape.tolist()
    if [*values.shape[2:]] != plane:
        values = interpolate(values, plane, mode="bilinear", antialias=True)
    return values if values.shape[1] == slices else adaptive_avg_pool3d(values, (slices, *plane))
