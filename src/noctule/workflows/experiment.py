"""One recipe, cross-validated on one cohort: the work of `train`, and of each part of `compare`."""

import hashlib
import math
import time
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from noctule.cohort.cohort import Cohort
from noctule.cohort.copies.fingerprints import fingerprint
from noctule.features.cache import open_cache
from noctule.features.store import open_store
from noctule.foundation.checkpoint import Checkpoint, nest, unnest
from noctule.foundation.checksums import code_checksum
from noctule.foundation.cluster import Cluster
from noctule.foundation.errors import InputError, count
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.progress import Progress
from noctule.foundation.types import Row
from noctule.foundation.writing import write_whole
from noctule.networks.runtime import Runtime
from noctule.networks.weights import Weights
from noctule.recipes.base import Recipe
from noctule.runs.folder import MODEL_FILE
from noctule.runs.model import Model
from noctule.studies.kinds import make_study
from noctule.studies.loop import run_folds
from noctule.studies.study import Outcome
from noctule.validation.folds import Fold, plan_folds
from noctule.workflows.options import Design
from noctule.workflows.remote import reachable
from noctule.workflows.results import provenance, write_outcome, write_report

PRIVATE = ("folds", "by_column", "likely_label_errors")  # these name patients or files


@dataclass(frozen=True, eq=False)
class Finished:
    """A finished experiment's metrics.json, predictions.csv and what lies behind them."""

    metrics: dict[str, Any]
    predictions: list[Row]
    outcome: Outcome


class Experiment:
    """Making one checks everything that can be checked before the long work of `run`."""

    def __init__(
        self, recipe: Recipe, cohort: Cohort, design: Design, device: str, cluster: Cluster | None
    ) -> None:
        if design.split_by and design.folds != Design().folds:
            raise InputError("--split-by sets the folds itself. Leave out --folds.")
        self.recipe = recipe
        self.cohort = replace(cohort, cases=reachable(cohort.cases, cluster))
        self.design = design
        self.runtime = Runtime(choose_hardware(device, recipe.precision), Weights(), cluster)
        self.study = make_study(recipe, self.cohort, self.runtime, design.positive)
        strata = self.study.strata(design.dealt_folds)
        self.plan = plan_folds(cohort, strata, **design.folding)
        self.study.require_trainable(self.plan)
        recipe.find_weights(self.runtime)

    def identity(self) -> str:
        """A digest of everything that shapes a fold's result."""
        labels, groups = (
            [case.target.label for case in self.cohort.cases],
            self.cohort.groups.tolist(),
        )
        scans = [(p.digest, p.affine, p.spacing, p.marks, p.tags) for p in self.cohort.profiles]
        folds = [(fold.train.tolist(), fold.held.tolist(), fold.seed) for fold in self.plan]
        facts = (code_checksum(), self.recipe, self.runtime.local, labels, groups, scans, folds)
        return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()

    def run(self, folder: Path, work: Path, about: dict[str, Any], progress: Progress) -> Finished:
        """Write a whole run in `folder`. `about` gives its title, command and notices."""
        started = time.perf_counter()
        with open_store(work) as store:
            with open_cache() as cache:
                self.study.describe(cache, store, progress)
            described = time.perf_counter()
            results = self._fit(work, progress)
        seconds = {"features": described - started, "training": time.perf_counter() - described}
        outcome = self.study.conclude(self.plan, results, self.design.seed)
        metrics = {
            **about,
            "notices": [*about["notices"], *filter(None, [self.runtime.hardware.note])],
            "recipe": self.recipe.recipe,
            **outcome.metrics,
            "options": self.design.model_dump(),
            "seconds": seconds,
            "fits": list(map(_notes, self.plan, results)),
            "citations": self.recipe.citations,
            **provenance(self.cohort, self.runtime.hardware, self.design.dealt_folds),
        }
        self._model(results[0], outcome).save(folder / MODEL_FILE)
        write_whole(folder / "recipe.toml", self.recipe.toml())
        predictions = write_outcome(folder, outcome)
        write_report(folder, metrics, self.cohort, outcome.evidence)
        return Finished(metrics, predictions, outcome)

    def _fit(self, work: Path, progress: Progress) -> list[Checkpoint]:
        study, workers = copy(self.study), self.study.workers()
        # Timed on one core, as a fold runs.
        (expected,) = self.runtime.hardware.map(study.expected_seconds, self.plan[:1])
        if expected:
            minutes = math.ceil(expected * math.ceil(len(self.plan) / workers) / 60)
            progress(f"Training will take roughly {count(minutes, 'minute')}.", 0, 0)
        remote = self.runtime.cluster is not None and not self.recipe.spreads_own_work
        if remote:
            study.runtime = self.runtime.local
        spread = (self.runtime if remote else self.runtime.local).map
        folders = work / self.identity()[:16], work / "shelves"
        return run_folds(
            self.plan, study.fit, *folders, spread, progress, remote=remote, workers=workers
        )

    def _model(self, final: Checkpoint, outcome: Outcome) -> Model:
        seen = {
            name: torch.from_numpy(a)
            for name, a in fingerprint(self.cohort, self.plan[0].train).items()
        }
        estimate = {
            k: v for k, v in outcome.metrics["cross_validation"].items() if k not in PRIVATE
        }
        learnt = Checkpoint(
            {**unnest(final.state, "model"), **outcome.learnt.state, **nest(seen=seen)},
            {**outcome.learnt.metadata, "cross_validation": estimate},
        )
        return Model(self.recipe, list(self.runtime.weights.pinned.values()), learnt)


def _notes(fold: Fold, result: Checkpoint) -> Row:
    notes = {name: value for name, value in result.metadata.items() if name != "held"}
    return {"repeat": fold.repeat, "fold": fold.name, **notes}
