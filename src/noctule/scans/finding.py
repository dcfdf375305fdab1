"""Finding the scans in a folder, and accounting for every other file in it."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from noctule.foundation.errors import InputError
from noctule.scans.formats import ARCHIVE_SUFFIXES, SCAN_SUFFIXES, detect_format, header_of
from noctule.scans.source import Source

SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
NO_SCAN_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".xml", ".md", ".pdf", ".doc", ".docx", ".odt", ".pptx"),
    *(".xls", ".xlsx", ".xlsm", ".ods", ".html", ".htm", ".css", ".js", ".log", ".toml", ".yaml"),
    *(".yml", ".py", ".ipynb", ".r", ".m", ".sh", ".bat", ".exe", ".dll", ".jar", ".ini", ".inf"),
    *(".ico", ".lnk", ".url", ".db", ".bval", ".bvec", ".rtf", ".md5", ".safetensors"),
)
NO_SCAN_NAMES = ("readme", "license", "licence", "changes", "version", "lockfile")
MANIFEST = ".noctule.json"  # in a folder of results
RESULT_FOLDERS = ("heat_maps", "predicted_masks")
NOT_SCANS = "files that are not scans"
ARCHIVES = "archives"
UNKNOWN_FILES = "files of an unknown kind"
DOUBTFUL = (ARCHIVES, UNKNOWN_FILES)
"""The kinds of passed-over file that may hold scans."""


@dataclass
class Finds:
    """The scans under a folder.

    Attributes:
        aside: phase images and their like, which are read only when they are named.
        passed_over: the files that are not among the `sources`, by kind.
    """

    sources: list[Source] = field(default_factory=list)
    aside: list[Source] = field(default_factory=list)
    passed_over: defaultdict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's rather than the user's."""
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES


def find_scans(folder: Path, *, volumes: bool = True) -> Finds:
    """Every scan under `folder`. Without `volumes`, each DICOM file is a scan of its own."""
    finds = Finds()
    for parent, files in walk(folder):
        add_files(finds, parent, files, volumes=volumes)
    return finds


def add_files(
    finds: Finds, folder: Path, files: Sequence[Path], *, volumes: bool = True, alone: bool = True
) -> None:
    """Sort some files of one folder into `finds`. They are `alone` if it holds no others."""
    sources, frames = [], []
    for file in files:
        try:
            kind = kind_of(file)
            if kind == "dicom":
                from noctule.scans.dicom.series import read_frames

                found = read_frames(file, meant_as_scan=file.name.lower().endswith(SCAN_SUFFIXES))
                kind = found if isinstance(found, str) else ""
                frames += [] if isinstance(found, str) else found
        except Exception:  # kept as a scan, so that reading it reports the fault by name
            kind = "scan"
        if kind == "scan":
            sources.append(Source(file))
        elif kind:
            finds.passed_over[kind].append(file)
    if frames:
        from noctule.scans.dicom.series import sort_frames

        scans, aside = sort_frames(frames, folder, volumes=volumes)
        order = {file: index for index, file in enumerate(files)}
        sources = sorted(scans + sources, key=lambda source: order[source.files[0]])
        finds.aside += aside
        if unused := {f for each in aside for f in each.files if not each.frames}:
            finds.passed_over["DICOM phase, real or imaginary images"] += sorted(unused)
    if alone and len(sources) == 1 and len(sources[0].slices) > 1:
        sources = [replace(sources[0], path=folder)]
    finds.sources += sources


def kind_of(file: Path) -> str:
    """'scan', 'dicom', the reason to pass the file over, or '' for a part of another file."""
    name = file.name.lower()
    if name.endswith((".png", ".jpg", ".jpeg")):
        return "scan"
    if header_of(file):
        return ""
    found = detect_format(file) if file.is_file() else None
    if found or name.endswith(SCAN_SUFFIXES):
        return "dicom" if found == "dicom" else "scan"
    if name.endswith(NO_SCAN_SUFFIXES) or name in NO_SCAN_NAMES:
        return NOT_SCANS
    return ARCHIVES if name.endswith(ARCHIVE_SUFFIXES) else UNKNOWN_FILES


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Each folder with its files, in natural order. Links are followed, but not in circles.

    The pictures that Noctule itself wrote are no scans, so their folders are left out.
    """
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((e for e in found if not is_hidden(e.name)), key=_natural)
    except PermissionError:
        if not above:
            raise InputError(f"You have no permission to read {folder}.") from None
        yield folder.parent, [folder]  # as a file of an unknown kind
        return
    yield folder, [folder / entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir() and not (entry.name in RESULT_FOLDERS and (folder / MANIFEST).exists()):
            yield from walk(folder / entry.name, (*above, real))


def _natural(entry: os.DirEntry[str]) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name), entry.name
