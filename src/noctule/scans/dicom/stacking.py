"""Putting DICOM slices in order by position. Bad geometry is refused, never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.scan import LPS_TO_RAS

ADVICE = "To use its slices as separate 2D images, list the files in a label sheet"
SLACK = 0.1  # of a step: scanners round positions


@dataclass(frozen=True)
class Placement:
    """Where one slice lies, in DICOM's own terms. None or 0 stands for a missing tag.

    `step` is the stated distance to the next slice, and `number` the slice's InstanceNumber.
    """

    name: str
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float, ...] | None
    step: float = 0
    thickness: float = 0
    number: float = 0

    @property
    def normal(self) -> Array:
        """The direction across the slice."""
        assert self.orientation is not None
        return np.cross(self.orientation[:3], self.orientation[3:])

    def affine(self, step: Array) -> Array:
        """From (row, column, slice) to RAS, given the LPS vector from one slice to the next."""
        assert self.orientation is not None
        assert self.spacing is not None
        down, across = np.reshape(self.orientation, (2, 3))[::-1] * np.c_[list(self.spacing)]
        lps = np.column_stack([down, across, step, np.array(self.position)])
        return np.asarray(LPS_TO_RAS @ np.vstack([lps, [0, 0, 0, 1]]))


@dataclass(frozen=True, eq=False)
class Stack:
    """Slices as a (row, column, slice) array.

    Attributes:
        steps: millimetres along its axes; 0 where unknown.
        acquired: if the slices lie at uneven steps, their places on the even grid of `affine`.
    """

    order: list[int]
    steps: tuple[float, ...]
    affine: Array | None = None
    acquired: Array | None = None


def stack_planes(planes: Sequence[Placement], *, must_be_placed: bool) -> Stack:
    """Frames of one file keep their order if they have no positions, unless `must_be_placed`."""
    first = planes[0]
    unplaced = [p.name for p in planes if p.position is None or not any(p.orientation or ())]
    if unplaced and must_be_placed:
        raise InputError(f"{unplaced[0]} has no position, so it is no slice of a volume. {ADVICE}")
    is_bare = not must_be_placed and len(planes) > 1 and len({p.position for p in planes}) == 1
    step = first.thickness if len(planes) == 1 else first.step or first.thickness
    pixel = first.spacing or (0, 0)
    if unplaced or is_bare or (len(planes) == 1 and first.spacing is None):
        return Stack(list(range(len(planes))), (*pixel, step))
    _require_parallel(planes)
    if len(planes) == 1:
        return Stack([0], (*pixel, step), first.affine(first.normal * (step if step > 0 else 1)))
    positions = np.array([plane.position for plane in planes])
    order = np.argsort(positions @ first.normal, kind="stable")
    positions, planes = positions[order], [planes[index] for index in order]
    heights = (positions - positions[0]) @ first.normal
    count = _even_steps(np.diff(heights), planes)
    # The line between positions, rather than the normal, keeps a tilted gantry's shear.
    vector, places = (positions[-1] - positions[0]) / count, heights / heights[-1] * count
    aside = np.linalg.norm(positions - positions[0] - np.outer(places, vector), axis=1)
    if aside.max() > max(*pixel, 1):
        name = planes[int(aside.argmax())].name
        raise InputError(f"{name} lies {aside.max():.3g} mm to the side of the others. {ADVICE}")
    return Stack(
        order.tolist(),
        (*pixel, float(np.linalg.norm(vector))),
        planes[0].affine(vector) if first.spacing else None,
        places if abs(np.diff(places) - 1).max() > 2 * SLACK else None,
    )


def resample_evenly(slices: Array, acquired: Array) -> Array:
    """Interpolate (slices, ...) that lie at the places `acquired` onto whole places."""
    even = np.empty((round(acquired[-1]) + 1, *slices.shape[1:]), np.float32)
    for index, place in enumerate(np.interp(range(len(even)), acquired, range(len(slices)))):
        below = min(int(place), len(slices) - 2)
        even[index] = slices[below] + (place - below) * (slices[below + 1] - slices[below])
    return even


def gather_into_slabs(inside: Array, acquired: Array) -> Array:
    """A mask on the even grid as one on the acquired slices. Each takes the marks nearest to it."""
    starts = np.searchsorted(nearest_acquired(acquired), range(len(acquired)))
    return np.logical_or.reduceat(inside, starts, axis=2)


def nearest_acquired(acquired: Array) -> Array:
    """For each slice of the even grid, the index of the acquired slice nearest to it."""
    return np.searchsorted((acquired[:-1] + acquired[1:]) / 2, range(round(acquired[-1]) + 1))


def _require_parallel(planes: Sequence[Placement]) -> None:
    orientations, spacing = np.array([plane.orientation for plane in planes]), planes[0].spacing
    turned = abs(orientations - orientations[0]).max(axis=1) > 0.01
    if turned.any():
        other = planes[int(turned.argmax())].name
        raise InputError(f"it has mixed orientations: {planes[0].name} and {other}. {ADVICE}")
    if abs(np.linalg.norm(planes[0].normal) - 1) > 0.01:
        raise InputError("its ImageOrientationPatient is not two perpendicular directions")
    if spacing and not all(p.spacing and np.allclose(p.spacing, spacing, 0.01) for p in planes):
        raise InputError(f"its slices differ in pixel spacing. {ADVICE}")


def _even_steps(steps: Array, planes: Sequence[Placement]) -> int:
    """Into how many even steps the stack divides, at its finest usual step."""
    if steps.min() < 0.01:
        at = int(steps.argmin())
        raise InputError(
            f"it has a repeated position: {planes[at].name} and {planes[at + 1].name}. "
            "Remove the copy, or put each time point in a folder of its own"
        )
    usual = np.quantile(steps, 0.5, method="lower")
    at = int(abs(steps - usual).argmax())
    if abs(steps[at] - usual) <= SLACK * usual:
        return len(steps)
    repeated = steps[1:][np.isclose(steps[1:], steps[:-1], SLACK)]
    if len(repeated):
        gaps = _gaps(steps, planes, repeated.min())
        if not gaps.any():
            return round(float(steps.sum() / repeated.min()))
        at, usual = int(gaps.argmax()), repeated.min()
    raise InputError(
        f"it has a gap or uneven steps: {steps[at]:.3g} mm between {planes[at].name} and "
        f"{planes[at + 1].name}, where {usual:.3g} mm is usual. Export the whole series. {ADVICE}"
    )


def _gaps(steps: Array, planes: Sequence[Placement], finest: float) -> Array:
    """Marks the steps where slices are missing. A whole series may change its step on the way.

    A longer step is no gap if the slices are thicker by as much. Nor is it if they are numbered
    without a break and the step changes just once, with at most one odd step at the change.
    """
    thickness = np.array([max(one.thickness, other.thickness) for one, other in pairwise(planes)])
    if thickness.min() > 0 and np.ptp(thickness) > SLACK * thickness.min():
        return np.asarray(steps > (1 + SLACK) * thickness * max(1, finest / thickness.min()))
    first, last = (
        np.cumprod(np.isclose(each, each[0], SLACK)).sum() for each in (steps, steps[::-1])
    )
    odd = steps[first : len(steps) - last]
    is_whole = (
        (abs(np.diff([plane.number for plane in planes])) == 1).all()
        and min(first, last) >= 3
        and len(odd) <= 1
        and (odd <= max(steps[0], steps[-1])).all()
    )
    return np.asarray(~np.isclose(steps, finest, SLACK) & (not is_whole))
