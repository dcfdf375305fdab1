"""Writing files safely, and the checksums that reveal damaged or outdated ones."""

import csv
import io
import json
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_64_hexdigest

ABANDONED_SECONDS = 600  # a newer partial file may belong to a process that is still writing


def write_atomically(path: Path, content: bytes | str) -> None:
    """Write to a temporary file and rename it, so that no reader ever sees a partial file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        partial.write_bytes(data)
        with suppress(OSError):  # a file that the user made private stays so
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_abandoned(folder: Path) -> None:
    """Delete the partial files that killed processes left in `folder`."""
    for partial in folder.glob(".*.partial"):
        with suppress(OSError):
            if time.time() - partial.stat().st_mtime > ABANDONED_SECONDS:
                partial.unlink()


def csv_line(cells: Iterable[object]) -> str:
    """Return one line of CSV, escaping any text that a spreadsheet would run as a formula."""
    line = io.StringIO()
    csv.writer(line).writerow(f"'{cell}" if _is_formula(cell) else cell for cell in cells)
    return line.getvalue()


def _is_formula(cell: object) -> bool:
    # Signs and signed numbers, such as the labels "+" and "-1", compute nothing.
    starts = isinstance(cell, str) and re.match(r"\s*[=+@-]|[\t\r]", cell)
    return bool(starts) and not re.fullmatch(r"[+-]+|[+-]\d+([.,]\d+)?", str(cell))


def checked_line(value: object) -> str:
    """Return `value` as a line of JSON that ends with its own checksum."""
    text = json.dumps(value)
    return f"{text} {xxh3_64_hexdigest(text.encode())}\n"


def read_checked_lines(file: Path) -> Iterator[Any]:
    """Yield the values that `checked_line` wrote, stopping at a damaged or incomplete line."""
    for line in file.read_bytes().splitlines(keepends=True) if file.is_file() else ():
        text, _, checksum = line.rpartition(b" ")
        if checksum != f"{xxh3_64_hexdigest(text)}\n".encode():
            return
        yield json.loads(text)


@cache
def code_checksum() -> str:
    """Return a checksum of the package's code, which can change while the version does not."""
    checksum = xxh3_64()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        checksum.update(file.read_bytes())
    return checksum.hexdigest()
