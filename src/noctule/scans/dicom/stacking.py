"""Sort DICOM slices by position. Inconsistent geometry is an error and is never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.scan import LPS_TO_RAS

ADVICE = "To use its slices as separate 2D images, list the files in a label sheet"
# The tolerances allow for the rounding of numbers in DICOM headers.
STEP_TOLERANCE = 0.1  # of the slice spacing
PLANE_TOLERANCE = 0.01  # of direction cosines, and of the pixel spacing
SAME_POSITION_MM = 0.01  # slices that are closer than this have the same position
MAX_SHIFT_MM = 1  # a slice may be shifted sideways by this much, or by one pixel if that is more
MIN_RUN_STEPS = 3  # a shorter run at another spacing is more likely to be missing slices


@dataclass(frozen=True)
class SliceGeometry:
    """The geometry of one slice in DICOM's LPS coordinates. A missing tag is None or 0.

    `step` is the slice's SpacingBetweenSlices, and `number` is its InstanceNumber.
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
        """Return the vector perpendicular to the slice."""
        assert self.orientation is not None
        return np.cross(self.orientation[:3], self.orientation[3:])

    def affine(self, step: Array) -> Array:
        """Return the (row, column, slice) to RAS affine, given the LPS step between slices."""
        assert self.orientation is not None
        assert self.spacing is not None
        directions = np.reshape(self.orientation, (2, 3))[::-1]
        row_step, column_step = directions * np.c_[list(self.spacing)]
        lps = np.column_stack([row_step, column_step, step, np.array(self.position)])
        return np.asarray(LPS_TO_RAS @ np.vstack([lps, [0, 0, 0, 1]]))


@dataclass(frozen=True, eq=False)
class Stack:
    """The order and geometry of slices in a (row, column, slice) array.

    Attributes:
        steps: the spacing in millimetres along each axis, or 0 where it is unknown.
        acquired: for unevenly spaced slices, their positions on the even grid of `affine`.
    """

    order: list[int]
    steps: tuple[float, ...]
    affine: Array | None = None
    acquired: Array | None = None


def stack_planes(planes: Sequence[SliceGeometry], *, needs_positions: bool) -> Stack:
    """Sort slices by position. If they have none, keep their order unless `needs_positions`."""
    first = planes[0]
    unplaced = [p.name for p in planes if p.position is None or not any(p.orientation or ())]
    if unplaced and needs_positions:
        raise InputError(f"{unplaced[0]} has no position, so it cannot be stacked. {ADVICE}")
    one_position = len(planes) > 1 and len({p.position for p in planes}) == 1
    keep_order = unplaced or (one_position and not needs_positions)
    step = first.thickness if len(planes) == 1 else first.step or first.thickness
    spacing = first.spacing or (0, 0)
    if keep_order or (len(planes) == 1 and first.spacing is None):
        return Stack(list(range(len(planes))), (*spacing, step))
    _require_parallel(planes)
    if len(planes) == 1:
        return Stack([0], (*spacing, step), first.affine(first.normal * (step if step > 0 else 1)))
    positions = np.array([plane.position for plane in planes])
    order = np.argsort(positions @ first.normal, kind="stable")
    positions, planes = positions[order], [planes[index] for index in order]
    offsets = (positions - positions[0]) @ first.normal
    count = _count_even_steps(np.diff(offsets), planes)
    # Use the line through the positions, not the normal, to keep the shear from gantry tilt.
    vector, indices = (positions[-1] - positions[0]) / count, offsets / offsets[-1] * count
    shifts = np.linalg.norm(positions - positions[0] - np.outer(indices, vector), axis=1)
    if shifts.max() > max(*spacing, MAX_SHIFT_MM):
        name = planes[int(shifts.argmax())].name
        raise InputError(f"{name} lies {shifts.max():.3g} mm to the side of the others. {ADVICE}")
    return Stack(
        order.tolist(),
        (*spacing, float(np.linalg.norm(vector))),
        planes[0].affine(vector) if first.spacing else None,
        indices if abs(np.diff(indices) - 1).max() > 2 * STEP_TOLERANCE else None,
    )


def resample_evenly(slices: Array, acquired: Array) -> Array:
    """Interpolate slices (axis 0) from the positions `acquired` to integer positions."""
    even = np.empty((round(acquired[-1]) + 1, *slices.shape[1:]), np.float32)
    for index, position in enumerate(np.interp(range(len(even)), acquired, range(len(slices)))):
        below = min(int(position), len(slices) - 2)
        even[index] = slices[below] + (position - below) * (slices[below + 1] - slices[below])
    return even


def gather_into_slabs(inside: Array, acquired: Array) -> Array:
    """Reduce a mask on the even grid to the acquired slices. Marks go to the nearest slice."""
    starts = np.searchsorted(nearest_acquired(acquired), range(len(acquired)))
    return np.logical_or.reduceat(inside, starts, axis=2)


def nearest_acquired(acquired: Array) -> Array:
    """Return the index of the nearest acquired slice for each slice of the even grid."""
    return np.searchsorted((acquired[:-1] + acquired[1:]) / 2, range(round(acquired[-1]) + 1))


def _require_parallel(planes: Sequence[SliceGeometry]) -> None:
    orientations, spacing = np.array([plane.orientation for plane in planes]), planes[0].spacing
    rotated = abs(orientations - orientations[0]).max(axis=1) > PLANE_TOLERANCE
    if rotated.any():
        other = planes[int(rotated.argmax())].name
        raise InputError(f"it has mixed orientations: {planes[0].name} and {other}. {ADVICE}")
    if abs(np.linalg.norm(planes[0].normal) - 1) > PLANE_TOLERANCE:
        raise InputError("its ImageOrientationPatient is not two perpendicular directions")
    spacings = (plane.spacing for plane in planes)
    if spacing and not all(s and np.allclose(s, spacing, PLANE_TOLERANCE) for s in spacings):
        raise InputError(f"its slices differ in pixel spacing. {ADVICE}")


def _count_even_steps(steps: Array, planes: Sequence[SliceGeometry]) -> int:
    """Return how many even steps span the stack, at its smallest regular spacing."""
    if steps.min() < SAME_POSITION_MM:
        at = int(steps.argmin())
        raise InputError(
            f"it has a repeated position: {planes[at].name} and {planes[at + 1].name}. "
            "Remove the copy, or put each time point in a folder of its own"
        )
    usual = np.quantile(steps, 0.5, method="lower")
    at = int(abs(steps - usual).argmax())
    if abs(steps[at] - usual) <= STEP_TOLERANCE * usual:
        return len(steps)
    repeated = steps[1:][np.isclose(steps[1:], steps[:-1], STEP_TOLERANCE)]
    if len(repeated):
        gaps = _find_gaps(steps, planes, repeated.min())
        if not gaps.any():
            return round(float(steps.sum() / repeated.min()))
        at, usual = int(gaps.argmax()), repeated.min()
    raise InputError(
        f"it has a gap or uneven steps: {steps[at]:.3g} mm between {planes[at].name} and "
        f"{planes[at + 1].name}, where {usual:.3g} mm is usual. Export the whole series. {ADVICE}"
    )


def _find_gaps(steps: Array, planes: Sequence[SliceGeometry], finest: float) -> Array:
    """Return which steps are gaps with missing slices, rather than a change of slice spacing.

    A longer step is not a gap if the slices are thicker in proportion. Nor is it one if the slices
    are numbered consecutively and the spacing changes only once, with at most one irregular step.
    """
    thickness = np.array([max(one.thickness, other.thickness) for one, other in pairwise(planes)])
    if thickness.min() > 0 and np.ptp(thickness) > STEP_TOLERANCE * thickness.min():
        longest = (1 + STEP_TOLERANCE) * thickness * max(1, finest / thickness.min())
        return np.asarray(steps > longest)
    first_run, last_run = (
        np.cumprod(np.isclose(each, each[0], STEP_TOLERANCE)).sum() for each in (steps, steps[::-1])
    )
    between = steps[first_run : len(steps) - last_run]
    is_complete = (
        (abs(np.diff([plane.number for plane in planes])) == 1).all()
        and min(first_run, last_run) >= MIN_RUN_STEPS
        and len(between) <= 1
        and (between <= max(steps[0], steps[-1])).all()
    )
    return np.asarray(~np.isclose(steps, finest, STEP_TOLERANCE) & (not is_complete))
