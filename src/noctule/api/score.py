"""`score`: compare any masks with a sheet's, by the metrics that a model gets."""

from dataclasses import replace

import numpy as np

from noctule.cohort.case import heading_key
from noctule.cohort.cohort import Cohort, load_usable_cohort
from noctule.cohort.sheets import named_sources
from noctule.foundation.errors import InputError, error_list, unknown
from noctule.foundation.hardware import choose_hardware
from noctule.networks.runtime import Runtime, Weights
from noctule.options import ScoreOptions, command, command_line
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
        scored = runner.evaluate({}, cohort, np.arange(len(cohort.cases)), folder.work)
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
