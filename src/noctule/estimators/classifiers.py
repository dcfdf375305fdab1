"""The ELM classifiers, with a hidden layer or a kernel, each in a plain and a searched form."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from torch import Tensor

from noctule.elm.calibration import fit_gain
from noctule.elm.hidden_layer import (
    ELMSettings,
    search_layer,
)
from noctule.elm.kernels import Kernel, tune_kernel
from noctule.elm.preprocessing import Targets
from noctule.estimators.base import ForClasses, Machine, searcher_of
from noctule.estimators.machines import BaseKernelMachine, HiddenLayerMachine, KernelMachine
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware
from noctule.foundation.types import Array
from noctule.validation.splits import hold_out


class BaseELMClassifier(ClassifierMixin, ForClasses, Machine):  # type: ignore[misc]
    """`predict_proba` is a softmax whose temperature is fitted to the out-of-fold scores."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to X (samples, features). Rows of one group are always held out together."""
        samples = self._class_samples(X, y, sample_weight, groups, self._hardware().device)
        readout = self._fit_samples(samples)
        self.gain_ = fit_gain(readout.out_of_fold, samples[2].take(readout.rows))[0]
        return self

    def decision_function(self, X: Any) -> Array:
        """Return the log-odds, of shape (samples,) for two classes and else (samples, classes)."""
        logits = self._score_rows(X) * self.gain_
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities (samples, classes), in the order of `classes_`."""
        return np.asarray(softmax(self._score_rows(X) * self.gain_, axis=1))

    def predict(self, X: Any) -> Array:
        """Return the most probable class of each sample."""
        likeliest = self._score_rows(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


@dataclass(eq=False, repr=False)
class ELMClassifier(BaseELMClassifier, HiddenLayerMachine):
    """An extreme learning machine: a random hidden layer and a least-squares output layer.

    Args:
        activation: "sigmoid", "tanh" or "relu".
        ridge: "auto", a penalty, or 0 for the plain pseudo-inverse. `ridge_` is the value used.
    """


@dataclass(eq=False, repr=False)
class SwarmELMClassifier(ELMClassifier):
    """An ELM whose hidden weights and biases are searched in [-1, 1]. `search_` has the result.

    Args:
        optimizer: a name in `noctule.search.OPTIMIZERS`.
        fitness: whether the search minimises the "validation" or the "training" squared error.
        validation_share: the share of rows that is held out, by group, during the search only.
        precision: "float32", or "auto" to let a large search use bfloat16 or int8.
    """

    _: KW_ONLY
    optimizer: str = "gaussian-bat"
    population: int = 20
    max_evaluations: int = 400
    fitness: str = "validation"
    validation_share: float = 0.25
    precision: str = "auto"

    def _hidden_layer(
        self, features: Tensor, targets: Targets, elm: ELMSettings, hardware: Hardware, seed: int
    ) -> Tensor:
        if not 0 < self.validation_share <= 0.5:
            raise InputError(
                f"validation_share is {self.validation_share}; it must be in (0, 0.5]."
            )
        labels, groups = targets.labels.cpu().numpy(), targets.groups.cpu().numpy()
        validation = torch.from_numpy(hold_out(labels, groups, self.validation_share, seed))
        layer, self.search_ = search_layer(
            features, targets, elm, searcher_of(self, seed), validation, hardware
        )
        return layer


@dataclass(eq=False, repr=False)
class KernelELMClassifier(BaseELMClassifier, KernelMachine):
    """An ELM with a kernel in place of its hidden layer.

    Args:
        kernel: "linear", "polynomial", "rbf", "wavelet" or "wavelet-product".
        gamma: the factor on the mean squared difference of the standardised features.
        frequency: the frequency of the wavelet kernel's cosine.
        degree: the degree of the polynomial kernel.
        ridge: "auto" or a penalty. `ridge_` is the value used.
        max_centres: with more rows than this, a Nystrom approximation on this many rows is used.
    """


@dataclass(eq=False, repr=False)
class TunedKernelELMClassifier(BaseELMClassifier, BaseKernelMachine):
    """A kernel ELM whose ridge, width and frequency are searched. See `kernel_` and `search_`."""

    _: KW_ONLY
    optimizer: str = "bat"
    population: int = 10
    max_evaluations: int = 100

    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float]:
        start = Kernel(self.kernel, degree=self.degree)
        kernel, ridge, self.search_ = tune_kernel(features, targets, start, searcher_of(self, seed))
        return kernel, ridge
