"""One orientation for every scan, however its file stores it."""

from typing import Literal

import numpy as np

from noctule.foundation.aliases import Array
from noctule.scans.scan import Scan

Plane = Literal["axial", "coronal", "sagittal"]

# The RAS direction in which slices, rows and columns advance, as radiologists view them.
PLANES = {
    "axial": np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]),
    "coronal": np.array([[0, -1, 0], [0, 0, -1], [-1, 0, 0]]),
    "sagittal": np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]]),
}


def upright(scan: Scan, plane: Plane = "axial") -> tuple[Array, Array, int]:
    """View a scan as (slices, rows, columns, channels), without copying or resampling.

    Also returns each slice's index in the scan's own array, and the axis it counts along.
    A 2D scan stays in its own plane.
    """
    flat = scan.pixels.ndim == 2
    values = scan.pixels[..., None] if scan.colour is None else scan.colour
    axes, signs = [2, 0, 1], np.ones(3)
    if scan.affine is not None:
        directions = scan.affine[:3, :3] / np.linalg.norm(scan.affine[:3, :3], axis=0)
        own_plane = max(PLANES.values(), key=lambda wanted: abs(wanted[0] @ directions[:, 2]))
        alignment = (own_plane if flat else PLANES[plane]) @ directions
        axes = [2] if flat else []
        for closeness in abs(alignment[len(axes) :]):
            axes.append(max(set(range(3)) - set(axes), key=closeness.__getitem__))
        signs = alignment[range(3), axes]
    values = (values[:, :, None] if flat else values).transpose(*axes, 3)
    steps = tuple(slice(None, None, -1 if sign < 0 else 1) for sign in signs)
    return values[steps], np.arange(len(values))[steps[0]], axes[0]
