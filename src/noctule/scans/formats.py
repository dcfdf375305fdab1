"""Telling formats apart by content, since extensions are so often wrong."""

import zlib
from pathlib import Path
from typing import Literal

Format = Literal["picture", "tiff", "dicom", "nifti"]

SUPPORTED = "PNG, JPEG, TIFF, BMP, DICOM or NIfTI"
# A file so named is meant as a scan, so failing to read it is an error and not a stray file.
SCAN_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".dcm", ".dicom", ".ima", ".nii"),
    *(".nii.gz", ".hdr", ".heic", ".avif", ".jp2", ".nrrd", ".mha", ".mhd", ".mgz", ".mnc"),
)


def detect_format(path: Path) -> Format | None:
    """The family of formats that the file's first bytes announce."""
    with path.open("rb", buffering=0) as file:
        head = file.read(1024)
    if head.startswith(b"\x1f\x8b"):
        head = zlib.decompressobj(wbits=31).decompress(head, 1024)
    if head[128:132] == b"DICM":
        return "dicom"
    if head.startswith((b"\x89PNG", b"\xff\xd8\xff", b"GIF8")) or head[8:12] == b"WEBP":
        return "picture"
    if head.startswith(b"BM") and head[6:10] == bytes(4):
        return "picture"
    if head.startswith((b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")):
        return "tiff"
    if head[344:348] in (b"n+1\0", b"ni1\0") or head[4:8] in (b"n+2\0", b"ni2\0"):
        return "nifti"
    # Old DICOM files have no preamble and open with a tag of group 2 or 8.
    return "dicom" if head.startswith((b"\2\0", b"\x08\0", b"\0\x08")) else None


def is_gzipped(path: Path) -> bool:
    """Whether the content is compressed with gzip."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"
