"""`demo`: a real run on synthetic scans."""

from functools import partial
from pathlib import Path

from noctule.api.predict import predict
from noctule.api.review import review
from noctule.api.train import train
from noctule.cohort.phantoms import write_lesions, write_phantoms
from noctule.foundation.types import Row
from noctule.options import DemoOptions, command
from noctule.runs.folder import OutputFolder
from noctule.runs.results import REPORT_FILE, Run

TITLE = "Demo on synthetic phantoms"
FAINT: Row = {"change": -0.5, "radii": (1.1, 2.2), "shape": (128, 112, 32)}


@command(DemoOptions)
def demo(options: DemoOptions) -> Run:
    """Draw phantom scans in `out`/phantoms, and train the default recipe on them in `out`/run."""
    # The lesions' demo has a folder of its own, so that both can be tried with the same `out`.
    name = "lesions" if options.review else ""
    folder = OutputFolder(Path(options.out).expanduser() / name, "demo", options.overwrite)
    data, out = folder.path / "phantoms", folder.path / "run"
    # A demo that was interrupted keeps its phantoms, so that its run can resume.
    if not folder.written() or (out / REPORT_FILE).exists():
        with folder.writing("demo") as staged:
            if options.review:
                write_lesions(staged / data.name, **FAINT)
                write_lesions(staged / "new-scans", 5, seed=1, **FAINT)
            else:
                write_phantoms(staged / data.name)
    shared: Row = {"overwrite": options.overwrite, "progress": options.progress}
    if not options.review:
        return train(data, out, title=TITLE, **shared)
    run = train(data, out, title=TITLE, recipe="microbleeds", folds=2, **shared)
    found = predict(run, folder.path / "new-scans", folder.path / "found", **shared)
    review(found.folder, progress=options.progress, ready=partial(print, flush=True))
    return run
