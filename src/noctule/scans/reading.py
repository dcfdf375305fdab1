"""Read a scan of any supported format. Every command uses this reader."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from PIL import Image

from noctule.foundation.errors import InputError, count, short_message
from noctule.foundation.workers import worker_count
from noctule.scans.finding import DOUBTFUL, Finds, add_files, find_scans
from noctule.scans.formats import ARCHIVE_SUFFIXES, SUPPORTED, detect_format, header_of, pair_of
from noctule.scans.readers.pictures import read_picture
from noctule.scans.scan import MAX_PIXELS, Request, Scan, Source, split_name

MAX_LISTED_SCANS = 12  # keeps the list of scans in an error message short
SIZE_SAMPLES = 32  # checking the size of every file would be slow in a large cohort
MEMORY_PER_FILE_BYTE = 12  # compressed integers grow about this much as float32 with a working copy


class UnreadableError(InputError):
    """Raised when a scan cannot be read. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"

    def seen_from(self, first: Path) -> UnreadableError:
        """Return the error as one about a case's `first` file. The reason names any other file."""
        return self if self.path == first else UnreadableError(first, str(self))


def read_scan(path: str | os.PathLike[str]) -> Scan:
    """Read a 2D image, a volume file, or a folder that holds one DICOM series.

    If a folder holds several series, `folder#3` selects series number 3, and `folder#3-echo2`
    selects its second echo.

    Raises:
        InputError: the scan is missing, damaged, too large or has inconsistent geometry.
    """
    return read_source(Source(Path(path).expanduser()))


def read_source(source: Source, request: Request | None = None) -> Scan:
    """Read a scan as `read_scan` does, from a `Source` that may already have been located."""
    with as_unreadable(source.path):
        return source.scan or decode(locate_source(source), request or Request())


@contextmanager
def as_unreadable(path: Path) -> Iterator[None]:
    """Convert any exception in the block to an `UnreadableError` that names `path`."""
    try:
        yield
        return
    except UnreadableError:
        raise
    except InputError as error:
        reason = str(error)
    except PermissionError:
        reason = "you have no permission to read it"
    except FileNotFoundError as error:
        reason = f"its file {Path(error.filename or path).name} is missing. Copy it too"
    except Image.DecompressionBombError:
        reason = f"it is larger than the limit of {MAX_PIXELS:,} pixels. Crop or shrink it"
    except MemoryError:
        reason = "there is not enough free memory to read it"
    except Exception as error:  # decoders raise every kind of exception on damaged files
        reason = f"it is damaged or cut short ({short_message(error)}). Copy or export it again"
    raise UnreadableError(path, reason)


def reading_workers(sources: Sequence[Source], copies: int = 1) -> int:
    """Estimate from a sample of file sizes how many scans can be read at the same time."""
    sample = sources[:: max(1, len(sources) // SIZE_SAMPLES)]
    largest = max((sum(f.stat().st_size for f in files_of(each)) for each in sample), default=0)
    return worker_count(MEMORY_PER_FILE_BYTE * largest * copies)


def files_of(source: Source) -> list[Path]:
    """Return the files that a source may need, without opening any of them."""
    path = split_name(source.path)[0]
    if source.slices or source.scan or not path.exists():
        return list(source.slices)
    if path.is_dir():
        return [file for file in path.rglob("*") if file.is_file()]
    return pair_of(path)


def decode(source: Source, request: Request) -> Scan:
    """Read a located source. Large libraries are imported on first use, for a fast start."""
    path = header_of(source.path) or source.path
    match found := "dicom" if source.slices else detect_format(path):
        case "picture":
            return read_picture(path, request)
        case "tiff":
            from noctule.scans.readers.tiff import read_tiff

            return read_tiff(path, request)
        case "dicom":
            from noctule.scans.dicom.pixels import read_dicom

            return read_dicom(source.files, request, source.frames)
        case "nifti" | "pair" | "mgh":
            from noctule.scans.readers import nifti

            readers = {"nifti": nifti.read_nifti, "pair": nifti.read_pair, "mgh": nifti.read_mgh}
            return readers[found](path, request)
        case "NRRD" | "MetaImage":
            from noctule.scans.readers.itk import read_itk

            return read_itk(path, found, request)
    if path.stat().st_size == 0:
        raise InputError("the file is empty. Copy or export it again")
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        raise InputError("it is an archive. Unpack (unzip) it, and give the folder that comes out")
    if path.suffix.lower() == ".img":
        raise InputError(f"its header {path.stem}.hdr is missing. Copy that too")
    raise InputError(f"it is not a {SUPPORTED} file. Convert it to one of these")


def locate_source(source: Source) -> Source:
    """Resolve a folder, DICOMDIR or `#name` to one scan. Return other sources unchanged."""
    if source.slices:
        return source
    path, name = split_name(source.path)
    if not path.exists():
        raise InputError("there is no such file or folder")
    if is_dicomdir(path):
        path = path.parent
    if path.is_dir():
        finds = find_scans(path)
    elif not header_of(path) and detect_format(path) == "dicom":
        add_files(finds := Finds(), path.parent, [path])
        if not name and not any(each.frames for each in finds.sources):
            return source
    elif name:
        raise InputError(f"{path.name} holds just one scan. Leave out #{name}")
    else:
        return source
    chosen, aside = (
        [s for s in each if _matches_name(s, name)] for each in (finds.sources, finds.aside)
    )
    if len(chosen := (chosen or aside) if name else finds.sources) == 1:
        return chosen[0]
    raise InputError(_describe_choices(path, finds, name))


def is_dicomdir(path: Path) -> bool:
    """Return whether `path` is a DICOM disc's index file, which stands for its folder."""
    return path.name.upper() == "DICOMDIR" and path.is_file()


def _matches_name(source: Source, name: str) -> bool:
    own_name = source.path.name.rpartition("#")[2]
    return name in (own_name, source.series.partition(" ")[0]) or own_name.endswith(f"-{name}")


def _describe_choices(path: Path, finds: Finds, name: str) -> str:
    if not finds.sources:
        others = [file.name for kind in DOUBTFUL for file in finds.passed_over[kind]]
        hint = f", only files such as {others[0]}. Unpack or convert those" if others else ""
        return f"the folder holds no scan{hint}"
    options = "; ".join(
        f"{os.path.relpath(each.path, path.parent)} ({count(len(each.files), 'file')}"
        + (f", {each.description})" if each.description else ")")
        for each in (finds.sources + finds.aside)[:MAX_LISTED_SCANS]
    )
    if name:
        return f"{name!r} does not match exactly one scan in it. Name one of these: {options}"
    return (
        f"it holds {len(finds.sources)} separate series, echoes or images. Name one of them: "
        f"{options}"
    )
