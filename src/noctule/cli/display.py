"""Showing pages on standard output, and progress on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from noctule.foundation.errors import printable
from noctule.foundation.progress import Progress
from noctule.reporting.blocks import Page, Table

LOG_INTERVAL = 30.0  # seconds


def show(page: Page) -> None:
    """Print the tables first, so that the result and its warnings are the last thing on screen."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for blocks in page.sections.values():
        for block in blocks:
            if isinstance(block, Table):
                console.print(f"\n{printable(block.title)}", style="bold")
                console.print(_table(block))
                if block.note:
                    console.print(printable(block.note), style="dim", soft_wrap=True)
    console.print("\n" + printable("\n".join(page.headline)), style="bold", soft_wrap=True)
    for doubt in page.doubts:
        console.print(f"! {printable(doubt)}", style="yellow", soft_wrap=True)


def _table(block: Table) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(block.header):
        table.add_column(printable(heading), justify="right" if index else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*map(printable, row))
    return table


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a progress callback. It draws bars in a terminal, and occasional lines in a log."""
    if not sys.stderr.isatty():
        yield _Log()
        return
    from rich import progress as bars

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
            _log(f"{stage}..." if total else stage)
        elif now - self.last_line > LOG_INTERVAL and self.first < done < total:
            self.last_line = now
            left = round((now - self.started) * (total - done) / (done - self.first))
            _log(f"{stage}: {done / total:.0%}, about {left // 60} min {left % 60} s left")


def _log(line: str) -> None:
    with suppress(BrokenPipeError):  # the work goes on even if nobody reads its progress
        print(line, file=sys.stderr)
