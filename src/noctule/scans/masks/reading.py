"""Reading a mask, of any format, for its scan."""

from dataclasses import dataclass
from pathlib import Path

from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError
from noctule.scans.dicom.stacking import gather_into_slabs, nearest_acquired
from noctule.scans.formats import detect_format
from noctule.scans.masks.placing import place
from noctule.scans.masks.values import find_marked
from noctule.scans.orientation import doubt_about_sides
from noctule.scans.readers.pictures import border_of
from noctule.scans.reading import blaming, decode, locate_source
from noctule.scans.scan import Request, Scan
from noctule.scans.source import Source, split_name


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

    `file#name` takes one named segment of a DICOM SEG, a structure set or a Slicer segmentation.
    """
    with blaming(path):
        mask = _open(path, image)
        inside, labels = find_marked(mask.pixels, lossy=mask.tags["format"] in ("JPEG", "WEBP"))
        inside = place(inside, mask, image)
        if image.acquired is not None and mask.segments and mask.tags["format"] == "DICOM":
            # Its planes stand for whole acquired slices, which may be several of the grid's.
            slabs = gather_into_slabs(inside, image.acquired)
            inside = slabs[:, :, nearest_acquired(image.acquired)]
        if border_of(inside).all():
            raise InputError("the mask's whole border is marked. Save its background as 0")
    return Mask(inside, mask.segments or labels, doubt_about_sides(mask))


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
