"""`evaluate`: score a saved model on another cohort."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from noctule.cohort.cohort import Cohort, load_usable_cohort
from noctule.cohort.copies.fingerprints import finds_moved_copies, recognise
from noctule.features.cache import open_cache
from noctule.features.store import open_store
from noctule.foundation.checkpoint import unnest
from noctule.foundation.errors import InputError, count, in_a_list
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import Array, PathLike
from noctule.options import Layout
from noctule.runs.folder import OutputFolder
from noctule.runs.model import Model, load
from noctule.studies.kinds import make_study
from noctule.studies.labels.prediction import find_class
from noctule.validation.folds import FINAL, Fold
from noctule.workflows.options import command_line, title_of
from noctule.workflows.results import Result, provenance, write_outcome, write_report


@explaining_gpu_memory()
def evaluate(
    model: PathLike | Model,
    data: PathLike,
    out: PathLike,
    *,
    same_patients: bool | None = None,
    positive: str | None = None,
    device: str = "auto",
    overwrite: bool = False,
    progress: Progress = silent,
    **layout: Any,
) -> Result:
    """Score the scans of `data` that the model has not seen, beside its cross-validated result.

    Args:
        same_patients: whether a patient id that also occurred in training is the same person.
            It must be given where only ids match and no image does.
    """
    folder = OutputFolder(Path(out).expanduser(), "evaluate", overwrite)
    loaded = load(model)
    folder.require_free()
    cohort = load_usable_cohort(data, Layout(**layout), progress)
    if loaded.classes:
        spelling = {name: find_class(name, loaded.classes) for name in cohort.classes}
        cohort = replace(
            cohort, cases=[c.with_label(spelling.get(c.target.label) or "") for c in cohort.cases]
        )
    fingerprints = {name: a.numpy() for name, a in unnest(loaded.learnt.state, "seen").items()}
    seen = _seen(fingerprints, cohort, same_patients)
    runtime = loaded.runtime(device)
    study = make_study(loaded.recipe, cohort, runtime, positive, loaded.learnt)
    fold = Fold(FINAL, "external", np.flatnonzero(seen), np.flatnonzero(~seen), 0)
    notices = list(filter(None, [runtime.hardware.note]))
    if seen.any():
        notices.append(
            "Left out because the model was trained on them, a copy or their patient: "
            f"{count(len(fold.train), 'scan')}."
        )
    if not finds_moved_copies(fingerprints):
        notices.append(
            "This model is of format 1, which cannot recognise turned or cropped copies of its "
            "training scans. Train it again to have those left out."
        )
    options = {"out": out, "same_patients": same_patients, "positive": positive, **layout}
    arguments = ["MODEL" if isinstance(model, Model) else model, data]
    unsplit = replace(cohort, cases=[replace(case, split="train") for case in cohort.cases])
    with (
        folder.writing("evaluate", cohort.listed.files) as staged,
        open_store(folder.work) as store,
    ):
        with open_cache() as cache:
            study.describe(cache, store, progress)
        outcome = study.conclude([fold], [study.apply(loaded.learnt, fold.held)], 0)
        metrics = {
            "title": f"{title_of(data)}: external validation",
            "command": command_line("evaluate", arguments, options),
            "notices": notices,
            "recipe": loaded.recipe.recipe,
            **{"external" if k == "test" else k: value for k, value in outcome.metrics.items()},
            "cross_validation": loaded.learnt.metadata["cross_validation"],
            "left_out": [cohort.cases[row].path for row in fold.train],
            "options": {"seed": 0},
            "citations": loaded.recipe.citations,
            **provenance(unsplit, runtime.hardware, None),
        }
        columns = {name: [c for c in each if c != "fold"] for name, each in outcome.columns.items()}
        predictions = write_outcome(staged, replace(outcome, columns=columns))
        write_report(staged, metrics, cohort, outcome.evidence)
    return Result(folder.path, metrics, predictions)


def _seen(fingerprints: Mapping[str, Array], cohort: Cohort, same_patients: bool | None) -> Array:
    """Marks the cases that share a picture or a patient with the model's training."""
    pictured, named = recognise(fingerprints, cohort)
    seen = np.isin(cohort.groups, cohort.groups[pictured])
    if same_patients is None and (doubtful := named & ~seen).any():
        rows = np.flatnonzero(doubtful).tolist()
        ids = sorted(
            {cohort.cases[r].patient or min(cohort.patients.ids[r], default="") for r in rows}
        )
        raise InputError(
            f"The model was trained on patients with the same ids as {len(ids)} here "
            f"({in_a_list(ids, 5)}), but on none of their images. Ids "
            "recur between hospitals. Add --same-patients if these are the same people, to leave "
            "them out, or --no-same-patients if not."
        )
    seen |= np.isin(cohort.groups, cohort.groups[named & bool(same_patients)])
    if seen.all():
        raise InputError(
            "The model was trained on all these scans or their patients, so a score would mean "
            "nothing. The run's own report has the cross-validated result."
        )
    return seen
