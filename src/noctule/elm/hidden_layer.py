"""ELMs with a hidden layer: fitting, scoring, and searching for the hidden weights."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from noctule.elm.preprocessing import Targets, fit_scaling, standardise
from noctule.elm.readout import Readout, accumulate_gram, feature_readout, solve_ridge
from noctule.foundation.checkpoint import State
from noctule.foundation.hardware import Hardware
from noctule.foundation.int8 import Int8Rows, Int8Weights
from noctule.foundation.settings import Settings
from noctule.search import SearchResult
from noctule.search.optimizer import Arrays
from noctule.search.searcher import Searcher

# Centring the sigmoid makes the Gram matrix far better conditioned. The model is the same, because
# the output layer has an intercept.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": lambda values: values.sigmoid_().sub_(0.5),
    "tanh": Tensor.tanh_,
    "relu": Tensor.relu_,
}
CPU_VALUES = 2**19  # hidden values computed at a time, few enough to fit in a core's cache
GPU_VALUES = 2**28
RIDGE_ROWS = 10_000  # enough rows to choose the ridge that the search holds fixed
SMALL_PRODUCT = 2e7  # multiplications; below this, reduced precision saves nothing
MIN_INT8_INPUTS = 128  # with fewer, rescaling the sums takes as long as int8 saves


class RidgeSettings(Settings):
    """The penalty on the output weights. 0 gives the plain pseudo-inverse, as in the papers."""

    ridge: Literal["auto"] | NonNegativeFloat

    @property
    def fixed_ridge(self) -> float | None:
        """The ridge, or None if it is to be chosen."""
        return None if self.ridge == "auto" else self.ridge


class ELMSettings(RidgeSettings):
    """The settings of an ELM with a hidden layer. The papers use the `fitness` "training"."""

    hidden_nodes: int = Field(ge=1)
    activation: Literal["sigmoid", "tanh", "relu"]
    fitness: Literal["validation", "training"]


def random_layer(inputs: int, nodes: int, seed: int) -> Tensor:
    """Draw weights (inputs + 1, nodes) uniformly from [-1, 1]. The last row holds the biases."""
    return 2 * torch.rand(inputs + 1, nodes, generator=torch.Generator().manual_seed(seed)) - 1


def hidden_outputs(features: Tensor, layer: Tensor, activation: str) -> Tensor:
    """Return the activations (rows, nodes + 1) of standardised features. The last column is 1."""
    layer = layer.to(features)
    values = torch.addmm(layer[-1], features, layer[:-1], alpha=_gain(features))
    return torch.nn.functional.pad(ACTIVATIONS[activation](values), (0, 1), value=1.0)


def fit_readout(
    features: Tensor, targets: Targets, layer: Tensor, activation: str, ridge: float | None
) -> Readout:
    """Fit the output layer. A ridge of 0 gives the pseudo-inverse, and None chooses the best."""

    def hidden(rows: Tensor) -> Tensor:
        return hidden_outputs(rows, layer, activation)

    if ridge != 0:
        return feature_readout(hidden, features, targets, ridge)
    # An interpolating fit has no useful out-of-fold scores, so use those of the best ridge.
    best = feature_readout(hidden, features, targets)
    root = targets.weights.sqrt()[:, None]
    weights = torch.linalg.pinv(hidden(features) * root) @ (targets.values * root)
    return Readout(weights, 0.0, best.out_of_fold, best.rows)


def fit_elm(
    features: Tensor, targets: Targets, settings: ELMSettings, layer: Tensor
) -> tuple[State, Readout]:
    """Standardise the features and fit the output weights for this hidden layer."""
    scaling, layer = fit_scaling(features, targets.weights), layer.to(features)
    features = standardise(scaling, features)
    readout = fit_readout(features, targets, layer, settings.activation, settings.fixed_ridge)
    return {**scaling, "layer": layer, "output": readout.weights}, readout


def elm_scores(state: State, features: Tensor, activation: str) -> Tensor:
    """Return the scores (rows, classes) of a fitted ELM."""
    hidden = hidden_outputs(standardise(state, features), state["layer"], activation)
    return hidden @ state["output"]


def search_layer(
    features: Tensor,
    targets: Targets,
    settings: ELMSettings,
    searcher: Searcher,
    validation: Tensor,
    hardware: Hardware,
) -> tuple[Tensor, SearchResult]:
    """Search for the hidden layer with the least error on the rows marked in `validation`."""
    start = random_layer(features.shape[1], settings.hidden_nodes, searcher.seed)
    features = standardise(fit_scaling(features, targets.weights), features)
    validation = validation.to(features.device)
    training = ~validation
    if settings.fitness == "training" or not validation.any():
        training = validation = torch.ones_like(validation)
    train, train_targets = features[training], targets.take(training)
    if (ridge := settings.fixed_ridge) is None:
        rows = train_targets.sample(RIDGE_ROWS, searcher.seed)
        ridge = fit_readout(
            train[rows], train_targets.take(rows), start, settings.activation, None
        ).ridge
    may_reduce = len(train) * start.numel() > SMALL_PRODUCT and ridge > 0
    is_wide = train.shape[1] >= MIN_INT8_INPUTS and train.dtype == torch.float32
    fitness = LayerFitness(
        train,
        train_targets,
        features[validation],
        targets.take(validation),
        settings.activation,
        ridge,
        hardware.dtype if may_reduce and hardware.dtype == torch.bfloat16 else features.dtype,
        int8=hardware.int8 and may_reduce and is_wide,
    )
    result = searcher.run(
        lambda layers: fitness(torch.as_tensor(layers).view(-1, *start.shape)).cpu().numpy(),
        np.broadcast_to([-1.0, 1.0], (start.numel(), 2)),
        start.flatten().numpy(),
        arrays=tensors_on(features.device, searcher.seed) if features.is_cuda else None,
    )
    return torch.from_numpy(result.x).view_as(start), result


def tensors_on(device: torch.device, seed: int) -> Arrays:
    """Return the arrays with which a search keeps its candidates on this device."""
    random = torch.Generator(device).manual_seed(seed + 1)  # `random_layer` has the seed itself
    return Arrays(torch, device, partial(torch.rand, generator=random, device=device))


@dataclass(frozen=True, eq=False)
class LayerFitness:
    """The validation error of candidate hidden layers, each with its own fitted output layer.

    `dtype` is the precision of the large products. Systems are solved in the precision of `train`.
    With `int8`, the hidden nodes' sums use that.
    """

    train: Tensor
    train_targets: Targets
    validation: Tensor
    validation_targets: Targets
    activation: str
    ridge: float
    dtype: torch.dtype
    int8: bool = False

    def __call__(self, layers: Tensor) -> Tensor:
        """Return the squared error of each of the layers (candidates, inputs + 1, nodes)."""
        budget = CPU_VALUES if self.train.is_cpu else GPU_VALUES
        batch_size = max(1, budget // (len(self.train) * layers.shape[2]))
        parts = (part.to(self.train.device, self.dtype) for part in layers.split(batch_size))
        return torch.cat([self._errors(part, budget) for part in parts])

    @cached_property
    def _inputs(self) -> tuple[Any, Any]:
        """The scaled rows, with a column of ones so that one product also adds the biases."""
        train, validation = (
            torch.nn.functional.pad((rows * _gain(rows)).to(self.dtype), (0, 1), value=1.0)
            for rows in (self.train, self.validation)
        )
        return (Int8Rows.of(train), Int8Rows.of(validation)) if self.int8 else (train, validation)

    def _errors(self, layers: Tensor, budget: int) -> Tensor:
        train, validation = self._inputs
        targets, solve_dtype = self.train_targets, self.train.dtype
        count, nodes = len(layers), layers.shape[2]
        step = max(nodes + 1, 2 * budget // (count * nodes))
        roots = targets.weights.sqrt()[:, None]
        all_nodes = layers.transpose(0, 1).flatten(1)
        factor = Int8Weights(all_nodes.T) if self.int8 else all_nodes

        def hidden(rows: Any) -> Tensor:
            values = ACTIVATIONS[self.activation](rows @ factor)
            return values.view(-1, count, nodes).transpose(0, 1)

        # With the constant and the targets as extra columns, one product gives both H'H and H'T.
        extras = torch.cat([torch.ones_like(roots), targets.values], dim=1).expand(count, -1, -1)
        if self.ridge == 0 or len(self.train) <= nodes:
            weighted = torch.cat([hidden(train).to(solve_dtype), extras[..., :1]], dim=2) * roots
            values = (targets.values * roots).expand(count, -1, -1)
            if self.ridge == 0:
                weights = torch.linalg.pinv(weighted) @ values
            else:
                weights = weighted.mT @ solve_ridge(weighted @ weighted.mT, values, self.ridge)
        else:
            chunks = zip(train.split(step), extras.split(step, 1), roots.split(step), strict=True)
            joined = (
                torch.cat([hidden(rows), extra.to(self.dtype)], dim=2).mul_(root.to(self.dtype))
                for rows, extra, root in chunks
            )
            width = nodes + extras.shape[2]
            moments = self.train.new_zeros(count, width, width)
            accumulate_gram(((rows, rows) for rows in joined), moments)
            gram, right = moments[:, : nodes + 1].split([nodes + 1, targets.classes], dim=2)
            weights = solve_ridge(gram, right, self.ridge)
        scores = [hidden(rows).to(solve_dtype) @ weights[:, :-1] for rows in validation.split(step)]
        return self.validation_targets.squared_error(torch.cat(scores, dim=1) + weights[:, -1:])


def _gain(features: Tensor) -> float:
    """Return the scale that gives the weighted sums unit variance."""
    # At this scale a sigmoid neither saturates nor stays linear.
    return float((3 / features.shape[1]) ** 0.5)
