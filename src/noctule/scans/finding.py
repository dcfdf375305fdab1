"""Finding the scans in a folder: single files, and DICOM files that belong to one volume."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from noctule.scans.formats import SCAN_SUFFIXES, detect_format

SERIES_TAGS = ["SeriesInstanceUID", "SeriesNumber", "SeriesDescription", "PatientID"]
SLICE_TAGS = ["Rows", "NumberOfFrames", "ImagePositionPatient", "ImageType", "SOPClassUID"]
SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")


@dataclass(frozen=True)
class Source:
    """Where one scan lies: a file, or a folder's DICOM series.

    `path` ends in `#` and the series' number where its folder holds other scans too.
    """

    path: Path
    slices: tuple[Path, ...] = ()
    series: str = ""
    description: str = ""


@dataclass
class Finds:
    """The scans under a folder, and how many files of each other kind were passed over."""

    sources: list[Source] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's rather than the user's."""
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES


def find_scans(folder: Path, *, volumes: bool = True) -> Finds:
    """Every scan under `folder`. Without `volumes`, each DICOM file is a scan of its own."""
    finds = Finds()
    for parent, files in _walk(folder, ()):
        singles: list[Source] = []
        series: defaultdict[tuple[str, ...], list[Path]] = defaultdict(list)
        for file in files:
            kind = _identify(file)
            if isinstance(kind, str):
                finds.passed_over[kind] += 1
            elif kind and volumes:
                series[kind].append(file)
            else:
                singles.append(Source(file))
        numbers = Counter(number for _, number, *_ in series)
        for index, ((identity, number, description, _), slices) in enumerate(series.items(), 1):
            if len(slices) == 1:
                singles.append(Source(slices[0], series=identity, description=description))
                continue
            alone = len(series) == 1 and not singles
            name = number if number and numbers[number] == 1 else identity or f"series{index}"
            path = parent if alone else Path(f"{parent}#{name}")
            finds.sources.append(Source(path, tuple(slices), identity, description))
        finds.sources += singles
    return finds


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files, in natural order. Links are followed, but not in circles."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as found:
        entries = sorted((e for e in found if not is_hidden(e.name)), key=_natural)
    yield folder, [folder / entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, real))


def _natural(entry: os.DirEntry[str]) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name), entry.name


def _identify(file: Path) -> str | tuple[str, ...]:
    """The reason to pass a file over, or its series' tags, or () for a scan by itself."""
    meant_as_scan = file.name.lower().endswith(SCAN_SUFFIXES)
    if meant_as_scan and file.suffix.lower() in (".png", ".jpg", ".jpeg"):
        return ()
    try:
        found = detect_format(file) if file.is_file() else None
        if found != "dicom":
            return () if found or meant_as_scan else "files that are not scans"
        from noctule.scans.dicom import open_dataset

        header = open_dataset(file, stop_before_pixels=True, specific_tags=SERIES_TAGS + SLICE_TAGS)
        kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
        name = getattr(kind, "name", "Image" if meant_as_scan else "")
        if ("Rows" not in header and "Image" not in name) or "Segmentation" in name:
            return "DICOM objects that are not images"
        if "LOCALIZER" in (header.get("ImageType") or ()):
            return "DICOM localisers"
        if not header.get("ImagePositionPatient") or int(header.get("NumberOfFrames") or 1) > 1:
            return ()
        return tuple(str(header.get(tag) or "") for tag in SERIES_TAGS)
    except Exception:  # kept as a scan, so that reading it reports the fault by name
        return ()
