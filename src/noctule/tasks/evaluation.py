"""Summarising held-out predictions: overall, by fold, and by the columns of the sheet."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, islice
from typing import Any, ClassVar, Self

import numpy as np

from noctule.cohort.case import Case
from noctule.cohort.variables import read_variables
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Metrics
from noctule.tasks.prediction import Prediction
from noctule.validation.bootstrap import Estimate, bootstrap, paired_difference
from noctule.validation.kinds import OTHER_KIND

FLAGS = ("unfamiliar", OTHER_KIND)  # only a final model gives them
MAX_COLUMNS = 20  # that get subgroups, each of which is resampled


@dataclass(frozen=True, eq=False)
class HeldOutCase:
    """A case, with its prediction by a model that was not trained on its patient.

    Attributes:
        group: a number that it shares with the same patient's other cases, and with its copies.
        fold: the name of the part of the cohort that was held out.
        repeat: the repeat of the cross-validation from 1, or 0 if the final model predicted it.
    """

    case: Case
    group: int
    prediction: Prediction
    fold: str
    repeat: int


@dataclass(frozen=True, eq=False)
class Evaluation(ABC):
    """The metrics and figures of held-out cases, which are ordered by repeat and then by row."""

    task: Any
    held_out: Sequence[HeldOutCase]

    fold_metrics: ClassVar[tuple[str, ...]]
    # These entries of the summary name patients or files, so a model must not keep them.
    identifying: ClassVar[tuple[str, ...]] = ("folds", "by_column")

    @cached_property
    def first_repeat(self) -> list[HeldOutCase]:
        """Each case once."""
        return [each for each in self.held_out if each.repeat == self.held_out[0].repeat]

    @property
    def repeats(self) -> int:
        """How many times each case was predicted."""
        return len(self.held_out) // len(self.first_repeat)

    @property
    def separate_classes(self) -> int:
        """The number of unordered classes, of which some can be scored without the others."""
        return 0

    @property
    @abstractmethod
    def groups(self) -> Array:
        """The group of each row that `measure` weights."""

    @abstractmethod
    def measure(self, weights: Array) -> Mapping[str, Array]:
        """Compute each metric for each row of `weights`, which says how often each row counts."""

    @abstractmethod
    def estimates(self, seed: int) -> Row:
        """Return `count`, `patients`, and every metric with its interval."""

    @abstractmethod
    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        """Draw the curves and pictures of the report, by the title of their section."""

    def model_state(self) -> State:
        """Return any out-of-fold results that the final model should keep."""
        return {}

    def summary(self, seed: int) -> Row:
        """Return a scored part of metrics.json."""
        folds = sorted({(each.repeat, each.fold) for each in self.held_out}, key=_fold_order)
        variables = read_variables([each.case for each in self.first_repeat])
        by_column = {
            each.name: {name: self.among(r).estimates(seed) for name, r in each.subgroups.items()}
            for each in islice((v for v in variables if len(v.subgroups) > 1), MAX_COLUMNS)
        }
        by_fold = [self._fold_summary(*fold) for fold in folds]
        cells = [each.prediction.cells for each in self.held_out]
        flags = {k: sum(bool(each[k]) for each in cells) for k in FLAGS if k in cells[0]}
        return {**self.estimates(seed), **flags, "folds": by_fold, "by_column": by_column}

    def difference(
        self, other: Evaluation, key: str, folds: int | None, comparisons: int, seed: int
    ) -> Estimate:
        """Return a metric minus its value in another evaluation of the same cases and folds."""
        return paired_difference(
            lambda weights: self.measure(weights)[key],
            lambda weights: other.measure(weights)[key],
            self.groups,
            folds=folds,
            comparisons=comparisons,
            seed=seed,
        )

    def among(self, rows: Array) -> Self:
        """Keep the cases that are marked, in every repeat."""
        return replace(self, held_out=[*compress(self.held_out, np.tile(rows, self.repeats))])

    def weighted_estimates(self, weights: Array, seed: int) -> Row:
        """Return the `count` of cases with any weight, and the main metrics under the weights."""
        if not weights.any():
            return {"count": 0}
        part, own = self.among(weights > 0), weights[weights > 0]

        def measure(drawn: Array) -> dict[str, Array]:
            values = part.measure(drawn * own / own.mean())
            return {key: values[key] for key in values if values[key].ndim == 1}

        counts = {"count": len(own), "patients": len(np.unique(part.groups))}
        return {**counts, **bootstrap(measure, part.groups, seed)}

    def _fold_summary(self, repeat: int, name: str) -> Row:
        cases = [each for each in self.held_out if (each.repeat, each.fold) == (repeat, name)]
        values = replace(self, held_out=cases).measure(np.ones((1, len(cases))))
        metrics = {key: float(values[key][0]) for key in self.fold_metrics if key in values}
        return {"repeat": repeat, "fold": name, "count": len(cases), **metrics}


def _fold_order(fold: tuple[int, str]) -> tuple[int, str]:
    repeat, name = fold
    return repeat, name.zfill(20) if name.isdigit() else name
