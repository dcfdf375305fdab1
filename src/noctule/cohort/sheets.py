"""A label sheet to cases."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from noctule.cohort.case import IMAGE, SPLIT_NAMES, Case, Split, Target, heading_key
from noctule.cohort.headings import find_columns, has_path_heading
from noctule.cohort.locating import locate
from noctule.cohort.tables import WORKBOOK_SUFFIXES, Row, open_table
from noctule.foundation.errors import InputError, listing
from noctule.options import Layout
from noctule.scans.source import Source, split_name

TITLE_ROWS = 50
NOT_GIVEN = ("", "na", "nan", "none", "null")
ERROR_CELLS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")


@dataclass(frozen=True)
class Sheet:
    """A table below its header, the column index of each role, and its `Table`'s note."""

    path: Path
    header: list[str]
    rows: list[Row]
    columns: Mapping[str, int]
    note: str = ""

    @property
    def is_labelled(self) -> bool:
        """Whether it has labels or masks."""
        return "label" in self.columns or "mask" in self.columns

    def heading(self, role: str) -> str:
        """The heading that was taken for a role; empty if none was."""
        return self.header[self.columns[role]] if role in self.columns else ""

    def summary(self) -> str:
        """Its name, and the heading that was taken for each role."""
        roles = (f"{role}: {self.heading(role)!r}" for role in self.columns)
        return f"{self.path.name} ({', '.join(roles)})"


def open_sheet(path: Path, layout: Layout, *, labelled: bool = True) -> Sheet | None:
    """The table in a file, or None if no row of it names a column of paths."""
    table = open_table(path, layout.encoding)
    found = (_below_header(path, rows, layout, labelled) for rows in table.readings)
    sheets = [replace(sheet, note=table.note) for sheet in found if sheet]
    with_labels = [sheet for sheet in sheets if sheet.is_labelled]
    if len(with_labels) > 1:
        raise InputError(
            f"{path} has labels on {len(with_labels)} worksheets. Put all rows on one, or save the "
            "one to use as a file of its own."
        )
    return next(iter(with_labels or sheets), None)


def _below_header(path: Path, rows: Iterator[Row], layout: Layout, labelled: bool) -> Sheet | None:
    top = list(islice(rows, TITLE_ROWS))
    for start, (_, header) in enumerate(top, 1):
        # A lone word above a wider table is its title.
        is_title = sum(map(bool, header)) == 1 and any(any(cells[1:]) for _, cells in top[start:])
        if has_path_heading(header, layout) and not is_title:
            columns = find_columns(header, layout, path, labelled=labelled)
            body = [row for row in (*top[start:], *rows) if _holds_data(row[1], header)]
            return Sheet(path, header, body, columns)
    return None


def require_sheet(path: Path, layout: Layout, *, labelled: bool = True) -> Sheet:
    """As `open_sheet`, with an error that shows what the file starts with."""
    if sheet := open_sheet(path, layout, labelled=labelled):
        return sheet
    table = open_table(path, layout.encoding)
    first = next((cells for rows in table.readings for _, cells in rows if any(cells)), [])
    found = f"It starts with: {', '.join(first)[:200]}" if first else "It is empty"
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        found += " (hidden worksheets are ignored)"
    raise InputError(
        f"{path} has no column {layout.path_column or 'path'!r}. {found}. "
        "Give it a header such as path,label,patient, or name the column with --path-column. "
        f"{table.note}".strip()
    )


def sheet_cases(sheet: Sheet, *, labelled: bool = True) -> list[Case]:
    """One case for each row. Without `labelled`, only paths and patients are required."""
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
    # An optional column that is empty throughout is as good as absent.
    required = ("path", "mask" if any(table.get("mask", ())) or "label" not in table else "label")
    table = {role: cells for role, cells in table.items() if any(cells) or role in required}
    if faults := list(_faults(sheet, table, labelled)):
        raise listing(f"{sheet.path} has cells that must be fixed:", faults)
    files = locate(table["path"], sheet.path.parent)
    masks = locate(table["mask"], sheet.path.parent) if "mask" in table else [None] * len(rows)
    others = [i for i, name in enumerate(sheet.header) if name and i != sheet.columns["path"]]
    others = [i for i in others if i not in (sheet.columns.get("label"), sheet.columns.get("mask"))]
    if twice := [
        text for text, file, mask in zip(table["path"], files, masks, strict=True) if file == mask
    ]:
        raise listing(
            f"{sheet.path}: these scans' masks lead to the scan's own file. Correct their paths:",
            twice,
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
    """The folders in a path as it was written. A DICOM series' own folder is one of them."""
    *folders, last = re.split(r"[/\\]+", written.strip("\"'").rstrip("/\\"))
    whole, name = split_name(file)
    return (*folders, last.removesuffix(f"#{name}")) if whole.is_dir() else tuple(folders)


def _splits(table: Mapping[str, list[str]], others: list[list[str]]) -> list[Split]:
    """From the split column, else from any column or folder that only reads train and test."""
    if "split" in table:
        return [SPLIT_NAMES[heading_key(cell)] for cell in table["split"]]
    folders = (re.findall(r"(?:^|[/\\])(\w+)(?=[/\\])", path.lower()) for path in table["path"])
    by_folder = [next((name for name in each[::-1] if name in SPLIT_NAMES), "") for each in folders]
    for cells in (*others, by_folder):
        meanings = {cell: SPLIT_NAMES.get(heading_key(cell)) for cell in set(cells)}
        if all(meanings.values()) and {"train", "test"} <= set(meanings.values()):
            return [SPLIT_NAMES[heading_key(cell)] for cell in cells]
    return ["train"] * len(by_folder)


def _holds_data(cells: list[str], header: list[str]) -> bool:
    is_comment = bool(cells) and cells[0].startswith("# ")
    return any(cells) and cells != header and not is_comment


def _faults(sheet: Sheet, table: Mapping[str, list[str]], labelled: bool) -> Iterator[str]:
    for row, (line, cells) in enumerate(sheet.rows):
        if any(cells[len(sheet.header) :]):
            yield (
                f"row {line} has {len(cells)} cells and the header {len(sheet.header)}. "
                "Put quotation marks around a value that holds the separator"
            )
            continue
        for role in sheet.columns.keys() & table.keys():
            cell, place = table[role][row], f"row {line}, {sheet.heading(role)}"
            if role == "pixel_mm":
                if heading_key(cell) not in NOT_GIVEN and _millimetres(cell) is None:
                    yield f"{place}: {cell!r} is no size. Give millimetres, such as 0.5"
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
