"""Evaluating a classifier's held-out predictions."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch

from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Gallery, Metrics, Picture, jpeg
from noctule.tasks.cases.evaluation import HEAT_NOTE, MAX_PICTURES, CaseEvaluation
from noctule.tasks.classification.figures import curves
from noctule.tasks.classification.metrics import (
    ClassResults,
    add_calibration,
    measure_once,
    summarise,
)
from noctule.tasks.evaluation import Evaluation

LABEL_ERROR_BELOW = 0.05  # a label that the model finds this unlikely deserves a second look
SUSPECT_NOTE = (
    "The model gave these scans' labels a probability under 5%, so check them. metrics.json lists "
    "all {}. Removing them without an independent check would inflate the result."
)
CLASS_HEAT_NOTE = (
    f"{HEAT_NOTE} It shows evidence for the predicted class, so for a class that means "
    '"no finding" it says little.'
)


class ClassEvaluation(CaseEvaluation):
    fold_metrics: ClassVar[tuple[str, ...]] = ("accuracy", "balanced_accuracy")
    input_metrics: ClassVar[tuple[str, ...]] = ("balanced_accuracy", "auc")
    identifying = (*Evaluation.identifying, "likely_label_errors")

    @cached_property
    def results(self) -> ClassResults:
        """The predictions of all repeats, together with the truth."""
        labels = self.stacked("values")[0, :, 0].astype(int)
        return ClassResults(labels, self.groups, *map(self.stacked, ("predicted", "probabilities")))

    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        results = self.results
        predicted, probabilities = results.predicted[repeat], results.probabilities[repeat]
        return measure_once(results.labels, predicted, probabilities, weights)

    def estimates(self, seed: int) -> Row:
        return summarise(self.results, self.task.classes, seed)

    def summary(self, seed: int) -> Row:
        summary = super().summary(seed)
        add_calibration(summary, self.results)
        summary["per_patient"] = self._per_patient(seed)
        summary |= self._decision()
        suspects = (self.first_repeat[row] for row in self._likely_label_errors(summary))
        summary["likely_label_errors"] = [each.case.path for each in suspects]
        return summary

    def charts(self, summary: Metrics) -> Iterator[Block]:
        focus, classes = self.task.focus, self.task.classes
        shown = [(name, self.results, k) for k, name in enumerate(classes) if focus in (None, name)]
        return curves(shown, summary["per_class"])

    @property
    def separate_classes(self) -> int:
        return len(self.task.classes)

    def is_above_chance(self, summary: Metrics) -> bool:
        """Return whether the model is clearly better than guessing."""
        present = len(np.unique(self.results.labels))
        return bool((summary["balanced_accuracy"]["low"] or 0) > 1 / present)

    def _decision(self) -> Row:
        """Return any `threshold` that was set, or the `shares` that divide the probabilities."""
        if (threshold := self.held_out[0].prediction.cells.get("threshold")) is not None:
            return {"threshold": threshold}
        shares = self.stacked("shares").mean((0, 1)).tolist()
        is_largest = (self.results.predicted == self.results.probabilities.argmax(2)).all()
        return {} if is_largest else {"shares": dict(zip(self.task.classes, shares, strict=True))}

    def errors(self) -> Array:
        return np.asarray(self._confidence * (self.results.predicted[0] != self.results.labels))

    def caption(self, cells: Row) -> str:
        label, called = cells["label"], cells["predicted"]
        verdict = label if called == label else f"{label}, called {called}"
        return f"{verdict} ({cells[f'p_{called}']:.0%})"

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        suspects, is_right = self._likely_label_errors(summary), self.errors() == 0
        shown = suspects[:MAX_PICTURES]
        surest = np.argsort(-np.where(is_right, self._confidence, self.errors()), kind="stable")
        right, wrong = surest[is_right[surest]], surest[~is_right[surest]]
        examples = self._of_each_class(np.arange(len(surest)), spread=True)
        title = "Other confident mistakes" if len(suspects) else "Most confident mistakes"
        view = self.view(examples[-1])
        stages = {} if view is None else self.task.recipe.stages(view)
        pictures = [Picture(jpeg(image), name) for name, image in stages.items()]
        return {
            "Results": [*self.charts(summary)],
            "Mistakes": [
                *self.gallery("Likely label errors", shown, SUSPECT_NOTE.format(len(suspects))),
                *self.gallery(title, wrong[~np.isin(wrong, shown)][:MAX_PICTURES]),
            ],
            "Where the model looked": [
                *self.gallery(
                    "Right, and most confident",
                    self._of_each_class(right),
                    CLASS_HEAT_NOTE,
                    heat=True,
                ),
                *self.gallery("Wrong", wrong[: MAX_PICTURES // 2], heat=True),
            ],
            "Cohort": [
                *self.gallery("As the model sees them", examples),
                *([Gallery("Stages", pictures)] if pictures else []),
            ],
        }

    @cached_property
    def _confidence(self) -> Array:
        predicted = self.results.predicted[0]
        return np.asarray(self.results.probabilities[0][np.arange(len(predicted)), predicted])

    def _of_each_class(self, rows: Array, *, spread: bool = False) -> list[int]:
        """Choose a few patients of each class: the first ones, or fewer spread over all."""
        labels, chosen = self.results.labels, []
        each = max(1, MAX_PICTURES // len(self.task.classes) // (2 if spread else 1))
        for label in np.unique(labels[rows]):
            own = rows[labels[rows] == label]
            own = own[np.sort(np.unique(self.groups[own], return_index=True)[1])]
            chosen += own[:: max(1, len(own) // each) if spread else 1][:each].tolist()
        return chosen[: 2 * MAX_PICTURES]

    def model_state(self) -> State:
        """Keep each class's sorted probabilities, from which `predict` can set a threshold."""
        labels, probabilities = self.results.labels, self.results.probabilities[0]
        return {
            f"out_of_fold/{k}": torch.from_numpy(np.sort(probabilities[labels == k, k]))
            for k in range(probabilities.shape[1])
        }

    def _likely_label_errors(self, summary: Metrics) -> Array:
        """Return the rows that were wrong in every repeat and whose label is very unlikely."""
        results = self.results
        own = results.probabilities.mean(0)[np.arange(len(results.labels)), results.labels]
        wrong = (results.predicted != results.labels).all(0) & (own < LABEL_ERROR_BELOW)
        wrong &= self.is_above_chance(
            summary
        )  # or the model is likelier to be wrong than the label
        return np.asarray(np.flatnonzero(wrong)[own[wrong].argsort()])

    def _per_patient(self, seed: int) -> Row | None:
        """Score each patient's mean probabilities, if every patient is known and has one label."""
        results, names = self.results, [each.case.patient for each in self.first_repeat]
        _, first, patient = np.unique(names, return_index=True, return_inverse=True)
        if not all(names) or (results.labels != results.labels[first][patient]).any():
            return None

        def mean(values: Array) -> Array:
            sums = np.zeros((len(values), len(first), values.shape[2]))
            np.add.at(sums.swapaxes(0, 1), patient, values.swapaxes(0, 1))
            return np.asarray(sums / np.bincount(patient)[:, None])

        predicted = mean(self.stacked("balanced")).argmax(2)
        if (threshold := self._decision().get("threshold")) is not None:
            positive = self.task.classes.index(self.task.metadata["positive"])
            is_called = mean(results.probabilities)[..., positive].round(6) >= threshold
            predicted = np.where(is_called, positive, 1 - positive)
        merged = ClassResults(
            results.labels[first], results.groups[first], predicted, mean(results.probabilities)
        )
        return summarise(merged, self.task.classes, seed)
