"""Classifiers with a kernel."""

from typing import Any

from torch import Tensor

from noctule.elm.kernels import Kernel
from noctule.elm.readout import Readout
from noctule.elm.scaling import fit_scaling, standardise
from noctule.elm.targets import Targets
from noctule.estimators.kernel import fit_kernel_elm, tune_kernel
from noctule.estimators.scikit.contract import Classifier, ClassWeight, Ridge, searcher_of
from noctule.estimators.swarm import ELMSettings
from noctule.foundation.bundle import State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware


class KernelELMClassifier(Classifier):
    """An ELM with a kernel in place of its hidden layer.

    Args:
        kernel: "linear", "polynomial", "rbf", "wavelet" or "wavelet-product".
        gamma: the width factor, on the mean squared difference of standardised features.
        frequency: of the wavelet's cosine.
        degree: of the polynomial.
        ridge: "auto", or a penalty. The one used is `ridge_`.
        max_centres: with more rows than this, a Nystrom approximation on this many takes over.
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
        self.kernel_, ridge = self._choose(features, targets, seed)
        centres, readout = fit_kernel_elm(
            features, targets, self.kernel_, ridge, self.max_centres, seed
        )
        self.ridge_ = readout.ridge
        return {**scaling, "centres": centres, "output": readout.weights}, readout

    def _choose(self, features: Tensor, targets: Targets, seed: int) -> tuple[Kernel, float | None]:
        ridge = ELMSettings.of(ridge=self.ridge).fixed_ridge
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

    def _choose(self, features: Tensor, targets: Targets, seed: int) -> tuple[Kernel, float]:
        start = Kernel(self.kernel, degree=self.degree)
        kernel, ridge, self.search_ = tune_kernel(features, targets, start, searcher_of(self, seed))
        return kernel, ridge
