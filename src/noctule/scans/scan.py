"""A scan in memory, whatever file it came from."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from noctule.foundation.errors import InputError, unknown
from noctule.foundation.types import Array

MOST_PIXELS = 80_000_000
MOST_VOXELS = 600_000_000
MOST_VOXELS_SEARCHED = 100_000_000  # by a lesion finder, which holds several copies
UNKNOWN = math.nan
IDENTIFYING_TAGS = (
    *("PatientID", "OtherPatientIDs", "PatientName"),
    *("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
)
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
UNITS = {
    **{"m": 1e3, "meter": 1e3, "cm": 10.0, "centimeter": 10.0, "mm": 1.0, "millimeter": 1.0},
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3),
    **{"nm": 1e-6, "nanometer": 1e-6, "inch": 25.4},
}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True, eq=False)
class Form:
    """One of a NIfTI file's two affines, with the code of the space that it maps into."""

    affine: Array
    code: int


@dataclass(frozen=True, eq=False)
class Scan:
    """An image or a volume, with its geometry.

    Attributes:
        pixels: float32, 2D or 3D, rescaled and finite; higher is brighter.
        affine: (4, 4), from array indices to RAS millimetres; None where the file does not say.
        spacing: millimetres along each axis of `pixels`, or None.
        colour: `pixels`' shape plus an axis of red, green and blue; None for a grey scan.
        tags: what the file says about itself: `format`, `bit depth` and some DICOM tags.
        voxel_mm: the known steps along three axes, NaN for the others. For a 2D scan, the third is
            its slice's thickness.
        forms: a NIfTI file's `sform` and `qform`, where it has them. `affine` is the first.
        acquired: for a series that was resampled to even steps, where its own slices lie, as
            fractional slice indices.
        rows_first: whether `pixels` is (row, column), as a picture is, rather than (x, y).
        segments: for a mask, the names of the segments that it was put together from.
    """

    pixels: Array
    affine: Array | None = None
    spacing: tuple[float, ...] | None = None
    colour: Array | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    voxel_mm: tuple[float, ...] = (UNKNOWN,) * 3
    forms: Mapping[str, Form] = field(default_factory=dict)
    acquired: Array | None = None
    rows_first: bool = True
    segments: tuple[str, ...] = ()

    @property
    def channels(self) -> Array:
        """The values with a last axis of one channel or three."""
        return self.pixels[..., None] if self.colour is None else self.colour

    @property
    def voxel_mm3(self) -> float:
        """A voxel's volume, or NaN. A tilted gantry makes it less than the product of its steps."""
        volume = math.prod(self.voxel_mm)
        if self.affine is None or math.isnan(volume):
            return volume
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    def with_pixel_size(self, millimetres: float | None) -> "Scan":
        """The scan with this size of its pixels, unless its file states one.

        An unknown slice step is searched as if it were the same, but stays unknown in `voxel_mm`.
        """
        if not millimetres or self.spacing:
            return self
        *plane, step = self.voxel_mm
        plane = [millimetres if math.isnan(size) else size for size in plane]
        spacing = (*plane, plane[0] if math.isnan(step) else step)[: self.pixels.ndim]
        return replace(self, spacing=spacing, voxel_mm=(*plane, step))


@dataclass(frozen=True)
class Request:
    """How a file is to be read.

    Attributes:
        mask: give the values that a mask means, such as a palette's indices, not those shown.
        segment: of a mask with named segments, those to take, as `liver` or `GTV1+GTV2`.
    """

    most_voxels: int = MOST_VOXELS
    mask: bool = False
    segment: str = ""

    def check_size(self, rows: int, columns: int, slices: int = 1) -> None:
        """Refuse, from the header alone, what is too large to decode."""
        size = f"{rows:,} x {columns:,}" + (f" x {slices:,}" if slices != 1 else "")
        if min(rows, columns) < (1 if self.mask else 2) or slices < 1:
            raise InputError(f"its size is {size}, which is no image")
        if rows * columns > MOST_PIXELS or rows * columns * slices > self.most_voxels:
            purpose = " for a lesion finder" if self.most_voxels == MOST_VOXELS_SEARCHED else ""
            raise InputError(
                f"its size is {size}; the limits are {MOST_PIXELS:,} pixels an image and "
                f"{self.most_voxels:,} voxels a volume{purpose}. Crop or shrink it"
            )

    def choose(self, names: Mapping[int, str]) -> dict[int, str]:
        """The numbered segments to take: all, or those that were asked for by name or number."""
        if not self.segment:
            return dict(names)
        chosen: dict[int, str] = {}
        is_whole = self.segment.casefold() in map(str.casefold, names.values())
        for asked in [self.segment] if is_whole else self.segment.split("+"):
            named = [n for n, name in names.items() if name.casefold() == asked.casefold()]
            if not (numbers := named or [n for n in names if str(n) == asked]):
                raise unknown("segment", asked, names.values())
            chosen |= {number: names[number] for number in numbers}
        return chosen


def millimetres_in(unit: str) -> float:
    """How long a unit of this name is; NaN for any other."""
    key = re.sub("(?<=inch)es$|s$", "", unit.casefold()).replace("metre", "meter")
    return UNITS.get(key, UNKNOWN)


def make_scan(
    values: Array,
    tags: Mapping[str, str],
    *,
    rgb: bool = False,
    affine: Array | None = None,
    steps: Sequence[float] = (),
) -> Scan:
    """A `Scan` from decoded values, whose last axis holds red, green and blue if `rgb`.

    `steps` are the millimetres that the file states along its axes. An affine overrides them, but
    does not make an unknown thickness of a 2D scan known.
    """
    if rgb and all((values[..., 0] == values[..., other]).all() for other in (1, 2)):
        values, rgb = values[..., 0], False
    values, colour = _finite(values), None
    if rgb:
        # Compression leaves faint tints in grey pictures; those are no information.
        red, green, blue = np.moveaxis(values[::3, ::3], -1, 0)
        tinted = np.maximum(abs(red - green), abs(blue - green)) > 0.04 * np.ptp(green)
        colour, values = (values if tinted.mean() > 0.001 else None), values @ LUMA
    sizes = [float(size) if 0 < size < math.inf else UNKNOWN for size in (*steps, 0, 0, 0)[:3]]
    if affine is not None:
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError("its affine is singular or not finite. Convert the scan again")
        known = values.ndim if math.isnan(sizes[2]) else 3
        sizes[:known] = np.linalg.norm(affine[:3, :known], axis=0).tolist()
    spacing = tuple(sizes[: values.ndim])
    is_sized = not math.isnan(sum(spacing))
    return Scan(values, affine, spacing if is_sized else None, colour, tags, tuple(sizes))


def long_axes_first(shape: Sequence[int]) -> list[int]:
    """An order of three axes in which a single slice's own axis comes last."""
    return sorted(range(3), key=lambda axis: shape[axis] == 1)


def _finite(values: Array) -> Array:
    floating = values.dtype.kind == "f"
    values = values.astype(np.float32, copy=False)
    if not floating or (finite := np.isfinite(values)).all():
        return values
    if not finite.any():
        raise InputError("every value in it is NaN, infinite or padding")
    # Processing tools write NaN outside the body, so it stands for background.
    low = values.min(where=finite, initial=0)
    high = values.max(where=finite, initial=0)
    return np.nan_to_num(values, nan=low, neginf=low, posinf=high)
