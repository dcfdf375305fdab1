"""Find the scans in a folder, and record why each other file was skipped."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from noctule.foundation.errors import InputError
from noctule.scans.formats import ARCHIVE_SUFFIXES, SCAN_SUFFIXES, detect_format, header_of
from noctule.scans.scan import Source

SYSTEM_NAMES = ("__macosx", "thumbs.db", "desktop.ini", "@eadir")
NON_SCAN_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".xml", ".md", ".pdf", ".doc", ".docx", ".odt", ".pptx"),
    *(".xls", ".xlsx", ".xlsm", ".ods", ".html", ".htm", ".css", ".js", ".log", ".toml", ".yaml"),
    *(".yml", ".py", ".ipynb", ".r", ".m", ".sh", ".bat", ".exe", ".dll", ".jar", ".ini", ".inf"),
    *(".ico", ".lnk", ".url", ".db", ".bval", ".bvec", ".rtf", ".md5", ".safetensors"),
    ".jsonl",
)
NON_SCAN_NAMES = ("readme", "license", "licence", "changes", "version", "lockfile")
MANIFEST = ".noctule.json"  # marks a folder of Noctule's results
RESULT_FOLDERS = ("heat_maps", "predicted_masks", "reviewed")
NOT_SCANS = "files that are not scans"
ARCHIVES = "archives"
UNKNOWN_FILES = "files of an unknown kind"
DOUBTFUL = (ARCHIVES, UNKNOWN_FILES)  # skipped files of these kinds may contain scans


@dataclass
class Finds:
    """The scans found under a folder.

    Attributes:
        aside: phase, real and imaginary images, which are read only when the user names them.
        passed_over: the files that are not in `sources`, grouped by the reason for skipping them.
    """

    sources: list[Source] = field(default_factory=list)
    aside: list[Source] = field(default_factory=list)
    passed_over: defaultdict[str, list[Path]] = field(default_factory=lambda: defaultdict(list))


def is_hidden(name: str) -> bool:
    """Return whether a file or folder name is hidden or belongs to the operating system."""
    return name.startswith((".", "~$")) or name.lower() in SYSTEM_NAMES


def find_scans(folder: Path, *, volumes: bool = True) -> Finds:
    """Find all scans under `folder`. If `volumes` is False, each DICOM file is its own scan."""
    finds = Finds()
    for parent, files in walk(folder):
        add_files(finds, parent, files, volumes=volumes)
    return finds


def add_files(
    finds: Finds, folder: Path, files: Sequence[Path], *, volumes: bool = True, alone: bool = True
) -> None:
    """Add files from one folder to `finds`. Set `alone` if the folder has no other files."""
    sources, frames = [], []
    for file in files:
        try:
            kind = _classify_file(file)
            if kind == "dicom":
                from noctule.scans.dicom.series import read_frames

                found = read_frames(file, meant_as_scan=file.name.lower().endswith(SCAN_SUFFIXES))
                kind = found if isinstance(found, str) else ""
                frames += [] if isinstance(found, str) else found
        except Exception:  # keep it as a scan, so that the reader reports the error and the file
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


def _classify_file(file: Path) -> str:
    """Return 'scan', 'dicom', a reason to skip the file, or '' for a header's companion file."""
    name = file.name.lower()
    if name.endswith((".png", ".jpg", ".jpeg")):
        return "scan"
    if header_of(file):
        return ""
    found = detect_format(file) if file.is_file() else None
    if found or name.endswith(SCAN_SUFFIXES):
        return "dicom" if found == "dicom" else "scan"
    if name.endswith(NON_SCAN_SUFFIXES) or name in NON_SCAN_NAMES:
        return NOT_SCANS
    return ARCHIVES if name.endswith(ARCHIVE_SUFFIXES) else UNKNOWN_FILES


def walk(folder: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[tuple[Path, list[Path]]]:
    """Yield each folder with its files, in natural order.

    Symbolic links are followed unless they form a loop. Noctule's own output pictures are skipped.
    """
    if (resolved := folder.resolve()) in ancestors:
        return
    try:
        with os.scandir(folder) as found:
            entries = sorted((e for e in found if not is_hidden(e.name)), key=_natural_sort_key)
    except PermissionError:
        if not ancestors:
            raise InputError(f"You have no permission to read {folder}.") from None
        yield folder.parent, [folder]  # so that it is reported as a file of an unknown kind
        return
    yield folder, [folder / entry.name for entry in entries if not entry.is_dir()]
    for entry in entries:
        if entry.is_dir() and not (entry.name in RESULT_FOLDERS and (folder / MANIFEST).exists()):
            yield from walk(folder / entry.name, (*ancestors, resolved))


def _natural_sort_key(entry: os.DirEntry[str]) -> tuple[str, str]:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), entry.name), entry.name
