"""`predict`: apply a saved model to new scans."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

from noctule.cohort.case import Case
from noctule.cohort.listing import Listing
from noctule.exporting.dicom_seg import require_highdicom, to_dicom_seg
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError, briefly, count, in_a_list
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.types import PathLike, Row
from noctule.foundation.writing import csv_line, write_whole
from noctule.options import Layout
from noctule.runs.folder import OutputFolder
from noctule.runs.model import Model, load
from noctule.studies.kinds import make_predictor
from noctule.studies.study import Answer
from noctule.workflows.predicted import Predicted
from noctule.workflows.remote import reachable
from noctule.workflows.results import csv_lines, narrowed


@explaining_gpu_memory()
def predict(
    model: PathLike | Model,
    inputs: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    explain: bool = False,
    sensitivity: float | None = None,
    positive: str | None = None,
    dicom_seg: bool = False,
    region: str | None = None,
    pixel_mm: float | None = None,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **layout: Any,
) -> Predicted:
    """Write predictions.csv, and for a lesion finder its masks and lesions.csv, to `out`.

    A scan that cannot be read gets a row with an `error`, and the rest go on.

    Args:
        model: a run's folder, its model file, or a loaded model.
        inputs: scans, folders of scans, or sheets with a column of paths.
        explain: also write a heat map of each scan.
        sensitivity: for two classes, call a scan `positive` from the threshold that reached this
            sensitivity on held-out training scans.
        dicom_seg: also write the lesions of each DICOM series as a DICOM SEG.
        region: for the vgg-elm recipes, score every window in this box: "100:140,80:120,17:18".
        pixel_mm: for a lesion finder, the pixel size of scans whose files state none.
    """
    folder = OutputFolder(Path(out).expanduser(), "predict", overwrite)
    model = load(model)
    folder.require_free()
    inputs = [inputs] if isinstance(inputs, str | OsPathLike) else list(inputs)
    listed = model.list_inputs(inputs, Layout(**layout))
    if pixel_mm is not None and not 0 < pixel_mm < math.inf:
        raise InputError(f"--pixel-mm is {pixel_mm}; give a size above 0, such as 0.5.")
    cases = [replace(case, pixel_mm=case.pixel_mm or pixel_mm) for case in listed.cases]
    if (dicom_seg or pixel_mm) and model.classes:
        option = "--dicom-seg" if dicom_seg else "--pixel-mm"
        raise InputError(f"{option} is for a lesion finder, and this model is a classifier.")
    if dicom_seg:
        require_highdicom()
    asked = {"explain": explain, "sensitivity": sensitivity, "positive": positive, "region": region}
    with connect(scheduler) as cluster:
        cases, runtime = reachable(cases, cluster), model.runtime(device, cluster)
        predictor = make_predictor(model.recipe, model.learnt, runtime, asked)
        answers = tracked(predictor.answers(cases, runtime), "Predicting", len(cases), progress)
        with folder.writing("predict", listed.files) as staged:
            rows = _write(staged, zip(answers, cases, strict=True), predictor.columns, dicom_seg)
    notes = [*filter(None, [runtime.hardware.note]), *_notes(listed, rows, pixel_mm)]
    return Predicted(folder.path, rows, notes)


def _notes(listed: Listing, rows: Sequence[Row], pixel_mm: float | None) -> Iterator[str]:
    """Sentences on whatever was given and not used."""
    yield from listed.notes
    if kinds := [f"{kind} ({len(files):,})" for kind, files in listed.passed_over.items() if files]:
        yield f"Passed over: {in_a_list(kinds)}."
    given = (case.pixel_mm or pixel_mm for case in listed.cases)
    used = (row.get("voxel_mm") for row in rows)
    if overruled := sum(
        bool(size and own and not own.startswith(f"{size:.4g} x"))
        for size, own in zip(given, used, strict=True)
    ):
        yield (
            f"The pixel size that you gave was not used for {count(overruled, 'scan')} whose file "
            "states its own (column `voxel_mm`)."
        )
    if skipped := sum(row.get("dicom_seg") == row["error"] == "" for row in rows):
        yield f"No DICOM SEG was written for {count(skipped, 'scan')} that is no DICOM series."


def _write(
    folder: Path,
    answers: Iterable[tuple[Answer, Case]],
    columns: Mapping[str, list[str]],
    dicom_seg: bool,
) -> list[Row]:
    """Write each answer as it comes, and keep only its row of predictions.csv."""
    headings = columns["predictions.csv"] + (["dicom_seg"] if dicom_seg else [])
    columns, predictions = {**columns, "predictions.csv": headings}, []
    with ExitStack() as stack:
        tables = {}
        for name in columns:
            file = (folder / name).open("w", encoding="utf-8", errors="replace", newline="")
            tables[name] = stack.enter_context(file)
            file.write(csv_line(columns[name]))
        for answer, case in answers:
            (row,) = answer.tables["predictions.csv"]
            for name, content in answer.files.items():
                write_whole(folder / name, content)
                if dicom_seg:
                    row |= _write_segmentation(case, folder, name)
            for name, rows in answer.tables.items():
                tables[name].write(csv_lines(rows, columns[name]))
            predictions += narrowed([row], headings)
    return predictions


def _write_segmentation(case: Case, folder: Path, mask: str) -> Row:
    """The cells that this adds to the scan's row. A failure costs no other result."""
    try:
        content = to_dicom_seg(case.source, folder / mask)
    except Exception as error:  # highdicom refuses odd headers with errors of many kinds
        reason = f"its lesions are counted, but no DICOM SEG could be made ({briefly(error)})"
        return {"error": reason}
    if content is None:
        return {}
    name = f"{mask.partition('.')[0]}.seg.dcm"
    write_whole(folder / name, content)
    return {"dicom_seg": name}
