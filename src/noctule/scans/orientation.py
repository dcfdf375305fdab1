"""One orientation for every scan, however its file stores it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from noctule.foundation.types import Array
from noctule.scans.scan import Scan

Plane = Literal["axial", "coronal", "sagittal"]

# The RAS direction in which slices, rows and columns advance, as radiologists view them.
PLANES = {
    "axial": np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]),
    "coronal": np.array([[0, -1, 0], [0, 0, -1], [-1, 0, 0]]),
    "sagittal": np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]]),
}


@dataclass(frozen=True)
class Turn:
    """A way of viewing an array as (slices, rows, columns), without copying or resampling.

    Attributes:
        axes: the array's own axis for each of the three; a 2D array's slices lie along axis 2.
        flipped: whether each of the three runs backwards.
        window: the part of the turned array that is viewed.
    """

    axes: tuple[int, ...]
    flipped: tuple[bool, ...]
    shape: tuple[int, ...]
    window: tuple[slice, ...] = (slice(0, None),) * 3

    @property
    def _steps(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, -1 if flipped else 1) for flipped in self.flipped)

    def apply(self, array: Array) -> Array:
        """The view of an array of `shape`, which may have a further axis of channels."""
        array = array[:, :, None] if len(self.shape) == 2 else array
        return array.transpose(*self.axes, *range(3, array.ndim))[self._steps][self.window]

    def undo(self, view: Array) -> Array:
        """A (slices, rows, columns) array in the scan's own order, and 0 outside the window."""
        whole = np.zeros(self.shape, view.dtype)
        self.apply(whole)[:] = view
        return whole

    def indices(self, points: Array) -> Array:
        """The scan's own (i, j, k) of (n, 3) points in the view."""
        last = np.array([*self.shape, 1])[list(self.axes)] - 1
        points = np.add(points, [side.start for side in self.window])
        return np.where(self.flipped, last - points, points)[:, np.argsort(self.axes)]


def upright(scan: Scan, plane: Plane | None = "axial") -> Turn:
    """The turn that shows a volume in `plane`, or with None in that of its thick slices.

    A 2D scan always stays in its own plane.
    """
    if scan.affine is None:
        return Turn((2, 0, 1), (False,) * 3, scan.pixels.shape)
    steps = np.linalg.norm(scan.affine[:3, :3], axis=0)
    directions, flat = scan.affine[:3, :3] / steps, scan.pixels.ndim == 2
    wanted, axes = PLANES[plane or "axial"], []
    if flat or (plane is None and steps.max() > 1.5 * np.median(steps)):
        axes = [2 if flat else int(steps.argmax())]
        wanted = max(PLANES.values(), key=lambda each: abs(each[0] @ directions[:, axes[0]]))
    alignment = wanted @ directions
    for closeness in abs(alignment[len(axes) :]):
        axes.append(max(set(range(3)) - set(axes), key=closeness.__getitem__))
    return Turn(tuple(axes), tuple((alignment[range(3), axes] < 0).tolist()), scan.pixels.shape)


def doubt_about_sides(scan: Scan) -> str:
    """Why left and right are in doubt, as the end of a sentence about a file; empty if not."""
    if scan.affine is None and scan.tags.get("format") in ("NIfTI", "Analyze"):
        return "neither an sform nor a qform"
    if len(scan.forms) < 2:
        return ""
    first, second = (form.affine[:3, :3] for form in scan.forms.values())
    across = abs(first[0] / np.linalg.norm(first, axis=0)).argmax()
    is_mirrored = np.linalg.det(first) * np.linalg.det(second) < 0
    if is_mirrored or first[:, across] @ second[:, across] < 0:
        return "an sform and a qform that disagree on left and right"
    return ""
