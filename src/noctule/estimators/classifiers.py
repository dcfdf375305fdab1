"""The ELM classifiers, with a hidden layer or a kernel, each in a plain and a searched form."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from noctule.elm.hidden_layer import (
    ELMSettings,
    RidgeSettings,
    elm_scores,
    fit_elm,
    random_layer,
    search_layer,
)
from noctule.elm.kernels import Kernel, fit_kernel_elm, tune_kernel
from noctule.elm.preprocessing import Targets, fit_scaling, standardise
from noctule.elm.readout import Readout
from noctule.estimators.base import BaseELMClassifier, Ridge, searcher_of
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware
from noctule.validation.splits import hold_out


@dataclass(eq=False, repr=False)
class ELMClassifier(BaseELMClassifier):
    """An extreme learning machine: a random hidden layer and a least-squares output layer.

    Args:
        activation: "sigmoid", "tanh" or "relu".
        ridge: "auto", a penalty, or 0 for the plain pseudo-inverse. `ridge_` is the value used.
    """

    hidden_nodes: int = 500
    _: KW_ONLY
    activation: str = "sigmoid"
    ridge: Ridge = "auto"

    def _fit(
        self, features: Tensor, targets: Targets, hardware: Hardware, seed: int
    ) -> tuple[State, Readout]:
        given = {k: v for k, v in self.get_params().items() if k in ELMSettings.model_fields}
        settings = ELMSettings.of(**{"fitness": "validation", **given})
        layer = self._hidden_layer(features, targets, settings, hardware, seed)
        state, readout = fit_elm(features, targets, settings, layer)
        self.ridge_ = readout.ridge
        return state, readout

    def _hidden_layer(
        self, features: Tensor, targets: Targets, elm: ELMSettings, hardware: Hardware, seed: int
    ) -> Tensor:
        return random_layer(features.shape[1], elm.hidden_nodes, seed)

    def _scores(self, state: State, features: Tensor) -> Tensor:
        return elm_scores(state, features, self.activation)


@dataclass(eq=False, repr=False)
class SwarmELMClassifier(ELMClassifier):
    """An ELM whose hidden weights and biases are searched in [-1, 1]. `search_` has the result.

    Args:
        optimizer: a name in `noctule.search.OPTIMIZERS`.
        fitness: whether the search minimises the "validation" or the "training" squared error.
        validation_share: the share of rows that is held out, by group, during the search only.
        precision: "float32", or "auto" to let the search use bfloat16 where the hardware has it.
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
class BaseKernelELMClassifier(BaseELMClassifier):
    kernel: str = "rbf"
    _: KW_ONLY
    degree: int = 3
    max_centres: int = 2000

    def _fit(
        self, features: Tensor, targets: Targets, hardware: Hardware, seed: int
    ) -> tuple[State, Readout]:
        if self.max_centres < 1:
            raise InputError(f"max_centres is {self.max_centres}; it must be 1 or more.")
        scaling = fit_scaling(features, targets.weights)
        features = standardise(scaling, features)
        self.kernel_, ridge = self._kernel_and_ridge(features, targets, seed)
        centres, readout = fit_kernel_elm(
            features, targets, self.kernel_, ridge, self.max_centres, seed
        )
        self.ridge_ = readout.ridge
        return {**scaling, "centres": centres, "output": readout.weights}, readout

    def _scores(self, state: State, features: Tensor) -> Tensor:
        return self.kernel_(standardise(state, features), state["centres"]) @ state["output"]

    @abstractmethod
    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float | None]: ...


@dataclass(eq=False, repr=False)
class KernelELMClassifier(BaseKernelELMClassifier):
    """An ELM with a kernel in place of its hidden layer.

    Args:
        kernel: "linear", "polynomial", "rbf", "wavelet" or "wavelet-product".
        gamma: the factor on the mean squared difference of the standardised features.
        frequency: the frequency of the wavelet kernel's cosine.
        degree: the degree of the polynomial kernel.
        ridge: "auto" or a penalty. `ridge_` is the value used.
        max_centres: with more rows than this, a Nystrom approximation on this many rows is used.
    """

    _: KW_ONLY
    gamma: float = 0.5
    frequency: float = 0.5
    ridge: Ridge = "auto"

    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float | None]:
        ridge = RidgeSettings.of(ridge=self.ridge).fixed_ridge
        return Kernel(self.kernel, self.gamma, self.frequency, self.degree), ridge


@dataclass(eq=False, repr=False)
class TunedKernelELMClassifier(BaseKernelELMClassifier):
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
