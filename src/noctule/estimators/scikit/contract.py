"""What the classifiers share.

All standardise their input, take `sample_weight` and `groups` in `fit`, and choose their ridge by
exact leave-one-group-out error. `predict_proba` is a softmax whose temperature is fitted to those
held-out scores.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import Tensor

from noctule.elm.readout import CHUNK_ROWS, Readout
from noctule.elm.targets import Targets
from noctule.estimators.scikit.samples import prepare_samples, seed_of
from noctule.estimators.searching import Search, Searcher
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import State
from noctule.foundation.hardware import Hardware, choose_hardware

ClassWeight = Literal["balanced"] | Mapping[Any, float] | None
Ridge = Literal["auto"] | float


class Classifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    random_state: Any
    device: str
    classes_: Array

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X (samples, features). Rows of one group are always held out together."""
        hardware = choose_hardware(self.device, getattr(self, "precision", "auto"))
        features, self.origin_, targets = prepare_samples(
            self, X, y, sample_weight, groups, hardware.device
        )
        state, readout = self._fit(features, targets, hardware, seed_of(self.random_state))
        self.gain_ = targets.take(readout.rows).best_gain(readout.held_out)[0]
        self.state_ = {name: array.cpu().numpy() for name, array in state.items()}
        return self

    def decision_function(self, X: Any) -> Array:
        """Log-odds: (samples,) for two classes, else (samples, classes)."""
        logits = self._logits(X)
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Array:
        """(samples, classes), in the order of `classes_`."""
        return np.asarray(softmax(self._logits(X), axis=1))

    def predict(self, X: Any) -> Array:
        """(samples,), the likeliest class."""
        likeliest = self._logits(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _logits(self, X: Any) -> Array:
        check_is_fitted(self, "state_")
        X = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        state = {name: torch.tensor(array) for name, array in self.state_.items()}
        chunks = (
            X[start : start + CHUNK_ROWS] - self.origin_ for start in range(0, len(X), CHUNK_ROWS)
        )
        scores = [self._scores(state, torch.from_numpy(c).to(state["mean"].dtype)) for c in chunks]
        return np.asarray(self.gain_ * torch.cat(scores).double().numpy())

    @abstractmethod
    def _fit(
        self, features: Tensor, targets: Targets, hardware: Hardware, seed: int
    ) -> tuple[State, Readout]:
        """The state, and the output layer with its held-out scores."""

    @abstractmethod
    def _scores(self, state: State, features: Tensor) -> Tensor: ...


def searcher_of(estimator: Any, seed: int) -> Searcher:
    """The search that an estimator's parameters describe."""
    search = Search.of(
        optimizer=estimator.optimizer,
        population=estimator.population,
        evaluations=estimator.max_evaluations,
    )
    return Searcher(search, seed)
