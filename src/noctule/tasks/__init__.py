"""A folder for each kind of target. Nothing outside a task's folder depends on which it is.

A task's folder has `targets.py` with a `TargetKind` named TARGETS, `task.py` with a `Task` named
TASK, and `report.py` with a `TaskReport` named REPORT. Only `task.py` loads torch. The folder's
name is the task's name, for `--task`, in a model and in metrics.json.
"""

from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noctule.foundation.errors import InputError

if TYPE_CHECKING:
    from noctule.reporting.report import TaskReport
    from noctule.tasks.base import Task
    from noctule.tasks.targets import TargetKind

NAMES = sorted(file.parent.name for file in Path(__file__).parent.glob("*/targets.py"))


def target_kind(name: str) -> TargetKind:
    kind: TargetKind = _module(name, "targets").TARGETS
    return kind


def task_type(name: str) -> type[Task]:
    task: type[Task] = _module(name, "task").TASK
    return task


def report_type(name: str) -> type[TaskReport]:
    """Return the writer of a task's report."""
    report: type[TaskReport] = _module(name, "report").REPORT
    return report


def _module(name: str, part: str) -> Any:
    # The name may come from a file, so it must never choose code outside this package.
    if name not in NAMES:
        raise InputError(f"This version of Noctule has no task {name!r}. Upgrade Noctule.")
    return import_module(f"{__name__}.{name}.{part}")
