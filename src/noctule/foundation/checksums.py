"""Checksums that detect damaged or outdated files."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_64_hexdigest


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
