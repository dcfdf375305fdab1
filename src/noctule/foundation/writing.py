"""Writing files safely: whole or not at all, and with text that stays text."""

import csv
import io
import re
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

ABANDONED_SECONDS = 600


def write_whole(path: Path, content: bytes | str) -> None:
    """Write beside `path` and then rename, so that no reader ever sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(
            content.encode(errors="replace") if isinstance(content, str) else content
        )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Remove what killed processes began to write. A recent one may be a live process's."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                partial.unlink()


def printable(text: str) -> str:
    """Text whose control characters cannot steer a terminal."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def csv_line(cells: Iterable[object]) -> str:
    """One line of CSV in which no text can turn into a spreadsheet formula."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
    return line.getvalue()


def _is_formula(cell: object) -> bool:
    # Signs and signed numbers, such as the labels "+" and "-1", compute nothing.
    starts = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return bool(starts) and not re.fullmatch(r"[+-]+|[+-]\d+([.,]\d+)?", str(cell))
