"""What `predict` is given, to cases: files, folders and sheets, with or without labels."""

from collections.abc import Sequence
from pathlib import Path

from noctule.cohort.case import Case, Layout, require_layout
from noctule.cohort.sheets import open_sheet, require_sheet, sheet_cases
from noctule.cohort.tables import SHEET_SUFFIXES
from noctule.foundation.errors import InputError
from noctule.scans.finding import Source, find_scans


def list_inputs(inputs: Sequence[Path], layout: Layout, *, volumes: bool) -> list[Case]:
    """A case for each scan."""
    require_layout(layout)
    cases: list[Case] = []
    for path in inputs:
        if path.is_dir():
            cases += _in_folder(path, layout, volumes)
        elif path.suffix.lower() in SHEET_SUFFIXES and path.is_file():
            cases += sheet_cases(require_sheet(path, layout), labelled=False)
        else:
            cases.append(Case(path.as_posix(), Source(path)))
    if not cases or not any(
        Path(str(path).partition("#")[0]).exists() or path.exists() for path in inputs
    ):
        names = ", ".join(map(str, inputs[:5])) or "the inputs"
        raise InputError(f"No scan was found at {names}. Give files, folders or a sheet of paths.")
    return cases


def _in_folder(folder: Path, layout: Layout, volumes: bool) -> list[Case]:
    """Every scan in the folder. Its labels sheet tells masks apart, and gives pixel sizes."""
    files = [folder / f"labels{suffix}" for suffix in SHEET_SUFFIXES]
    sheet = next((open_sheet(file, layout) for file in files if file.is_file()), None)
    listed = sheet_cases(sheet, labelled=False) if sheet and sheet.rows else []
    known = {path for case in listed for path in (case.source.path, case.mask)}
    found = find_scans(folder, volumes=volumes).sources
    others = [each for each in found if known.isdisjoint((each.path, *each.slices))]
    return listed + [Case(source.path.as_posix(), source) for source in others]
