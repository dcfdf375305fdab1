"""Read a label sheet: find its header and columns, and turn its rows into cases."""

import math
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from noctule.cohort.case import IMAGE, SPLIT_NAMES, Case, Split, Target, heading_key
from noctule.cohort.tables import WORKBOOK_SUFFIXES, Row, open_table
from noctule.foundation.errors import InputError, error_list, unknown
from noctule.options import Layout
from noctule.scans.finding import is_hidden
from noctule.scans.scan import Source, split_name

HEADER_SEARCH_ROWS = 50  # titles and notes may come before the header
NOT_GIVEN = ("", "na", "nan", "none", "null")
ERROR_CELLS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")
# For each role of a column, the patterns of its heading, from most to least reliable.
SYNONYMS = {
    "path": (
        "path",
        "(file|image|img|scan|relative|dicom|nifti)(file)?path",
        "(image|img|scan|dicom)?file(name)?|fname",
        "(image|img|scan)(name|id|index)?|folder|volume",
    ),
    "label": (
        "label",
        "labels|class(name|label)?|diagnosis|dx|category|target|finding(labels)?|groundtruth",
    ),
    "mask": ("mask", "(mask|seg|segmentation|lesionmask)(path|file|filename)?"),
    "patient": (
        "patientid",
        "patient",
        "(patient|subject|participant|person|subj)(id|no|nr|num|number|code)?|pid|mrn"
        "|(pat|sub|pt)(id|no|nr|num|number|code)",
        "case(id|no|number)?",
        "pat|sub|pt",
    ),
    "split": ("split", "(data|traintest)split|partition"),
    "pixel_mm": ("pixelmm", "pixel(size|spacing)(mm)?"),
}


@dataclass(frozen=True)
class Sheet:
    """A label sheet: its header, its data rows, each role's column, and any encoding warning."""

    path: Path
    header: list[str]
    rows: list[Row]
    columns: Mapping[str, int]
    note: str = ""

    @property
    def is_labelled(self) -> bool:
        """Return whether the sheet has a column of labels or masks."""
        return "label" in self.columns or "mask" in self.columns

    def heading(self, role: str) -> str:
        """Return the heading of the column that has this role, or "" if there is none."""
        return self.header[self.columns[role]] if role in self.columns else ""

    def summary(self) -> str:
        """Return the file name and the heading that is used for each role."""
        roles = (f"{role}: {self.heading(role)!r}" for role in self.columns)
        return f"{self.path.name} ({', '.join(roles)})"


def open_sheet(path: Path, layout: Layout, *, labelled: bool = True) -> Sheet | None:
    """Read a sheet, or return None if it has no header with a column of paths."""
    table = open_table(path, layout.encoding)
    found = (_parse_sheet(path, rows, layout, labelled) for rows in table.candidates)
    sheets = [replace(sheet, note=table.note) for sheet in found if sheet]
    with_labels = [sheet for sheet in sheets if sheet.is_labelled]
    if len(with_labels) > 1:
        raise InputError(
            f"{path} has labels on {len(with_labels)} worksheets. Put all rows on one, or save the "
            "one to use as a file of its own."
        )
    return next(iter(with_labels or sheets), None)


def _parse_sheet(path: Path, rows: Iterator[Row], layout: Layout, labelled: bool) -> Sheet | None:
    top = list(islice(rows, HEADER_SEARCH_ROWS))
    for start, (_, header) in enumerate(top, 1):
        # A single cell above a wider table is a title, not a header.
        is_title = sum(map(bool, header)) == 1 and any(any(cells[1:]) for _, cells in top[start:])
        if any(_matching(header, p) for p in _heading_patterns("path", layout)) and not is_title:
            columns = _find_columns(header, layout, path, labelled=labelled)
            body = [row for row in (*top[start:], *rows) if _is_data_row(row[1], header)]
            return Sheet(path, header, body, columns)
    return None


def _find_columns(
    header: Sequence[str], layout: Layout, sheet: Path, *, labelled: bool
) -> dict[str, int]:
    """Return the column index of each role. Ambiguous labels are an error only if `labelled`."""
    columns: dict[str, int] = {}
    # Columns named by the user come first, so that no other role claims them.
    for role in sorted(SYNONYMS, key=lambda role: not layout.heading(role)):
        free = ["" if index in columns.values() else name for index, name in enumerate(header)]
        found = next(
            filter(None, (_matching(free, p) for p in _heading_patterns(role, layout))), []
        )
        # Several patient columns do not conflict, because all of them are used.
        if len(found) > 1 and role != "patient" and (labelled or role != "label"):
            names = " and ".join(repr(header[index]) for index in found)
            option = (
                f", or choose with --{role}-column" if hasattr(layout, f"{role}_column") else ""
            )
            raise InputError(
                f"{sheet}: columns {names} could each hold the {role}. Rename one{option}."
            )
        if found:
            columns[role] = found[0]
        elif wanted := layout.heading(role):
            raise unknown(f"column in {sheet} named", str(wanted), filter(None, header))
    return columns


def _heading_patterns(role: str, layout: Layout) -> Sequence[str]:
    named = layout.heading(role)
    return [re.escape(heading_key(str(named)))] if named else SYNONYMS[role]


def _matching(cells: Sequence[str], pattern: str) -> list[int]:
    return [index for index, cell in enumerate(cells) if re.fullmatch(pattern, heading_key(cell))]


def require_sheet(path: Path, layout: Layout, *, labelled: bool = True) -> Sheet:
    """Read a sheet, or raise an InputError that shows how the file starts."""
    if sheet := open_sheet(path, layout, labelled=labelled):
        return sheet
    table = open_table(path, layout.encoding)
    first = next((cells for rows in table.candidates for _, cells in rows if any(cells)), [])
    found = f"It starts with: {', '.join(first)[:200]}" if first else "It is empty"
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        found += " (hidden worksheets are ignored)"
    raise InputError(
        f"{path} has no column {layout.path_column or 'path'!r}. {found}. "
        "Give it a header such as path,label,patient, or name the column with --path-column. "
        f"{table.note}".strip()
    )


def sheet_cases(sheet: Sheet, *, labelled: bool = True) -> list[Case]:
    """Return a case for each row. If `labelled` is false, only the paths must be filled in."""
    if labelled and not sheet.is_labelled:
        raise InputError(
            f"{sheet.path} has no column 'label' or 'mask'. Its columns are: "
            f"{', '.join(filter(None, sheet.header))}. Name the one to use with --label-column."
        )
    if not sheet.rows:
        raise InputError(f"{sheet.path} has no rows below its header. Add one row for each scan.")
    rows = [cells + [""] * (len(sheet.header) - len(cells)) for _, cells in sheet.rows]
    wanted = sheet.columns.keys() if labelled else sheet.columns.keys() - {"label", "split"}
    table = {role: [cells[sheet.columns[role]] for cells in rows] for role in wanted}
    # An optional column that is completely empty is treated as absent.
    required = ("path", "mask" if any(table.get("mask", ())) or "label" not in table else "label")
    table = {role: cells for role, cells in table.items() if any(cells) or role in required}
    if errors := list(_cell_errors(sheet, table, labelled)):
        raise error_list(f"{sheet.path} has cells that must be fixed:", errors)
    files = locate(table["path"], sheet.path.parent)
    masks = locate(table["mask"], sheet.path.parent) if "mask" in table else [None] * len(rows)
    others = [i for i, name in enumerate(sheet.header) if name and i != sheet.columns["path"]]
    others = [i for i in others if i not in (sheet.columns.get("label"), sheet.columns.get("mask"))]
    paths = zip(table["path"], files, masks, strict=True)
    if same_file := [text for text, file, mask in paths if file == mask]:
        raise error_list(
            f"{sheet.path}: each of these masks is the scan's own file. Correct the mask paths:",
            same_file,
        )
    splits = _splits(table, [[cells[index] for cells in rows] for index in others])
    blank = [""] * len(rows)
    return [
        Case(
            path=table["path"][row],
            inputs={IMAGE: Source(files[row])},
            target=Target(table.get("label", blank)[row], masks[row]),
            patient=table.get("patient", blank)[row],
            split=splits[row],
            pixel_mm=_millimetres(table.get("pixel_mm", blank)[row]),
            folders=_folders(table["path"][row], files[row]),
            columns={sheet.header[index]: cells[index] for index in others},
        )
        for row, cells in enumerate(rows)
    ]


def _folders(written: str, file: Path) -> tuple[str, ...]:
    """Return the folders in a path as it was written, including a DICOM series' own folder."""
    *folders, last = re.split(r"[/\\]+", written.strip("\"'").rstrip("/\\"))
    whole, name = split_name(file)
    return (*folders, last.removesuffix(f"#{name}")) if whole.is_dir() else tuple(folders)


def _splits(table: Mapping[str, list[str]], others: list[list[str]]) -> list[Split]:
    """Read the splits from their column, or from any column or folders with only split names."""
    if "split" in table:
        return [SPLIT_NAMES[heading_key(cell)] for cell in table["split"]]
    folders = (re.findall(r"(?:^|[/\\])(\w+)(?=[/\\])", path.lower()) for path in table["path"])
    by_folder = [next((name for name in each[::-1] if name in SPLIT_NAMES), "") for each in folders]
    for cells in (*others, by_folder):
        meanings = {cell: SPLIT_NAMES.get(heading_key(cell)) for cell in set(cells)}
        if all(meanings.values()) and {"train", "test"} <= set(meanings.values()):
            return [SPLIT_NAMES[heading_key(cell)] for cell in cells]
    return ["train"] * len(by_folder)


def _is_data_row(cells: list[str], header: list[str]) -> bool:
    is_comment = bool(cells) and cells[0].startswith("# ")
    return any(cells) and cells != header and not is_comment


def _cell_errors(sheet: Sheet, table: Mapping[str, list[str]], labelled: bool) -> Iterator[str]:
    for row, (line, cells) in enumerate(sheet.rows):
        if any(cells[len(sheet.header) :]):
            yield (
                f"row {line} has {len(cells)} cells and the header {len(sheet.header)}. "
                "Put quotation marks around a value that holds the separator"
            )
            continue
        for role in sorted(sheet.columns.keys() & table, key=sheet.columns.__getitem__):
            cell, place = table[role][row], f"row {line}, {sheet.heading(role)}"
            if role == "pixel_mm":
                if heading_key(cell) not in NOT_GIVEN and _millimetres(cell) is None:
                    yield f"{place}: {cell!r} is not a pixel size. Give it in mm, such as 0.5"
            elif not cell or cell in ERROR_CELLS:
                if labelled or role == "path":
                    yield f"{place}: the cell is {cell or 'blank'}. Fill it in or remove the row"
            elif role == "split" and heading_key(cell) not in SPLIT_NAMES:
                yield (
                    f"{place}: {cell!r} is not train, test or extra. For your own folds, "
                    "call the column 'fold' and use --split-by fold"
                )


def _millimetres(cell: str) -> float | None:
    try:
        size = float(cell.lower().removesuffix("mm").replace(",", "."))
    except ValueError:
        return None
    return size if 0 < size < math.inf else None


def locate(written: Sequence[str], folder: Path) -> list[Path]:
    """Return the file for each path in a sheet, or the path itself if no single file matches.

    Letter case and Unicode form may differ. If none of the paths exists, they may also omit the
    extension or the leading folders, or be absolute paths from another computer. A path that is
    not found here is reported when its case is read.
    """
    texts = [text.replace("\\", "/").strip("\"'") for text in written]
    paths = [folder / os.path.expanduser(text) for text in texts]  # noqa: PTH111 - never raises
    missing = [index for index, path in enumerate(paths) if not os.path.lexists(path)]
    if not missing:
        return paths
    by_path, by_ending = _index(folder)
    for index in missing:
        parts = _parts(texts[index])
        matches = by_path[parts]
        if not matches and len(missing) == len(paths):
            absolute = re.match(r"/|[A-Za-z]:/", texts[index])
            shortened = (by_path[parts[start:]] for start in range(len(parts)))
            matches = next(filter(None, shortened), []) if absolute else by_ending[parts]
        if len(matches) == 1:
            paths[index] = matches[0]
    return paths


Index = defaultdict[tuple[str, ...], list[Path]]


def _index(folder: Path) -> tuple[Index, Index]:
    """Index everything under `folder` by its full relative path and by each end of that path."""
    by_path: Index = defaultdict(list)
    by_ending: Index = defaultdict(list)
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not is_hidden(name)]
        above = _parts(Path(parent).relative_to(folder).as_posix())
        for name in (*folders, *files):
            path, (key,) = Path(parent, name), _parts(name)
            by_path[*above, key].append(path)
            for ending in {key, re.sub(r"\.[a-z]+(\.gz)?$", "", key)}:
                for start in range(len(above) + 1):
                    by_ending[*above[start:], ending].append(path)
    return by_path, by_ending


def _parts(text: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", text).casefold().split("/")
    return tuple(part for part in parts if part not in ("", "."))
