"""A case's scans as the page shows them. Places are always indices into the file's own array."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from noctule.cohort.case import IMAGE, Case, input_name
from noctule.foundation.types import Array, Row
from noctule.scans.alignment import onto_grid
from noctule.scans.orientation import Reorientation, across, doubt_about_sides, upright
from noctule.scans.reading import as_unreadable, read_source
from noctule.scans.scan import Scan
from noctule.scans.views import is_ct, spread_sample

Projection = Literal["none", "min", "max"]
SLAB_MM = 5.0  # a projection reaches this far to each side
SOFT_TISSUE = (40.0, 400.0)
SIDES = ("LR", "PA", "IS")  # the ends of each RAS axis
PLANE_NAMES = ("Sagittal", "Coronal", "Axial")


@dataclass(frozen=True, eq=False)
class Shown:
    """One of a case's scans, shown on the grid of `grid`."""

    name: str
    scan: Scan
    grid: Scan

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.grid.pixels.shape, 1)[:3]

    @property
    def spacing(self) -> Array:
        """The voxel's size. An unknown one counts as 1."""
        return np.array([*(self.grid.spacing or ()), 1.0, 1.0, 1.0][:3])

    @cached_property
    def values(self) -> Array:
        """(i, j, k, channels)."""
        values = self.scan.channels
        if self.grid is not self.scan:
            values = onto_grid(values, self.scan, self.grid, float(values.min()))
        return values.reshape(*self.shape, -1)

    @cached_property
    def planes(self) -> list[Reorientation]:
        """The plane of the thick slices, and for a volume the two others."""
        first = upright(self.grid, None)
        others = first.axes[1:] if self.grid.pixels.ndim == 3 else ()
        return [first, *(across(self.grid, axis) for axis in others)]

    def describe(self) -> Row:
        """Return what the page needs to draw this scan."""
        low, high = np.percentile(spread_sample(self.scan.channels), [0.5, 99.8]).tolist()
        window = SOFT_TISSUE if is_ct(self.scan) else ((low + high) / 2, high - low or 1)
        doubt = doubt_about_sides(self.grid)
        return {
            "name": self.name,
            "shape": self.shape,
            "spacing": self.spacing.tolist(),
            "channels": self.scan.channels.shape[-1],
            "window": window,
            "planes": [self._describe_plane(plane, sure=not doubt) for plane in self.planes],
            "note": f"Left and right are uncertain, since the file has {doubt}." if doubt else "",
        }

    def cut(self, plane: int, index: int, projection: Projection, marks: list[Array]) -> bytes:
        """Return a slice's float32 values, followed by those of any `marks`: uint32, and uint8."""
        turn, axis = self.planes[plane], self.planes[plane].axes[0]
        reach = 0 if projection == "none" else max(1, round(SLAB_MM / self.spacing[axis]))
        at = self.shape[axis] - 1 - index if turn.flipped[0] else index

        def turned(array: Array) -> Array:
            return turn.apply(array.reshape(turn.shape + array.shape[3:]))

        slab = turned(self.values)[max(0, at - reach) : at + reach + 1]
        values = slab.max(0) if projection == "max" else slab.min(0)
        parts = zip([values, *(turned(m)[at] for m in marks)], ("<f4", "<u4", "u1"), strict=False)
        return b"".join(part.astype(kind).tobytes() for part, kind in parts)

    def _describe_plane(self, turn: Reorientation, *, sure: bool) -> Row:
        name, sides = "Image" if len(self.planes) == 1 else f"Across {'ijk'[turn.axes[0]]}", ""
        if self.grid.affine is not None:
            directions = self.grid.affine[:3, list(turn.axes)] * np.where(turn.flipped, -1, 1)
            world = abs(directions).argmax(0)
            name = PLANE_NAMES[world[0]]
            for axis in (1, 2) if sure else ():
                sides += SIDES[world[axis]][:: 1 if directions[world[axis], axis] > 0 else -1]
        return {"name": name, "axes": turn.axes, "flipped": turn.flipped, "sides": sides}


def open_scans(case: Case, headings: list[str], *, on_one_grid: bool) -> list[Shown]:
    """Read the scans that a case has."""
    shown: list[Shown] = []
    for index, heading in enumerate(headings):
        if source := case.inputs.get(input_name(index)):
            with as_unreadable(source.path):
                scan = read_source(source).with_pixel_size(case.pixel_mm)
            is_aligned = on_one_grid and input_name(index) != IMAGE
            shown.append(Shown(heading, scan, shown[0].scan if is_aligned else scan))
    return shown
