"""`report`: draw a run's report again."""

from pathlib import Path

from noctule.options import ReportOptions, command
from noctule.runs.folder import METRICS_FILE
from noctule.runs.results import Run, draw_report


@command(ReportOptions)
def report(options: ReportOptions) -> Run:
    """Draw report.html from the files of a run. A comparison's own runs are drawn too."""
    run = draw_report(Path(options.run).expanduser(), options.progress)
    if "recipes" in run.metrics:
        for file in sorted(run.folder.glob(f"[0-9]*-*/{METRICS_FILE}")):
            draw_report(file, options.progress)
    return run
