"""From the optimisers' unit cube to real, log-scaled, integer and binary variables."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError, unknown

KINDS = ("real", "log", "integer", "binary")


class Space:
    """A box of variables. Bounds are inclusive; a binary variable's are (0, 1)."""

    def __init__(self, bounds: ArrayLike, kinds: str | Sequence[str] = "real") -> None:
        box = np.array(bounds, dtype=float)
        if box.ndim != 2 or box.shape[1] != 2 or not len(box):
            raise InputError(f"bounds has shape {box.shape}; it must be (dimensions, 2).")
        if not np.isfinite(box).all() or (box[:, 0] > box[:, 1]).any():
            raise InputError("Each row of bounds must be a finite (low, high) with low <= high.")
        if not isinstance(kinds, str) and len(kinds) != len(box):
            raise InputError(f"kinds has {len(kinds)} entries for {len(box)} variables.")
        for kind in {*np.atleast_1d(kinds).tolist()} - {*KINDS}:
            raise unknown("kind of variable", kind, KINDS)
        logs, integers, binaries = (
            np.flatnonzero(np.broadcast_to(np.array(kinds) == kind, len(box))) for kind in KINDS[1:]
        )
        self.logs, self.whole = logs, np.union1d(integers, binaries)
        if (box[logs] <= 0).any():
            raise InputError("The bounds of a log-scaled variable must be above 0.")
        if (box[self.whole] % 1).any() or (box[binaries] != (0, 1)).any():
            raise InputError("Bounds must be whole for an integer, and (0, 1) for a binary.")
        self.dimensions = len(box)
        self.lowest, self.highest = box.T.copy()
        box[logs] = np.log(box[logs])
        box[self.whole] += (-0.5, 0.5)  # the end values get as much of the cube as the others
        self.origin, self.width = box[:, 0].copy(), box[:, 1] - box[:, 0]
        self.may_overshoot = bool((self.origin + self.width != self.highest).any())

    def decode(self, unit: Array) -> Array:
        """(candidates, dimensions) in the cube to the variables' own values, in the same dtype."""
        values: Array = unit * self.width.astype(unit.dtype, copy=False)
        values += self.origin.astype(unit.dtype, copy=False)
        if len(self.logs):
            values[:, self.logs] = np.exp(values[:, self.logs])
        if len(self.whole):
            values[:, self.whole] = values[:, self.whole].round() + 0.0
        return values.clip(self.lowest, self.highest, out=values) if self.may_overshoot else values

    def encode(self, point: ArrayLike) -> Array:
        """The place in the cube of one point."""
        values = np.array(point, dtype=float)
        if (
            values.shape != self.origin.shape
            or not (values.clip(self.lowest, self.highest) == values).all()
        ):
            raise InputError(f"start must be {self.dimensions} values within the bounds.")
        values[self.logs] = np.log(values[self.logs])
        return np.asarray((values - self.origin) / np.where(self.width, self.width, 1))
