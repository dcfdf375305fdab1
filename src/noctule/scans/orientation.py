"""Reorient scans to a standard view, whatever axis order their files use."""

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
THICK_SLICE_RATIO = 1.5  # to the median spacing; nearly cubic voxels have no clear slice axis


@dataclass(frozen=True)
class Reorientation:
    """A reorientation of an array to (slices, rows, columns), without copying or resampling.

    Attributes:
        axes: the array axis of the slices, rows and columns. For a 2D array, slices are on axis 2.
        flipped: whether each of these three axes is reversed.
        window: the crop that is applied after reorienting.
    """

    axes: tuple[int, ...]
    flipped: tuple[bool, ...]
    shape: tuple[int, ...]
    window: tuple[slice, ...] = (slice(0, None),) * 3

    @property
    def _flips(self) -> tuple[slice, ...]:
        return tuple(slice(None, None, -1 if flipped else 1) for flipped in self.flipped)

    def apply(self, array: Array) -> Array:
        """Return the reoriented view of an array of `shape`, which may also have channels."""
        array = array[:, :, None] if len(self.shape) == 2 else array
        return array.transpose(*self.axes, *range(3, array.ndim))[self._flips][self.window]

    def undo(self, view: Array) -> Array:
        """Return a view's values in the scan's original axis order, with 0 outside the window."""
        original = np.zeros(self.shape, view.dtype)
        self.apply(original)[:] = view
        return original

    def indices(self, points: Array) -> Array:
        """Convert (n, 3) points in the view to (i, j, k) indices in the original array."""
        last = np.array([*self.shape, 1])[list(self.axes)] - 1
        points = np.add(points, [side.start for side in self.window])
        return np.where(self.flipped, last - points, points)[:, np.argsort(self.axes)]


def upright(scan: Scan, plane: Plane | None = "axial") -> Reorientation:
    """Return how to show a volume in `plane`. A 2D scan always stays in its own plane.

    If `plane` is None, the plane of the thick slices is used, or axial if there are none.
    """
    if scan.affine is None:
        return across(scan, 2)
    spacing, is_2d = np.linalg.norm(scan.affine[:3, :3], axis=0), scan.pixels.ndim == 2
    if is_2d or (plane is None and spacing.max() > THICK_SLICE_RATIO * np.median(spacing)):
        return across(scan, 2 if is_2d else int(spacing.argmax()))
    return _completed(scan, PLANES[plane or "axial"] @ _directions(scan.affine), [])


def across(scan: Scan, axis: int) -> Reorientation:
    """Return how to show the slices across one axis of a scan's array."""
    if scan.affine is None:
        axes = (axis, *(other for other in range(3) if other != axis))
        return Reorientation(axes, (False,) * 3, scan.pixels.shape)
    alignments = (plane @ _directions(scan.affine) for plane in PLANES.values())
    return _completed(scan, max(alignments, key=lambda each: abs(each[0, axis])), [axis])


def _directions(affine: Array) -> Array:
    return np.asarray(affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0))


def _completed(scan: Scan, alignment: Array, axes: list[int]) -> Reorientation:
    """Choose the remaining axes, given the cosines between the view's axes and the array's."""
    for cosines in abs(alignment[len(axes) :]):
        axes.append(max(set(range(3)) - set(axes), key=cosines.__getitem__))
    return Reorientation(
        tuple(axes), tuple((alignment[range(3), axes] < 0).tolist()), scan.pixels.shape
    )


def doubt_about_sides(scan: Scan) -> str:
    """Return why left and right are uncertain, as the end of a sentence, or '' if they are not."""
    if scan.affine is None and scan.tags.get("format") in ("NIfTI", "Analyze"):
        return "neither an sform nor a qform"
    if len(scan.forms) < 2:
        return ""
    sform, qform = (form.affine[:3, :3] for form in scan.forms.values())
    lr_axis = abs(sform[0] / np.linalg.norm(sform, axis=0)).argmax()
    is_mirrored = np.linalg.det(sform) * np.linalg.det(qform) < 0
    if is_mirrored or sform[:, lr_axis] @ qform[:, lr_axis] < 0:
        return "an sform and a qform that disagree on left and right"
    return ""
