"""A finished run, and drawing its report from the files in its folder. This loads no torch."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from noctule.foundation.errors import InputError
from noctule.foundation.files import write_atomically
from noctule.foundation.types import Row
from noctule.reporting.blocks import Block, Figures, Metrics, Page
from noctule.reporting.comparison import ComparisonReport
from noctule.reporting.html import render_page, render_summary
from noctule.reporting.proposals import ProposalsReport
from noctule.reporting.report import Report
from noctule.runs.folder import METRICS_FILE, require_known_format
from noctule.tasks import NAMES, report_type

FIGURES_FILE = "figures.json"
REPORT_FILE = "report.html"
NO_FIGURES = f"This run has no {FIGURES_FILE}, so the report lacks its curves and pictures."


@dataclass(frozen=True, eq=False)
class Run:
    """A finished `train`, `evaluate` or `compare`. It can be passed wherever a path can.

    Attributes:
        metrics: the content of metrics.json.
        predictions: the rows of predictions.csv.
    """

    folder: Path
    metrics: Metrics
    predictions: Sequence[Row] = ()

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    def summary(self) -> Page:
        """Return the result and its main tables."""
        return report_of(self.metrics).summary()

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"{self.summary()}\nReport: {self.report}"

    def _repr_html_(self) -> str:
        return render_summary(self.summary())


def report_of(metrics: Metrics) -> Report:
    """Return the writer of these metrics' report."""
    if metrics.get("unlabelled"):
        return ProposalsReport(metrics)
    if metrics["task"] != "comparison":
        return report_type(metrics["task"])(metrics)
    measure = metrics["measure"]  # format 1 does not name its task
    key = measure["key"]
    reports = map(report_type, [measure["task"]] if "task" in measure else NAMES)
    return ComparisonReport(metrics, next(r.METRICS for r in reports if key in r.METRICS))


def save_run(folder: Path, metrics: Metrics, figures: Figures) -> Metrics:
    """Write metrics.json and figures.json, draw the report from them, and return the metrics."""
    write_atomically(folder / METRICS_FILE, json.dumps(_without_nan(metrics), indent=1))
    blocks = {title: [asdict(block) for block in each] for title, each in figures.items()}
    write_atomically(
        folder / FIGURES_FILE,
        json.dumps(blocks, ensure_ascii=False, default=lambda array: array.tolist()),
    )
    return draw_report(folder)


def draw_report(folder: Path) -> Metrics:
    """Write the report from the files in a run's folder, and return its metrics."""
    metrics, figures = _read_json(folder / METRICS_FILE), {}
    version, writer = metrics["format_version"], metrics["versions"]["noctule"]
    require_known_format(folder / METRICS_FILE, version, writer)
    if metrics["task"] == "lesions":  # its name in format 1
        metrics["task"] = "segmentation"
    if (folder / FIGURES_FILE).is_file():
        blocks = _read_json(folder / FIGURES_FILE)
        figures = TypeAdapter(dict[str, list[Block]]).validate_python(blocks)
    else:
        metrics["notices"].append(NO_FIGURES)
    write_atomically(folder / REPORT_FILE, render_page(report_of(metrics).page(figures)))
    return metrics


def _read_json(file: Path) -> Row:
    try:
        return dict(json.loads(file.read_bytes()))
    except ValueError:
        raise InputError(f"{file} is damaged. Copy it again.") from None


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity by None, since JSON has neither."""
    if isinstance(value, Mapping):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
