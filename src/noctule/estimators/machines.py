"""The two kinds of ELM that classifiers and regressors share."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

from torch import Tensor

from noctule.elm.hidden_layer import ELMSettings, RidgeSettings, elm_scores, fit_elm, random_layer
from noctule.elm.kernels import Kernel, fit_kernel_elm
from noctule.elm.preprocessing import Targets, fit_scaling, standardise
from noctule.elm.readout import Readout
from noctule.estimators.base import Machine, Ridge
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.hardware import Hardware


@dataclass(eq=False, repr=False)
class HiddenLayerMachine(Machine):
    """A random hidden layer and a least-squares output layer."""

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
class BaseKernelMachine(Machine):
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
class KernelMachine(BaseKernelMachine):
    """A kernel whose parameters are given."""

    _: KW_ONLY
    gamma: float = 0.5
    frequency: float = 0.5
    ridge: Ridge = "auto"

    def _kernel_and_ridge(
        self, features: Tensor, targets: Targets, seed: int
    ) -> tuple[Kernel, float | None]:
        ridge = RidgeSettings.of(ridge=self.ridge).fixed_ridge
        return Kernel(self.kernel, self.gamma, self.frequency, self.degree), ridge
