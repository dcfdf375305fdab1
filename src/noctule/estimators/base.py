"""The estimators' base classes, and the conversion of scikit-learn's arguments to tensors.

All estimators standardise their input, take `sample_weight` and `groups` in `fit`, and choose
their ridge by exact leave-one-group-out error.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.base import BaseEstimator
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data
from torch import Tensor

from noctule.elm.preprocessing import Targets
from noctule.elm.readout import CHUNK_ROWS, Readout
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware, choose_hardware
from noctule.foundation.types import Array
from noctule.search.searcher import Searcher, SearchSettings

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
Ridge = Literal["auto"] | float
Samples = tuple[Tensor, Array, Targets]
"""Centred features, their centre, and the targets."""

SMALL_INPUT = 200_000  # with fewer values than this, float64 takes almost no extra time


# Dataclasses give each estimator the plain `__init__` that scikit-learn reads its parameters from.
@dataclass(eq=False, repr=False, kw_only=True)
class BaseELM(BaseEstimator):  # type: ignore[misc]
    """The parameters that every estimator has.

    Args:
        device: where `fit` runs: "auto", "cpu", "cuda" or "mps".
    """

    device: str = "auto"
    random_state: Any = 0


@dataclass(eq=False, repr=False, kw_only=True)
class ForClasses(BaseELM):
    """An estimator that is fitted to classes.

    Args:
        class_weight: None, "balanced", or a weight for each class.
    """

    class_weight: ClassWeight = None

    def _class_samples(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, device: torch.device
    ) -> Samples:
        """Validate the input, and set `classes_`."""
        X, y = validate_data(self, X, y, dtype=[np.float64, np.float32], order="C")
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError(f"y holds 1 class, {self.classes_[0]!r}; at least two are needed.")
        weights = check_sample_weight(sample_weight, len(X))
        if self.class_weight is not None:
            used = weights > 0
            present = np.unique(y[used])
            by_class = compute_class_weight(
                self.class_weight, classes=present, y=y[used], sample_weight=weights[used]
            )
            weights = weights * by_class[np.searchsorted(present, y).clip(max=len(present) - 1)]
        return merge_samples(X, labels, weights, groups, device)


class Machine(BaseELM, ABC):
    """An ELM, whatever its targets are. A subclass gives it a hidden layer or a kernel."""

    def _hardware(self) -> Hardware:
        return choose_hardware(self.device, getattr(self, "precision", "auto"))

    def _fit_samples(self, samples: Samples) -> Readout:
        features, self.origin_, targets = samples
        state, readout = self._fit(features, targets, self._hardware(), seed_of(self.random_state))
        self.state_ = {name: array.cpu().numpy() for name, array in state.items()}
        return readout

    def _score_rows(self, X: Any) -> Array:
        check_is_fitted(self, "state_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        state = {name: torch.tensor(array) for name, array in self.state_.items()}
        chunks = (
            X[start : start + CHUNK_ROWS] - self.origin_ for start in range(0, len(X), CHUNK_ROWS)
        )
        scores = [self._scores(state, torch.from_numpy(c).to(state["mean"].dtype)) for c in chunks]
        return torch.cat(scores).double().numpy()

    @abstractmethod
    def _fit(
        self, features: Tensor, targets: Targets, hardware: Hardware, seed: int
    ) -> tuple[State, Readout]:
        """Return the fitted state, and the output layer with its out-of-fold scores."""

    @abstractmethod
    def _scores(self, state: State, features: Tensor) -> Tensor: ...


def searcher_of(estimator: Any, seed: int) -> Searcher:
    """Build the search that an estimator's parameters describe."""
    search = SearchSettings.of(
        optimizer=estimator.optimizer,
        population=estimator.population,
        evaluations=estimator.max_evaluations,
    )
    return Searcher(search, seed)


def seed_of(random_state: Any) -> int:
    """Draw an integer seed from None, an integer or a `RandomState`."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def merge_samples(
    X: Array, labels: Array, weights: Array, groups: Any, device: torch.device
) -> Samples:
    """Convert validated input to tensors. `labels` number the different targets from 0.

    Duplicate rows are merged and their weights summed. Otherwise a left-out row would be predicted
    from its own copy, and the chosen ridge would be too small.
    """
    row_ids, classes = _row_ids(X), int(labels.max()) + 1
    group_ids = row_ids if groups is None else _merge_groups(row_ids, groups)
    used = np.flatnonzero(weights > 0)
    keys = row_ids[used] * classes + labels[used]
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    rows = used[first]
    # Centre before rounding to float32, which would lose small differences between large values.
    centre = X[rows[0]].astype(np.float64)
    dtype = torch.float64 if X.size < SMALL_INPUT and device.type == "cpu" else torch.float32
    features = torch.from_numpy(X[rows]).sub_(torch.from_numpy(X[rows[0]].copy())).to(device, dtype)
    targets = Targets(
        torch.from_numpy(labels[rows]).to(device),
        torch.from_numpy(np.bincount(merged, weights[used])).to(device, dtype),
        torch.from_numpy(np.unique(group_ids[rows], return_inverse=True)[1]).to(device),
        classes,
    )
    return features, centre, targets


def check_sample_weight(sample_weight: Any, count: int) -> Array:
    """Return the weights as an array, or raise InputError."""
    if sample_weight is None:
        return np.ones(count)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}; it must be ({count},).")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must not be negative, and not all weights may be zero.")
    return weights


def _row_ids(X: Array) -> Array:
    """Return an id for each row. Identical rows share one, whatever the order of the rows."""
    words = X.view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.asarray(np.unique(np.einsum("ij,j->i", words, factors), return_inverse=True)[1])


def _merge_groups(row_ids: Array, groups: Any) -> Array:
    """Return a group id for each row, merging the groups that contain an identical row."""
    check_consistent_length(row_ids, groups)
    group_nodes = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1] + len(row_ids)
    graph = coo_array(
        (np.ones(len(row_ids)), (row_ids, group_nodes)), shape=(2 * len(row_ids),) * 2
    )
    return np.asarray(connected_components(graph, directed=False)[1][row_ids])
