"""Progress on standard error: bars in a terminal, and occasional lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from noctule.foundation.progress import Progress

LOG_INTERVAL = 30.0  # seconds


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """A progress callback for the duration of a command."""
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.TextColumn("{task.description:12}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
    )
    tasks: dict[str, bars.TaskID] = {}
    lock = threading.Lock()
    with bars.Progress(
        *columns, console=Console(stderr=True), speed_estimate_period=3600, refresh_per_second=4
    ) as display:

        def advance(stage: str, done: float, total: float) -> None:
            with lock:
                if not total:
                    display.console.print(stage, markup=False)
                    return
                if stage not in tasks:
                    tasks[stage] = display.add_task(stage, total=total, completed=int(done))
                display.update(tasks[stage], completed=done)

        yield advance


class _Log:
    def __init__(self) -> None:
        self.stage, self.started, self.first, self.last_line = "", 0.0, 0.0, 0.0

    def __call__(self, stage: str, done: float, total: float) -> None:
        now = time.monotonic()
        if stage != self.stage:
            self.stage, self.started, self.first, self.last_line = stage, now, done, now
            print(f"{stage}..." if total else stage, file=sys.stderr)
        elif now - self.last_line > LOG_INTERVAL and self.first < done < total:
            self.last_line = now
            left = round((now - self.started) * (total - done) / (done - self.first))
            print(
                f"{stage}: {done / total:.0%}, about {left // 60} min {left % 60} s left",
                file=sys.stderr,
            )
