"""`predict`: apply a saved model to new scans."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Unpack

from noctule.cohort.case import Layout
from noctule.cohort.inputs import anchored
from noctule.exporting.dicom_seg import require_highdicom, to_dicom_seg
from noctule.foundation.aliases import PathLike
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.writing import csv_line, write_whole
from noctule.report.blocks import Page, Table
from noctule.report.html import render_summary
from noctule.runs.folder import OutputFolder
from noctule.runs.model import Model, load
from noctule.studies.kinds import make_predictor
from noctule.studies.study import Row
from noctule.workflows.results import csv_lines, narrowed

SHOWN_ROWS = 20


@dataclass(frozen=True, eq=False)
class Predicted:
    """A finished `predict`. It iterates over the rows of predictions.csv."""

    folder: Path
    predictions: Sequence[Row]

    @property
    def failed(self) -> list[Row]:
        """The rows of the scans that could not be read; `error` says why."""
        return [row for row in self.predictions if row["error"]]

    def page(self) -> Page:
        """The first rows, and anything that needs attention."""
        done = [row for row in self.predictions if not row["error"]]
        columns = [
            name
            for name in self.predictions[0]
            if any(row[name] for row in done) or name == "lesion_count"
        ]
        rows = [
            [f"{row[c]:.3f}" if isinstance(row[c], float) else str(row[c]) for c in columns]
            for row in done[:SHOWN_ROWS]
        ]
        note = f"The first {SHOWN_ROWS} of {len(done):,}." * (len(done) > SHOWN_ROWS)
        doubts = [f"{row['path']}: {row['error']}" for row in self.failed]
        if unfamiliar := sum(row.get("unfamiliar", 0) for row in done):
            doubts.append(
                f"Unlike anything in training, so not to be trusted: {unfamiliar:,} of the scans "
                "(column `unfamiliar`)."
            )
        headline = (
            f"Predicted {len(done):,} of {len(self.predictions):,} scans: "
            f"{self.folder / 'predictions.csv'}"
        )
        return Page(
            "Predictions",
            [headline],
            doubts,
            {"": [Table("Predictions", columns, rows, note)] if done else []},
        )

    def __iter__(self) -> Iterator[Row]:
        return iter(self.predictions)

    def __len__(self) -> int:
        return len(self.predictions)

    def __repr__(self) -> str:
        page = self.page()
        return "\n".join([*page.headline, *page.doubts])

    def _repr_html_(self) -> str:
        return render_summary(self.page())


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
    # An earlier run's heat maps and masks are no new scans.
    written = folder.written()
    cases = (
        [case for case in cases if case.source.path.resolve() not in written] if written else cases
    )
    if not cases:
        raise InputError(
            f"The inputs are results in {folder.path}, which would be replaced. Choose another "
            "--out."
        )
    if pixel_mm is not None and not pixel_mm > 0:
        raise InputError(f"--pixel-mm is {pixel_mm}; give a size above 0, such as 0.5.")
    cases = [replace(case, pixel_mm=case.pixel_mm or pixel_mm) for case in cases]
    if dicom_seg and model.classes:
        raise InputError("--dicom-seg is for a lesion finder, and this model is a classifier.")
    if dicom_seg:
        require_highdicom()
    predictions: list[Row] = []
    with connect(scheduler) as cluster:
        if cluster is not None:
            cases = [anchored(case) for case in cases]
            cluster.require_files([case.source.path for case in cases])
        options = {
            "explain": explain,
            "sensitivity": sensitivity,
            "positive": positive,
            "region": region,
        }
        predictor = make_predictor(
            model.recipe, model.learnt, model.runtime(device, cluster), options
        )
        columns = {
            **predictor.columns,
            "predictions.csv": predictor.columns["predictions.csv"] + ["dicom_seg"] * dicom_seg,
        }
        with folder.writing("predict") as staged, ExitStack() as stack:
            tables = {
                name: stack.enter_context(
                    (staged / name).open("w", encoding="utf-8", errors="replace", newline="")
                )
                for name in columns
            }
            for name, table in tables.items():
                table.write(csv_line(columns[name]))
            answers = tracked(predictor.answers(cases), "Predicting", len(cases), progress)
            for answer, case in zip(answers, cases, strict=True):
                (row,) = answer.tables["predictions.csv"]
                for name, content in answer.files.items():
                    write_whole(staged / name, content)
                    if dicom_seg and (segmentation := to_dicom_seg(case.source, staged / name)):
                        row["dicom_seg"] = f"{name.partition('.')[0]}.seg.dcm"
                        write_whole(staged / row["dicom_seg"], segmentation)
                for name, rows in answer.tables.items():
                    tables[name].write(csv_lines(rows, columns[name]))
                predictions += narrowed([row], columns["predictions.csv"])
    return Predicted(folder.path, predictions)
