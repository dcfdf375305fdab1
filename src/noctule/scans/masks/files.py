"""Reading a mask onto its scan's grid, and writing one on that grid."""

import gzip
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.dicom.stacking import gather_into_slabs, nearest_acquired
from noctule.scans.drawing import encode_picture
from noctule.scans.formats import detect_format
from noctule.scans.masks.classes import MaskClasses
from noctule.scans.masks.placing import align_mask
from noctule.scans.masks.values import find_marked
from noctule.scans.orientation import doubt_about_sides
from noctule.scans.readers.pictures import border_of
from noctule.scans.reading import as_unreadable, decode, locate_source
from noctule.scans.scan import Form, Request, Scan, Source, split_name

MAX_BORDER_FRACTION = 0.75  # a mask with more of its border marked was saved inverted
VOLUME_TOLERANCE = 0.02  # relative; allows for rounding when voxel volumes are compared

VOLUME_FORMATS = ("NIfTI", "Analyze", "MGH", "NRRD", "MetaImage")
SCANNER_SPACE = 1  # the NIfTI code for scanner coordinates


@dataclass(frozen=True, eq=False)
class Mask:
    """A mask on the grid of its scan.

    Attributes:
        classes: a uint8 array with the shape of the scan's pixels. It numbers the classes from 1,
            and has 1 for every lesion if no classes were named.
        labels: the values or segment names that were counted as lesion. None for a blurred mask.
        sides: the result of `doubt_about_sides` for the mask's file.
    """

    classes: Array
    labels: tuple[str, ...] | None
    sides: str

    @property
    def inside(self) -> Array:
        """The voxels of any class."""
        return self.classes > 0


def read_mask(
    path: Path, image: Scan, given: Scan | None = None, classes: MaskClasses | None = None
) -> Mask:
    """Read a mask and align it with `image`, in world space if both have an affine.

    `file#name` selects a named segment of a DICOM SEG, an RTSTRUCT or a 3D Slicer segmentation.
    A mask that is `given` in memory takes the place of the file. With `classes`, only their values
    count, or in a file of named segments only the segments of their names.
    """
    names = tuple(classes or ())

    def read(name: str) -> Scan:
        if given is not None:
            return _as_mask(given, image, as_stored=bool(names))
        return _read_mask_file(path, image, Request(mask=True, segment=name, classes=names))

    with as_unreadable(path):
        mask = read(names[0] if names else "")
        if not classes:
            inside, labels = find_marked(mask.pixels)
            numbered = _on_grid(inside, mask, image).astype(np.uint8)
        else:
            labels, numbered = _stored_values(mask, classes), np.zeros(image.pixels.shape, np.uint8)
            for number, (name, values) in enumerate(classes.items(), 1):
                own = read(name) if number > 1 and (mask.segments or not labels) else mask
                marked = own.pixels > 0 if own.segments else np.isin(own.pixels.round(), values)
                numbered[_on_grid(marked, own, image)] = number
        if (border_of(numbered) > 0).mean() > MAX_BORDER_FRACTION:
            raise InputError("most of the mask's border is marked. Save its background as 0")
    return Mask(numbered, mask.segments or labels, doubt_about_sides(mask))


def _stored_values(mask: Scan, classes: MaskClasses) -> tuple[str, ...]:
    """Return a mask's values above 0, or raise InputError if it was blurred."""
    stored = np.unique(mask.pixels[mask.pixels > 0])
    are_named = np.isin(stored, [value for own in classes.values() for value in own]).all()
    if not are_named and find_marked(mask.pixels)[1] is None:
        raise InputError(
            "its values were blurred or compressed, so its classes cannot be told apart. Save it "
            "as PNG or NIfTI, and resample it by nearest neighbour"
        )
    return tuple(f"{value:.0f}" for value in np.unique(stored.round()) if value)


def _on_grid(inside: Array, mask: Scan, image: Scan) -> Array:
    if image.acquired is None:
        return align_mask(inside, mask, image)
    return _align_with_uneven_series(inside, mask, image, image.acquired)


def _align_with_uneven_series(inside: Array, mask: Scan, image: Scan, acquired: Array) -> Array:
    """Align a mask with a resampled series, where one acquired slice may span several slices."""
    if mask.segments and mask.tags["format"] == "DICOM":
        slabs = gather_into_slabs(align_mask(inside, mask, image), acquired)
    elif mask.pixels.size == image.pixels[:, :, 0].size * len(acquired):
        # ITK's tools show such a series with its mean slice spacing.
        stretch = np.diag([1, 1, acquired[-1] / (len(acquired) - 1), 1])
        affine = None if image.affine is None else image.affine @ stretch
        shape = (*image.pixels.shape[:2], len(acquired))
        itk_image = replace(image, pixels=np.empty(shape), affine=affine)
        if abs(mask.voxel_mm3 / itk_image.voxel_mm3 - 1) > VOLUME_TOLERANCE:
            raise InputError(
                "its image has two slice spacings, and the mask's slices cannot be matched to the "
                "image's slices. Save the mask as a DICOM SEG"
            )
        slabs = align_mask(inside, mask, itk_image)
    else:
        return align_mask(inside, mask, image)
    return slabs[:, :, nearest_acquired(acquired)]


def _as_mask(given: Scan, image: Scan, *, as_stored: bool) -> Scan:
    """Take the lowest value for the background. A bare array has its image's order of axes."""
    values = given.pixels
    values = values if as_stored or not np.ptp(values) else values - values.min()
    rows_first = image.rows_first if given.tags["format"] == "array" else given.rows_first
    return replace(given, pixels=values, rows_first=rows_first)


def _read_mask_file(path: Path, image: Scan, request: Request) -> Scan:
    file, segment = split_name(path)
    if segment and request.classes:
        raise InputError("--mask-classes chooses its segments. Leave out the part from the #")
    if file.is_dir() and len(files := [f for f in file.iterdir() if f.name[0] != "."]) == 1:
        file = files[0]  # image archives put each SEG file in its own folder
    found = detect_format(file) if file.is_file() else None
    request = replace(request, segment=segment or request.segment)
    if found == "dicom":
        from noctule.scans.dicom.segments import read_segments

        if mask := read_segments(file, image, request):
            return mask
    if found == "NRRD":
        return decode(Source(file), request)
    return decode(locate_source(Source(path)), Request(mask=True, classes=request.classes))


def encode_mask(mask: Array, image: Scan) -> tuple[str, bytes]:
    """Return a suffix and file content: PNG for a picture, else NIfTI with the scan's forms.

    A boolean mask is white in a PNG. Any other keeps its values.
    """
    if mask.ndim == 2 and (image.tags["format"] not in VOLUME_FORMATS):
        return ".png", encode_picture(np.uint8(255) * mask if mask.dtype == bool else mask, "PNG")
    import nibabel
    from nibabel.spatialimages import HeaderDataError

    file = nibabel.Nifti1Image(mask.astype(np.uint8) if mask.dtype == bool else mask, None)
    sizes = image.voxel_mm[: mask.ndim]
    if not np.isnan(sizes).any():
        file.header.set_xyzt_units("mm")
        file.header.set_zooms(sizes)
    forms = image.forms
    if not forms and image.affine is not None:
        forms = dict.fromkeys(("sform", "qform"), Form(image.affine, SCANNER_SPACE))
    if sform := forms.get("sform"):
        file.header.set_sform(sform.affine, sform.code)
    if qform := forms.get("qform"):
        try:
            file.header.set_qform(qform.affine, qform.code, strip_shears=False)
        except HeaderDataError:  # a qform cannot represent the shear from gantry tilt
            file.header["qform_code"] = 0
    return ".nii.gz", gzip.compress(file.to_bytes(), compresslevel=1, mtime=0)
