"""Summarising held-out predictions: overall, by fold, and by the columns of the sheet."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from noctule.cohort.case import Case, heading_key, unify_spelling
from noctule.cohort.patients.columns import is_patient_column
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Metrics
from noctule.tasks.prediction import Prediction
from noctule.validation.bootstrap import Estimate, paired_difference

MAX_SUBGROUPS = 12  # a column with more values is an id or a measurement, not a subgroup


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
        by_column = {
            column: {value: self._of(ids).estimates(seed) for value, ids in members.items()}
            for column, members in _subgroups([each.case for each in self.first_repeat])
        }
        by_fold = [self._fold_summary(*fold) for fold in folds]
        return {**self.estimates(seed), "folds": by_fold, "by_column": by_column}

    def difference(
        self, other: "Evaluation", key: str, folds: int | None, comparisons: int, seed: int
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

    def _of(self, ids: set[str]) -> Self:
        return replace(self, held_out=[each for each in self.held_out if each.case.id in ids])

    def _fold_summary(self, repeat: int, name: str) -> Row:
        cases = [each for each in self.held_out if (each.repeat, each.fold) == (repeat, name)]
        values = replace(self, held_out=cases).measure(np.ones((1, len(cases))))
        metrics = {key: float(values[key][0]) for key in self.fold_metrics}
        return {"repeat": repeat, "fold": name, "count": len(cases), **metrics}


def _fold_order(fold: tuple[int, str]) -> tuple[int, str]:
    repeat, name = fold
    return repeat, name.zfill(20) if name.isdigit() else name


def _subgroups(cases: Sequence[Case]) -> Iterator[tuple[str, dict[str, set[str]]]]:
    """Yield each column that has only a few values, with the ids of each value's cases."""
    for column in cases[0].columns:
        if is_patient_column(cases, column) or heading_key(column) == "split":
            continue
        members = defaultdict(set)
        for case, cell in zip(
            cases, unify_spelling([c.columns[column] for c in cases]), strict=True
        ):
            members[cell].add(case.id)
        if 1 < len(members) <= min(MAX_SUBGROUPS, len(cases) / 2):
            yield column, {value or "(blank)": members[value] for value in sorted(members)}
