"""`train --unlabelled`: from scans without masks to a first model, and candidates to review."""

from dataclasses import asdict, replace
from pathlib import Path

from noctule.cohort.audit import audit_cohort
from noctule.cohort.case import Case, Target
from noctule.cohort.cohort import read_cohort
from noctule.cohort.copies.fingerprints import fingerprint
from noctule.cohort.listing import list_inputs
from noctule.cohort.problems import NO_PATIENT
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.types import Row
from noctule.networks.runtime import Runtime, Weights
from noctule.options import FoldOptions, TrainOptions, option_values
from noctule.recipes.catalogue import load_recipe
from noctule.runs.folder import OutputFolder
from noctule.runs.model import write_model
from noctule.runs.results import Run, save_run
from noctule.runs.runner import Runner
from noctule.runs.writing import run_metrics, write_held_out
from noctule.tasks.segmentation.unlabelled import Unlabelled

NEED_LABELS = ("label_column", "time_column", "mask_column", "mask_classes", "split_column")


def train_unlabelled(options: TrainOptions, folder: OutputFolder, header: Row) -> Run:
    """Propose each scan's candidates with a model of other patients, and fit one to all."""
    unused = [name for name in (*NEED_LABELS, "positive", "site_column") if getattr(options, name)]
    unused += ["repeats"] if options.repeats > 1 else []
    for name in unused + (["task"] if options.task not in (None, "segmentation") else []):
        raise InputError(f"--{name.replace('_', '-')} has no use with --unlabelled. Leave it out.")
    recipe = load_recipe(options.recipe or "microbleeds", options.set)
    listed = list_inputs([options.data], options, volumes=True)
    has_masks = any(case.target.mask for case in listed.cases)
    cases = [replace(c, target=Target(), folders=_folders(c, options.data)) for c in listed.cases]
    cohort = read_cohort(replace(listed, cases=cases), options, options.progress)
    cohort.require_usable()
    columns = {"path": list(listed.headings.get("path", ["path"]))}
    metadata = {"columns": columns, **Unlabelled.metadata_of(cohort)}
    runtime = Runtime(choose_hardware(options.device, recipe.precision), Weights())
    task = Unlabelled(recipe, runtime, metadata)  # type: ignore[arg-type]
    with connect(options.scheduler) as cluster:
        runner = Runner(task, cluster, options.progress)
        cohort = replace(cohort, cases=runner.reachable(task.accept(cohort).cases))
        plan = task.split(cohort, options)
        with folder.writing(runner.identity(cohort, plan), listed.files) as staged:
            result = runner.cross_validate(cohort, plan, folder.work)
            rows = write_held_out(staged, task, cohort, [*result.out_of_fold, *result.test])
            write_model(staged, task, result.state, fingerprint(cohort, plan[0].train), {})
            audit = audit_cohort(cohort, options.random_folds)
            # No estimate is made, so unknown patients cannot inflate one.
            problems = [each for each in audit.problems if not each.startswith(NO_PATIENT)]
            origin = audit.read_from if listed.sheets else "a folder"
            metrics = {
                **header,
                "notices": ["The sheet's masks were not used."] if has_masks else [],
                "proposals": [[row["path"], row["lesion_count"]] for row in rows],
                "options": option_values(options, FoldOptions),
                "seconds": result.seconds,
                "audit": asdict(replace(audit, problems=problems, read_from=origin)),
            }
            saved = save_run(staged, run_metrics(task, cohort, metrics), {})
    return Run(folder.path, saved, rows)


def _folders(case: Case, data: object) -> tuple[str, ...]:
    """Return the folders above a scan, which may name its patient."""
    if case.line or not isinstance(data, str | Path) or not Path(data).expanduser().is_dir():
        return case.folders
    return case.source.files[0].relative_to(Path(data).expanduser()).parts[:-1]
