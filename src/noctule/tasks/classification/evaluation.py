"""Evaluating a classifier's held-out predictions."""

from functools import cached_property

import numpy as np
import torch

from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Metrics
from noctule.tasks.classification.figures import ClassPictures, curves
from noctule.tasks.classification.metrics import ClassResults, measure, summarise
from noctule.tasks.evaluation import Evaluation

LABEL_ERROR_BELOW = 0.05  # a label that the model finds this unlikely deserves a second look


class ClassEvaluation(Evaluation):
    """Metrics are computed in each repeat and then averaged, so each case is one row."""

    fold_metrics = ("accuracy", "balanced_accuracy")
    identifying = (*Evaluation.identifying, "likely_label_errors")

    @cached_property
    def groups(self) -> Array:
        return np.array([each.group for each in self.first_repeat])

    @cached_property
    def results(self) -> ClassResults:
        """The predictions of all repeats, together with the truth."""
        predicted, probabilities = (
            self._stacked("balanced").argmax(2),
            self._stacked("probabilities"),
        )
        return ClassResults(self._stacked("label")[0], self.groups, predicted, probabilities)

    def measure(self, weights: Array) -> dict[str, Array]:
        return measure(self.results, weights)

    def estimates(self, seed: int) -> Row:
        return summarise(self.results, self.task.classes, seed)

    def summary(self, seed: int) -> Row:
        summary = super().summary(seed)
        summary["per_patient"] = self._per_patient(seed)
        suspects = (self.first_repeat[row] for row in self._likely_label_errors())
        summary["likely_label_errors"] = [each.case.path for each in suspects]
        if "unfamiliar" in self.held_out[0].prediction.cells:
            summary["unfamiliar"] = sum(e.prediction.cells["unfamiliar"] for e in self.held_out)
        return summary

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        task = self.task
        pictures = ClassPictures(self.first_repeat, self.results, task.classes, task.loader())
        return {
            "Results": [*curves(self.results, task.classes, task.metadata["positive"])],
            "Mistakes": [*pictures.mistakes(self._likely_label_errors())],
            "Where the model looked": [*pictures.heat_maps()],
            "Cohort": [*pictures.examples(task.recipe)],
        }

    def model_state(self) -> State:
        """Keep each class's sorted probabilities, from which `predict` can set a threshold."""
        labels, probabilities = self.results.labels, self.results.probabilities[0]
        return {
            f"out_of_fold/{k}": torch.from_numpy(np.sort(probabilities[labels == k, k]))
            for k in range(probabilities.shape[1])
        }

    def _stacked(self, name: str) -> Array:
        """Return one array of all predictions as (repeats, rows, ...)."""
        values = np.array([each.prediction.arrays[name] for each in self.held_out])
        return values.reshape(self.repeats, -1, *values.shape[1:])

    def _likely_label_errors(self) -> Array:
        """Return the rows that were wrong in every repeat and whose label is very unlikely."""
        results = self.results
        own = results.probabilities.mean(0)[np.arange(len(results.labels)), results.labels]
        wrong = (results.predicted != results.labels).all(0) & (own < LABEL_ERROR_BELOW)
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

        predicted = mean(self._stacked("balanced")).argmax(2)
        merged = ClassResults(
            results.labels[first], results.groups[first], predicted, mean(results.probabilities)
        )
        return summarise(merged, self.task.classes, seed)
