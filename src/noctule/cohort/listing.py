"""DATA to a list of cases: which sheet or folders are meant, and which files they leave out."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

from noctule.cohort.case import IMAGE, Case, heading_key, with_ids
from noctule.cohort.folders import folder_cases
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.sheets import Sheet, open_sheet, require_sheet, sheet_cases
from noctule.cohort.tables import SHEET_SUFFIXES
from noctule.foundation.errors import InputError
from noctule.options import Layout
from noctule.scans.finding import DOUBTFUL, Finds, add_files, is_hidden, walk
from noctule.scans.formats import ARCHIVE_SUFFIXES
from noctule.scans.reading import files_of, is_dicomdir, locate_source
from noctule.scans.source import Source, split_name

NOT_CLASSES = {"images", "imgs", "scans", "masks", "labels", "data"}
UNLISTED = "scans that the sheet does not list"


@dataclass(frozen=True)
class Listing:
    """Cases that have not been read yet, the sheets that name them, and the other files by kind."""

    cases: Sequence[Case]
    sheets: Sequence[Sheet]
    passed_over: Mapping[str, Sequence[Path]]

    @property
    def notes(self) -> list[str]:
        """What had to be assumed to read the sheets."""
        return [sheet.note for sheet in self.sheets if sheet.note]

    def files(self) -> list[Path]:
        """Every file that a run of these cases reads."""
        masks = [Source(case.target.mask) for case in self.cases if case.target.mask]
        sources = [*(source for case in self.cases for source in case.inputs.values()), *masks]
        return [*(s.path for s in self.sheets), *(f for s in sources for f in files_of(s))]


def list_labelled(data: Path, layout: Layout) -> Listing:
    """The cases of a label sheet, a folder that holds one, or a folder of class folders."""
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
    found = _meant_sheet(data, files, layout) or _class_folders(data, files, layout)
    if isinstance(found, Listing):
        return found
    cases = sheet_cases(found)
    others = _unlisted(data, cases, volumes=True)
    doubtful = {kind: others.passed_over[kind] for kind in DOUBTFUL}
    return Listing(
        with_ids(cases), [found], {UNLISTED: [each.path for each in others.sources], **doubtful}
    )


def list_inputs(inputs: Sequence[Path], layout: Layout, *, volumes: bool) -> Listing:
    """A case for everything that may be a scan among files, folders and sheets."""
    cases: list[Case] = []
    sheets: list[Sheet] = []
    passed_over: dict[str, list[Path]] = {}
    for path in (each.parent if is_dicomdir(each) else each for each in inputs):
        if path.is_dir():
            # Its labels sheet tells masks apart, and gives pixel sizes.
            named = (path / f"labels{suffix}" for suffix in SHEET_SUFFIXES)
            sheet = next(
                (open_sheet(f, layout, labelled=False) for f in named if f.is_file()), None
            )
            listed = sheet_cases(sheet, labelled=False) if sheet and sheet.rows else []
            finds = _unlisted(path, listed, volumes=volumes)
            # Reading these fails, which gives each a row that says why.
            doubtful = [Source(f) for kind in DOUBTFUL for f in finds.passed_over.pop(kind, ())]
            cases += listed + [
                Case(s.path.as_posix(), {IMAGE: s}) for s in finds.sources + doubtful
            ]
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


def _unlisted(folder: Path, listed: Sequence[Case], *, volumes: bool) -> Finds:
    """What the folder holds besides these cases' scans and masks."""
    paths = (path for case in listed for path in (case.source.path, case.target.mask) if path)
    known, finds = {each for path in paths for each in _taken_by(path)}, Finds()
    for parent, files in walk(folder):
        if known.isdisjoint([parent, *parent.parents]):
            others = [file for file in files if file not in known]
            add_files(finds, parent, others, volumes=volumes, alone=len(others) == len(files))
    return finds


def _taken_by(path: Path) -> Sequence[Path]:
    """The files or the folder that a sheet's path uses up. `folder#3` leaves the other series."""
    whole, name = split_name(path)
    if name and whole.is_dir():
        with suppress(InputError):  # reading the case will say what is wrong
            return locate_source(Source(path)).files
    return [whole]


def _meant_sheet(data: Path, files: Sequence[Path], layout: Layout) -> Sheet | None:
    if named := [file for file in files if file.stem.lower() == "labels"]:
        sheets = [require_sheet(file, layout) for file in named]
    else:
        sheets = [sheet for file in files if (sheet := open_sheet(file, layout))]
        sheets = [sheet for sheet in sheets if "predicted" not in sheet.header]  # our own output
    labelled = [sheet for sheet in sheets if sheet.is_labelled]
    if len(labelled) > 1:
        names = ", ".join(sheet.path.name for sheet in labelled)
        raise InputError(f"{data} holds several sheets: {names}. Give the path of the one to use.")
    # A sheet that knows the patients must not be passed over, even if it lacks labels.
    knowing = (
        s for s in sheets if named or "patient" in s.columns or any(map(is_identifier, s.header))
    )
    return next(iter(labelled or knowing), None)


def _class_folders(data: Path, files: Sequence[Path], layout: Layout) -> Listing | Sheet:
    try:
        cases, passed_over = folder_cases(data)
    except InputError:
        if not files:
            raise
        cases, passed_over = [], {}
    labels = {heading_key(case.target.label) for case in cases}
    if files and (len(labels) < 2 or labels & NOT_CLASSES):
        return require_sheet(files[0], layout)  # reading it will say what it lacks
    given = (field.name for field in fields(Layout) if getattr(layout, field.name))
    for option in (name for name in given if name != "patient_pattern"):
        raise InputError(
            f"--{option.replace('_', '-')} is for a label sheet, and {data} was read as class "
            "folders. Leave it out, or give the sheet's path."
        )
    return Listing(with_ids(cases), [], passed_over)
