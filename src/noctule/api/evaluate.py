"""`evaluate`: score a saved model on another cohort."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress

import numpy as np

from noctule.cohort.cohort import Cohort, load_usable_cohort
from noctule.cohort.copies.fingerprints import has_landmarks, recognise
from noctule.foundation.checkpoint import unnest
from noctule.foundation.errors import InputError, count, join_words
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.types import Array
from noctule.options import EvaluateOptions, OutputOptions, command, command_line
from noctule.runs.folder import OutputFolder
from noctule.runs.model import load
from noctule.runs.results import Run
from noctule.runs.runner import Runner
from noctule.runs.writing import title_of, write_external


@command(EvaluateOptions)
@explaining_gpu_memory()
def evaluate(options: EvaluateOptions) -> Run:
    """Score the scans that the model has not seen, and show its cross-validated result too."""
    model = load(options.model)
    folder = OutputFolder.open(options.out, "evaluate", options.overwrite)
    task = model.task(options.device).with_positive(options.positive)
    chosen = OutputOptions(sensitivity=options.sensitivity)
    predictor = task.predictor_type(task, model.state, chosen, scored=True)
    cohort = load_usable_cohort(options.data, model.layout(options), options.progress)
    # Every row is scored, whatever its split column says.
    cohort = task.accept(replace(cohort, cases=[replace(c, split="train") for c in cohort.cases]))
    fingerprints = {name: array.numpy() for name, array in unnest(model.state, "seen").items()}
    seen, notices = _seen(fingerprints, cohort, options.same_patients), []
    if seen.any():
        notices.append(
            f"We left out {count(seen.sum(), 'scan')}, because the model was trained on the scan, "
            "a copy of it, or its patient."
        )
    if not has_landmarks(fingerprints):
        notices.append(
            "This model is of format 1, which cannot recognise turned or cropped copies of its "
            "training scans. Train it again to have those left out."
        )
    notices += [*task.input_notes(cohort.cases, model.state), *predictor.model_notes()]
    runner = Runner(task, progress=options.progress)
    with folder.writing("evaluate", cohort.listed.files) as staged:
        held_out = runner.evaluate(
            predictor, model.state, cohort, np.flatnonzero(~seen), folder.work
        )
        metrics = {
            "title": f"{title_of(options.data)}: external validation",
            "command": command_line("evaluate", options),
            "notices": notices,
            **{key: model.metadata[key] for key in model.metadata.keys() & {"cross_validation"}},
            "sensitivity": options.sensitivity,
            "left_out": [case.path for case in compress(cohort.cases, seen)],
        }
        run = write_external(staged, task, cohort, held_out, metrics)
    return replace(run, folder=folder.path)


def _seen(fingerprints: Mapping[str, Array], cohort: Cohort, same_patients: bool | None) -> Array:
    """Mark the cases that share a picture or a patient with the model's training."""
    pictured, named = recognise(fingerprints, cohort)
    seen = np.isin(cohort.groups, cohort.groups[pictured])
    if same_patients is None and (doubtful := named & ~seen).any():
        rows = np.flatnonzero(doubtful).tolist()
        ids = sorted(
            {cohort.cases[r].patient or min(cohort.patients.ids[r], default="") for r in rows}
        )
        raise InputError(
            f"The model was trained on patients with the same ids as {len(ids)} here "
            f"({join_words(ids, 5)}), but on none of their images. Ids "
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
