"""`compare`: several recipes on the same folds."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from noctule.cohort.cohort import load_usable_cohort
from noctule.foundation.cluster import connect
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import explaining_gpu_memory
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import PathLike
from noctule.options import Layout
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import Changes, load_recipe
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.runs.folder import OutputFolder
from noctule.search.searcher import SearchSettings
from noctule.studies.study import Headline
from noctule.validation.bootstrap import paired_difference
from noctule.workflows.experiment import Experiment
from noctule.workflows.options import Design
from noctule.workflows.results import Result, write_report

CONTROLS = {"none": "no search", "random": "random search"}
SHARED = ("format_version", "audit", "hardware", "versions", "options")


@dataclass(frozen=True)
class Entry:
    """A recipe in a comparison, and the name of the one that it is set against."""

    name: str
    recipe: Recipe
    against: str


@explaining_gpu_memory()
def compare(
    data: PathLike,
    out: PathLike,
    *,
    recipe: Sequence[PathLike],
    controls: bool = False,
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
    """Run each recipe as `train` would, in a subfolder of `out`, and test it against the first.

    Args:
        recipe: names, TOML files, or variants such as "rbebt:backbone=resnet50,epochs=2".
        controls: for each recipe that searches, add no search and random search at its budget.
        set: settings to change in every recipe.
    """
    design = Design.of(
        folds=folds, repeats=repeats, split_by=split_by, positive=positive, seed=seed
    )
    folder = OutputFolder(Path(out).expanduser(), "compare", overwrite)
    folder.require_free()
    named = [os.fspath(each) for each in ([recipe] if isinstance(recipe, str) else recipe)]
    entries = list(_entries(named, set, controls))
    if len(entries) < 2 or len({entry.name for entry in entries}) < len(entries):
        raise InputError("Give two or more different recipes, or one that searches and --controls.")
    if len({isinstance(entry.recipe, ClassifierRecipe) for entry in entries}) > 1:
        raise InputError(
            "Classifiers and lesion finders cannot be compared. Give recipes of one kind."
        )
    options = {"out": out, "recipe": named, "controls": controls or None, "set": set, **layout}
    about = {**design.about("compare", data, title, **options), "notices": []}
    with connect(scheduler) as cluster:
        cohort = load_usable_cohort(data, Layout(**layout), progress)
        experiments = [
            Experiment(entry.recipe, cohort, design, device, cluster) for entry in entries
        ]
        identity = " ".join(each.identity() for each in experiments)
        recipe_files = [Path(_split_variant(name)[0]).expanduser() for name in named]
        with folder.writing(identity, lambda: cohort.listed.files() + recipe_files) as staged:
            runs: dict[str, dict[str, Any]] = {}
            headlines: dict[str, Headline] = {}
            for number, entry in enumerate(entries, 1):
                subfolder = f"{number}-{entry.recipe.recipe}"
                # Popped, so that only one recipe's features are in memory at a time.
                finished = experiments.pop(0).run(
                    staged / subfolder,
                    folder.work,
                    {**about, "title": f"{about['title']}: {entry.name}"},
                    _numbered(progress, number, len(entries)),
                )
                runs[entry.name] = {**finished.metrics, "folder": subfolder}
                headlines[entry.name] = finished.outcome.headline
            metrics = {**about, **_compared(entries, runs, headlines, design)}
            write_report(staged, metrics, cohort, None)
    return Result(folder.path, metrics)


def load_variant(name: str, changes: Changes, *last: Changes) -> Recipe:
    """The recipe of `NAME:KEY=VALUE,...`, whose own settings override `changes`."""
    source, *variant = _split_variant(name)
    own = re.split(r",\s*(?=[\w.-]+=)", variant[0]) if variant else []
    return load_recipe(source, changes, own, *last)


def _split_variant(name: str) -> list[str]:
    return re.split(r":(?=[\w.-]+=)", name, maxsplit=1)


def _entries(named: Sequence[str], changes: Changes, controls: bool) -> Iterator[Entry]:
    for name in named:
        recipe = load_variant(name, changes)
        yield Entry(name, recipe, named[0])
        searches = [
            key
            for key, value in recipe
            if isinstance(value, SearchSettings) and value.optimizer not in CONTROLS
        ]
        for optimizer, title in CONTROLS.items() if controls and searches else ():
            control = load_variant(
                name, changes, {f"{key}.optimizer": optimizer for key in searches}
            )
            yield Entry(f"{name}, {title}", control, name)


def _numbered(progress: Progress, number: int, count: int) -> Progress:
    return lambda stage, done, total: progress(f"{number}/{count} {stage}", done, total)


def _compared(
    entries: Sequence[Entry],
    runs: Mapping[str, Mapping[str, Any]],
    headlines: Mapping[str, Headline],
    design: Design,
) -> dict[str, Any]:
    first, headline = runs[entries[0].name], headlines[entries[0].name]
    folds = len(first["cross_validation"]["folds"]) // design.repeats
    return {
        "task": "comparison",
        "measure": {"key": headline.key, "title": headline.title},
        "recipes": [
            {
                "name": name,
                "folder": run["folder"],
                "seconds": sum(run["seconds"].values()),
                "cross_validation": run["cross_validation"],
            }
            for name, run in runs.items()
        ],
        "differences": [
            {"recipe": entry.name, "against": entry.against}
            | paired_difference(
                headlines[entry.name].measure,
                headlines[entry.against].measure,
                headline.groups,
                folds=folds,
                comparisons=len(entries) - 1,
                seed=design.seed,
            )
            for entry in entries[1:]
        ],
        "methods": [
            f"We compared {len(entries)} recipes on identical folds; each one's own report gives "
            "its method."
        ],
        "citations": list(
            dict.fromkeys(citation for run in runs.values() for citation in run["citations"])
        ),
        **{key: first[key] for key in SHARED},
    }
