"""`train`: from labelled scans to a validated model and its report."""

from pathlib import Path
from typing import Any

from noctule.cohort.cohort import load_usable_cohort
from noctule.foundation.cluster import connect
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import PathLike
from noctule.options import Layout
from noctule.recipes.catalogue import Changes, load_recipe
from noctule.runs.folder import OutputFolder
from noctule.studies.kinds import choose_recipe
from noctule.workflows.experiment import Experiment
from noctule.workflows.options import Design
from noctule.workflows.results import Result


@explaining_gpu_memory()
def train(
    data: PathLike,
    out: PathLike,
    *,
    recipe: PathLike | None = None,
    set: Changes = (),
    folds: int = 5,
    repeats: int = 1,
    split_by: str | None = None,
    positive: str | None = None,
    seed: int = 0,
    device: str = "auto",
    scheduler: str | None = None,
    overwrite: bool = False,
    title: str | None = None,
    progress: Progress = silent,
    **layout: Any,
) -> Result:
    """Cross-validate a recipe by patient, fit it on everything, and write the run to `out`.

    Args:
        data: a label sheet, a folder that holds one, or a folder of class folders.
        out: the run's folder. An unfinished run of the same call resumes.
        recipe: a name or a TOML file. By default "default" for labels, and for masks whichever
            of "microbleeds" and "ms-lesions" suits the lesions.
        set: settings to change, as `{"view.size": 280}` or `["view.size=280"]`.
        split_by: leave out one value of this column at a time, instead of `folds`.
        positive: the class whose sensitivity and specificity are reported.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        scheduler: the address of a Dask scheduler to spread the work over.
        overwrite: replace what `out` already holds under the run's file names.
        title: the report's heading; by default the data's name.
        progress: called with a stage's name, the amount done and the total.
        layout: as for `check`.

    Raises:
        InputError: with what was found and what to do.
    """
    design = Design.of(
        folds=folds, repeats=repeats, split_by=split_by, positive=positive, seed=seed
    )
    folder = OutputFolder(Path(out).expanduser(), "train", overwrite)
    folder.require_free()
    chosen = None if recipe is None else load_recipe(recipe, set)
    notices: list[str] = []
    with connect(scheduler) as cluster:
        cohort = load_usable_cohort(data, Layout(**layout), progress)
        if chosen is None:
            name, settings, notices = choose_recipe(cohort, design.folding)
            chosen = load_recipe(name, settings, set)
            if notices:
                progress(f"Recipe: {name}", 0, 0)
        experiment = Experiment(chosen, cohort, design, device, cluster)
        about = design.about("train", data, title, out=out, recipe=recipe, set=set, **layout)
        recipe_files = [] if recipe is None else [Path(recipe).expanduser()]
        with folder.writing(
            experiment.identity(), lambda: cohort.listed.files() + recipe_files
        ) as staged:
            finished = experiment.run(staged, folder.work, {**about, "notices": notices}, progress)
    return Result(folder.path, finished.metrics, finished.predictions)
