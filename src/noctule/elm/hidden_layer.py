"""The random hidden layer, and the fitness of many candidate layers at once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from noctule.elm.readout import Readout, feature_readout
from noctule.elm.ridge import solve_ridge
from noctule.elm.targets import Targets

# The sigmoid is centred: the output layer's own constant makes that the same model, and the
# Gram matrix is then far better conditioned.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "sigmoid": lambda values: values.sigmoid_().sub_(0.5),
    "tanh": Tensor.tanh_,
    "relu": Tensor.relu_,
}
CPU_VALUES = 2**19  # hidden values in one pass: what a core's cache holds
GPU_VALUES = 2**28


def random_layer(inputs: int, nodes: int, seed: int) -> Tensor:
    """(inputs + 1, nodes), uniform in [-1, 1]. The last row holds the biases."""
    return 2 * torch.rand(inputs + 1, nodes, generator=torch.Generator().manual_seed(seed)) - 1


def hidden_outputs(features: Tensor, layer: Tensor, activation: str) -> Tensor:
    """(rows, nodes + 1) for standardised features; the last column is the constant 1."""
    layer = layer.to(features)
    values = torch.addmm(layer[-1], features, layer[:-1], alpha=_gain(features))
    return torch.nn.functional.pad(ACTIVATIONS[activation](values), (0, 1), value=1.0)


def fit_readout(
    features: Tensor, targets: Targets, layer: Tensor, activation: str, ridge: float | None
) -> Readout:
    """The output layer. A ridge of 0 is the bare pseudo-inverse; None chooses the best."""

    def hidden(rows: Tensor) -> Tensor:
        return hidden_outputs(rows, layer, activation)

    if ridge != 0:
        return feature_readout(hidden, features, targets, ridge)
    # An interpolating fit has no held-out scores to speak of: the best ridge's stand in.
    best = feature_readout(hidden, features, targets)
    root = targets.weights.sqrt()[:, None]
    weights = torch.linalg.pinv(hidden(features) * root) @ (targets.values * root)
    return Readout(weights, 0.0, best.held_out, best.rows)


@dataclass(frozen=True, eq=False)
class LayerFitness:
    """Fits an output layer on one set of rows and gives its squared error on another.

    `dtype` is the precision of the large products; the solve is always in the rows' own.
    """

    train: Tensor
    train_targets: Targets
    validation: Tensor
    validation_targets: Targets
    activation: str
    ridge: float
    dtype: torch.dtype

    def __call__(self, layers: Tensor) -> Tensor:
        """(candidates,) for layers (candidates, inputs + 1, nodes)."""
        budget = CPU_VALUES if self.train.is_cpu else GPU_VALUES
        together = max(1, budget // (len(self.train) * layers.shape[2]))
        parts = layers.split(together)
        return torch.cat(
            [self._errors(part.to(self.train.device, self.dtype), budget) for part in parts]
        )

    @cached_property
    def _inputs(self) -> tuple[Tensor, Tensor]:
        """Scaled, with a column of ones for the biases, so that one product does it all."""
        train, validation = (
            torch.nn.functional.pad((rows * _gain(rows)).to(self.dtype), (0, 1), value=1.0)
            for rows in (self.train, self.validation)
        )
        return train, validation

    def _errors(self, layers: Tensor, budget: int) -> Tensor:
        (train, validation), targets, exact = self._inputs, self.train_targets, self.train.dtype
        count, nodes = len(layers), layers.shape[2]
        step = max(nodes + 1, 2 * budget // (count * nodes))
        roots = targets.weights.sqrt()[:, None]
        side_by_side = layers.transpose(0, 1).flatten(1)

        def hidden(rows: Tensor) -> Tensor:
            values = ACTIVATIONS[self.activation](rows @ side_by_side)
            return values.view(len(rows), count, nodes).transpose(0, 1)

        # Each row's constant and targets ride along, so that one product gives both sides.
        tails = torch.cat([torch.ones_like(roots), targets.values], dim=1).expand(count, -1, -1)
        if self.ridge == 0 or len(train) <= nodes:
            weighted = torch.cat([hidden(train).to(exact), tails[..., :1]], dim=2) * roots
            values = (targets.values * roots).expand(count, -1, -1)
            if self.ridge == 0:
                weights = torch.linalg.pinv(weighted) @ values
            else:
                weights = weighted.mT @ solve_ridge(weighted @ weighted.mT, values, self.ridge)
        else:
            moments = torch.zeros((), dtype=exact, device=train.device)
            for rows, tail, root in zip(
                train.split(step), tails.split(step, 1), roots.split(step), strict=True
            ):
                joined = torch.cat([hidden(rows), tail.to(self.dtype)], dim=2).mul_(
                    root.to(self.dtype)
                )
                moments = moments + _gram(joined, exact)
            gram, right = moments[:, : nodes + 1].split([nodes + 1, targets.classes], dim=2)
            weights = solve_ridge(gram, right, self.ridge)
        scores = [hidden(rows).to(exact) @ weights[:, :-1] for rows in validation.split(step)]
        return self.validation_targets.squared_error(torch.cat(scores, dim=1) + weights[:, -1:])


def _gain(features: Tensor) -> float:
    """Gives the weighted sums unit variance, so that sigmoids neither saturate nor stay linear."""
    return float((3 / features.shape[1]) ** 0.5)


def _gram(rows: Tensor, exact: torch.dtype) -> Tensor:
    """rows' rows. bfloat16 rounds the result to 8 bits; a second product recovers 8 more."""
    rough = rows.mT @ rows
    if rows.dtype == exact:
        return rough
    return rough.to(exact) + torch.baddbmm(rough, rows.mT, rows, beta=-1)
