"""Checksums, by which damaged or outdated files are known."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from xxhash import xxh3_64, xxh3_64_hexdigest


def checked_line(value: object) -> str:
    """A line of JSON that ends in its own checksum."""
    text = json.dumps(value)
    return f"{text} {xxh3_64_hexdigest(text.encode())}\n"


def read_checked_lines(file: Path) -> Iterator[Any]:
    """The values that `checked_line` wrote, up to the first that is damaged or cut short."""
    for line in file.read_bytes().splitlines(keepends=True) if file.is_file() else ():
        text, _, checksum = line.rpartition(b" ")
        if checksum != f"{xxh3_64_hexdigest(text)}\n".encode():
            return
        yield json.loads(text)


@cache
def code_checksum() -> str:
    """It changes with any of this package's code, which a version number does not promise."""
    checksum = xxh3_64()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        checksum.update(file.read_bytes())
    return checksum.hexdigest()
