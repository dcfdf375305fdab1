"""Set up `.venv` and run the demo or every check: `python3 tasks.py demo` or `... test`."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
TASKS = {
    "demo": (".", [["noctule", "demo"]]),
    "test": (
        ".[dev]",
        [
            ["ruff", "check"],
            ["ruff", "format", "--check"],
            ["mypy"],
            ["lint-imports"],
            ["pytest", "-n", "2", "--dist", "loadfile"],
        ],
    ),
}


def main(task="", *arguments):
    if task not in TASKS or sys.version_info < (3, 11):
        sys.exit(f"{__doc__} It needs Python 3.11 or later.")
    if not PROGRAMS.exists():
        venv.create(PROGRAMS.parent, with_pip=True, symlinks=os.name != "nt")
    package, (*checks, last) = TASKS[task]
    for program, *rest in (["pip", "install", "--editable", package], *checks, [*last, *arguments]):
        if status := subprocess.call([PROGRAMS / program, *rest], cwd=ROOT):
            sys.exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
