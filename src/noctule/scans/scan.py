"""Where a scan is stored (`Source`), and its image in memory (`Scan`), whatever the file format."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from noctule.foundation.errors import InputError, unknown
from noctule.foundation.types import Array

# These limits keep a huge or damaged file from using up the memory.
MAX_PIXELS = 80_000_000
MAX_VOXELS = 600_000_000
MAX_VOXELS_SEARCHED = 100_000_000  # lower, because a lesion finder holds several copies
UNKNOWN = math.nan
IDENTIFYING_TAGS = (
    *("PatientID", "OtherPatientIDs", "PatientName"),
    *("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID"),
)
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
MM_PER_UNIT = {
    **{"m": 1e3, "meter": 1e3, "cm": 10.0, "centimeter": 10.0, "mm": 1.0, "millimeter": 1.0},
    **dict.fromkeys(("um", "μm", "\\u00b5m", "micron", "micrometer"), 1e-3),
    **{"nm": 1e-6, "nanometer": 1e-6, "inch": 25.4},
}
LUMA = np.array([0.299, 0.587, 0.114], np.float32)
MIN_TINT = 0.04  # of the value range; compression leaves weaker tints in grey pictures
MIN_TINTED_FRACTION = 0.001  # a few tinted pixels do not make a picture a colour picture


@dataclass(frozen=True, eq=False)
class Form:
    """A NIfTI sform or qform: the affine, and the code of the space that it maps to."""

    affine: Array
    code: int


@dataclass(frozen=True, eq=False)
class Scan:
    """A 2D image or a volume, with its geometry.

    Attributes:
        pixels: a 2D or 3D float32 array of rescaled, finite values. Higher values are brighter.
        affine: the (4, 4) matrix from array indices to RAS millimetres, or None if unknown.
        spacing: the voxel size in millimetres along each axis of `pixels`, or None if unknown.
        colour: the RGB values, shaped like `pixels` plus a channel axis. None for a grey scan.
        tags: metadata from the file: `format`, `bit depth` and some DICOM tags.
        voxel_mm: the voxel size along three axes, with NaN where it is unknown. For a 2D scan, the
            third value is the slice thickness.
        forms: a NIfTI file's `sform` and `qform`, if present. `affine` is the first of them.
        acquired: for a series that was resampled to even spacing, the positions of its original
            slices, as fractional slice indices.
        rows_first: True if `pixels` is indexed (row, column) like a picture, False if (x, y).
        segments: for a mask, the names of the segments that were merged into it.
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
        """Return the values with a last axis of one (grey) or three (RGB) channels."""
        return self.pixels[..., None] if self.colour is None else self.colour

    @property
    def voxel_mm3(self) -> float:
        """Return the voxel volume, or NaN. With gantry tilt it is below the spacings' product."""
        volume = math.prod(self.voxel_mm)
        if self.affine is None or math.isnan(volume):
            return volume
        return float(abs(np.linalg.det(self.affine[:3, :3])))

    @property
    def pixel_mm2(self) -> float:
        """Return the pixel area of a 2D scan, or NaN."""
        return math.prod(self.voxel_mm[:2]) if self.pixels.ndim == 2 else math.nan

    def with_pixel_size(self, millimetres: float | None) -> Scan:
        """Return the scan with this pixel size, unless its file already states one.

        An unknown slice spacing is set to the pixel size in `spacing`, but stays NaN in `voxel_mm`.
        """
        if not millimetres or self.spacing:
            return self
        *plane, step = self.voxel_mm
        plane = [millimetres if math.isnan(size) else size for size in plane]
        spacing = (*plane, plane[0] if math.isnan(step) else step)[: self.pixels.ndim]
        return replace(self, spacing=spacing, voxel_mm=(*plane, step))


@dataclass(frozen=True)
class Request:
    """Options for reading a file.

    Attributes:
        mask: whether to return label values, such as palette indices, instead of displayed values.
        segment: the named segments of a mask to read, such as `liver` or `GTV1+GTV2`.
        classes: if `segment` is one of several classes, all their names. A file may lack some.
    """

    most_voxels: int = MAX_VOXELS
    mask: bool = False
    segment: str = ""
    classes: tuple[str, ...] = ()

    def check_size(self, rows: int, columns: int, slices: int = 1) -> None:
        """Raise InputError if the size in a header is too small or too large to decode."""
        size = f"{rows:,} x {columns:,}" + (f" x {slices:,}" if slices != 1 else "")
        if min(rows, columns) < (1 if self.mask else 2) or slices < 1:
            raise InputError(f"its size is {size}, which is too small for an image")
        if rows * columns > MAX_PIXELS or rows * columns * slices > self.most_voxels:
            purpose = " for a lesion finder" if self.most_voxels == MAX_VOXELS_SEARCHED else ""
            raise InputError(
                f"its size is {size}; the limits are {MAX_PIXELS:,} pixels an image and "
                f"{self.most_voxels:,} voxels a volume{purpose}. Crop or shrink it"
            )

    def choose(self, names: Mapping[int, str]) -> dict[int, str]:
        """Return the segments that were requested by name or number, or else all of them."""
        if not self.segment:
            return dict(names)
        if self.classes:
            if names and not {*map(str.casefold, self.classes)} & {
                *map(str.casefold, names.values())
            }:
                raise InputError(
                    f"its segments are {', '.join(names.values())}. Give the classes in "
                    "--mask-classes the names of their segments"
                )
            return {
                n: name for n, name in names.items() if name.casefold() == self.segment.casefold()
            }
        chosen: dict[int, str] = {}
        is_single_name = self.segment.casefold() in map(str.casefold, names.values())
        for asked in [self.segment] if is_single_name else self.segment.split("+"):
            named = [n for n, name in names.items() if name.casefold() == asked.casefold()]
            if not (numbers := named or [n for n in names if str(n) == asked]):
                raise unknown("segment", asked, names.values())
            chosen |= {number: names[number] for number in numbers}
        return chosen


def millimetres_in(unit: str) -> float:
    """Return the length of a named unit in millimetres, or NaN if the name is unknown."""
    key = re.sub("(?<=inch)es$|s$", "", unit.casefold()).replace("metre", "meter")
    return MM_PER_UNIT.get(key, UNKNOWN)


def make_scan(
    values: Array,
    tags: Mapping[str, str],
    *,
    rgb: bool = False,
    affine: Array | None = None,
    steps: Sequence[float] = (),
) -> Scan:
    """Build a `Scan` from decoded values. If `rgb` is True, their last axis holds the channels.

    `steps` is the spacing in millimetres that the file states. An affine overrides it, except that
    the thickness of a 2D scan stays unknown if `steps` does not give it.
    """
    if rgb and all((values[..., 0] == values[..., other]).all() for other in (1, 2)):
        values, rgb = values[..., 0], False
    values, colour = _to_finite_float32(values), None
    if rgb:
        red, green, blue = np.moveaxis(values[::3, ::3], -1, 0)
        tinted = np.maximum(abs(red - green), abs(blue - green)) > MIN_TINT * np.ptp(green)
        colour, values = (values if tinted.mean() > MIN_TINTED_FRACTION else None), values @ LUMA
    sizes = [float(size) if 0 < size < math.inf else UNKNOWN for size in (*steps, 0, 0, 0)[:3]]
    if affine is not None:
        if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
            raise InputError("its affine is singular or not finite. Convert the scan again")
        known_axes = values.ndim if math.isnan(sizes[2]) else 3
        sizes[:known_axes] = np.linalg.norm(affine[:3, :known_axes], axis=0).tolist()
    spacing = tuple(sizes[: values.ndim])
    has_spacing = not math.isnan(sum(spacing))
    return Scan(values, affine, spacing if has_spacing else None, colour, tags, tuple(sizes))


def long_axes_first(shape: Sequence[int]) -> list[int]:
    """Return an order of the three axes that puts any axis of length 1 last."""
    return sorted(range(3), key=lambda axis: shape[axis] == 1)


def _to_finite_float32(values: Array) -> Array:
    floating = values.dtype.kind == "f"
    values = values.astype(np.float32, copy=False)
    if not floating or (finite := np.isfinite(values)).all():
        return values
    if not finite.any():
        raise InputError("every value in it is NaN, infinite or padding")
    # Processing tools write NaN outside the body, so NaN is treated as background.
    low = values.min(where=finite, initial=0)
    high = values.max(where=finite, initial=0)
    return np.nan_to_num(values, nan=low, neginf=low, posinf=high)


@dataclass(frozen=True)
class Source:
    """The location of one scan: a file, or a DICOM series in a folder.

    Attributes:
        path: the file or folder, followed by `#name` if it also holds other scans.
        slices: the DICOM files of the scan. It is empty if `path` is the only file.
        frames: for a file with several echoes or complex parts, the frames of this scan.
        series: an identifier shared by the DICOM files of one series, even across folders.
        scan: the scan itself, if it was given in memory. `path` is then only a name for it.
    """

    path: Path
    slices: tuple[Path, ...] = ()
    series: str = ""
    description: str = ""
    frames: tuple[int, ...] = ()
    scan: Scan | None = None

    @property
    def files(self) -> tuple[Path, ...]:
        """Return the files of the scan that are known without listing a folder."""
        return self.slices or (self.path,)


def split_name(path: Path) -> tuple[Path, str]:
    """Split `folder#3` into the folder and "3". A path that exists is not split."""
    positions = [at for at, letter in enumerate(str(path)) if letter == "#"]
    for at in reversed(positions) if positions and not path.exists() else ():
        if at and (base := Path(str(path)[:at])).exists():
            return base, str(path)[at + 1 :]
    return path, ""


def source_in_memory(image: Any, name: str) -> Source:
    """Wrap a `Scan` or an array. A last axis of length 3 or 4 in a 3D array is taken for colour."""
    if isinstance(image, Scan) and "format" in image.tags:
        return Source(Path(name), scan=image)
    if hasattr(image, "detach"):  # a torch tensor
        image = image.detach().cpu().float()
    given = image if isinstance(image, Scan) else Scan(np.asarray(image))
    values = np.asarray(given.pixels if given.colour is None else given.colour)
    if values.dtype.kind not in "buif" or values.ndim not in (2, 3) or min(values.shape[:2]) < 2:
        raise InputError(
            f"{name} is neither a path nor an image: it is a {type(image).__name__} of shape "
            f"{values.shape}. Give a 2D or 3D array of numbers, or a list of such arrays."
        )
    values = values[..., 0] if values.shape[2:] == (1,) else values
    rgb = values.shape[2:] in ((3,), (4,)) and given.affine is None
    tags = {**given.tags, "format": "array", "bit depth": str(8 * values.itemsize)}
    values = values[..., :3] if rgb else values
    steps = () if given.spacing is None else np.ravel(given.spacing).tolist()
    steps = [*steps] * (values.ndim - rgb) if len(steps) == 1 else steps
    try:
        scan = make_scan(values, tags, rgb=rgb, affine=given.affine, steps=steps)
    except InputError as error:
        raise InputError(f"{name}: {error}.") from None
    return Source(Path(name), scan=scan)
