"""The one reader that every command goes through."""

import os
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from noctule.foundation.errors import InputError, count
from noctule.foundation.workers import workers_within
from noctule.scans.finding import Source, find_scans
from noctule.scans.formats import SUPPORTED, detect_format
from noctule.scans.pictures import read_picture, read_tiff
from noctule.scans.scan import MOST_PIXELS, Scan


class UnreadableError(InputError):
    """A scan that cannot be read. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


def read_scan(path: str | os.PathLike[str] | Source) -> Scan:
    """Read a picture, a DICOM or NIfTI file, or a folder that holds one DICOM series.

    Where a folder holds several series, `folder#3` names the one numbered 3.

    Raises:
        InputError: the scan is missing, damaged, too large or of inconsistent geometry.
    """
    source = path if isinstance(path, Source) else Source(Path(path).expanduser())
    try:
        return _read(locate_source(source))
    except InputError as error:
        reason = str(error)
    except PermissionError:
        reason = "you have no permission to read it"
    except Image.DecompressionBombError:
        reason = f"it is larger than the limit of {MOST_PIXELS:,} pixels. Crop or shrink it"
    except MemoryError:
        reason = "there is not enough free memory to read it"
    except Exception as error:  # decoders raise every kind of exception on damaged files
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        reason = f"it is damaged or cut short ({detail}). Copy or export it again"
    raise UnreadableError(source.path, reason)


def reading_workers(sources: Sequence[Source], copies: int = 1) -> int:
    """How many of these scans may be read at once, judging by a sample's file sizes."""
    sample = sources[:: max(1, len(sources) // 32)]
    files = [s.slices or (s.path.iterdir() if s.path.is_dir() else [s.path]) for s in sample]
    largest = max((sum(f.stat().st_size for f in each if f.is_file()) for each in files), default=0)
    # Compressed integers grow about twelvefold as float32 with a working copy.
    return workers_within(12 * largest * copies)


def _read(source: Source) -> Scan:
    # DICOM and NIfTI libraries load on first use, to keep commands quick to start.
    match "dicom" if source.slices else detect_format(source.path):
        case "picture":
            return read_picture(source.path)
        case "tiff":
            return read_tiff(source.path)
        case "dicom":
            from noctule.scans.dicom import read_dicom

            return read_dicom(source.slices or [source.path])
        case "nifti":
            from noctule.scans.nifti import read_nifti

            return read_nifti(source.path)
    if source.path.stat().st_size == 0:
        raise InputError("the file is empty. Copy or export it again")
    raise InputError(f"it is not a {SUPPORTED} file. Convert it to one of these")


def locate_source(source: Source) -> Source:
    """The source itself, or the one scan that its folder or `folder#series` stands for."""
    if source.slices or (path := source.path).is_file():
        return source
    name, _, series = ("", "", "") if path.is_dir() else str(path).rpartition("#")
    folder = Path(name) if name else path
    if not folder.is_dir():
        raise InputError("there is no such file or folder")
    sources = find_scans(folder).sources
    chosen = [s for s in sources if not name or s.path == path or s.series == series]
    if len(chosen) == 1:
        return chosen[0]
    if not sources:
        raise InputError("the folder holds no scan")
    options = "; ".join(
        f"{os.path.relpath(s.path, folder.parent)} ({count(len(s.slices) or 1, 'file')}"
        + (f", {s.description})" if s.description else ")")
        for s in sources[:8]
    )
    raise InputError(
        f"the folder holds {len(sources)} separate series or images. Name one of them: {options}"
    )
