"""A scan in memory, whatever file it came from."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError

MOST_PIXELS = 80_000_000
MOST_VOXELS = 600_000_000
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, eq=False)
class Scan:
    """An image or a volume, with its geometry.

    Attributes:
        pixels: float32, 2D or 3D, rescaled and finite; higher is brighter.
        affine: (4, 4), from array indices to RAS millimetres; None where the file does not say.
        spacing: millimetres along each axis of `pixels`, or None.
        colour: `pixels`' shape plus an axis of red, green and blue; None for a grey scan.
        tags: what the file says about itself: `format`, `bit depth` and some DICOM tags.
    """

    pixels: Array
    affine: Array | None = None
    spacing: tuple[float, ...] | None = None
    colour: Array | None = None
    tags: Mapping[str, str] = field(default_factory=dict)

    @property
    def channels(self) -> Array:
        """The values with a last axis of one channel or three."""
        return self.pixels[..., None] if self.colour is None else self.colour


def make_scan(
    values: Array,
    tags: Mapping[str, str],
    *,
    rgb: bool = False,
    affine: Array | None = None,
    spacing: Sequence[float] | None = None,
) -> Scan:
    """A `Scan` from decoded values, whose last axis holds red, green and blue if `rgb`."""
    if rgb and all((values[..., 0] == values[..., other]).all() for other in (1, 2)):
        values, rgb = values[..., 0], False
    values, colour = _finite(values), None
    if rgb:
        # Compression leaves faint tints in grey pictures; those are no information.
        red, green, blue = np.moveaxis(values[::3, ::3], -1, 0)
        tinted = np.maximum(abs(red - green), abs(blue - green)) > 0.04 * np.ptp(green)
        colour, values = (values if tinted.mean() > 0.001 else None), values @ LUMA
    if affine is not None:
        spacing = np.linalg.norm(affine[:3, : values.ndim], axis=0).tolist()
    known = spacing is not None and all(0 < step < math.inf for step in spacing)
    return Scan(values, affine, tuple(spacing) if spacing and known else None, colour, tags)


def check_size(rows: int, columns: int, slices: int = 1) -> None:
    """Refuse, from the header alone, what is too large to decode."""
    size = f"{rows:,} x {columns:,}" + (f" x {slices:,}" if slices != 1 else "")
    if min(rows, columns) < 2 or slices < 1:
        raise InputError(f"its size is {size}, which is no image")
    if rows * columns > MOST_PIXELS or rows * columns * slices > MOST_VOXELS:
        raise InputError(
            f"its size is {size}; the limits are {MOST_PIXELS:,} pixels an image and "
            f"{MOST_VOXELS:,} voxels a volume. Crop or shrink it"
        )


def _finite(values: Array) -> Array:
    floating = values.dtype.kind == "f"
    values = values.astype(np.float32, copy=False)
    if not floating or (finite := np.isfinite(values)).all():
        return values
    if not finite.any():
        raise InputError("every value in it is NaN or infinite")
    # Processing tools write NaN outside the body, so it stands for background.
    low = values.min(where=finite, initial=0)
    high = values.max(where=finite, initial=0)
    return np.nan_to_num(values, nan=low, neginf=low, posinf=high)
