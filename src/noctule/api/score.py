"""`score`: compare any masks with a sheet's, by the metrics that a model gets."""

from dataclasses import replace

import numpy as np

from noctule.cohort.case import heading_key
from noctule.cohort.cohort import Cohort, load_usable_cohort, read_cohort
from noctule.cohort.sheets import named_sources
from noctule.foundation.errors import InputError, error_list, join_words, unknown
from noctule.foundation.hardware import choose_hardware
from noctule.networks.runtime import Runtime, Weights
from noctule.options import OutputOptions, ScoreOptions, command, command_line
from noctule.recipes.catalogue import load_recipe
from noctule.runs.folder import OutputFolder
from noctule.runs.results import Run
from noctule.runs.runner import Runner
from noctule.runs.writing import title_of, write_external
from noctule.tasks import target_kind
from noctule.tasks.segmentation.given import GivenMasks


@command(ScoreOptions)
def score(options: ScoreOptions) -> Run:
    """Score the masks of `predicted_column` against the sheet's masks, and write a report."""
    folder = OutputFolder.open(options.out, "score", options.overwrite)
    cohort = load_usable_cohort(options.data, options, options.progress)
    if not cohort.cases[0].target.mask:
        raise InputError("The data has no column of reference masks. Name it with --mask-column.")
    heading, cohort = _with_given(cohort, options.predicted_column)
    _require_comparable(cohort, heading, options)
    metadata = {
        "scored_column": heading,
        "columns": {"path": list(cohort.listed.headings["path"])},
        **target_kind("segmentation").metadata_of(cohort),
        **GivenMasks.metadata_of(cohort),
    }
    runtime = Runtime(choose_hardware("cpu", "float32"), Weights())
    task = GivenMasks(load_recipe("segment"), runtime, metadata)  # type: ignore[arg-type]
    cohort, runner = task.accept(cohort), Runner(task, progress=options.progress)
    with folder.writing("score", replace(cohort.listed, cases=cohort.cases).files) as staged:
        predictor = task.predictor_type(task, {}, OutputOptions(), scored=True)
        scored = runner.evaluate(predictor, {}, cohort, np.arange(len(cohort.cases)), folder.work)
        metrics = {
            "title": f"{title_of(options.data)}: {heading} against the reference",
            "command": command_line("score", options),
            "notices": [],
        }
        run = write_external(staged, task, cohort, scored, metrics)
    return replace(run, folder=folder.path)


def _with_given(cohort: Cohort, wanted: str) -> tuple[str, Cohort]:
    """Return the column's heading, and the cohort with its masks as each case's region."""
    headings = {heading_key(name): name for name in cohort.cases[0].columns}
    if (heading := headings.get(heading_key(wanted))) is None:
        raise unknown("column of further masks named", wanted, headings.values())
    masks = named_sources(cohort.listed.sheets[0], [c.columns[heading] for c in cohort.cases])
    if blank := [case.place(heading) for row, case in enumerate(cohort.cases) if row not in masks]:
        raise error_list(
            "Give an empty mask where nothing was found. These cells are blank:", blank
        )
    cases = [replace(c, region=masks[row], split="train") for row, c in enumerate(cohort.cases)]
    return heading, replace(cohort, cases=cases)


def _require_comparable(cohort: Cohort, heading: str, options: ScoreOptions) -> None:
    """Raise InputError unless each given mask is readable, and says what it marks."""
    cases = [replace(case.with_target(mask=case.region), region=None) for case in cohort.cases]
    given = read_cohort(replace(cohort.listed, cases=cases), options, options.progress)
    if given.unreadable:
        raise error_list(f"These masks in {heading!r} cannot be read:", given.unreadable)
    masks = {
        case.target.mask.path: profile.mask.labels
        for case, profile in zip(given.cases, given.profiles, strict=True)
        if case.target.mask and profile.mask
    }
    if soft := [
        str(path)
        for path, labels in masks.items()
        if (labels is None and path.suffix.lower() not in (".jpg", ".jpeg"))
        or any(label.startswith("0.") for label in labels or ())
    ]:
        raise error_list(
            f"These masks in {heading!r} hold probabilities or blurred values. Threshold them:",
            soft,
        )
    if classes := cohort.cases[0].target.mask_classes:
        known = {str(value) for values in classes.values() for value in values}
        known |= {
            label for each in cohort.profiles if each.mask for label in each.mask.labels or ()
        }
        found = {label for labels in masks.values() for label in labels or () if label.isdigit()}
        if others := sorted(found - known):
            raise InputError(
                f"The masks in {heading!r} hold {join_words(others, 20)}, which the reference does "
                f"not. Add each to --mask-classes, as in {others[0]}={next(iter(classes))}."
            )
