"""The classification task: calibrated probabilities, and a threshold for a chosen sensitivity."""

import math
import re
from abc import ABC
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.cohort.values import category_of
from noctule.elm.calibration import calibrate, fit_calibration
from noctule.elm.preprocessing import Targets
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError, count, error_list
from noctule.foundation.types import Array, Row
from noctule.options import FoldOptions, OutputOptions
from noctule.tasks.cases.predictor import CasePredictor
from noctule.tasks.cases.task import CaseTask
from noctule.tasks.classification.evaluation import ClassEvaluation
from noctule.tasks.classification.report import shares_words, threshold_words
from noctule.tasks.prediction import Prediction
from noctule.tasks.targets import find_class
from noctule.validation.folds import Fold, patients_origin

NEGATIVE = re.compile(r"0|-|normal|healthy|controls?|benign|clear|well|none|(no|non|not)[ _-].*")


class ClassPredictor(CasePredictor):
    """With `sensitivity`, a scan is called positive from a threshold on its probability."""

    takes = ("explain", "sensitivity")
    task: Classification

    def __init__(
        self, task: Classification, state: State, options: OutputOptions, *, scored: bool
    ) -> None:
        super().__init__(task, state, options, scored=scored)
        wanted = options.sensitivity
        self.threshold = None if wanted is None else _threshold(task, state, wanted)

    @property
    def columns(self) -> list[str]:
        return [*super().columns, *(() if self.threshold is None else ["threshold"])]

    def notes(self, cases: Sequence[Case], rows: Sequence[Row]) -> Iterator[str]:
        yield from super().notes(cases, rows)
        classes, answered = self.task.classes, [row for row in rows if row["predicted"] != ""]
        if self.threshold is not None:
            yield f"{threshold_words(self.task.metadata['positive'], self.threshold)}."
        elif any(row[f"p_{row['predicted']}"] < row[f"p_{n}"] for row in answered for n in classes):
            shares = dict(zip(classes, self.calibrations[0]["shares"].tolist(), strict=True))
            yield shares_words(shares, self.task.focus)

    def _predict(self, case: Case, features: Features, arrays: dict[str, Array]) -> Prediction:
        if self.threshold is None:
            return super()._predict(case, features, arrays)
        positive = self.task.classes.index(self.task.metadata["positive"])
        is_called = round(float(arrays["probabilities"][positive]), 6) >= self.threshold
        arrays["predicted"] = np.array(positive if is_called else 1 - positive)
        prediction = super()._predict(case, features, arrays)
        return replace(prediction, cells={**prediction.cells, "threshold": self.threshold})


class LabelTask(CaseTask, ABC):
    """A task whose target is one of the `classes` in its metadata."""

    exported = ("probabilities", "predicted")

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the model's outputs."""
        return list(self.metadata["classes"])

    @property
    def focus(self) -> str | None:
        """The class that curves are drawn for. Two classes need only one, and more need all."""
        if (positive := self.metadata.get("positive")) or len(self.classes) != 2:
            return positive
        return min(self.classes[::-1], key=lambda name: bool(NEGATIVE.fullmatch(category_of(name))))

    def strata(self, values: Array) -> Array:
        return values[:, 0].astype(np.int64)

    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        labels = self.strata(values)
        if lacking := [
            f"without {fold.name!r}, no scan of {self.classes[label]!r} is left"
            for fold in plan
            for label in np.setdiff1d(labels, labels[fold.train])
        ]:
            heading = "Each class must remain in training. Split another way, or add patients:"
            raise error_list(heading, dict.fromkeys(lacking))

    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        counts = torch.bincount(
            torch.from_numpy(self.strata(training)), minlength=len(self.classes)
        )
        return fit_calibration(
            scores, self.strata(values), groups, (counts / len(training)).numpy()
        )

    @property
    def columns(self) -> list[str]:
        return ["predicted", *(f"p_{name}" for name in self.classes)]

    def cells(self, outputs: Mapping[str, Array]) -> Row:
        probabilities = (round(each, 6) for each in outputs["probabilities"].tolist())
        cells = [self.classes[int(outputs["predicted"])], *probabilities]
        return dict(zip(self.columns, cells, strict=True))

    def with_truth(self, values: Array, cells: Row) -> Row:
        return {"label": self.classes[int(values[0])], **cells}

    def describe(self, cohort: Cohort) -> Row:
        positive = self.metadata.get("positive")
        return {
            "classes": self.classes,
            "positive": positive,
            "focus": self.focus,
            **super().describe(cohort),
        }


class Classification(LabelTask):
    predictor_type = ClassPredictor
    evaluation_type = ClassEvaluation
    measure = "balanced_accuracy"
    method = (
        "Classes were weighted equally. Scores were calibrated on patients held out within "
        "training, and the predicted class is the most likely one if all were equally common."
    )
    fits_numbers = False

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        _require_enough_patients(cohort, options.random_folds or 2)
        return super().split(cohort, options)

    def with_positive(self, name: str | None) -> Self:
        positive = (
            self.metadata["positive"] if name is None else find_class(str(name), self.classes)
        )
        return replace(self, metadata={**self.metadata, "positive": positive})

    @property
    def width(self) -> int:
        return len(self.classes)

    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        return Targets.balanced(strata, groups, self.width, strata.device)

    def decode(self, scores: Tensor) -> Tensor:
        return scores[..., None, :]

    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        balanced, probabilities = calibrate(calibration, scores)
        return {
            "balanced": balanced,
            "probabilities": probabilities,
            "predicted": balanced.argmax(1),
            "shares": calibration["shares"].expand_as(balanced),
        }

    def explained(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs["predicted"])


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


def _threshold(task: Classification, state: State, sensitivity: float) -> float:
    """Return the probability from which out-of-fold scans reached this sensitivity."""
    classes, positive = task.classes, task.metadata["positive"]
    if not 0 < sensitivity < 1:
        raise InputError(
            f"--sensitivity is {sensitivity}. Give a share between 0 and 1, such as 0.95."
        )
    if len(classes) != 2:
        raise InputError(f"--sensitivity needs two classes, and the model has {len(classes)}.")
    if positive is None:
        raise InputError(f"--sensitivity needs --positive: {' or '.join(classes)}.")
    ordered = state[f"out_of_fold/{classes.index(positive)}"]
    # A new scan falls below the k-th lowest of n with a chance of k / (n + 1).
    rank = math.floor((1 - sensitivity) * (len(ordered) + 1) + 1e-9)
    if rank < 1:
        most = math.floor(1000 * len(ordered) / (len(ordered) + 1)) / 1000
        raise InputError(
            f"Training had {len(ordered)} {positive!r} scans, too few to promise a sensitivity of "
            f"{sensitivity}. Ask for at most {most}."
        )
    return round(float(ordered[rank - 1]), 6)


TASK = Classification
