"""A classifier's held-out predictions, summarised: overall, by patient, fold and column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.foundation.types import Array, Row
from noctule.studies.classifier import Predictions
from noctule.studies.metrics import Scored, measure, summarise
from noctule.studies.study import subgroups
from noctule.validation.folds import FINAL, Fold


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The folds of the cross-validation or of the test. `labels` are the whole cohort's."""

    cohort: Cohort
    classes: Sequence[str]
    labels: Array
    folds: Sequence[tuple[Fold, Predictions]]

    @cached_property
    def rows(self) -> Array:
        """The cohort's rows that were scored, in order."""
        return np.unique(np.concatenate([fold.held for fold, _ in self.folds]))

    @cached_property
    def cases(self) -> list[Case]:
        """The cases of `rows`."""
        return [self.cohort.cases[row] for row in self.rows]

    @cached_property
    def repeats(self) -> list[Predictions]:
        """Each repeat's predictions of `rows`."""

        def of(repeat: int) -> Predictions:
            folds = [(fold.held, each) for fold, each in self.folds if fold.repeat == repeat]
            order = torch.from_numpy(np.concatenate([rows for rows, _ in folds]).argsort())
            joined = Predictions.joined([each for _, each in folds])
            return Predictions(**{name: array[order] for name, array in vars(joined).items()})

        return [of(repeat) for repeat in sorted({fold.repeat for fold, _ in self.folds})]

    @cached_property
    def scored(self) -> Scored:
        """All repeats beside the truth."""
        return self._scored(self.rows, self.repeats)

    def likely_label_errors(self) -> Array:
        """Places in `rows` whose own label was given under 5%, the least likely first."""
        scored = self.scored
        own = scored.probabilities.mean(0)[np.arange(len(scored.labels)), scored.labels]
        wrong = (scored.predicted != scored.labels).all(0) & (own < 0.05)
        return np.asarray(np.flatnonzero(wrong)[own[wrong].argsort()])

    def summary(self, seed: int) -> Row:
        """A section of metrics.json."""

        def of_part(places: list[int]) -> Row:
            return summarise(self.scored.take(np.array(places)), self.classes, seed)

        section = summarise(self.scored, self.classes, seed)
        section["per_patient"] = self._per_patient(seed)
        section["folds"] = [self._of_fold(*each) for each in self.folds]
        section["by_column"] = {
            column: {value: of_part(places) for value, places in values.items()}
            for column, values in subgroups(self.cases)
        }
        section["likely_label_errors"] = [self.cases[at].path for at in self.likely_label_errors()]
        if all(fold.repeat == FINAL for fold, _ in self.folds):
            section["unfamiliar"] = int((self.repeats[0].novelty > 1).sum())
        return section

    def _scored(self, rows: Array, repeats: list[Predictions]) -> Scored:
        predicted = np.stack([each.balanced.argmax(1).numpy() for each in repeats])
        probabilities = np.stack([each.probabilities.numpy() for each in repeats])
        return Scored(self.labels[rows], self.cohort.groups[rows], predicted, probabilities)

    def _of_fold(self, fold: Fold, predictions: Predictions) -> Row:
        values = measure(self._scored(fold.held, [predictions]), np.ones((1, len(fold.held))))
        figures = {name: float(values[name][0]) for name in ("accuracy", "balanced_accuracy")}
        return {"repeat": fold.repeat, "fold": fold.name, "count": len(fold.held), **figures}

    def _per_patient(self, seed: int) -> Row | None:
        """Metrics of each patient's mean probabilities, if all are known and have one label."""
        scored, names = self.scored, [case.patient for case in self.cases]
        _, first, patient = np.unique(names, return_index=True, return_inverse=True)
        if not all(names) or (scored.labels != scored.labels[first][patient]).any():
            return None

        def mean(values: Array) -> Array:
            sums = np.zeros((len(values), len(first), values.shape[2]))
            np.add.at(sums.swapaxes(0, 1), patient, values.swapaxes(0, 1))
            return np.asarray(sums / np.bincount(patient)[:, None])

        predicted = mean(np.stack([each.balanced.numpy() for each in self.repeats])).argmax(2)
        merged = Scored(
            scored.labels[first], scored.groups[first], predicted, mean(scored.probabilities)
        )
        return summarise(merged, self.classes, seed)
