"""The folder `reviewed`: the masks and the sheet of the finished cases."""

import math
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from noctule.cohort.case import OTHER_MASKS, PROPOSED_BY, Case, heading_key, input_name
from noctule.cohort.headings import SYNONYMS
from noctule.foundation.files import csv_line, write_atomically
from noctule.foundation.types import Row
from noctule.reviewing.lesions import Lesions
from noctule.scans.masks.classes import stored_values
from noctule.scans.masks.files import encode_mask

SHEET_FILE = "labels.csv"


@dataclass(frozen=True, eq=False)
class Results:
    """Writes into `folder`. `run` is the first line of cases.jsonl."""

    folder: Path
    run: Row

    @property
    def decisions(self) -> Path:
        return self.folder / "decisions"

    @property
    def columns(self) -> dict[str, list[str]]:
        """The headings of the model's inputs and target, by their role."""
        return dict(self.run["metadata"]["columns"])

    @property
    def headings(self) -> list[str]:
        """The heading of each image."""
        several = self.columns.get("path", [])
        return several if len(several) > 1 else ["path"]

    def write_mask(self, case: Case, lesions: Lesions) -> Row:
        """Write the accepted lesions on the scan's own grid, and return their cells."""
        scan, labels, classes = lesions.shown.scan, lesions.accepted(), case.target.mask_classes
        suffix, content = encode_mask(stored_values(labels, classes), scan)
        write_atomically(self.folder / f"masks/{case.id}{suffix}", content)
        rows, voxels = lesions.describe(), int(np.count_nonzero(labels))
        sizes = {"lesion_volume_mm3": voxels * scan.voxel_mm3, "area_mm2": voxels * scan.pixel_mm2}
        for number, name in enumerate(classes, 1):
            sizes[f"volume_mm3_{name}"] = np.count_nonzero(labels == number) * scan.voxel_mm3
        return {
            "mask": f"masks/{case.id}{suffix}",
            "lesion_count": sum(r["decision"] == "accepted" and r["voxels"] > 0 for r in rows),
            "unsure_count": sum(r["decision"] == "unsure" for r in rows),
            "voxels": voxels,
            **{name: "" if math.isnan(size) else round(size, 3) for name, size in sizes.items()},
        }

    def write_sheet(self, finished: Iterable[tuple[Case, Row]]) -> str:
        """Bring the sheet up to date. Return a note if the user's own changes were set aside."""
        base, sheet, note = self.folder.resolve(), self.folder / SHEET_FILE, ""
        rows = [self._row(case, cells, base) for case, cells in finished if cells]
        header = [*dict.fromkeys(name for row in rows for name in row)] or self.headings
        lines = (csv_line(row.get(name, "") for name in header) for row in rows)
        content = (csv_line(header) + "".join(lines)).encode(errors="replace")
        copy = self.decisions / "last-sheet.txt"
        last = copy.read_bytes() if copy.is_file() else b""
        if sheet.is_file() and content == last:
            return note
        if sheet.is_file() and sheet.read_bytes() not in (last, content):
            names = (sheet.with_name(f"labels-edited-{number}.txt") for number in count(1))
            kept = sheet.rename(next(name for name in names if not name.exists()))
            note = f"{SHEET_FILE} was changed outside this page. That version is now {kept}."
        write_atomically(sheet, content)
        write_atomically(copy, content)
        return note

    def train_command(self) -> str:
        """Return the command that learns from the sheet."""
        columns, flags = self.columns, []
        for flag, names in (
            ("--path-column", self.headings if len(self.headings) > 1 else ()),
            ("--roi-column", columns.get("roi", ())),
            ("--clinical", columns.get("clinical", ())),
        ):
            flags += [f"{flag}={name}" for name in names]
        if classes := self.run["metadata"].get("mask_classes"):
            flags += ["--mask-classes", ",".join(f"{v[0]}={name}" for name, v in classes.items())]
        flags += ["--task", self.run["task"], "--out", "next-run"]
        return shlex.join(["noctule", "train", str(self.folder / SHEET_FILE), *flags])

    @property
    def _proposer(self) -> str:
        column = self.run["metadata"].get("scored_column")
        return str(OTHER_MASKS + column if column else self.run["recipe"]["recipe"])

    def _row(self, case: Case, cells: Row, base: Path) -> Row:
        sources = {name: case.inputs.get(input_name(i)) for i, name in enumerate(self.headings)}
        sources |= dict.fromkeys(self.columns.get("roi", ()), case.region)
        row: Row = {
            name: _relative(each.path, base) if each else "" for name, each in sources.items()
        }
        row |= {"patient": case.patient, **cells, PROPOSED_BY: self._proposer}
        if case.pixel_mm:
            row["pixel_mm"] = case.pixel_mm
        written = {*map(heading_key, [*sources, "patient", PROPOSED_BY])}
        taken, clinical = {*map(heading_key, row)}, self.columns.get("clinical", ())
        for heading, cell in case.columns.items():
            key = heading_key(heading)
            if heading in clinical:
                row[heading] = cell
            elif key not in written and not _plays(key, ["pixel_mm"]):
                # Under its own name, such a column would get a role in training.
                is_taken = key in taken or _plays(key, ["path", "label", "mask", "split"])
                row[f"sheet_{heading}" if is_taken else heading] = _moved(cell, case, base)
        return row


def _plays(key: str, roles: Sequence[str]) -> bool:
    return any(re.fullmatch(each, key) for r in roles for each in SYNONYMS[r])


def _moved(cell: str, case: Case, base: Path) -> str:
    """Return a cell, with its path made relative to `base` if it names a file beside the scan."""
    scan = case.source.path.as_posix()
    if re.search(r"[/\\]|\.[A-Za-z]", cell) and scan.endswith(case.posix_path):
        file = Path(scan.removesuffix(case.posix_path), cell.replace("\\", "/"))
        if os.path.lexists(file):
            return _relative(file, base)
    return cell


def _relative(path: Path, base: Path) -> str:
    return Path(os.path.relpath(path, base) if path.anchor == base.anchor else path).as_posix()
