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
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import Row
from noctule.reporting.blocks import Block, Figures, Metrics, Page
from noctule.reporting.comparison import ComparisonReport
from noctule.reporting.html import render_page, render_summary
from noctule.reporting.report import Report
from noctule.runs.folder import METRICS_FILE, find_result, require_known_format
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
    if metrics["task"] != "comparison":
        return report_type(metrics["task"])(metrics)
    key, reports = metrics["measure"]["key"], map(report_type, NAMES)
    return ComparisonReport(metrics, next(r.METRICS[key] for r in reports if key in r.METRICS))


def save_run(folder: Path, metrics: Metrics, figures: Figures) -> Metrics:
    """Write metrics.json and figures.json, draw the report from them, and return the metrics."""
    write_atomically(folder / METRICS_FILE, json.dumps(_without_nan(metrics), indent=1))
    blocks = {title: [asdict(block) for block in each] for title, each in figures.items()}
    write_atomically(folder / FIGURES_FILE, json.dumps(blocks, ensure_ascii=False, default=float))
    return draw_report(folder).metrics


def draw_report(path: Path, progress: Progress = silent) -> Run:
    """Write the report of a run's folder. An existing one is kept if it would lose pictures."""
    file = find_result(path, METRICS_FILE, "run")
    try:
        run = Run(file.parent, _read_metrics(file))
        metrics, figures = run.metrics, {}
        if (file := run.folder / FIGURES_FILE).is_file():
            figures = TypeAdapter(dict[str, list[Block]]).validate_json(file.read_bytes())
        elif run.report.exists():
            progress(
                f"{run.report} was kept: without {FIGURES_FILE}, it would lose pictures.", 0, 0
            )
            return run
        else:
            metrics = {**metrics, "notices": [*metrics["notices"], NO_FIGURES]}
        file = run.folder / METRICS_FILE
        html = render_page(report_of(metrics).page(figures))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, StopIteration) as error:
        raise InputError(
            f"{file} is not from a Noctule run, or is damaged. Copy it again."
        ) from error
    write_atomically(run.report, html)
    return run


def _read_metrics(file: Path) -> Metrics:
    metrics: Row = json.loads(file.read_bytes())
    require_known_format(file, metrics["format_version"], metrics["versions"]["noctule"])
    if metrics["task"] == "lesions":  # its name in format 1
        metrics["task"] = "segmentation"
    return metrics


def _without_nan(value: Any) -> Any:
    """Replace NaN and infinity by None, since JSON has neither."""
    if isinstance(value, Mapping):
        return {key: _without_nan(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
