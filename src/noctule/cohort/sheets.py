"""Read a label sheet: find its header and columns, and turn its rows into cases."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from noctule.cohort.case import SPLIT_NAMES, Case, Split, Target, heading_key, input_name
from noctule.cohort.headings import find_columns, is_header, replaced_heading
from noctule.cohort.locating import locate
from noctule.cohort.tables import WORKBOOK_SUFFIXES, Row, open_table, table_in_memory
from noctule.foundation.errors import InputError, error_list, join_words, unknown
from noctule.options import Layout
from noctule.scans.scan import Source, split_name

HEADER_SEARCH_ROWS = 50  # titles and notes may come before the header
IN_MEMORY = Path("the data frame")
NOT_GIVEN = ("", "na", "nan", "none", "null")
TOO_LONG = re.compile(r"(?:^|[/\\])[^/\\]{256}")  # no file system allows such a name
ERROR_CELLS = ("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!")

Cells = Mapping[str, list[list[str]]]
"""The columns of each role."""


@dataclass(frozen=True)
class Sheet:
    """A label sheet or a data frame.

    Attributes:
        columns: the indices of each role's columns.
        note: a warning if the encoding or a column had to be guessed.
        images: the images that a data frame holds in its cells, by the text that stands for them.
    """

    path: Path
    header: list[str]
    rows: list[Row]
    columns: Mapping[str, list[int]]
    note: str = ""
    images: Mapping[str, Source] = field(default_factory=dict)

    @property
    def is_labelled(self) -> bool:
        """Return whether the sheet has a column of labels or masks."""
        return "label" in self.columns or "mask" in self.columns

    @property
    def headings(self) -> dict[str, list[str]]:
        """Return the headings of each role's columns."""
        return {role: [self.header[i] for i in each] for role, each in self.columns.items()}

    def summary(self) -> str:
        """Return the file name and the headings that are used for each role."""
        roles = (f"{role}: {' and '.join(map(repr, each))}" for role, each in self.headings.items())
        return f"{self.path.name} ({', '.join(roles)})"


def open_sheet(path: Path, layout: Layout, *, labelled: bool = True) -> Sheet | None:
    """Read a sheet, or return None if it has no header with a column of paths."""
    table = open_table(path, layout.encoding)
    found = (_parse_sheet(path, rows, layout, labelled) for rows in table.candidates)
    sheets = [replace(sheet, note=f"{table.note} {sheet.note}".strip()) for sheet in found if sheet]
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
        if is_header(header, layout) and not is_title:
            columns = find_columns(header, layout, path, labelled=labelled)
            body = [row for row in (*top[start:], *rows) if _is_data_row(row[1], header)]
            return Sheet(path, header, body, columns, _note(header, columns, layout))
    return None


def sheet_in_memory(data: Any, layout: Layout, *, labelled: bool = True) -> Sheet:
    """Read a data frame as a sheet. Its paths are relative to the working directory."""
    table, images = table_in_memory(data)
    (_, header), *rows = next(table.candidates)
    if not rows:
        raise InputError("The data frame has no rows. Give one for each scan.")
    if not is_header(header, layout):
        raise unknown("column named", (*layout.headings("path"), "path")[0], header)
    columns = find_columns(header, layout, IN_MEMORY, labelled=labelled)
    body = [row for row in rows if any(row[1])]
    return Sheet(IN_MEMORY, header, body, columns, _note(header, columns, layout), images)


def _note(header: Sequence[str], columns: Mapping[str, list[int]], layout: Layout) -> str:
    found = header[columns["path"][0]]
    known = replaced_heading("path", found, layout)
    return f"The model learnt from the column {known!r}, and was given {found!r}." if known else ""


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
        f"{path} has no column {(*layout.headings('path'), 'path')[0]!r}. {found}. "
        "Give it a header such as path,label,patient, or name the column with --path-column. "
        f"{table.note}".strip()
    )


def sheet_cases(sheet: Sheet, *, labelled: bool = True) -> list[Case]:
    """Return a case for each row. If `labelled` is false, only the paths must be filled in."""
    if labelled and not sheet.is_labelled:
        taken = {index for indices in sheet.columns.values() for index in indices}
        free = [name for index, name in enumerate(sheet.header) if name and index not in taken]
        found = f"Its unused columns are: {', '.join(free)}" if free else "It has no unused column"
        raise InputError(
            f"{sheet.path} has no column of labels or masks. {found}. Call the one to predict "
            "'label' or 'mask', or name it with --label-column or --mask-column."
        )
    if not sheet.rows:
        raise InputError(f"{sheet.path} has no rows below its header. Add one row for each scan.")
    rows = [cells + [""] * (len(sheet.header) - len(cells)) for _, cells in sheet.rows]
    columns = [[_unescaped(cells[index]) for cells in rows] for index in range(len(sheet.header))]
    unwanted = () if labelled else ("label", "time", "split")
    table = {
        r: [columns[i] for i in each] for r, each in sheet.columns.items() if r not in unwanted
    }
    # An optional column that is completely empty is treated as absent.
    optional = ("patient", "split", "pixel_mm", *(("mask",) if "label" in table else ()))
    optional += ("label",) if any(table.get("mask", [()])[0]) else ()
    table = {
        role: each for role, each in table.items() if any(map(any, each)) or role not in optional
    }
    if errors := list(_cell_errors(sheet, table, labelled)):
        raise error_list(f"{sheet.path} has cells that must be fixed:", errors)
    # Targets are left out, so that they are not mistaken for a shortcut or for a subgroup.
    targets = [
        i for role in ("label", "time", "mask") if role in table for i in sheet.columns[role]
    ]
    used = {sheet.columns["path"][0], *(targets if labelled else ())}
    others = {name: columns[i] for i, name in enumerate(sheet.header) if name and i not in used}
    images = [named_sources(sheet, column) for column in table["path"]]
    masks, regions = (
        named_sources(sheet, table[r][0]) if r in table else {} for r in ("mask", "roi")
    )
    paths = [
        next(c for c in cells if not _is_blank(c)) for cells in zip(*table["path"], strict=True)
    ]
    splits, cases = _splits(table, paths, others.values()), []
    for row, (line, _) in enumerate(sheet.rows):
        cells = {role: tuple(column[row] for column in each) for role, each in table.items()}
        inputs = {input_name(i): each[row] for i, each in enumerate(images) if row in each}
        labels, mask = cells.get("label", ()), masks.get(row)
        label, time = labels[0] if len(labels) == 1 else "", "".join(cells.get("time", ()))
        cases.append(
            Case(
                path=paths[row],
                inputs=inputs,
                target=Target(label, mask, labels, time),
                region=regions.get(row),
                clinical=cells.get("clinical", ()),
                line=line,
                patient="".join(cells.get("patient", ())),
                split=splits[row],
                pixel_mm=_millimetres("".join(cells.get("pixel_mm", ()))),
                folders=_folders(paths[row], next(iter(inputs.values())).path),
                columns={name: column[row] for name, column in others.items()},
            )
        )
    if same_file := [
        case.path
        for case in cases
        if case.source.path in (each.path for each in (case.target.mask, case.region) if each)
    ]:
        raise error_list(
            f"{sheet.path}: each of these masks is the scan's own file. Correct the mask paths:",
            same_file,
        )
    return cases


def named_sources(sheet: Sheet, cells: Sequence[str]) -> dict[int, Source]:
    """Return the scan that each cell names, by its row. A blank cell has none."""
    named = {row: cell for row, cell in enumerate(cells) if not _is_blank(cell)}
    files = {row: cell for row, cell in named.items() if cell not in sheet.images}
    found = dict(zip(files, locate([*files.values()], sheet.path.parent), strict=True))
    return {row: sheet.images.get(cell) or Source(found[row]) for row, cell in named.items()}


def _unescaped(cell: str) -> str:
    """Drop the apostrophe that keeps a spreadsheet from running a cell such as -ve."""
    return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell


def _is_blank(path: str) -> bool:
    return path.casefold() in (*NOT_GIVEN, "n/a", "#n/a", "-")


def _folders(written: str, file: Path) -> tuple[str, ...]:
    """Return the folders in a path as it was written, including a DICOM series' own folder."""
    *folders, last = re.split(r"[/\\]+", written.strip("\"'").rstrip("/\\"))
    whole, name = split_name(file)
    return (*folders, last.removesuffix(f"#{name}")) if whole.is_dir() else tuple(folders)


def _splits(table: Cells, paths: list[str], others: Iterable[list[str]]) -> list[Split]:
    """Read the splits from their column, or from any column or folders with only split names."""
    if "split" in table:
        return [SPLIT_NAMES[heading_key(cell)] for cell in table["split"][0]]
    folders = (re.findall(r"(?:^|[/\\])(\w+)(?=[/\\])", path.lower()) for path in paths)
    by_folder = [next((name for name in each[::-1] if name in SPLIT_NAMES), "") for each in folders]
    for cells in (*others, by_folder):
        meanings = {cell: SPLIT_NAMES.get(heading_key(cell)) for cell in set(cells)}
        if all(meanings.values()) and {"train", "test"} <= set(meanings.values()):
            return [SPLIT_NAMES[heading_key(cell)] for cell in cells]
    return ["train"] * len(by_folder)


def _is_data_row(cells: list[str], header: list[str]) -> bool:
    is_comment = bool(cells) and cells[0].startswith("# ")
    return any(cells) and cells != header and not is_comment


def _cell_errors(sheet: Sheet, table: Cells, labelled: bool) -> Iterator[str]:
    headings = sheet.headings
    for row, (line, cells) in enumerate(sheet.rows):
        if any(cells[len(sheet.header) :]):
            yield (
                f"row {line} has {len(cells)} cells and the header {len(sheet.header)}. "
                "Put quotation marks around a value that holds the separator"
            )
            continue
        for role, columns in table.items():
            cell, place = columns[0][row], f"row {line}, {join_words(headings[role])}"
            blank = f"{place}: the cell is {cell or 'blank'}. Fill it in or remove the row"
            if role == "pixel_mm":
                if heading_key(cell) not in NOT_GIVEN and _millimetres(cell) is None:
                    yield f"{place}: {cell!r} is not a pixel size. Give it in mm, such as 0.5"
            elif role in ("path", "roi", "mask") and any(TOO_LONG.search(c[row]) for c in columns):
                yield f"{place}: the cell is too long to be a path. Give a file, or an array"
            elif role in ("path", "roi"):
                # Any image may be missing, except the one that a region lies in.
                needed = columns[:1] if "roi" in table else columns
                if all(_is_blank(each[row]) or each[row] in ERROR_CELLS for each in needed):
                    yield blank
            elif role == "clinical" or len(columns) > 1 or not labelled:
                continue  # a blank clinical value or finding is unknown
            elif not cell or cell in ERROR_CELLS:
                yield blank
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
