"""The ELM regressors, with a hidden layer or a kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from noctule.elm.preprocessing import NumberTargets
from noctule.estimators.base import Machine, check_sample_weight, merge_samples
from noctule.estimators.machines import HiddenLayerMachine, KernelMachine
from noctule.foundation.types import Array


class BaseELMRegressor(MultiOutputMixin, RegressorMixin, Machine):  # type: ignore[misc]
    """Each output is standardised, so that all count equally when the ridge is chosen."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to y, (samples,) or (samples, outputs). Rows of one group are held out together."""
        floats = [np.float64, np.float32]
        X, y = validate_data(self, X, y, dtype=floats, order="C", multi_output=True, y_numeric=True)
        y, weights = y.astype(float), check_sample_weight(sample_weight, len(X))
        self.mean_ = np.average(y, axis=0, weights=weights)
        self.scale_ = np.sqrt(np.average((y - self.mean_) ** 2, axis=0, weights=weights))
        scaled = ((y - self.mean_) / np.where(self.scale_, self.scale_, 1)).reshape(len(y), -1)
        distinct, labels = np.unique(scaled, axis=0, return_inverse=True)
        features, centre, rows = merge_samples(X, labels, weights, groups, self._hardware().device)
        numbers = torch.from_numpy(distinct).to(features)[rows.labels]
        strata = torch.zeros_like(rows.labels)
        targets = NumberTargets(strata, rows.weights, rows.groups, numbers.shape[1], numbers)
        self._fit_samples((features, centre, targets))
        return self

    def predict(self, X: Any) -> Array:
        """Return the predictions, with as many axes as `y` had."""
        scores = self._score_rows(X).reshape(-1, *np.shape(self.mean_))
        return np.asarray(scores * self.scale_ + self.mean_)


@dataclass(eq=False, repr=False)
class ELMRegressor(BaseELMRegressor, HiddenLayerMachine):
    """An ELM for numbers. Its parameters are those of `ELMClassifier`, without `class_weight`."""


@dataclass(eq=False, repr=False)
class KernelELMRegressor(BaseELMRegressor, KernelMachine):
    """A kernel ELM for numbers, with `KernelELMClassifier`'s parameters but `class_weight`."""
