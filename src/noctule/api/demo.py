"""`demo`: a real run on synthetic scans."""

from pathlib import Path

from noctule.api.train import train
from noctule.cohort.phantoms import write_phantoms
from noctule.options import DemoOptions, command
from noctule.runs.folder import OutputFolder
from noctule.runs.results import REPORT_FILE, Run

TITLE = "Demo on synthetic phantoms"


@command(DemoOptions)
def demo(options: DemoOptions) -> Run:
    """Draw phantom scans in `out`/phantoms, and train the default recipe on them in `out`/run."""
    folder = OutputFolder(Path(options.out).expanduser(), "demo", options.overwrite)
    data, out = folder.path / "phantoms", folder.path / "run"
    # A demo that was interrupted keeps its phantoms, so that its run can resume.
    if not folder.written() or (out / REPORT_FILE).exists():
        with folder.writing("demo") as staged:
            write_phantoms(staged / data.name)
    return train(data, out, overwrite=options.overwrite, title=TITLE, progress=options.progress)
