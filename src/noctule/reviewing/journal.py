"""The decisions on one case, in a file that only grows. Everything else is derived from them."""

import os
from pathlib import Path

from noctule.foundation.errors import InputError
from noctule.foundation.files import checked_line, read_checked_lines
from noctule.foundation.types import Row


class Journal:
    """A list of events, each of which is on disk before it counts.

    Attributes:
        events: those that have not been undone.
        version: how many were ever written, by which a page can tell that it is out of date.
    """

    def __init__(self, file: Path) -> None:
        self.file, self.version, self._size = file, 0, 0
        self.events: list[Row] = []
        if not file.is_file():
            return
        for event in read_checked_lines(file):
            self._count(event)
        # A write that was cut short leaves part of a line. More than that must not be overwritten.
        if b"\n" in file.read_bytes()[self._size :]:
            raise InputError(
                f"{file} is damaged. Copy it again, or remove it to review that scan anew."
            )

    @property
    def result(self) -> Row | None:
        """The cells of a finished case. Any later change opens the case again."""
        return self.events[-1].get("result") if self.events else None

    def after(self, event: Row) -> list[Row]:
        """Return the events that would be in force after this one."""
        return self.events[:-1] if event.get("undo") else [*self.events, event]

    def append(self, event: Row) -> None:
        """Write an event, or raise OSError and change nothing."""
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("ab") as file:
            file.truncate(self._size)
            file.write(checked_line(event).encode())
            file.flush()
            os.fsync(file.fileno())
        self._count(event)

    def _count(self, event: Row) -> None:
        self.events, self.version = self.after(event), self.version + 1
        self._size += len(checked_line(event))
