"""Cross-validating a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from noctule.cohort.cohort import Cohort
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Described, FeatureLoader
from noctule.features.store import FeatureStore
from noctule.foundation.checkpoint import Checkpoint, nest, unnest
from noctule.foundation.errors import InputError, listing
from noctule.foundation.progress import Progress, tracked
from noctule.foundation.types import Array, Row
from noctule.foundation.workers import workers_within
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.studies.classifier import Classifier, Predictions, fit_classifier
from noctule.studies.labels.held_out import HeldOut
from noctule.studies.labels.prediction import prediction_cells, prediction_columns
from noctule.studies.loop import Report
from noctule.studies.metrics import measure
from noctule.studies.study import Headline, Outcome, Study, identify, required, sections
from noctule.validation.folds import FINAL, Fold, require_enough_patients, require_every_class

MOST_SCANS = 20_000
CALIBRATION = (
    "Scores were calibrated on patients held out within training; the predicted class weighs all "
    "classes equally."
)


@dataclass(frozen=True, eq=False)
class ClassEvidence:
    """The leading section's predictions, and the means to show scans as the model saw them."""

    held: HeldOut
    extractor: FeatureLoader
    recipe: ClassifierRecipe


@dataclass(eq=False)
class ClassificationStudy(Study):
    """`classes` are the cohort's when training, and the model's when evaluating."""

    recipe: ClassifierRecipe
    cohort: Cohort
    runtime: Runtime
    classes: Sequence[str]
    dimensions: int
    positive: str | None = None
    described: list[Described] = field(default_factory=list)

    def __post_init__(self) -> None:
        if self.dimensions == 3 and not self.recipe.takes_volumes:
            raise InputError(
                f"The recipe {self.recipe.recipe!r} takes 2D images, and these scans are volumes. "
                "Use the recipe 'default' or 'probe'."
            )
        pairs = zip(self.cohort.cases, self.cohort.profiles, strict=True)
        if odd := [case.path for case, profile in pairs if len(profile.shape) != self.dimensions]:
            kind = "2D images" if self.dimensions == 2 else "volumes"
            raise listing(
                f"A classifier takes 2D images or volumes, here {kind}. These are not:", odd
            )
        self.labels = np.array(
            [self.classes.index(case.target.label) for case in self.cohort.cases]
        )
        extractor = self.recipe.extractor(self.runtime)
        self.extractor = FeatureLoader(
            self.recipe.view, extractor, self.dimensions, self.runtime.hardware
        )

    def strata(self, folds: int | None) -> Array:
        require_enough_patients(self.cohort, folds)
        if len(self.labels) > MOST_SCANS:
            raise InputError(
                f"There are {len(self.labels):,} scans; training takes up to {MOST_SCANS:,}. Use "
                "a sample."
            )
        return self.labels

    def require_trainable(self, plan: list[Fold]) -> None:
        require_every_class(self.cohort, plan)

    def workers(self) -> int:
        scans = len(self.labels)
        return workers_within(8 * scans**2 + 80_000 * scans)  # kernels, and pooled features

    def describe(self, cache: FeatureCache | None, store: FeatureStore, progress: Progress) -> None:
        sources = [case.source for case in self.cohort.cases]
        extractor = replace(self.extractor, cache=cache, whole_batches=True)
        results = required(extractor.load(sources, self.runtime.map))
        self.described = [
            Described(store.keep(each.features), each.slices)
            for each in tracked(results, "Features", len(sources), progress)
        ]

    def expected_seconds(self, fold: Fold) -> float | None:
        return self.recipe.expected_seconds(self._training(fold))

    def _training(self, fold: Fold) -> Training:
        return Training(
            scans=[self.described[row].features for row in fold.train],
            labels=torch.from_numpy(self.labels[fold.train]),
            groups=self.patients(fold),
            classes=len(self.classes),
            seed=fold.seed,
            runtime=self.runtime,
        )

    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Checkpoint:
        training = replace(self._training(fold), report=report, shelf=shelf)
        model = fit_classifier(self.recipe, training, final=fold.repeat == FINAL)
        kept = nest(model=model.state) if fold.repeat == FINAL else {}
        return Checkpoint({**kept, **self.apply(model, fold.held).state}, model.metadata)

    def apply(self, model: Checkpoint, rows: Array) -> Checkpoint:
        if not len(rows):
            return Checkpoint({})
        classifier = Classifier(self.recipe, model.state, self.runtime, explain=True)
        return Checkpoint(
            nest(held=vars(classifier.predict([self.described[row].features for row in rows])))
        )

    def conclude(self, plan: Sequence[Fold], results: Sequence[Checkpoint], seed: int) -> Outcome:
        held = {name: self._held_out(folds) for name, folds in sections(plan, results).items()}
        facts = {"classes": list(self.classes), "positive": self.positive}
        methods = [self.recipe.view.summary(self.dimensions), self.recipe.summary(), CALIBRATION]
        metrics = {"task": "classification", **facts, "methods": methods}
        columns = ["path", "patient", "fold", "label"]
        columns += prediction_columns(self.classes, self.dimensions)
        if any(fold.repeat > 1 for fold in plan):
            columns.append("repeat")
        if all(fold.repeat == FINAL for fold in plan):
            columns.append("unfamiliar")
        leading = next(iter(held.values()))
        scored, key = leading.scored, "balanced_accuracy"
        # Each class's out-of-fold probabilities, from which `predict` can set a threshold.
        own = {
            str(k): torch.from_numpy(np.sort(scored.probabilities[0, scored.labels == k, k]))
            for k in range(len(self.classes))
        }
        return Outcome(
            metrics | {name: each.summary(seed) for name, each in held.items()},
            {"predictions.csv": [row for each in held.values() for row in self._rows(each)]},
            {"predictions.csv": columns},
            Checkpoint(nest(out_of_fold=own), {**facts, "dimensions": self.dimensions}),
            ClassEvidence(leading, self.extractor, self.recipe),
            Headline(key, "Balanced accuracy", scored.groups, lambda w: measure(scored, w)[key]),
        )

    def _held_out(self, folds: Sequence[tuple[Fold, Checkpoint]]) -> HeldOut:
        held = [(fold, Predictions(**unnest(result.state, "held"))) for fold, result in folds]
        return HeldOut(self.cohort, self.classes, self.labels, held)

    def _rows(self, held: HeldOut) -> list[Row]:
        rows = {}
        for fold, predictions in held.folds:
            for row, prediction in zip(fold.held, predictions.each(), strict=True):
                case = self.cohort.cases[row]
                cells = prediction_cells(prediction, self.classes, self.described[row].slices)
                rows[fold.repeat, row] = {
                    **identify(case, fold),
                    "label": case.target.label,
                    **cells,
                }
        return [rows[key] for key in sorted(rows)]
