"""Read CSV, TSV and workbook files as rows of text."""

import csv
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL.Image import Image

from noctule.foundation.errors import InputError
from noctule.scans.scan import Scan, Source, source_in_memory

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
SHEET_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
# These limits keep a wrong or damaged file from using up the memory.
MAX_BYTES = 200_000_000
MAX_ROWS = 500_000
MAX_CELLS = 20_000_000
NULLS = ("None", "nan", "<NA>", "NaT")  # how the libraries of data frames print an empty cell
INVISIBLE = re.compile("\x1b\\[[\\d;]*m|[\0\x1a\u200b\u200e\u202a\u202c\ufeff]")

Row = tuple[int, list[str]]  # the row number that an editor shows, and the cells


@dataclass(frozen=True)
class Table:
    """A file's content.

    Attributes:
        candidates: the rows of each visible worksheet, or the rows for each possible separator.
        note: a warning if the encoding had to be guessed and is not Unicode.
    """

    candidates: Iterator[Iterator[Row]]
    note: str = ""


def open_table(path: Path, encoding: str | None = None) -> Table:
    """Open a workbook or a text file. The encoding is detected unless it is given."""
    _require_within(path, path.stat().st_size, MAX_BYTES, "bytes")
    content, note = path.read_bytes(), ""
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        return Table(_worksheets(path, content))
    if encoding:
        try:
            text = content.decode(encoding).removeprefix("\ufeff")
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"{path} cannot be read with --encoding {encoding} ({error}). Give the one that it "
                "was saved in, such as utf-8, cp1252, gbk or shift_jis."
            ) from None
    else:
        import chardet

        guess = chardet.detect(
            content, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(content) + 1
        )["encoding"]
        if guess is None:
            raise InputError(
                f"{path} is not a label sheet. Give a CSV, TSV or xlsx file, or a folder."
            )
        text = content.decode(guess, errors="replace")
        if not guess.lower().startswith(("utf", "ascii")) and not text.isascii():
            note = (
                f"{path.name} is not Unicode, and was assumed to be {guess}. If its letters look "
                "wrong, give its encoding, such as --encoding gbk or --encoding shift_jis."
            )
    return Table((_text_rows(path, text, separator) for separator in ",;\t|"), note)


def table_in_memory(data: Any) -> tuple[Table, dict[str, Source]]:
    """Read a pandas or Polars frame, or a list of mappings, as text.

    A cell may also hold an image. It gets a name as its text, under which it is returned.
    """
    import narwhals

    if not isinstance(data, list):
        # A pandas index may hold the patients.
        levels = getattr(getattr(data, "index", None), "names", ())
        if levels := [name for name in levels if name and name not in data.columns]:
            data = data.reset_index(levels)
        try:
            frame = narwhals.from_native(data)
        except narwhals.exceptions.DuplicateError:
            raise InputError("The data frame has two columns of one name. Rename one.") from None
        data = (frame.collect() if hasattr(frame, "collect") else frame).rows(named=True)
    header, images = list(dict.fromkeys(name for row in data for name in row)), {}

    def text(cell: Any, name: str) -> str:
        if isinstance(cell, Scan | Image) or len(getattr(cell, "shape", ())) > 1:
            images[name] = source_in_memory(cell, name)
            return name
        return "" if str(cell) in NULLS and not isinstance(cell, str) else _as_text(cell)

    rows = [
        (line, [text(row.get(name), f"{name} {line}") for name in header])
        for line, row in enumerate(data, 1)
    ]
    return Table(iter([iter([(0, list(map(_as_text, header))), *rows])])), images


def is_table(data: Any) -> bool:
    """Return whether an argument is a table in memory rather than a path or an image."""
    is_rows = isinstance(data, list) and all(isinstance(row, Mapping) for row in data)
    return is_rows or hasattr(data, "collect_schema") or hasattr(data, "columns")


def _text_rows(path: Path, text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    line, widest = 1, 0
    _require_within(path, text.count(separator), MAX_CELLS, "cells")
    try:
        for cells in reader:
            _require_within(path, line, MAX_ROWS, "rows")
            widest = max(widest, len(cells))  # short rows are padded to the header's width
            _require_within(path, line * widest, MAX_CELLS, "cells")
            if any(_contains_rows(cell, separator, len(cells)) for cell in cells):
                raise csv.Error("a quotation mark is not closed")
            yield line, [_clean_cell(cell) for cell in cells]
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, row {line}: {error}. Check its quotation marks.") from None


def _contains_rows(cell: str, separator: str, width: int) -> bool:
    """Return whether a cell seems to contain whole rows, rather than a note of several lines."""
    lines = cell.splitlines()[1:]
    return width > 1 and any(
        line.count(separator) >= width - 1 and "." in line.partition(separator)[0].rstrip(".")
        for line in lines
    )


def _worksheets(path: Path, content: bytes) -> Iterator[Iterator[Row]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if content.startswith(b"PK"):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).filelist)
            _require_within(path, unpacked, MAX_BYTES, "bytes when unpacked")
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        for each in workbook.sheets_metadata:
            if each.visible != SheetVisibleEnum.Visible:
                continue
            sheet = workbook.get_sheet_by_name(each.name, load_merged_cells=False)
            rows, columns = (index + 1 for index in sheet.end or (0, 0))
            _require_within(path, rows, MAX_ROWS, "rows")
            _require_within(path, rows * columns, MAX_CELLS, "cells")
            cells = sheet.to_python(skip_empty_area=False)
            yield ((line, list(map(_as_text, row))) for line, row in enumerate(cells, 1))
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} cannot be read as a workbook ({error}). Save it again, without a password."
        ) from None


def _as_text(cell: object) -> str:
    # A workbook stores patient 12 as 12.0.
    return (
        str(int(cell)) if isinstance(cell, float) and cell.is_integer() else _clean_cell(str(cell))
    )


def _clean_cell(cell: str) -> str:
    """Remove outer spaces and invisible characters: Unicode marks, padding and colour codes."""
    return INVISIBLE.sub("", cell).strip()


def _require_within(path: Path, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{path} has more than {limit:,} {unit}, the limit. Use a part of it.")
