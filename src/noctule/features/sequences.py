"""A case's sequences on the first one's grid: upright, normalised, and cropped to their content."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import torch

from noctule.features.extraction import Features
from noctule.features.lesions.image import UprightImage, floor_and_level, inside_border
from noctule.foundation.types import Array
from noctule.scans.alignment import onto_grid
from noctule.scans.masks.lesions import box_around
from noctule.scans.orientation import upright
from noctule.scans.scan import Scan
from noctule.scans.views import ViewSettings, scale_robustly, windowed

AIR, DENSEST = -1024.0, 3071.0  # in Hounsfield units; padding and metal are clipped to these
MAX_VALUE = 8.0  # times the level of the tissue


@dataclass(frozen=True, eq=False)
class Sequences(UprightImage):
    """The scans of one case, of which any but the first may be missing.

    Attributes:
        is_relative: whether sizes are shares of the picture, since they are not known in mm.
        of_volumes: whether the model is one of volumes, which a single slice may add to.
    """

    scans: Sequence[Scan | None]
    view: ViewSettings
    is_relative: bool
    of_volumes: bool

    @classmethod
    def of(
        cls,
        scans: Sequence[Scan | None],
        ct: Literal["auto", "yes", "no"],
        *,
        in_pixels: bool,
        volumes: bool,
    ) -> Self:
        """Orient the scans in the plane of the first one's thick slices."""
        assert scans[0] is not None
        turn, view = upright(scans[0], None), ViewSettings(ct=ct, ct_crops=True)
        spacing = cls.spacing_of(scans[0], turn, in_pixels=in_pixels)
        return cls(spacing, turn, scans, view, in_pixels and not volumes, volumes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple((*self.turn.shape, 1)[axis] for axis in self.turn.axes)

    @cached_property
    def is_ct(self) -> list[bool]:
        return [scan is not None and self.view.is_ct(scan) for scan in self.scans]

    @cached_property
    def first(self) -> Array:
        """The first sequence as (slices, rows, columns, channels)."""
        return self._normalised(0)

    @cached_property
    def box(self) -> tuple[slice, ...]:
        """The box outside which the first sequence has only its lowest value."""
        content = np.ascontiguousarray((self.first > self.first.min()).any(-1))
        return box_around(content if content.any() else ~content)

    def grey(self, index: int) -> Array:
        values = self.first[index].mean(-1)
        # This curve shows lung, soft tissue and bone together.
        return np.asarray(1 + np.arcsinh((values - 40) / 100) / 3 if self.is_ct[0] else values)

    def pictures(self, slices: Array) -> Array:
        """Return slices of the first sequence's box, from 0 to 1, for a pretrained network."""
        values = self.first[self.box]
        if self.is_ct[0]:
            return windowed(values[slices], self.view)
        return scale_robustly(values[slices], values)

    def features(self) -> Features:
        """Return the box of each sequence as `image0`, `image1` and so on, and its geometry."""
        images, channels = {}, [0] * len(self.scans)
        for index in (index for index, scan in enumerate(self.scans) if scan is not None):
            values = (self._normalised(index) if index else self.first)[self.box]
            images[f"image{index}"] = torch.from_numpy(np.moveaxis(values, -1, 0).copy()).half()
            channels[index] = values.shape[-1]
        unit = math.sqrt(math.prod(self.shape)) if self.is_relative else 1
        return {
            **images,
            "box": torch.tensor([[side.start, side.stop - side.start] for side in self.box]).T,
            "spacing": torch.from_numpy(self.spacing / unit),
            "channels": torch.tensor(channels),
            "is_ct": torch.tensor(self.is_ct),
            "is_blank": torch.tensor(self.first.min() == self.first.max()),
        }

    def _normalised(self, index: int) -> Array:
        """Return Hounsfield units, or else values with 0 for no signal and 1 for usual tissue."""
        first, scan = self.scans[0], self.scans[index]
        assert first is not None
        assert scan is not None
        if self.is_ct[index]:
            values, lowest = scan.pixels[..., None].clip(AIR, DENSEST), AIR
        else:
            grey = upright(scan, None).apply(scan.pixels)
            floor, level = floor_and_level(grey[inside_border(grey)], strict=False)
            values, lowest = ((scan.channels - floor) / level).clip(0, MAX_VALUE), 0.0
        return self.turn.apply(onto_grid(values, scan, first, lowest) if index else values)
