"""`train`: from labelled scans to a validated model and its report."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from noctule.api.unlabelled import train_unlabelled
from noctule.cohort.case import heading_key
from noctule.cohort.cohort import Cohort, load_usable_cohort
from noctule.cohort.copies.fingerprints import fingerprint
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.variables import site_column
from noctule.foundation.cluster import Cluster, connect
from noctule.foundation.errors import join_words
from noctule.foundation.hardware import choose_hardware, explaining_gpu_memory
from noctule.foundation.types import Row
from noctule.networks.runtime import Runtime, Weights
from noctule.options import (
    FitOptions,
    FoldOptions,
    TrainOptions,
    command,
    command_line,
    option_values,
)
from noctule.recipes.base import Recipe
from noctule.recipes.catalogue import load_recipe
from noctule.runs.folder import OutputFolder
from noctule.runs.model import write_model
from noctule.runs.results import Run
from noctule.runs.runner import Runner
from noctule.runs.sites import write_sites
from noctule.runs.writing import audited, title_of, write_scored
from noctule.tasks import target_kind, task_type
from noctule.tasks.base import Task
from noctule.tasks.evaluation import Evaluation
from noctule.tasks.targets import choose_task
from noctule.validation.folds import Fold
from noctule.validation.sites import SitePlan, plan_sites

MAX_NAMED = 20


@command(TrainOptions)
@explaining_gpu_memory()
def train(options: TrainOptions) -> Run:
    """Cross-validate a recipe by patient, fit it on all cases, and write the run to `out`."""
    folder = OutputFolder.open(options.out, "train", options.overwrite)
    if options.unlabelled:
        return train_unlabelled(options, folder, title_and_command("train", options))
    recipe = None if options.recipe is None else load_recipe(options.recipe, options.set)
    notices: list[str] = []
    with connect(options.scheduler) as cluster:
        cohort = load_usable_cohort(options.data, options, options.progress)
        if recipe is None:
            kind = task_type(choose_task(cohort, options.task, None))
            name, settings, notices = kind.choose_recipe(cohort, options)
            recipe = load_recipe(name, settings, options.set)
            if notices:
                options.progress(f"Recipe: {name}", 0, 0)
        planned = PlannedRun.of(recipe, cohort, options, cluster).with_sites(options)
        recipe_files = [] if options.recipe is None else [Path(options.recipe).expanduser()]
        header = {**title_and_command("train", options), "notices": notices}
        with folder.writing(
            planned.identity, lambda: cohort.listed.files() + recipe_files
        ) as staged:
            run, _ = planned.write(staged, folder.work, header)
    return replace(run, folder=folder.path)


def title_and_command(name: str, options: FitOptions) -> Row:
    """Return a run's title, and the command that repeats it."""
    return {
        "title": options.title or title_of(options.data),
        "command": command_line(name, options),
    }


@dataclass(frozen=True, eq=False)
class PlannedRun:
    """A training run that has passed every check that can be made before the long work."""

    runner: Runner
    cohort: Cohort
    plan: list[Fold]
    options: FitOptions
    notices: list[str]
    sites: SitePlan = field(default_factory=SitePlan)

    @classmethod
    def of(
        cls, recipe: Recipe, cohort: Cohort, options: FitOptions, cluster: Cluster | None
    ) -> PlannedRun:
        """Choose the task, plan the folds and find the weights, or raise InputError."""
        runtime = Runtime(choose_hardware(options.device, recipe.precision), Weights())
        name, headings = choose_task(cohort, options.task, recipe.family), cohort.listed.headings
        kind, targets = task_type(name), target_kind(name)
        columns = {role: list(headings[role]) for role in kind.roles if role in headings}
        seen = cohort.without_test()
        metadata = {"columns": columns, **targets.metadata_of(seen), **kind.metadata_of(seen)}
        task = kind(recipe, runtime, metadata)
        notices = [
            *([] if options.task else targets.notices(cohort)),
            *_unused(cohort, task, options),
        ]
        cohort = task.accept(cohort)
        runner = Runner(task.with_positive(options.positive), cluster, options.progress)
        cohort = replace(cohort, cases=runner.reachable(cohort.cases))
        plan = task.split(cohort, options)
        recipe.find_weights(runtime)
        return cls(runner, cohort, plan, options, notices)

    def with_sites(self, options: TrainOptions) -> PlannedRun:
        """Also leave out each site, if the cohort has several."""
        cohort, task = self.cohort, self.runner.task
        sites = plan_sites(cohort, options, lambda fold: task.require_learnable(cohort, [fold]))
        return replace(self, plan=[*self.plan, *sites.folds], sites=sites)

    @property
    def identity(self) -> str:
        """A digest by which an unfinished run is known to be this one."""
        return self.runner.identity(self.cohort, self.plan)

    def write(self, folder: Path, work: Path, header: Row) -> tuple[Run, Evaluation]:
        """Run it into `folder`. Return the run, and the evaluation of its cross-validation."""
        task, options = self.runner.task, self.options
        result = self.runner.cross_validate(self.cohort, self.plan, work)
        scored = {"cross_validation": result.out_of_fold, "test": result.test}
        parts = {name: task.evaluation_type(task, each) for name, each in scored.items() if each}
        metrics = {
            **header,
            **{name: part.summary(options.seed) for name, part in parts.items()},
            "options": {
                **option_values(options, FoldOptions),
                "positive": task.metadata.get("positive"),
            },
            "seconds": result.seconds,
            "fits": result.fits,
        }
        main, notices = parts["cross_validation"], [*header["notices"], *self.notices]
        metrics |= audited(task, self.cohort, main, options.random_folds, options.seed)
        metrics |= write_sites(folder, task, self.sites, result.by_site, options.seed)
        metrics["notices"] = [*notices, *metrics["notices"]]
        summary = metrics["cross_validation"]
        estimate = {key: summary[key] for key in summary if key not in main.identifying}
        estimate["had_shortcut"] = "without_shortcuts" in metrics
        state, learnt = {**result.state, **main.model_state()}, {"cross_validation": estimate}
        write_model(folder, task, state, fingerprint(self.cohort, self.plan[0].train), learnt)
        return write_scored(folder, task, self.cohort, parts, metrics), main


def _unused(cohort: Cohort, task: Task, options: FoldOptions) -> Iterator[str]:
    """Name the sheet's columns that neither the model nor the folds use."""
    for sheet in cohort.listed.sheets:
        roles = (*task.roles, "patient", "split", "pixel_mm")
        used = {heading_key(name) for role in roles for name in sheet.headings.get(role, ())}
        sites = getattr(options, "site_column", None) or site_column(cohort.cases)
        used |= {heading_key(name or "") for name in (options.split_by, sites)}
        if unused := [
            n for n in sheet.header if heading_key(n) not in used and not is_identifier(n)
        ]:
            advice = (
                " If one is known before the outcome, --clinical, --roi-column or --path-column "
                "can make it an input."
            )
            yield f"These columns are unused by the model: {join_words(unused, MAX_NAMED)}." + (
                advice if "clinical" in task.roles else ""
            )
