"""The ELM classifiers, with a hidden layer or a kernel, each in a plain and a searched form."""

from typing import Any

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
from noctule.estimators.base import BaseELMClassifier, ClassWeight, Ridge, searcher_of
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware
from noctule.validation.splits import hold_out


class ELMClassifier(BaseELMClassifier):
    """An extreme learning machine: a random hidden layer and a least-squares output layer.

    Args:
        activation: "sigmoid", "tanh" or "relu".
        ridge: "auto", a penalty, or 0 for the plain pseudo-inverse. `ridge_` is the value used.
        class_weight: None, "balanced", or a weight for each class.
        device: where `fit` runs: "auto", "cpu", "cuda" or "mps".
    """

    def __init__(
        self,
        hidden_nodes: int = 500,
        *,
        activation: str = "sigmoid",
        ridge: Ridge = "auto",
        class_weight: ClassWeight = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.hidden_nodes = hidden_nodes
        self.activation = activation
        self.ridge = ridge
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state

    def _fit(
        self, features: Tensor, targets: Targets, hardware: Hardware, seed: int
    ) -> tuple[State, Readout]:
        given = {k: v for k, v in self.get_params().items() if k in ELMSettings.model_fields}
        settings = ELMSettings.of(**{"fitness": "validation", **given})
        layer = self._hidden_layer(features, targets, settings, hardware, seed)
        fitted = fit_elm(features, targets, settings, layer)
        self.ridge_ = fitted.readout.ridge
        return fitted.state, fitted.readout

    def _hidden_layer(
        self,
        features: Tensor,
        targets: Targets,
        settings: ELMSettings,
        hardware: Hardware,
        seed: int,
    ) -> Tensor:
        return random_layer(features.shape[1], settings.hidden_nodes, seed)

    def _scores(self, state: State, features: Tensor) -> Tensor:
        return elm_scores(state, features, self.activation)


class SwarmELMClassifier(ELMClassifier):
    """An ELM whose hidden weights and biases are searched in [-1, 1]. `search_` has the result.

    Args:
        optimizer: a name in `noctule.search.OPTIMIZERS`.
        fitness: whether the search minimises the "validation" or the "training" squared error.
        validation_share: the share of rows that is held out, by group, during the search only.
        precision: "float32", or "auto" to let the search use bfloat16 where the hardware has it.
    """

    def __init__(
        self,
        hidden_nodes: int = 500,
        *,
        optimizer: str = "gaussian-bat",
        population: int = 20,
        max_evaluations: int = 400,
        fitness: str = "validation",
        validation_share: float = 0.25,
        activation: str = "sigmoid",
        ridge: Ridge = "auto",
        class_weight: ClassWeight = None,
        device: str = "auto",
        precision: str = "auto",
        random_state: Any = 0,
    ) -> None:
        super().__init__(
            hidden_nodes,
            activation=activation,
            ridge=ridge,
            class_weight=class_weight,
            device=device,
            random_state=random_state,
        )
        self.optimizer = optimizer
        self.population = population
        self.max_evaluations = max_evaluations
        self.fitness = fitness
        self.validation_share = validation_share
        self.precision = precision

    def _hidden_layer(
        self,
        features: Tensor,
        targets: Targets,
        settings: ELMSettings,
        hardware: Hardware,
        seed: int,
    ) -> Tensor:
        if not 0 < self.validation_share <= 0.5:
            raise InputError(
                f"validation_share is {self.validation_share}; it must be in (0, 0.5]."
            )
        labels, groups = targets.labels.cpu().numpy(), targets.groups.cpu().numpy()
        validation = torch.from_numpy(hold_out(labels, groups, self.validation_share, seed))
        layer, self.search_ = search_layer(
            features, targets, settings, searcher_of(self, seed), validation, hardware
        )
        return layer


class KernelELMClassifier(BaseELMClassifier):
    """An ELM with a kernel in place of its hidden layer.

    Args:
        kernel: "linear", "polynomial", "rbf", "wavelet" or "wavelet-product".
        gamma: the factor on the mean squared difference of the standardised features.
        frequency: the frequency of the wavelet kernel's cosine.
        degree: the degree of the polynomial kernel.
        ridge: "auto" or a penalty. `ridge_` is the value used.
        max_centres: with more rows than this, a Nystrom approximation on this many rows is used.
    """

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        gamma: float = 0.5,
        frequency: float = 0.5,
        degree: int = 3,
        ridge: Ridge = "auto",
        max_centres: int = 2000,
        class_weight: ClassWeight = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.gamma = gamma
        self.frequency = frequency
        self.degree = degree
        self.ridge = ridge
        self.max_centres = max_centres
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state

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

    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float | None]:
        ridge = RidgeSettings.of(ridge=self.ridge).fixed_ridge
        return Kernel(self.kernel, self.gamma, self.frequency, self.degree), ridge

    def _scores(self, state: State, features: Tensor) -> Tensor:
        return self.kernel_(standardise(state, features), state["centres"]) @ state["output"]


class TunedKernelELMClassifier(KernelELMClassifier):
    """A kernel ELM whose ridge, width and frequency are searched. See `kernel_` and `search_`."""

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        optimizer: str = "bat",
        population: int = 10,
        max_evaluations: int = 100,
        degree: int = 3,
        max_centres: int = 2000,
        class_weight: ClassWeight = None,
        device: str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.optimizer = optimizer
        self.population = population
        self.max_evaluations = max_evaluations
        self.degree = degree
        self.max_centres = max_centres
        self.class_weight = class_weight
        self.device = device
        self.random_state = random_state

    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float]:
        start = Kernel(self.kernel, degree=self.degree)
        kernel, ridge, self.search_ = tune_kernel(features, targets, start, searcher_of(self, seed))
        return kernel, ridge
