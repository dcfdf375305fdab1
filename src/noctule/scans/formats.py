"""Detect a file's format from its content, because extensions are often wrong."""

import gzip
import re
import zlib
from io import BufferedReader
from pathlib import Path
from typing import Literal

Format = Literal["picture", "tiff", "dicom", "nifti", "pair", "mgh", "NRRD", "MetaImage"]

SUPPORTED = "PNG, JPEG, TIFF, BMP, DICOM, NIfTI, Analyze, NRRD, MetaImage or MGZ"
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".7z", ".rar")
# A file with one of these suffixes is meant as a scan: if unreadable, it is reported, not skipped.
SCAN_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".jp2"),
    *(".dcm", ".dicom", ".ima", ".nii", ".nii.gz", ".hdr", ".img", ".nrrd", ".nhdr", ".mha"),
    *(".mhd", ".mgz", ".mgh", ".mnc", ".heic", ".avif", ".jxl", ".par", ".czi", ".nd2", ".lif"),
)
# The suffixes of files that hold voxels or an orientation, and the suffixes of their headers.
COMPANIONS = {
    **dict.fromkeys((".img", ".img.gz", ".mat"), (".hdr", ".hdr.gz")),
    **dict.fromkeys((".raw", ".raw.gz", ".zraw"), (".mhd", ".nhdr")),
    ".rec": (".par",),
}
GZIP_MAGIC = b"\x1f\x8b"


def detect_format(path: Path) -> Format | None:
    """Return the format that the file's first bytes indicate, or None if it is unknown."""
    with path.open("rb", buffering=0) as file:
        head = file.read(1024)
    if head.startswith(GZIP_MAGIC):
        head = zlib.decompressobj(wbits=31).decompress(head, 1024)
    if head[128:132] == b"DICM":
        return "dicom"
    if head.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8")) or head[8:12] == b"WEBP":
        return "picture"
    if re.match(rb"BM....\0{4}|P[1-6]\s+[#\d]|\0\0\0\x0cjP  |\xffO\xffQ", head, re.DOTALL):
        return "picture"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if head[344:348] == b"n+1\0" or head[4:8] == b"n+2\0":
        return "nifti"
    if head.startswith((b"\x5c\1\0\0", b"\0\0\1\x5c")) or head[4:8] == b"ni2\0":
        return "pair"
    if head.startswith(b"NRRD000"):
        return "NRRD"
    if re.search(rb"(?:^|\n)NDims *=", head):
        return "MetaImage"
    if re.match(rb"\0\0\0\x01(\0\0..){4}\0\0\0[\0-\x0a]", head, re.DOTALL):
        return "mgh"
    # Old DICOM files have no preamble and start with a tag of group 2 or 8.
    return "dicom" if head.startswith((b"\2\0", b"\x08\0", b"\0\x08")) else None


def header_of(path: Path) -> Path | None:
    """Return the header that this file belongs to (such as `a.hdr` for `a.img`), or None."""
    for ending, headers in COMPANIONS.items():
        if path.name.lower().endswith(ending):
            names = (path.name[: -len(ending)] + s for h in headers for s in (h, h.upper()))
            return next(filter(Path.is_file, map(path.with_name, names)), None)
    return None


def pair_of(path: Path) -> list[Path]:
    """Return the file together with any header or data files of the same scan."""
    header = header_of(path) or path
    names = (
        header.name[: -len(suffix)] + spelling
        for ending, suffixes in COMPANIONS.items()
        for suffix in suffixes
        if header.name.lower().endswith(suffix)
        for spelling in (ending, ending.upper())
    )
    return [header, *filter(Path.is_file, map(header.with_name, names))]


def open_unzipped(path: Path) -> gzip.GzipFile | BufferedReader:
    """Open a file whose content may be compressed with gzip."""
    with path.open("rb") as file:
        compressed = file.read(2) == GZIP_MAGIC
    return gzip.open(path) if compressed else path.open("rb")
