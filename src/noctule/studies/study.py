"""What the workflows need of a classification or a lesion study."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import Case, heading_key, one_spelling
from noctule.cohort.cohort import Cohort
from noctule.cohort.patients.columns import is_identifier
from noctule.features.cache import FeatureCache
from noctule.features.store import FeatureStore
from noctule.foundation.checkpoint import Checkpoint
from noctule.foundation.progress import Progress
from noctule.foundation.types import Array, Item, Row
from noctule.networks.runtime import Runtime
from noctule.scans.reading import UnreadableError
from noctule.studies.loop import Report
from noctule.validation.folds import FINAL, Fold

MOST_SUBGROUPS = 12


@dataclass(frozen=True, eq=False)
class Headline:
    """The figure by which recipes are compared.

    `measure` maps (weightings, rows), how often each scored row counts, to (weightings,).
    """

    key: str
    title: str
    groups: Array
    measure: Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Outcome:
    """What a study found.

    Attributes:
        metrics: JSON values; `cross_validation` and `test` where such rows were scored.
        tables: the rows of each CSV file, by its name. `columns` gives each one's headings.
        files: further files to write, by relative path.
        learnt: what the model keeps from the folds, besides the final fit.
        evidence: what the report draws its curves and pictures from.
    """

    metrics: dict[str, Any]
    tables: Mapping[str, list[Row]]
    columns: Mapping[str, list[str]]
    learnt: Checkpoint
    evidence: Any
    headline: Headline
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Answer:
    """What a model says of one new scan: rows by table name, and files by relative path."""

    tables: Mapping[str, list[Row]]
    files: Mapping[str, bytes] = field(default_factory=dict)


class Study(ABC):
    """Call `describe`, then `fit` or `apply` for each fold, then `conclude`."""

    cohort: Cohort
    runtime: Runtime

    @abstractmethod
    def strata(self, folds: int | None) -> Array:
        """What the folds must spread evenly. Stops if the cohort is too small for `folds`."""

    @abstractmethod
    def require_trainable(self, plan: list[Fold]) -> None:
        """Stop if some fold has nothing to learn from."""

    @abstractmethod
    def describe(self, cache: FeatureCache | None, store: FeatureStore, progress: Progress) -> None:
        """Compute each scan's label-free features."""

    @abstractmethod
    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Checkpoint:
        """Learn from `fold.train`, and predict `fold.held`. The final fold keeps its `model`."""

    @abstractmethod
    def apply(self, model: Checkpoint, rows: Array) -> Checkpoint:
        """Predict these rows with a saved model, in the form that `fit` returns."""

    @abstractmethod
    def conclude(self, plan: Sequence[Fold], results: Sequence[Checkpoint], seed: int) -> Outcome:
        """Metrics and tables of the held-out rows."""

    def patients(self, fold: Fold) -> Tensor:
        """The training rows' groups, renumbered so that nothing of the other rows shows through."""
        return torch.from_numpy(np.unique(self.cohort.groups[fold.train], return_inverse=True)[1])

    def expected_seconds(self, fold: Fold) -> float | None:
        """For a slow recipe: about how long one fit will take."""
        return None

    @abstractmethod
    def workers(self) -> int:
        """How many folds may run at once."""


class Predictor(ABC):
    """A saved model, ready for new scans here or on a cluster's workers.

    `columns` gives the headings of each table.
    """

    columns: Mapping[str, list[str]]

    @abstractmethod
    def answers(self, cases: Sequence[Case], runtime: Runtime) -> Iterator[Answer]:
        """One for each case, in order and in constant memory. A failure gives an `error` cell."""


def identify(case: Case, fold: Fold | None = None) -> Row:
    """The first cells of a row."""
    row = {"path": case.path, "patient": case.patient}
    return row if fold is None else {**row, "fold": fold.name, "repeat": fold.repeat or 1}


def failure(case: Case, error: UnreadableError) -> Answer:
    """The row of a scan that could not be read."""
    return Answer({"predictions.csv": [{**identify(case), "error": error.reason}]})


def required(results: Iterator[Item | UnreadableError]) -> Iterator[Item]:
    """Pass results on; a scan that has become unreadable since the audit stops the run."""
    for result in results:
        if isinstance(result, UnreadableError):
            raise result
        yield result


def sections(
    plan: Sequence[Fold], results: Sequence[Checkpoint]
) -> dict[str, list[tuple[Fold, Checkpoint]]]:
    """The folds that scored something, as `cross_validation` and `test`."""
    scored = [(fold, result) for fold, result in zip(plan, results, strict=True) if len(fold.held)]
    found = {
        "cross_validation": [(fold, result) for fold, result in scored if fold.repeat != FINAL],
        "test": [(fold, result) for fold, result in scored if fold.repeat == FINAL],
    }
    return {name: folds for name, folds in found.items() if folds}


def subgroups(cases: Sequence[Case]) -> Iterator[tuple[str, dict[str, list[int]]]]:
    """Each sheet column that has a few values, with the positions of each value's cases."""
    for column in cases[0].columns:
        cells = one_spelling([case.columns[column] for case in cases])
        values = sorted(set(cells))
        is_patient = is_identifier(column) or cells == [case.patient for case in cases]
        if is_patient or heading_key(column) == "split":
            continue
        if 1 < len(values) <= min(MOST_SUBGROUPS, len(cases) / 2):
            places = {v: [at for at, cell in enumerate(cells) if cell == v] for v in values}
            yield column, {value or "(blank)": rows for value, rows in places.items()}


def output_name(number: int, case: Case) -> str:
    """A file name for a case that is unique and safe, and still recognisable."""
    stem = Path(case.posix_path).name.split(".")[0]
    return f"{number + 1:04}-" + "".join(c if c.isalnum() or c == "-" else "_" for c in stem)[:60]
