"""`compare`: several recipes on the same folds."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from noctule.api.train import PlannedRun, title_and_command
from noctule.cohort.cohort import load_usable_cohort
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.types import Row
from noctule.options import Changes, CompareOptions, FoldOptions, command
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import load_recipe
from noctule.reporting.sections import audit_pictures
from noctule.runs.folder import OutputFolder
from noctule.runs.results import Run, save_run
from noctule.search.searcher import SearchSettings
from noctule.tasks import report_type
from noctule.tasks.evaluation import Evaluation

CONTROLS = {"none": "no search", "random": "random search"}
SHARED = ("format_version", "audit", "hardware", "versions", "options")  # of metrics.json


@dataclass(frozen=True)
class Entry:
    """A recipe in a comparison, and the name of the one that it is compared with."""

    name: str
    recipe: Recipe
    against: str


@command(CompareOptions)
@explaining_gpu_memory()
def compare(options: CompareOptions) -> Run:
    """Run each recipe as `train` would, in a subfolder of `out`, and test it against the first."""
    folder = OutputFolder.open(options.out, "compare", options.overwrite)
    names = [os.fspath(each) for each in options.recipe]
    entries = list(_entries(names, options.set, options.controls))
    if len(entries) < 2 or len({entry.name for entry in entries}) < len(entries):
        raise InputError("Give two or more different recipes, or one that searches and --controls.")
    header = {**title_and_command("compare", options), "notices": []}
    with connect(options.scheduler) as cluster:
        cohort = load_usable_cohort(options.data, options, options.progress)
        if len({entry.recipe.family for entry in entries}) > 1:
            raise InputError("These recipes predict different things. Give recipes of one kind.")
        plans = [
            PlannedRun.of(entry.recipe, cohort, _numbered(options, place, len(entries)), cluster)
            for place, entry in enumerate(entries, 1)
        ]
        identity = " ".join(planned.identity for planned in plans)
        recipe_files = [Path(_split_variant(name)[0]).expanduser() for name in names]
        with folder.writing(identity, lambda: cohort.listed.files() + recipe_files) as staged:
            runs, evaluations = {}, {}
            for place, (entry, planned) in enumerate(zip(entries, plans, strict=True), 1):
                runs[entry.name], evaluations[entry.name] = planned.write(
                    staged / f"{place}-{entry.recipe.recipe}",
                    folder.work,
                    {**header, "title": f"{header['title']}: {entry.name}"},
                )
            metrics = {**header, **_compared(entries, runs, evaluations, options)}
            figures = {"Cohort": list(audit_pictures(cohort, metrics["audit"]))}
            saved = save_run(staged, metrics, figures)
    return Run(folder.path, saved)


def _load_variant(name: str, changes: Changes, *last: Changes) -> Recipe:
    """Load `NAME:KEY=VALUE,...`, whose own settings override `changes`."""
    source, *variant = _split_variant(name)
    own = re.split(r",\s*(?=[\w.-]+=)", variant[0]) if variant else []
    return load_recipe(source, changes, own, *last)


def _split_variant(name: str) -> list[str]:
    return re.split(r":(?=[\w.-]+=)", name, maxsplit=1)


def _entries(names: Sequence[str], changes: Changes, controls: bool) -> Iterator[Entry]:
    for name in names:
        try:
            recipe = _load_variant(name, changes)
        except InputError as error:
            advice = "\n--set applies to every recipe. For just one, write --recipe NAME:KEY=VALUE."
            raise InputError(f"{error}{advice if changes else ''}") from None
        yield Entry(name, recipe, names[0])
        searches = [
            key
            for key, value in recipe
            if isinstance(value, SearchSettings) and value.optimizer not in CONTROLS
        ]
        for optimizer, title in CONTROLS.items() if controls and searches else ():
            settings = {f"{key}.optimizer": optimizer for key in searches}
            yield Entry(f"{name}, {title}", _load_variant(name, changes, settings), name)


def _numbered(options: CompareOptions, place: int, places: int) -> CompareOptions:
    def progress(stage: str, done: float, total: float) -> None:
        options.progress(f"{place}/{places} {stage}", done, total)

    return replace(options, progress=progress)


def _search_measure(entries: Sequence[Entry]) -> str | None:
    """Return another metric if the main one could not tell two recipes' searches apart."""
    measures = {entry.recipe.search_measure for entry in entries}
    rests = {entry.recipe.model_dump_json(exclude={"recipe", "search"}) for entry in entries}
    return measures.pop() if len(measures) == 1 and len(rests) < len(entries) else None


def _compared(
    entries: Sequence[Entry],
    runs: Mapping[str, Run],
    evaluations: Mapping[str, Evaluation],
    options: FoldOptions,
) -> Row:
    first = runs[entries[0].name].metrics
    key = _search_measure(entries) or first["measure"]
    folds = len(first["cross_validation"]["folds"]) // options.repeats

    def difference(entry: Entry) -> Row:
        ours, theirs = evaluations[entry.name], evaluations[entry.against]
        estimate = ours.difference(theirs, key, folds, len(entries) - 1, options.seed)
        return {"recipe": entry.name, "against": entry.against, **estimate}

    title = report_type(first["task"]).METRICS[key].title
    citations = (citation for run in runs.values() for citation in run.metrics["citations"])
    return {
        "task": "comparison",
        "measure": {"key": key, "title": title, "task": first["task"]},
        "recipes": [
            {
                "name": name,
                "folder": run.folder.name,
                "seconds": sum(run.metrics["seconds"].values()),
                "cross_validation": run.metrics["cross_validation"],
            }
            for name, run in runs.items()
        ],
        "differences": list(map(difference, entries[1:])),
        "methods": [
            f"We compared {len(entries)} recipes on identical folds. Each one's own report "
            "describes its method."
        ],
        "citations": list(dict.fromkeys(citations)),
        **{name: first[name] for name in SHARED},
    }
