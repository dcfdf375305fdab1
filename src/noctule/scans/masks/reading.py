"""Reading a mask, of any format, for its scan."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array
from noctule.scans.dicom.stacking import gather_into_slabs, nearest_acquired
from noctule.scans.formats import detect_format
from noctule.scans.masks.placing import place
from noctule.scans.masks.values import find_marked
from noctule.scans.orientation import doubt_about_sides
from noctule.scans.readers.pictures import border_of
from noctule.scans.reading import blaming, decode, locate_source
from noctule.scans.scan import Request, Scan
from noctule.scans.source import Source, split_name

MOST_OF_THE_BORDER = 0.75  # more is marked only where a mask was saved inverted


@dataclass(frozen=True, eq=False)
class Mask:
    """What a mask marks on its scan.

    Attributes:
        inside: booleans, of the shape of the scan's pixels.
        labels: the values or segments that were taken as lesion; None for a blurred mask.
        sides: what `doubt_about_sides` says of the mask's file.
    """

    inside: Array
    labels: tuple[str, ...] | None
    sides: str


def read_mask(path: Path, image: Scan) -> Mask:
    """Read a mask, matched in world space where it and its image both have one.

    `file#name` takes only a named segment of a DICOM SEG, a structure set or a Slicer segmentation.
    """
    with blaming(path):
        mask = _open(path, image)
        inside, labels = find_marked(mask.pixels)
        if image.acquired is None:
            inside = place(inside, mask, image)
        else:
            inside = _place_on_uneven_series(inside, mask, image, image.acquired)
        if border_of(inside).mean() > MOST_OF_THE_BORDER:
            raise InputError("most of the mask's border is marked. Save its background as 0")
    return Mask(inside, mask.segments or labels, doubt_about_sides(mask))


def _place_on_uneven_series(inside: Array, mask: Scan, image: Scan, acquired: Array) -> Array:
    """A mask's slice may stand for a whole acquired slice, which is several of the even grid's."""
    if mask.segments and mask.tags["format"] == "DICOM":
        slabs = gather_into_slabs(place(inside, mask, image), acquired)
    elif mask.pixels.size == image.pixels[:, :, 0].size * len(acquired):
        # ITK's tools show such a series with its mean step.
        stretch = np.diag([1, 1, acquired[-1] / (len(acquired) - 1), 1])
        affine = None if image.affine is None else image.affine @ stretch
        shown = replace(
            image, pixels=np.empty((*image.pixels.shape[:2], len(acquired))), affine=affine
        )
        if abs(mask.voxel_mm3 / shown.voxel_mm3 - 1) > 0.02:
            raise InputError(
                "its image has two slice steps, and the mask's own step does not show which slice "
                "is which. Save it as a DICOM SEG"
            )
        slabs = place(inside, mask, shown)
    else:
        return place(inside, mask, image)
    return slabs[:, :, nearest_acquired(acquired)]


def _open(path: Path, image: Scan) -> Scan:
    file, segment = split_name(path)
    if file.is_dir() and len(only := [f for f in file.iterdir() if f.name[0] != "."]) == 1:
        file = only[0]  # archives give a SEG a folder of its own
    found = detect_format(file) if file.is_file() else None
    request = Request(mask=True, segment=segment)
    if found == "dicom":
        from noctule.scans.dicom.segments import read_segments

        if mask := read_segments(file, image, request):
            return mask
    if found == "NRRD":
        return decode(Source(file), request)
    return decode(locate_source(Source(path)), Request(mask=True))
