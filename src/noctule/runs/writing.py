"""Writing predictions, and the metrics and figures of those that were scored."""

import json
import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from noctule.cohort.audit import audit_cohort
from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.cohort.listing import Listing
from noctule.cohort.patients.columns import without_personal
from noctule.cohort.shortcuts import find_confounds
from noctule.foundation.files import csv_line, write_atomically
from noctule.foundation.types import Row
from noctule.foundation.version import VERSION
from noctule.reporting.sections import audit_pictures
from noctule.runs.cases import CASES_FILE, case_line
from noctule.runs.folder import FORMAT_VERSION, UNFINISHED
from noctule.runs.results import Run, save_run
from noctule.tasks import target_kind
from noctule.tasks.base import Task
from noctule.tasks.evaluation import Evaluation, HeldOutCase
from noctule.tasks.prediction import Prediction
from noctule.validation.overlap import find_overlap

PREDICTIONS_FILE = "predictions.csv"
SEED = 0  # of the intervals, where no training has a seed


def write_predictions(
    folder: Path,
    task: Task,
    columns: Mapping[str, Sequence[str]],
    predictions: Iterable[tuple[Case, Row, Prediction]],
) -> list[Row]:
    """Write each prediction as it arrives, and return only the rows of predictions.csv.

    Args:
        columns: the columns of each CSV file, by its name.
        predictions: each with its case, and the cells that identify that, which all its rows get.
    """
    written = []
    with ExitStack() as stack:
        files = {}
        for name in (*columns, CASES_FILE):
            file = (folder / name).open("w", encoding="utf-8", errors="replace", newline="")
            files[name] = stack.enter_context(file)
            file.write(csv_line(columns[name]) if name in columns else _run_line(task, folder))
        for case, identity, prediction in predictions:
            for name, content in prediction.files.items():
                write_atomically(folder / name, content)
            for name, rows in {PREDICTIONS_FILE: [prediction.cells], **prediction.tables}.items():
                for row in rows:
                    cells = {c: row.get(c, identity.get(c, "")) for c in columns[name]}
                    files[name].write(csv_line(cells.values()))
                    if name == PREDICTIONS_FILE:
                        written.append(cells)
            if identity.get("repeat", 1) == 1:
                lesions = prediction.tables.get("lesions.csv", ())
                files[CASES_FILE].write(
                    case_line(case, prediction.cells, lesions, prediction.arrays)
                )
    return written


def _run_line(task: Task, staged: Path) -> str:
    """Describe the run for a review. Its own folder tells later whether it was moved."""
    parts = staged.resolve().parts
    at = len(parts) - 1 - parts[::-1].index(UNFINISHED)
    run = {
        "format_version": FORMAT_VERSION,
        "noctule_version": VERSION,
        "folder": str(Path(*parts[:at], *parts[at + 2 :])),
        "task": task.name,
        "recipe": task.recipe.model_dump(mode="json"),
        "metadata": {key: task.metadata[key] for key in task.metadata if key != "cross_validation"},
    }
    return json.dumps(run) + "\n"


def write_scored(
    folder: Path,
    task: Task,
    cohort: Cohort,
    parts: Mapping[str, Evaluation],
    metrics: Row,
) -> Run:
    """Write everything of a `train` or an `evaluate` but the model.

    Args:
        parts: the scored parts, such as `cross_validation`, with the main one first.
        metrics: the other entries of metrics.json, with each part's summary under its name.
    """
    held_out = [each for part in parts.values() for each in part.held_out]
    rows = write_held_out(folder, task, cohort, held_out)
    metrics = run_metrics(task, cohort, metrics)
    name, main = next(iter(parts.items()))
    figures = main.figures(metrics[name])
    figures["Cohort"] = [*figures.get("Cohort", ()), *audit_pictures(cohort, metrics["audit"])]
    return Run(folder, save_run(folder, metrics, figures), rows)


def write_external(
    folder: Path, task: Task, cohort: Cohort, scored: Sequence[HeldOutCase], metrics: Row
) -> Run:
    """Write everything of an `evaluate` or a `score`. `metrics` has the command's own entries."""
    evaluation = task.evaluation_type(task, scored)
    shared = {
        "external": evaluation.summary(SEED),
        "options": {"seed": SEED},
        **audited(task, cohort, evaluation, None, SEED),
    }
    return write_scored(folder, task, cohort, {"external": evaluation}, metrics | shared)


def audited(task: Task, cohort: Cohort, main: Evaluation, folds: int | None, seed: int) -> Row:
    """Return the `audit`, and the result `without_shortcuts` if any explain the target."""
    confounds = find_confounds(cohort, target_kind(task.name).sides(cohort, task.metadata))
    entries: Row = {"audit": asdict(audit_cohort(cohort, folds, confounds))}
    if confounds := [each for each in confounds if not each.is_finding]:
        places = {case.id: row for row, case in enumerate(cohort.cases)}
        rows = np.array([places[each.case.id] for each in main.first_repeat])
        overlap = find_overlap(confounds, rows, main.groups, main.separate_classes)
        entries["without_shortcuts"] = {
            "cues": [each.shortcut.cue for each in confounds],
            "inseparable": overlap.inseparable,
            **main.weighted_estimates(overlap.weights, seed),
        }
    return entries


def write_held_out(
    folder: Path, task: Task, cohort: Cohort, held_out: Sequence[HeldOutCase]
) -> list[Row]:
    """Write the predictions of a cohort's cases, and return the rows of predictions.csv."""
    has_folds = any(each.repeat for each in held_out)
    first = ["path", "patient", "fold"] if has_folds else ["path", "patient"]
    last = ["repeat"] if any(each.repeat > 1 for each in held_out) else []
    # Only the final model flags unfamiliar scans, so the folds' cells decide the columns.
    tables = {PREDICTIONS_FILE: list(held_out[0].prediction.cells), **task.tables}
    columns = {name: [*first, *own, *last] for name, own in tables.items()}
    carried = carried_columns(cohort.listed, columns[PREDICTIONS_FILE])
    columns[PREDICTIONS_FILE] += carried

    def identified(each: HeldOutCase) -> tuple[Case, Row, Prediction]:
        cells = {"fold": each.fold, "repeat": each.repeat or 1, **case_cells(each.case, carried)}
        return each.case, cells, each.prediction

    return write_predictions(folder, task, columns, map(identified, held_out))


def run_metrics(task: Task, cohort: Cohort, metrics: Row) -> Row:
    """Add the entries of metrics.json that say what ran, and where."""
    versions = {name: version(name) for name in ("torch", "timm", "numpy", "scipy")}
    hardware = task.runtime.hardware
    return {
        **metrics,
        "notices": [*metrics["notices"], *filter(None, [hardware.note])],
        "recipe": task.recipe.recipe,
        "task": task.name,
        "citations": task.recipe.citations,
        **task.describe(cohort),
        "format_version": FORMAT_VERSION,
        "hardware": hardware.description,
        "versions": {"noctule": VERSION, "Python": platform.python_version(), **versions},
    }


def title_of(data: Any) -> str:
    """Return the default heading of a report, which is the name of the data."""
    if not isinstance(data, str | os.PathLike):
        return "Data frame"
    path = Path(data).expanduser().resolve()
    if path.stem.lower() == "labels":
        return path.parent.name
    return path.stem if path.is_file() else path.name


def carried_columns(listed: Listing, taken: Iterable[str]) -> dict[str, str]:
    """Return the sheets' other columns that are not personal, by their names in predictions.csv."""
    patients = {name for sheet in listed.sheets for name in sheet.headings.get("patient", ())}
    headings = without_personal({heading: "" for case in listed.cases for heading in case.columns})
    # These are the names that any run's own columns may have, so that all runs agree.
    taken, carried = {*taken, "fold", "repeat", "error"}, {}
    for heading in (heading for heading in headings if heading not in patients):
        name = heading
        while name in taken or name in carried:
            name = f"sheet_{name}"
        carried[name] = heading
    return carried


def case_cells(case: Case, carried: Mapping[str, str]) -> Row:
    """Return the cells of a row that come from the case itself."""
    own = {name: case.columns.get(heading, "") for name, heading in carried.items()}
    return {"path": case.path, "patient": case.patient, **own}
