"""An ELM whose hidden weights and biases are searched, as the papers do."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor

from noctule.elm.hidden_layer import LayerFitness, fit_readout, hidden_outputs, random_layer
from noctule.elm.readout import Readout
from noctule.elm.scaling import fit_scaling, standardise
from noctule.elm.targets import Targets
from noctule.estimators.searching import Searcher
from noctule.foundation.bundle import State
from noctule.foundation.hardware import Hardware
from noctule.foundation.settings import Settings
from noctule.search import SearchResult

RIDGE_ROWS = 10_000  # enough to choose the ridge that the search holds fixed
SMALL_PRODUCT = 2e7  # multiplications; below this, reduced precision saves nothing


class ELMSettings(Settings):
    """The ELM. `ridge` 0 and `fitness` "training" are the papers' printed forms."""

    hidden_nodes: int = Field(500, ge=1)
    activation: Literal["sigmoid", "tanh", "relu"] = "sigmoid"
    ridge: Literal["auto"] | NonNegativeFloat = "auto"
    fitness: Literal["validation", "training"] = "validation"

    @property
    def fixed_ridge(self) -> float | None:
        """The ridge, or None if it is to be chosen."""
        return None if self.ridge == "auto" else self.ridge


@dataclass(frozen=True, eq=False)
class FittedELM:
    """Everything learnt, and the output layer's own account of it."""

    state: State
    readout: Readout


def fit_elm(features: Tensor, targets: Targets, settings: ELMSettings, layer: Tensor) -> FittedELM:
    """Standardise, and solve for the output weights above this hidden layer."""
    scaling, layer = fit_scaling(features, targets.weights), layer.to(features)
    readout = fit_readout(
        standardise(scaling, features), targets, layer, settings.activation, settings.fixed_ridge
    )
    return FittedELM({**scaling, "layer": layer, "output": readout.weights}, readout)


def elm_scores(state: State, features: Tensor, activation: str) -> Tensor:
    """(rows, classes)."""
    hidden = hidden_outputs(standardise(state, features), state["layer"], activation)
    return hidden @ state["output"]


def search_layer(
    features: Tensor,
    targets: Targets,
    settings: ELMSettings,
    searcher: Searcher,
    judging: Tensor,
    hardware: Hardware,
) -> tuple[Tensor, SearchResult]:
    """The hidden layer with the least error on the rows marked in `judging`, from a random one."""
    start = random_layer(features.shape[1], settings.hidden_nodes, searcher.seed)
    features = standardise(fit_scaling(features, targets.weights), features)
    judging = judging.to(features.device)
    learning = ~judging
    if settings.fitness == "training" or not judging.any():
        learning = judging = torch.ones_like(judging)
    train, train_targets = features[learning], targets.take(learning)
    if (ridge := settings.fixed_ridge) is None:
        rows = train_targets.sample(RIDGE_ROWS, searcher.seed)
        ridge = fit_readout(
            train[rows], train_targets.take(rows), start, settings.activation, None
        ).ridge
    worthwhile = len(train) * start.numel() > SMALL_PRODUCT and ridge > 0
    fitness = LayerFitness(
        train,
        train_targets,
        features[judging],
        targets.take(judging),
        settings.activation,
        ridge,
        hardware.dtype if worthwhile and hardware.dtype == torch.bfloat16 else features.dtype,
    )
    result = searcher.run(
        lambda layers: fitness(torch.from_numpy(layers).view(-1, *start.shape)).cpu().numpy(),
        np.broadcast_to([-1.0, 1.0], (start.numel(), 2)),
        start.flatten().numpy(),
    )
    return torch.from_numpy(result.x).view_as(start), result
