"""List the cases in a label sheet or in class folders, and the files that are left out."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noctule.cohort.case import IMAGE, SPLIT_NAMES, Case, Split, Target, heading_key, with_ids
from noctule.cohort.headings import ROLES, Headings
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.sheets import Sheet, open_sheet, require_sheet, sheet_cases, sheet_in_memory
from noctule.cohort.tables import SHEET_SUFFIXES, is_table
from noctule.foundation.errors import InputError, join_words
from noctule.options import Layout, option_of
from noctule.scans.finding import ARCHIVES, DOUBTFUL, Finds, add_files, find_scans, is_hidden, walk
from noctule.scans.formats import ARCHIVE_SUFFIXES
from noctule.scans.reading import files_of, is_dicomdir, locate_source
from noctule.scans.scan import Source, source_in_memory, split_name

NOT_CLASS_NAMES = {"images", "imgs", "scans", "masks", "labels", "data"}
UNLISTED = "scans that the sheet does not list"
OUTSIDE_CLASSES = "scans outside any class folder"
MASKS_IN_CLASSES = "masks in class folders"
MASK_ENDING = re.compile(r"[-_ .](mask|seg|segmentation)([-_ ]?\d+)?$", re.IGNORECASE)


@dataclass(frozen=True)
class Listing:
    """The cases before they are read, the sheets that list them, and the skipped files by kind."""

    cases: Sequence[Case]
    sheets: Sequence[Sheet]
    passed_over: Mapping[str, Sequence[Path]]

    @property
    def notes(self) -> list[str]:
        """Return the assumptions that were made to read the sheets."""
        return [sheet.note for sheet in self.sheets if sheet.note]

    @property
    def headings(self) -> Headings:
        """Return the headings of each role's columns. Class folders have none."""
        return self.sheets[0].headings if self.sheets else {}

    def files(self) -> list[Path]:
        """Return every file that a run on these cases reads."""
        masks = [case.target.mask for case in self.cases if case.target.mask]
        sources = [*(source for case in self.cases for source in case.sources), *masks]
        return [*(s.path for s in self.sheets), *(f for s in sources for f in files_of(s))]


def list_labelled(given: Any, layout: Layout) -> Listing:
    """List the cases of a sheet, a data frame, a folder with a sheet, or a folder of classes."""
    if is_table(given):
        sheet = sheet_in_memory(given, layout)
        return Listing(with_ids(sheet_cases(sheet)), [sheet], {})
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"The data is a {type(given).__name__}. Give a path or a data frame.")
    data = Path(given).expanduser()
    if data.name.lower().endswith(ARCHIVE_SUFFIXES) and data.is_file():
        raise InputError(f"{data} is an archive. Unpack (unzip) it, and give the folder.")
    if is_dicomdir(data):
        raise InputError(
            f"{data} lists DICOM files but no labels. Write a label sheet whose paths are the "
            "series' folders, and give that."
        )
    if data.is_file():
        sheet = require_sheet(data, layout)
        return Listing(with_ids(sheet_cases(sheet)), [sheet], {})
    if not data.is_dir():
        raise InputError(f"{data} does not exist. Give a label sheet or a folder of scans.")
    files = [
        file
        for file in sorted(data.iterdir())
        if file.suffix.lower() in SHEET_SUFFIXES and not is_hidden(file.name)
    ]
    found = _choose_sheet(data, files, layout) or _list_class_folders(data, files, layout)
    if isinstance(found, Listing):
        return found
    cases = sheet_cases(found)
    others = _find_unlisted(data, cases, volumes=True)
    doubtful = {kind: others.passed_over[kind] for kind in DOUBTFUL}
    unlisted = [source.path for source in others.sources]
    return Listing(with_ids(cases), [found], {UNLISTED: unlisted, **doubtful})


def list_inputs(inputs: Sequence[Any], layout: Layout, *, volumes: bool) -> Listing:
    """List a case for every possible scan in files, folders, sheets, data frames and arrays."""
    cases: list[Case] = []
    sheets: list[Sheet] = []
    passed_over: defaultdict[str, list[Path]] = defaultdict(list)
    # With more than one input for each case, only a sheet can say what belongs together.
    needed = [name for role in ("path", "roi", "clinical") for name in layout.headings(role)]
    needs_sheet = len(needed) > len(layout.headings("path")[:1])
    if inputs and all(isinstance(each, Mapping) for each in inputs):
        inputs = [list(inputs)]
    for place, given in enumerate(inputs, 1):
        listed, sources = _open_input(given, f"image {place}", layout, volumes, passed_over)
        if needs_sheet and not listed:
            name = given if isinstance(given, str | os.PathLike) else f"image {place}"
            raise InputError(
                f"{name} is not a sheet, and each case needs more than a single scan. Give a sheet "
                f"of paths that has the columns {join_words([*map(repr, needed)])}."
            )
        if listed:
            sheets.append(listed[0])
            cases += listed[1]
        if needs_sheet:
            passed_over[UNLISTED] += [source.path for source in sources]
        else:
            cases += [Case(source.path.as_posix(), {IMAGE: source}) for source in sources]
    paths = [Path(each).expanduser() for each in inputs if isinstance(each, str | os.PathLike)]
    if not cases or (
        len(paths) == len(inputs) and not any(split_name(p)[0].exists() for p in paths)
    ):
        names = ", ".join(map(str, paths[:5])) or "the inputs"
        raise InputError(f"No scan was found at {names}. Give files, folders or a sheet of paths.")
    return Listing(with_ids(cases), sheets, dict(passed_over))


def _open_input(
    given: Any, name: str, layout: Layout, volumes: bool, passed_over: dict[str, list[Path]]
) -> tuple[tuple[Sheet, list[Case]] | None, list[Source]]:
    """Return any sheet that an input is or holds, with its cases, and the input's other scans."""
    if is_table(given):
        frame = sheet_in_memory(given, layout, labelled=False)
        return (frame, sheet_cases(frame, labelled=False)), []
    if not isinstance(given, str | os.PathLike):
        return None, [source_in_memory(given, name)]
    path = Path(given).expanduser()
    path = path.parent if is_dicomdir(path) else path
    if path.suffix.lower() in SHEET_SUFFIXES and path.is_file():
        table = require_sheet(path, layout, labelled=False)
        return (table, sheet_cases(table, labelled=False)), []
    if not path.is_dir():
        return None, [Source(path)]
    # The folder's label sheet says which files are masks, and gives pixel sizes.
    named = filter(Path.is_file, (path / f"labels{suffix}" for suffix in SHEET_SUFFIXES))
    sheet = next((open_sheet(file, layout, labelled=False) for file in named), None)
    cases = sheet_cases(sheet, labelled=False) if sheet and sheet.rows else []
    finds = _find_unlisted(path, cases, volumes=volumes)
    # These files will fail to read, so that each gets an output row with the reason.
    finds.sources += [Source(file) for kind in DOUBTFUL for file in finds.passed_over.pop(kind, ())]
    for kind, files in finds.passed_over.items():
        passed_over[kind] += files
    return (sheet, cases) if sheet else None, finds.sources


def _find_unlisted(folder: Path, listed: Sequence[Case], *, volumes: bool) -> Finds:
    """Find the files in `folder` that are not scans or masks of the listed cases."""
    paths = [source.path for case in listed for source in case.sources]
    paths += [case.target.mask.path for case in listed if case.target.mask]
    known, finds = {each for path in paths for each in _covered_paths(path)}, Finds()
    for parent, files in walk(folder):
        if known.isdisjoint([parent, *parent.parents]):
            others = [file for file in files if file not in known]
            add_files(finds, parent, others, volumes=volumes, alone=len(others) == len(files))
    return finds


def _covered_paths(path: Path) -> Sequence[Path]:
    """Return the files or folder that a path refers to. `folder#3` covers only that series."""
    whole, name = split_name(path)
    if name and whole.is_dir():
        with suppress(InputError):  # the error is reported when the case is read
            return locate_source(Source(path)).files
    return [whole]


def _choose_sheet(data: Path, files: Sequence[Path], layout: Layout) -> Sheet | None:
    if named := [file for file in files if file.stem.lower() == "labels"]:
        sheets = [require_sheet(file, layout) for file in named]
    else:
        sheets = [sheet for file in files if (sheet := open_sheet(file, layout))]
        sheets = [sheet for sheet in sheets if "predicted" not in sheet.header]  # our own output
    labelled = [sheet for sheet in sheets if sheet.is_labelled]
    if len(labelled) > 1:
        names = ", ".join(sheet.path.name for sheet in labelled)
        raise InputError(f"{data} holds several sheets: {names}. Give the path of the one to use.")
    # A sheet that identifies the patients must not be ignored, even if it has no labels.
    with_patients = (
        s for s in sheets if named or "patient" in s.columns or any(map(is_identifier, s.header))
    )
    return next(iter(labelled or with_patients), None)


def _list_class_folders(data: Path, files: Sequence[Path], layout: Layout) -> Listing | Sheet:
    try:
        cases, passed_over = _scan_class_folders(data)
    except InputError:
        if not files:
            raise
        cases, passed_over = [], {}
    labels = {heading_key(case.target.label) for case in cases}
    if files and (len(labels) < 2 or labels & NOT_CLASS_NAMES):
        return require_sheet(files[0], layout)  # the error will say what the sheet lacks
    given = [option_of(role) for role in ROLES if layout.headings(role)]
    given += ["encoding"] if layout.encoding else []
    for option in given:
        raise InputError(
            f"--{option.replace('_', '-')} is for a label sheet, and {data} was read as class "
            "folders. Leave it out, or give the sheet's path."
        )
    return Listing(with_ids(cases), [], passed_over)


def _scan_class_folders(root: Path) -> tuple[list[Case], dict[str, list[Path]]]:
    """Return the cases under `[train/|test/]class/[patient/]`, and the skipped files by kind."""
    finds = find_scans(root)
    labels_of_series = defaultdict(set)
    for source in finds.sources:
        labels_of_series[source.series].add(_folder_case(source, root).target.label)
    # A series spread over several classes was labelled slice by slice.
    if any(series and len(labels) > 1 for series, labels in labels_of_series.items()):
        finds = find_scans(root, volumes=False)
    return _labelled_cases(finds, root), finds.passed_over


def _labelled_cases(finds: Finds, root: Path) -> list[Case]:
    cases = [_folder_case(source, root) for source in finds.sources]
    if not any(case.target.label for case in cases):
        found = "scans but no class folders" if cases else "no scans"
        if not cases and (archives := finds.passed_over.get(ARCHIVES)):
            raise InputError(
                f"{root} holds no scans, but archives such as {archives[0].name}. Unpack them."
            )
        raise InputError(
            f"{root} holds {found} and no label sheet. Put each class's scans in a folder of its "
            "own, or add a labels.csv with the columns path, label and patient."
        )
    if loose := [case.source.path for case in cases if not case.target.label]:
        finds.passed_over[OUTSIDE_CLASSES] = loose
    stems = {_stem(case) for case in cases}
    scans = []
    for case in (case for case in cases if case.target.label):
        # Public data sets keep `a_mask.png` beside `a.png`, or `masks` beside `images`.
        stem = _stem(case)
        is_beside = MASK_ENDING.search(stem) and MASK_ENDING.sub("", stem) in stems
        if is_beside or {"mask", "masks"} & set(map(heading_key, case.folders)):
            finds.passed_over[MASKS_IN_CLASSES].append(case.source.path)
        else:
            scans.append(case)
    return scans


def _stem(case: Case) -> str:
    return re.sub(r"\.[a-z]+(\.gz)?$", "", case.path, flags=re.IGNORECASE)


def _folder_case(source: Source, root: Path) -> Case:
    folders = list(source.files[0].relative_to(root).parts[:-1])
    split: Split = "train"
    for name in folders[:2]:
        if heading_key(name) in SPLIT_NAMES:
            split = SPLIT_NAMES[heading_key(name)]
            folders.remove(name)
            break
    label, *inner = [name.strip() for name in folders] or [""]
    path = source.path.relative_to(root).as_posix()
    return Case(
        path, {IMAGE: source}, Target(label, labels=(label,)), split=split, folders=tuple(inner)
    )
