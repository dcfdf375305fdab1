"""cases.jsonl: where a run's scans are and what was predicted for them, so that it can be reviewed.

Users open and save the CSV files, so a review does not depend on those. This loads no torch.
"""

import base64
import json
import os
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from noctule.cohort.case import Case, Target
from noctule.cohort.patients.columns import without_personal
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array, Row
from noctule.runs.folder import METRICS_FILE, UNFINISHED, require_known_format
from noctule.scans.scan import Source, split_name

CASES_FILE = "cases.jsonl"
# Candidates are stored as bytes, since the lists of thousands of scans are slow to parse.
CANDIDATE = np.dtype([("point", "<i4", 3), ("score", "<f8"), ("detected", "?")])


@dataclass(frozen=True, eq=False)
class PredictedCase:
    """A case with its `cells` of predictions.csv.

    Attributes:
        candidates: a `CANDIDATE` for each row of lesions.csv.
        heat: a classifier's heat map, if it made one, as `heat_arrays` takes it.
    """

    case: Case
    cells: Row
    candidates: Array
    heat: Row

    def heat_arrays(self) -> dict[str, Array]:
        """Return the arrays of the prediction that say where its evidence was."""
        levels = np.frombuffer(zlib.decompress(base64.b64decode(self.heat["levels"])), np.uint8)
        arrays = {"branch": self.heat["branch"], "views": self.heat["views"]}
        return {"heat": levels.reshape(self.heat["shape"]), **arrays}


def case_line(case: Case, cells: Row, lesions: Sequence[Row], arrays: Mapping[str, Array]) -> str:
    """Return the line of a case. The file's first line describes the run instead."""
    sources = {**case.inputs, "region": case.region, "mask": case.target.mask}
    candidates = [([r["i"], r["j"], r["k"]], r["score"], r["detected"]) for r in lesions]
    line: Row = {
        **{name: getattr(case, name) for name in ("id", "path", "patient", "pixel_mm")},
        "columns": without_personal(case.columns),
        "files": {name: _stored(source) for name, source in sources.items() if source},
        "cells": cells,
        "candidates": base64.b64encode(np.array(candidates, CANDIDATE).tobytes()).decode(),
    }
    if (heat := arrays.get("heat")) is not None and heat.size:
        levels = (255 * heat / (heat.max() or 1)).clip(0, 255).astype(np.uint8)
        line["heat"] = {
            "levels": base64.b64encode(zlib.compress(levels.tobytes())).decode(),
            "shape": heat.shape,
            **{name: arrays[name].tolist() for name in ("branch", "views")},
        }
    return json.dumps(line) + "\n"


def cases_file(folder: Path) -> Path:
    """Return the file, or raise InputError if the folder holds no run that can be reviewed."""
    if not (folder / CASES_FILE).is_file():
        raise InputError(_why_missing(folder))
    return folder / CASES_FILE


def read_cases(folder: Path) -> tuple[Row, list[PredictedCase]]:
    """Return the description of the run in this folder, and its cases."""
    file, here = cases_file(folder), str(folder.resolve())
    try:
        run, *lines = map(json.loads, file.read_bytes().splitlines())
        require_known_format(file, run["format_version"], run["noctule_version"])
        return run, [_predicted_case(line, run, here) for line in lines]
    except InputError:
        raise
    except ValueError, LookupError, TypeError:
        raise InputError(f"{file} is damaged. Copy it again.") from None


def _stored(source: Source) -> str:
    return "" if source.scan else str(source.path.absolute())


def _predicted_case(line: Row, run: Row, here: str) -> PredictedCase:
    files = {name: _located(text, run["folder"], here) for name, text in line["files"].items()}
    mask, region = files.pop("mask", None), files.pop("region", None)
    target = Target(mask=mask, mask_classes=run["metadata"].get("mask_classes", {}))
    own = {name: line[name] for name in ("id", "patient", "pixel_mm", "columns")}
    case = Case(line["path"], files, target, region, **own)
    candidates = np.frombuffer(base64.b64decode(line["candidates"]), CANDIDATE)
    return PredictedCase(case, line["cells"], candidates, line.get("heat", {}))


def _located(text: str, written_in: str, here: str) -> Source:
    """Find a file where it was, or else where it would be if it has moved along with the run."""
    if not text:
        return Source(Path("an array in memory"))
    path = Path(text)
    if here != written_in and path.anchor == Path(written_in).anchor and not _exists(path):
        moved = Path(os.path.normpath(Path(here, os.path.relpath(path, written_in))))
        return Source(moved if _exists(moved) else path)
    return Source(path)


def _exists(path: Path) -> bool:
    return split_name(path)[0].exists()


def _why_missing(folder: Path) -> str:
    if inner := next(folder.glob(f"*/{CASES_FILE}"), None):
        return f"{folder} is not a run itself. Give one of the runs in it, such as {inner.parent}."
    if (folder / UNFINISHED).is_dir():
        return f"{folder} holds unfinished work. Run the same command again to resume it."
    if (folder / "predictions.csv").is_file() or (folder / METRICS_FILE).is_file():
        return (
            f"{folder} has no {CASES_FILE}, which earlier versions did not write. Run `noctule "
            "predict` with the model, and review that folder."
        )
    return f"There is no run at {folder}. Give a folder that train, predict or evaluate wrote."
