"""`predict`: apply a saved model to new scans."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Unpack

from noctule.cohort.case import Case, Layout
from noctule.exporting.dicom_seg import require_highdicom, to_dicom_seg
from noctule.foundation.aliases import PathLike
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.writing import csv_line, write_whole
from noctule.runs.folder import OutputFolder
from noctule.runs.model import Model, load
from noctule.studies.kinds import make_predictor
from noctule.studies.study import Answer, Row
from noctule.workflows.predicted import Predicted
from noctule.workflows.remote import reachable
from noctule.workflows.results import csv_lines, narrowed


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
    **layout: Unpack[Layout],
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
        pixel_mm: the pixel size of pictures, for a lesion finder.
    """
    folder = OutputFolder(Path(out).expanduser(), "predict", overwrite)
    model = load(model)
    folder.require_free()
    cases = model.cases([inputs] if isinstance(inputs, str | OsPathLike) else list(inputs), layout)
    if pixel_mm is not None and not pixel_mm > 0:
        raise InputError(f"--pixel-mm is {pixel_mm}; give a size above 0, such as 0.5.")
    cases = [replace(case, pixel_mm=case.pixel_mm or pixel_mm) for case in _new(cases, folder)]
    if dicom_seg and model.classes:
        raise InputError("--dicom-seg is for a lesion finder, and this model is a classifier.")
    if dicom_seg:
        require_highdicom()
    asked = {"explain": explain, "sensitivity": sensitivity, "positive": positive, "region": region}
    with connect(scheduler) as cluster:
        cases, runtime = reachable(cases, cluster), model.runtime(device, cluster)
        predictor = make_predictor(model.recipe, model.learnt, runtime, asked)
        answers = tracked(predictor.answers(cases, runtime), "Predicting", len(cases), progress)
        with folder.writing("predict") as staged:
            rows = _write(staged, zip(answers, cases, strict=True), predictor.columns, dicom_seg)
    return Predicted(folder.path, rows)


def _new(cases: list[Case], folder: OutputFolder) -> list[Case]:
    """An earlier run's heat maps and masks are no new scans."""
    if written := folder.written():
        cases = [case for case in cases if case.source.path.resolve() not in written]
    if not cases:
        raise InputError(
            f"The inputs are results in {folder.path}, which would be replaced. Choose another "
            "--out."
        )
    return cases


def _write(
    folder: Path,
    answers: Iterable[tuple[Answer, Case]],
    columns: Mapping[str, list[str]],
    dicom_seg: bool,
) -> list[Row]:
    """Write each answer as it comes, and keep only its row of predictions.csv."""
    headings = columns["predictions.csv"] + ["dicom_seg"] * dicom_seg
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
                if dicom_seg and (segmentation := to_dicom_seg(case.source, folder / name)):
                    row["dicom_seg"] = f"{name.partition('.')[0]}.seg.dcm"
                    write_whole(folder / row["dicom_seg"], segmentation)
            for name, rows in answer.tables.items():
                tables[name].write(csv_lines(rows, columns[name]))
            predictions += narrowed([row], headings)
    return predictions
