"""`report`: draw a run's report again."""

import os
from pathlib import Path

from pydantic import ValidationError

from noctule.foundation.errors import InputError
from noctule.options import ReportOptions, command
from noctule.runs.folder import METRICS_FILE, find_result
from noctule.runs.results import FIGURES_FILE, REPORT_FILE, draw_report


@command(ReportOptions)
def report(options: ReportOptions) -> Path:
    """Draw report.html from the files of a run, and return its path.

    A comparison's own runs are drawn too. A report is kept if drawing it would lose its pictures.
    """
    path = Path(options.run).expanduser()
    main = find_result(path.parent if path.is_file() else path, METRICS_FILE, "run").parent
    for folder in (main, *sorted(file.parent for file in main.glob(f"[0-9]*-*/{METRICS_FILE}"))):
        if (folder / REPORT_FILE).exists() and not (folder / FIGURES_FILE).exists():
            reason = f"without {FIGURES_FILE}, a new one would have no pictures"
            options.progress(f"{folder / REPORT_FILE} was kept: {reason}.", 0, 0)
        elif not os.access(folder, os.W_OK):
            raise InputError(f"You have no permission to write in {folder}. Work on a copy of it.")
        else:
            try:
                draw_report(folder)
            except (LookupError, TypeError, AttributeError, ValidationError) as error:
                raise InputError(
                    f"{METRICS_FILE} or {FIGURES_FILE} in {folder} is not as Noctule wrote it. "
                    "Copy it again."
                ) from error
    return main / REPORT_FILE
