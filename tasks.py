"""Set up `.venv` and run a task: `python3 tasks.py demo`, `test`, or `dev` to only install."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PROGRAMS = ROOT / ".venv" / ("Scripts" if os.name == "nt" else "bin")
# Most modules of the large libraries are never imported, so they are not compiled in advance.
INSTALL = ["pip", "install", "--no-compile", "--editable"]
# On Linux, freed memory is then reused, instead of being handed back and cleared for each tensor.
KEEP_MEMORY = ("arena_max=1", "mmap_threshold=1000000000", "trim_threshold=1000000000")
# A task is a list of stages. The commands of one stage run side by side.
TASKS = {
    "demo": [[[*INSTALL, "."]], [["noctule", "demo"]]],
    "dev": [[[*INSTALL, ".[dev]"]]],
    "test": [
        [[*INSTALL, ".[dev]"]],
        [["ruff", "check"], ["ruff", "format", "--check"], ["lint-imports"]],
        [["mypy"], ["pytest", "-n", "2", "--dist", "loadfile", "--no-loadscope-reorder"]],
    ],
}


def main(task="", *arguments):
    if task not in TASKS or sys.version_info < (3, 14):
        sys.exit(f"{__doc__} It needs Python 3.14.")
    if not PROGRAMS.exists():
        venv.create(PROGRAMS.parent, with_pip=True, symlinks=os.name != "nt")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every process would compile torch anew
    if task == "test":
        os.environ["GLIBC_TUNABLES"] = ":".join(f"glibc.malloc.{each}" for each in KEEP_MEMORY)
    TASKS[task][-1][-1] += arguments
    for stage in TASKS[task]:
        running = [subprocess.Popen([PROGRAMS / name, *rest], cwd=ROOT) for name, *rest in stage]
        if failed := [" ".join(map(str, each.args)) for each in running if each.wait()]:
            sys.exit(f"This failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
