"""A folder for each kind of target. Nothing outside a task's folder depends on which it is.

Each folder has `task.py` with a `Task` named TASK, and `report.py` with a `TaskReport` named
REPORT. The folder's name is the task's name in a model and in metrics.json.
"""

import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

from noctule.foundation.errors import InputError

if TYPE_CHECKING:
    from noctule.reporting.report import TaskReport
    from noctule.tasks.base import Task

NAMES = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)


def task_type(name: str) -> "type[Task]":
    task: type[Task] = _module(name, "task").TASK
    return task


def report_type(name: str) -> "type[TaskReport]":
    """Return the report of the task of this name. It does not load torch."""
    report: type[TaskReport] = _module(name, "report").REPORT
    return report


def _module(name: str, part: str) -> Any:
    # The name may come from a file, so it must never choose code outside this package.
    if name not in NAMES:
        raise InputError(f"This version of Noctule has no task {name!r}. Upgrade Noctule.")
    return import_module(f"{__name__}.{name}.{part}")
