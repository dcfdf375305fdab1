"""Cross-validating a classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from noctule.cohort.cohort import Cohort
from noctule.evaluation.classifier import Classifier, Predictions, fit_classifier
from noctule.evaluation.folds import FINAL, Fold, require_enough_patients, require_every_class
from noctule.evaluation.loop import Report
from noctule.evaluation.metrics import Scored, measure, summarise
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Described, Extractor
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle, nest, part
from noctule.foundation.errors import InputError, listing
from noctule.foundation.progress import Progress, tracked
from noctule.foundation.workers import workers_within
from noctule.networks.runtime import Runtime
from noctule.recipes.recipe import LabelRecipe, Training
from noctule.studies.class_prediction import prediction_cells, prediction_columns
from noctule.studies.study import (
    Headline,
    Outcome,
    Row,
    Study,
    identify,
    required,
    sections,
    subgroups,
)

MOST_SCANS = 20_000
CALIBRATION = (
    "Scores were calibrated on patients held out within training; the predicted class weighs all "
    "classes equally."
)


@dataclass(frozen=True, eq=False)
class ClassEvidence:
    """The headline section's held-out predictions. `first` is its first repeat, by `rows`."""

    cohort: Cohort
    classes: Sequence[str]
    rows: Array
    scored: Scored
    first: Predictions
    extractor: Extractor
    recipe: LabelRecipe


@dataclass(eq=False)
class ClassificationStudy(Study):
    """`classes` are the cohort's when training, and the model's when evaluating."""

    recipe: LabelRecipe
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
        self.labels = np.array([self.classes.index(case.label) for case in self.cohort.cases])
        describer = self.recipe.describer(self.runtime)
        self.extractor = Extractor(
            self.recipe.view, describer, self.dimensions, self.runtime.hardware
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
        return workers_within(12 * len(self.labels) ** 2)  # a kernel, its factor and its inverse

    def describe(self, cache: FeatureCache | None, progress: Progress) -> None:
        sources = [case.source for case in self.cohort.cases]
        results = replace(self.extractor, cache=cache, whole_batches=True).extract(
            sources, self.runtime.map
        )
        self.described = list(tracked(required(results), "Features", len(sources), progress))

    def expected_seconds(self, fold: Fold) -> float | None:
        return self.recipe.expected_seconds(self._training(fold))

    def _training(self, fold: Fold) -> Training:
        return Training(
            scans=[self.described[row].features for row in fold.train],
            labels=torch.from_numpy(self.labels[fold.train]),
            # Renumbered, so that nothing about the other rows shows through.
            groups=torch.from_numpy(
                np.unique(self.cohort.groups[fold.train], return_inverse=True)[1]
            ),
            classes=len(self.classes),
            seed=fold.seed,
            runtime=self.runtime,
        )

    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Bundle:
        training = replace(self._training(fold), report=report, shelf=shelf)
        model = fit_classifier(self.recipe, training, final=fold.repeat == FINAL)
        kept = nest(model=model.arrays) if fold.repeat == FINAL else {}
        return Bundle({**kept, **self.apply(model, fold.held).arrays}, model.facts)

    def apply(self, model: Bundle, rows: Array) -> Bundle:
        if not len(rows):
            return Bundle({})
        classifier = Classifier(self.recipe, model.arrays, self.runtime, explain=True)
        return Bundle(
            nest(held=vars(classifier.predict([self.described[row].features for row in rows])))
        )

    def conclude(self, plan: Sequence[Fold], results: Sequence[Bundle], seed: int) -> Outcome:
        metrics: dict[str, Any] = {
            "task": "classification",
            "classes": list(self.classes),
            "positive": self.positive,
        }
        metrics["methods"] = [
            self.recipe.view.summary(self.dimensions),
            self.recipe.summary(),
            CALIBRATION,
        ]
        table: list[Row] = []
        evidence = []
        for name, folds in sections(plan, results).items():
            held = [(fold, Predictions(**part(result.arrays, "held"))) for fold, result in folds]
            metrics[name], found = self._section(held, seed)
            evidence.append(found)
            table += self._rows(held)
        columns = [
            "path",
            "patient",
            "fold",
            "label",
            *prediction_columns(self.classes, self.dimensions),
        ]
        columns += ["repeat"] * any(fold.repeat > 1 for fold in plan)
        columns += ["unfamiliar"] * all(fold.repeat == FINAL for fold in plan)
        scored = evidence[0].scored
        # Each class's out-of-fold probabilities, from which `predict` can set a threshold.
        own = {
            str(k): torch.from_numpy(np.sort(scored.probabilities[0, scored.labels == k, k]))
            for k in range(len(self.classes))
        }
        facts = {
            "classes": list(self.classes),
            "dimensions": self.dimensions,
            "positive": self.positive,
        }
        learnt = Bundle(nest(out_of_fold=own), facts)
        headline = Headline(
            "balanced_accuracy",
            "Balanced accuracy",
            scored.groups,
            lambda weights: measure(scored, weights)["balanced_accuracy"],
        )
        return Outcome(
            metrics,
            {"predictions.csv": table},
            {"predictions.csv": columns},
            learnt,
            evidence[0],
            headline,
        )

    def _rows(self, held: list[tuple[Fold, Predictions]]) -> list[Row]:
        rows = {}
        for fold, predictions in held:
            for at, row in enumerate(fold.held):
                case = self.cohort.cases[row]
                cells = prediction_cells(predictions, at, self.classes, self.described[row].slices)
                rows[fold.repeat, row] = {**identify(case, fold), "label": case.label, **cells}
        return [rows[key] for key in sorted(rows)]

    def _section(
        self, held: list[tuple[Fold, Predictions]], seed: int
    ) -> tuple[dict[str, Any], ClassEvidence]:
        repeats = []
        for repeat in sorted({fold.repeat for fold, _ in held}):
            parts = [
                (fold.held, predictions) for fold, predictions in held if fold.repeat == repeat
            ]
            rows = np.concatenate([rows for rows, _ in parts])
            joined = Predictions.joined([each for _, each in parts])
            order = torch.from_numpy(rows.argsort())
            repeats.append(
                Predictions(**{name: array[order] for name, array in vars(joined).items()})
            )
        rows.sort()
        scored = self._scored(rows, repeats)
        cases = [self.cohort.cases[row] for row in rows]
        section = summarise(scored, self.classes, seed)
        section["per_patient"] = self._per_patient(rows, scored, repeats, seed)
        section["folds"] = [self._fold_summary(fold, predictions) for fold, predictions in held]
        section["by_column"] = {
            column: {
                value: summarise(scored.take(np.array(at)), self.classes, seed)
                for value, at in values.items()
            }
            for column, values in subgroups(cases)
        }
        section["likely_label_errors"] = [cases[at].path for at in likely_label_errors(scored)]
        if all(fold.repeat == FINAL for fold, _ in held):
            section["unfamiliar"] = int((repeats[0].novelty > 1).sum())
        return section, ClassEvidence(
            self.cohort, self.classes, rows, scored, repeats[0], self.extractor, self.recipe
        )

    def _scored(self, rows: Array, repeats: list[Predictions]) -> Scored:
        predicted = np.stack([each.balanced.argmax(1).numpy() for each in repeats])
        probabilities = np.stack([each.probabilities.numpy() for each in repeats])
        return Scored(self.labels[rows], self.cohort.groups[rows], predicted, probabilities)

    def _fold_summary(self, fold: Fold, predictions: Predictions) -> Row:
        values = measure(self._scored(fold.held, [predictions]), np.ones((1, len(fold.held))))
        figures = {name: float(values[name][0]) for name in ("accuracy", "balanced_accuracy")}
        return {"repeat": fold.repeat, "fold": fold.name, "count": len(fold.held), **figures}

    def _per_patient(
        self, rows: Array, scored: Scored, repeats: list[Predictions], seed: int
    ) -> Row | None:
        """Metrics of each patient's mean probabilities, if all are known and have one label."""
        names = [self.cohort.cases[row].patient for row in rows]
        _, first, patient = np.unique(names, return_index=True, return_inverse=True)
        if not all(names) or (scored.labels != scored.labels[first][patient]).any():
            return None

        def mean(values: Array) -> Array:
            sums = np.zeros((len(values), len(first), values.shape[2]))
            np.add.at(sums.swapaxes(0, 1), patient, values.swapaxes(0, 1))
            return np.asarray(sums / np.bincount(patient)[:, None])

        predicted = mean(np.stack([each.balanced.numpy() for each in repeats])).argmax(2)
        merged = Scored(
            scored.labels[first], scored.groups[first], predicted, mean(scored.probabilities)
        )
        return summarise(merged, self.classes, seed)


def likely_label_errors(scored: Scored) -> Array:
    """Rows whose own label was given under 5% while held out, the least likely first."""
    own = scored.probabilities.mean(0)[np.arange(len(scored.labels)), scored.labels]
    wrong = (scored.predicted != scored.labels).all(0) & (own < 0.05)
    return np.asarray(np.flatnonzero(wrong)[own[wrong].argsort()])
