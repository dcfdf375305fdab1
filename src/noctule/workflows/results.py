"""What the workflows return and write."""

import json
import math
import platform
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from noctule.cohort.audit import audit_cohort
from noctule.cohort.cohort import Cohort
from noctule.foundation.hardware import Hardware
from noctule.foundation.types import Row
from noctule.foundation.version import VERSION
from noctule.foundation.writing import csv_line, write_whole
from noctule.reporting.html import render_page, render_summary
from noctule.reporting.pages import full_page, summary_page
from noctule.runs.model import FORMAT_VERSION
from noctule.studies.study import Outcome


@dataclass(frozen=True, eq=False)
class Result:
    """A finished `train`, `evaluate` or `compare`. It can be passed wherever a path can.

    Attributes:
        metrics: the content of metrics.json.
        predictions: the rows of predictions.csv.
    """

    folder: Path
    metrics: Mapping[str, Any]
    predictions: Sequence[Row] = ()

    @property
    def report(self) -> Path:
        """The HTML report."""
        return self.folder / "report.html"

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        page = summary_page(self.metrics)
        return "\n".join([*page.headline, *page.doubts, f"Report: {self.report}"])

    def _repr_html_(self) -> str:
        return render_summary(summary_page(self.metrics))


def provenance(cohort: Cohort, hardware: Hardware, folds: int | None) -> dict[str, Any]:
    """The part of metrics.json that says what the data were and what they ran on."""
    versions = {name: version(name) for name in ("torch", "timm", "numpy", "scipy")}
    return {
        "format_version": FORMAT_VERSION,
        "audit": asdict(audit_cohort(cohort, folds)),
        "hardware": (
            f"{hardware.device.type.upper()} in {str(hardware.dtype).removeprefix('torch.')}"
        ),
        "versions": {"noctule": VERSION, "Python": platform.python_version(), **versions},
    }


def write_outcome(folder: Path, outcome: Outcome) -> list[Row]:
    """Write a study's tables and files, and return its predictions as written."""
    for name, columns in outcome.columns.items():
        write_whole(folder / name, csv_line(columns) + csv_lines(outcome.tables[name], columns))
    for name, content in outcome.files.items():
        write_whole(folder / name, content)
    return narrowed(outcome.tables["predictions.csv"], outcome.columns["predictions.csv"])


def write_report(folder: Path, metrics: Mapping[str, Any], cohort: Cohort, evidence: Any) -> None:
    """Write metrics.json and report.html."""
    write_whole(folder / "metrics.json", json.dumps(_finite(metrics), indent=1))
    write_whole(folder / "report.html", render_page(full_page(metrics, cohort, evidence)))


def narrowed(rows: Iterable[Row], columns: Sequence[str]) -> list[Row]:
    """The rows with exactly these columns; a missing cell is empty."""
    return [{column: row.get(column, "") for column in columns} for row in rows]


def csv_lines(rows: Iterable[Row], columns: Sequence[str]) -> str:
    """The rows as CSV, without a header."""
    return "".join(csv_line(row.values()) for row in narrowed(rows, columns))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, Mapping):
        return {key: _finite(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
