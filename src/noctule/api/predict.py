"""`predict`: apply a saved model to new scans."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from noctule.cohort.case import Case, spelling_key
from noctule.cohort.patients.columns import without_names
from noctule.foundation.cluster import connect
from noctule.foundation.errors import count, join_words
from noctule.foundation.files import write_atomically
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.types import Row
from noctule.options import PredictOptions, as_tuple, command, command_line
from noctule.reporting.blocks import Figures, Page, Table, Text
from noctule.reporting.contact_sheet import ContactSheet
from noctule.reporting.html import render_page, render_summary
from noctule.runs.folder import OutputFolder
from noctule.runs.model import load
from noctule.runs.results import REPORT_FILE
from noctule.runs.runner import Runner
from noctule.runs.writing import PREDICTIONS_FILE, carried_columns, case_cells, write_predictions
from noctule.tasks.base import Predictor
from noctule.tasks.prediction import Prediction
from noctule.validation.kinds import OTHER_KIND

SHOWN_ROWS = 20
MAX_COMMAND = 2000  # letters; a shell may have expanded a pattern to thousands of files


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """A finished `predict`. Iterating over it gives the rows of predictions.csv."""

    folder: Path
    predictions: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def failed(self) -> list[Row]:
        """The rows of the scans for which something failed. Their `error` says what."""
        return [row for row in self.predictions if row["error"]]

    @property
    def answered(self) -> list[Row]:
        """The rows with a result. One may have an error too, if only an extra output failed."""
        results = self._own_columns[2:-1]
        return [row for row in self.predictions if any(row[name] != "" for name in results)]

    @property
    def _own_columns(self) -> list[str]:
        columns = list(self.predictions[0])
        return columns[: columns.index("error") + 1]  # the sheet's other columns follow

    def summary(self) -> Page:
        """Return the first rows, and anything that needs attention."""
        done = self.answered
        columns = [name for name in self._own_columns if any(row[name] != "" for row in done)]
        rows = [
            [f"{row[c]:.3f}" if isinstance(row[c], float) else str(row[c]) for c in columns]
            for row in done[:SHOWN_ROWS]
        ]
        note = (
            f"These are the first {SHOWN_ROWS} of {len(done):,}." if len(done) > len(rows) else ""
        )
        paths = defaultdict(list)
        for row in self.failed:
            paths[row["error"]].append(row["path"])
        errors = [f"{join_words(each, 1)}: {reason}" for reason, each in paths.items()]
        headline = (
            f"Predicted {len(done):,} of {len(self):,} scans: {self.folder / PREDICTIONS_FILE}"
        )
        tables = [Table("Predictions", columns, rows, note)] if done else []
        return Page("Predictions", [headline], [*errors, *self.notes], {"": tables})

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    def page(self, sheet: ContactSheet, called: str) -> Page:
        """Return the report, with each scan's result and picture."""
        headline = [
            f"These are the results of {count(len(self.answered), 'scan')}. No reader has "
            "confirmed them.",
            "To do so, open this folder with noctule review.",
        ]
        failed = (
            [f"{count(len(self.failed), 'scan')} got no answer, or an error."]
            if self.failed
            else []
        )
        sections: Figures = {"Scans": [*sheet.blocks()], "Command": [Text(called, code=True)]}
        return Page("Predictions", headline, [*failed, *self.notes], sections)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.predictions)

    def __len__(self) -> int:
        return len(self.predictions)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return render_summary(self.summary())


@command(PredictOptions)
@explaining_gpu_memory()
def predict(options: PredictOptions) -> PredictionTable:
    """Write predictions.csv and a report to `out`, and any masks with their lesions.csv.

    A scan that cannot be read, or is of another kind than those in training, gets a row with an
    `error`. The others are still predicted.
    """
    model = load(options.model)
    folder = OutputFolder.open(options.out, "predict", options.overwrite)
    listed = model.list_inputs(as_tuple(options.inputs), options)
    task = model.task(options.device).with_positive(options.positive)
    predictor = task.predictor_type(task, model.state, options, scored=False)
    tables = {PREDICTIONS_FILE: [*predictor.columns, "error"], **task.tables}
    columns = {name: ["path", "patient", *own] for name, own in tables.items()}
    carried = carried_columns(listed, columns[PREDICTIONS_FILE])
    columns[PREDICTIONS_FILE] += carried
    with connect(options.scheduler) as cluster:
        runner = Runner(task, cluster, options.progress)
        cases = runner.reachable(task.read_inputs(listed.cases))
        sheet = ContactSheet(len(cases))

        def predictions() -> Iterator[tuple[Case, Row, Prediction]]:
            results = runner.predict(predictor, cases)
            for case, reviewed, each in zip(
                cases, _for_review(cases, options), results, strict=True
            ):
                sheet.add(case.path, _caption(predictor, each.cells), each.arrays.get("picture"))
                yield reviewed, case_cells(case, carried), each

        with folder.writing("predict", listed.files) as staged:
            rows = write_predictions(staged, task, columns, predictions())
            notes = [task.runtime.hardware.note, *listed.notes, *predictor.notes(cases, rows)]
            notes += task.input_notes(cases, model.state)
            if kinds := [f"{kind} ({len(f):,})" for kind, f in listed.passed_over.items() if f]:
                notes.append(f"Passed over: {join_words(kinds)}.")
            table = PredictionTable(folder.path, rows, list(filter(None, notes)))
            page = table.page(sheet, command_line("predict", options)[:MAX_COMMAND])
            write_atomically(staged / REPORT_FILE, render_page(page))
    return table


def _caption(predictor: Predictor, cells: Row) -> str:
    if cells.keys() == {"error"}:
        return str(cells["error"])
    doubt = cells.get(OTHER_KIND) or ("unfamiliar" if cells.get("unfamiliar") else "")
    return ", ".join(filter(None, [predictor.caption(cells), doubt]))


def _for_review(cases: Sequence[Case], options: PredictOptions) -> Iterator[Case]:
    """Yield the cases with their pixel size, and a pseudonym if only a name tells their patient."""
    people = {"": ""}
    for case in cases:
        headings = sorted(case.columns.keys() - without_names(case.columns))
        name = spelling_key(" ".join(case.columns[heading] for heading in headings))
        patient = case.patient or people.setdefault(name, f"person {len(people)}")
        yield replace(case, patient=patient, pixel_mm=case.pixel_mm or options.pixel_mm)
