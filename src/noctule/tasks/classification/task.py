"""The classification task: checking labels, fitting with calibration, and exporting."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from noctule.cohort.case import Case, spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.elm.calibration import calibrate, fit_calibration
from noctule.features.cache import FeatureCache
from noctule.features.extraction import FeatureLoader, Features
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.errors import InputError, count, error_list, unknown
from noctule.foundation.types import Row
from noctule.options import FoldOptions
from noctule.recipes.base import Sample, Training
from noctule.recipes.classifiers.base import ClassifierRecipe, ClassTraining, stacked
from noctule.scans.reading import UnreadableError
from noctule.tasks.base import Exportable, RecipeChoice, Task
from noctule.tasks.classification.evaluation import ClassEvaluation
from noctule.tasks.classification.predictor import ClassPredictor
from noctule.tasks.prediction import Prediction
from noctule.validation.folds import Fold, patients_origin, plan_folds
from noctule.validation.novelty import MAX_REFERENCES, fit_novelty

MAX_SCANS = 20_000  # the kernel of a fit grows with the square of this number
FEATURE_BYTES = 80_000  # of one scan's pooled features
CALIBRATION = (
    "Scores were calibrated on patients held out within training. The predicted class is the most "
    "likely one if all classes are weighted equally."
)


@dataclass(frozen=True, eq=False)
class Classification(Task):
    """Its metadata are `classes`, `positive`, and `dimensions` (2 for images, 3 for volumes)."""

    recipe: ClassifierRecipe

    recipe_type = ClassifierRecipe
    predictor_type = ClassPredictor
    evaluation_type = ClassEvaluation
    target_name = "labels"
    how_to_choose = "--recipe default classifies"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the model's outputs."""
        return list(self.metadata["classes"])

    def loader(self) -> FeatureLoader:
        """Return what turns scans into this recipe's features."""
        extractor, hardware = self.recipe.extractor(self.runtime), self.runtime.hardware
        return FeatureLoader(self.recipe.view, extractor, self.metadata["dimensions"], hardware)

    @classmethod
    def suits(cls, cohort: Cohort) -> bool:
        return bool(cohort.classes)

    @classmethod
    def choose_recipe(cls, cohort: Cohort, options: FoldOptions) -> RecipeChoice:
        return "default", {}, []

    @classmethod
    def metadata_of(cls, cohort: Cohort) -> Row:
        dimensions = Counter(len(profile.shape) for profile in cohort.profiles).most_common(1)[0][0]
        return {"classes": list(cohort.classes), "positive": None, "dimensions": dimensions}

    def accept(self, cohort: Cohort) -> Cohort:
        name, dimensions = self.recipe.recipe, self.metadata["dimensions"]
        if unlabelled := [case.path for case in cohort.cases if not case.target.label]:
            heading = f"The recipe {name!r} is a classifier. These scans have no label:"
            raise error_list(heading, unlabelled[:10])
        if dimensions == 3 and not self.recipe.takes_volumes:
            raise InputError(
                f"The recipe {name!r} takes 2D images, and these scans are volumes. Use the "
                "recipe 'default' or 'probe'."
            )
        pairs = zip(cohort.cases, cohort.profiles, strict=True)
        if odd := [case.path for case, profile in pairs if len(profile.shape) != dimensions]:
            kind = "2D images" if dimensions == 2 else "volumes"
            raise error_list(f"This classifier takes only {kind}. These scans are not:", odd)
        spelling = {label: self._find_class(label) for label in cohort.classes}
        return replace(cohort, cases=[c.with_label(spelling[c.target.label]) for c in cohort.cases])

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        _require_enough_patients(cohort, options.random_folds or 2)
        if len(cohort.cases) > MAX_SCANS:
            raise InputError(
                f"There are {len(cohort.cases):,} scans, and training takes up to {MAX_SCANS:,}. "
                "Use a sample."
            )
        plan = plan_folds(cohort, cohort.labels, options)
        if lacking := [
            f"without {fold.name!r}, no scan of {cohort.classes[label]!r} is left"
            for fold in plan
            for label in np.setdiff1d(cohort.labels, cohort.labels[fold.train])
        ]:
            heading = "Each class must remain in training. Split another way, or add patients:"
            raise error_list(heading, dict.fromkeys(lacking))
        return plan

    def with_positive(self, name: str | None) -> Self:
        if name is None:
            return self
        return replace(self, metadata={**self.metadata, "positive": self._find_class(str(name))})

    @property
    def batch_size(self) -> int:
        return self.runtime.hardware.batch_size if self.metadata["dimensions"] == 2 else 1

    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        loader = replace(self.loader(), cache=cache, pad_batches=True)
        loaded, samples = loader.load([case.source for case, _ in cases]), []
        for (case, _), features in zip(cases, loaded, strict=True):
            if isinstance(features, UnreadableError):  # it has changed since the audit
                raise features
            label = self.classes.index(case.target.label)
            samples.append(Sample(features, {"label": torch.tensor(label)}, label))
        return samples

    def fit_memory(self, cases: int) -> int:
        return 8 * cases**2 + FEATURE_BYTES * cases  # two float32 kernels, and the features

    def expected_seconds(self, training: Training) -> float | None:
        return self.recipe.expected_seconds(self._with_classes(training))

    def fit(self, training: Training, *, final: bool) -> Checkpoint:
        training = self._with_classes(training)
        fitted = self.recipe.fit(training)
        scored = training if fitted.rows is None else training.take(fitted.rows)
        shares = torch.bincount(training.labels, minlength=training.classes) / len(training.labels)
        evidence = (fitted.out_of_fold, scored.labels, scored.groups, shares)
        calibration = fit_calibration(*(each.cpu().numpy() for each in evidence))
        state = nest(recipe=fitted.state, calibration=calibration)
        if final:
            state |= nest(novelty=self._fit_novelty(training, state))
        return Checkpoint(state, fitted.notes)

    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        label = targets["label"].numpy()
        cells = {"label": self.classes[int(label)], **prediction.cells}
        return Prediction(cells, {**prediction.arrays, "label": label})

    def describe(self, cohort: Cohort) -> Row:
        views = self.recipe.view.summary(self.metadata["dimensions"])
        return {
            "classes": self.classes,
            "positive": self.metadata["positive"],
            "measure": "balanced_accuracy",
            "methods": [views, self.recipe.summary(), CALIBRATION],
        }

    def exportable(self, state: State) -> Exportable:
        name, view = self.recipe.recipe, self.recipe.view
        if reason := self.recipe.not_exportable:
            raise InputError(f"The recipe {name!r} cannot be exported: {reason}.")
        if self.metadata["dimensions"] != 2:
            raise InputError(
                "A model of volumes cannot be exported: each scan has its own number of slices."
            )
        metadata = {"classes": json.dumps(self.classes), "view": view.model_dump_json()}
        return Exportable(
            _Network(self, state), view.size, ["probabilities", "predicted"], metadata
        )

    def _with_classes(self, training: Training) -> ClassTraining:
        return ClassTraining(**vars(training), classes=len(self.classes))

    def _find_class(self, name: str) -> str:
        for known in self.classes:
            if spelling_key(known) == spelling_key(name):
                return known
        raise unknown("class", name, self.classes)

    def _fit_novelty(self, training: Training, state: State) -> State:
        device = self.runtime.hardware.device
        scorer = self.recipe.scorer(unnest(state, "recipe", device), self.runtime, explain=False)
        step = math.ceil(len(training.samples) / MAX_REFERENCES)
        references = stacked(training.features[::step], device)
        embeddings = torch.cat([scorer(batch).embedding.cpu() for batch in references])
        return fit_novelty(embeddings, training.groups[::step])


class _Network(nn.Module):
    """It calls the same functions as `predict`, so that an export cannot drift from it."""

    def __init__(self, task: Classification, state: State) -> None:
        super().__init__()
        self.extract = task.recipe.extractor(task.runtime).extract
        self.score = task.recipe.scorer(unnest(state, "recipe"), task.runtime, explain=False)
        self.calibration = unnest(state, "calibration")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = {name: array[:, None] for name, array in self.extract(images / 255).items()}
        balanced, probabilities = calibrate(self.calibration, self.score(features).values)
        return probabilities, balanced.argmax(1)


def _require_enough_patients(cohort: Cohort, needed: int) -> None:
    if len(cohort.classes) < 2:
        raise InputError(
            f"Every scan has the label {cohort.classes[0]!r}. A classifier needs at least two "
            "classes: add scans of another, such as healthy controls."
        )
    scored = cohort.rows("train")
    patients = {
        name: len(np.unique(cohort.groups[scored[cohort.labels[scored] == label]]))
        for label, name in enumerate(cohort.classes)
    }
    if short := [
        f"{name!r} has {count(n, 'patient')}" for name, n in patients.items() if n < needed
    ]:
        fewest = min(patients.values())
        remedy = f"use --folds {fewest}" if fewest >= 2 else "merge, respell or remove the class"
        raise InputError(
            f"Each class needs {needed} training patients, one for each fold, but "
            f"{', '.join(short[:10])} (copies count as one patient). Add patients, or {remedy}."
            f"{patients_origin(cohort)}"
        )


TASK = Classification
