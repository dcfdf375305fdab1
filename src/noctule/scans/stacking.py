"""Putting DICOM slices in order by position. Bad geometry is refused, never guessed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
ADVICE = "To use its slices as separate 2D images, list the files in a label sheet"


@dataclass(frozen=True)
class Placement:
    """Where one slice lies, in DICOM's own terms. None stands for a missing tag."""

    name: str
    position: tuple[float, ...] | None
    orientation: tuple[float, ...] | None
    spacing: tuple[float, ...] | None


def stack_planes(
    planes: Sequence[Placement], *, must_be_placed: bool
) -> tuple[list[int], Array | None]:
    """The order of the slices, and the affine of the (row, column, slice) array if it is known.

    Frames of one file keep their order when they have no positions of their own,
    unless `must_be_placed`.
    """
    unplaced = [p.name for p in planes if p.position is None or not any(p.orientation or ())]
    if unplaced and must_be_placed:
        raise InputError(f"{unplaced[0]} has no position, so it is no slice of a volume. {ADVICE}")
    is_film = not must_be_placed and len(planes) > 1 and len({p.position for p in planes}) == 1
    if unplaced or is_film or (len(planes) == 1 and planes[0].spacing is None):
        return list(range(len(planes))), None
    orientations = np.array([plane.orientation for plane in planes])
    turned = abs(orientations - orientations[0]).max(axis=1) > 0.01
    if turned.any():
        other = planes[int(turned.argmax())].name
        raise InputError(f"it has mixed orientations: {planes[0].name} and {other}. {ADVICE}")
    along_row, along_column = orientations[0].reshape(2, 3)
    normal = np.cross(along_row, along_column)
    if abs(np.linalg.norm(normal) - 1) > 0.01:
        raise InputError("its ImageOrientationPatient is not two perpendicular directions")
    positions = np.array([plane.position for plane in planes])
    order = np.argsort(positions @ normal, kind="stable")
    positions = positions[order]
    if len(planes) > 1:
        _require_even(np.diff(positions @ normal), [planes[index].name for index in order])
    if (spacing := planes[0].spacing) is None:
        return order.tolist(), None
    if not all(plane.spacing and np.allclose(plane.spacing, spacing, 0.01) for plane in planes):
        raise InputError(f"its slices differ in pixel spacing. {ADVICE}")
    # The step between positions, rather than the normal, keeps a tilted gantry's shear.
    step = (positions[-1] - positions[0]) / (len(planes) - 1) if len(planes) > 1 else normal
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [along_column * spacing[0], along_row * spacing[1], step, positions[0]]
    )
    return order.tolist(), LPS_TO_RAS @ affine


def _require_even(steps: Array, names: Sequence[str]) -> None:
    if steps.min() < 0.01:
        at = int(steps.argmin())
        raise InputError(
            f"it has a repeated position: {names[at]} and {names[at + 1]}. "
            "Remove the copy, or put each echo or time point in a folder of its own"
        )
    usual = np.quantile(steps, 0.5, method="lower")
    at = int(abs(steps - usual).argmax())
    if abs(steps[at] - usual) > 0.1 * usual:
        raise InputError(
            f"it has a gap or uneven steps: {steps[at]:.3g} mm between {names[at]} and "
            f"{names[at + 1]}, where {usual:.3g} mm is usual. Export the whole series. {ADVICE}"
        )
