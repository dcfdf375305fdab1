"""`demo`: a real run on synthetic scans."""

from pathlib import Path

from noctule.cohort.phantoms import write_phantoms
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import PathLike
from noctule.runs.folder import OutputFolder
from noctule.workflows.results import Result
from noctule.workflows.training import train

TITLE = "Demo on synthetic phantoms"


def demo(
    out: PathLike = "noctule-demo", *, overwrite: bool = False, progress: Progress = silent
) -> Result:
    """Draw phantom scans in `out`/phantoms, and train the default recipe on them in `out`/run."""
    folder = OutputFolder(Path(out).expanduser(), "demo", overwrite)
    # A demo that stopped before its run was done has nothing to lose.
    if not folder.written() or (folder.path / "run" / "report.html").exists():
        with folder.writing("demo") as staged:
            write_phantoms(staged / "phantoms")
    return train(
        folder.path / "phantoms",
        folder.path / "run",
        overwrite=overwrite,
        title=TITLE,
        progress=progress,
    )
