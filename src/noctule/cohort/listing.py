"""List the cases in a label sheet or in class folders, and the files that are left out."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

from noctule.cohort.case import IMAGE, SPLIT_NAMES, Case, Split, Target, heading_key, with_ids
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.sheets import Sheet, open_sheet, require_sheet, sheet_cases
from noctule.cohort.tables import SHEET_SUFFIXES
from noctule.foundation.errors import InputError
from noctule.options import Layout
from noctule.scans.finding import ARCHIVES, DOUBTFUL, Finds, add_files, find_scans, is_hidden, walk
from noctule.scans.formats import ARCHIVE_SUFFIXES
from noctule.scans.reading import files_of, is_dicomdir, locate_source
from noctule.scans.scan import Source, split_name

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

    def files(self) -> list[Path]:
        """Return every file that a run on these cases reads."""
        masks = [Source(case.target.mask) for case in self.cases if case.target.mask]
        sources = [*(source for case in self.cases for source in case.inputs.values()), *masks]
        return [*(s.path for s in self.sheets), *(f for s in sources for f in files_of(s))]


def list_labelled(data: Path, layout: Layout) -> Listing:
    """List the cases of a label sheet, a folder that contains one, or a folder of class folders."""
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


def list_inputs(inputs: Sequence[Path], layout: Layout, *, volumes: bool) -> Listing:
    """List a case for every possible scan in the given files, folders and sheets."""
    cases: list[Case] = []
    sheets: list[Sheet] = []
    passed_over: dict[str, list[Path]] = {}
    for path in (each.parent if is_dicomdir(each) else each for each in inputs):
        if path.is_dir():
            # The folder's label sheet says which files are masks, and gives pixel sizes.
            named = filter(Path.is_file, (path / f"labels{suffix}" for suffix in SHEET_SUFFIXES))
            sheet = next((open_sheet(file, layout, labelled=False) for file in named), None)
            listed = sheet_cases(sheet, labelled=False) if sheet and sheet.rows else []
            finds = _find_unlisted(path, listed, volumes=volumes)
            # These files will fail to read, so that each gets an output row with the reason.
            finds.sources += [Source(f) for k in DOUBTFUL for f in finds.passed_over.pop(k, ())]
            cases += listed + [Case(s.path.as_posix(), {IMAGE: s}) for s in finds.sources]
            sheets += [sheet] if sheet else []
            for kind, files in finds.passed_over.items():
                passed_over.setdefault(kind, []).extend(files)
        elif path.suffix.lower() in SHEET_SUFFIXES and path.is_file():
            sheets.append(require_sheet(path, layout, labelled=False))
            cases += sheet_cases(sheets[-1], labelled=False)
        else:
            cases.append(Case(path.as_posix(), {IMAGE: Source(path)}))
    if not cases or not any(split_name(path)[0].exists() for path in inputs):
        names = ", ".join(map(str, inputs[:5])) or "the inputs"
        raise InputError(f"No scan was found at {names}. Give files, folders or a sheet of paths.")
    return Listing(with_ids(cases), sheets, passed_over)


def _find_unlisted(folder: Path, listed: Sequence[Case], *, volumes: bool) -> Finds:
    """Find the files in `folder` that are not scans or masks of the listed cases."""
    paths = (path for case in listed for path in (case.source.path, case.target.mask) if path)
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
    given = (field.name for field in fields(Layout) if getattr(layout, field.name))
    for option in (name for name in given if name != "patient_pattern"):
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
    return Case(path, {IMAGE: source}, Target(label), split=split, folders=tuple(inner))
