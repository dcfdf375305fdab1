"""An ELM for one positive among a thousand negatives: refitted on the rows that it finds hard."""

import math
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor

from noctule.elm.hidden_layer import elm_scores, hidden_outputs, random_layer
from noctule.elm.preprocessing import fit_scaling, standardise
from noctule.elm.readout import CHUNK_ROWS, accumulate_gram, solve_ridge
from noctule.foundation.checkpoint import State
from noctule.foundation.settings import Settings
from noctule.foundation.workers import stop_if_abandoned

ACTIVATION = "relu"
STEPS = (1.0, 0.5, 0.25, 0.1)


class HardNegativeSettings(Settings):
    """The ELM and its refitting."""

    hidden_nodes: int = Field(ge=1)
    ridge: float = Field(gt=0)
    rounds: int = Field(ge=1)


@dataclass(frozen=True, eq=False)
class HardNegativeELM:
    """Holds the hidden layer's outputs, so that fits on several subsets of the rows share them."""

    state: State
    hidden: Tensor
    signs: Tensor
    settings: HardNegativeSettings

    @classmethod
    def of(
        cls, features: Tensor, positive: Tensor, settings: HardNegativeSettings, seed: int
    ) -> "HardNegativeELM":
        """A learner for (rows, width) features and a mark on the lesions' rows."""
        features = features.float()
        state = {
            **fit_scaling(features),
            "layer": random_layer(features.shape[1], settings.hidden_nodes, seed).to(features),
        }
        hidden = features.new_empty(len(features), settings.hidden_nodes + 1)
        for rows, into in zip(features.split(CHUNK_ROWS), hidden.split(CHUNK_ROWS), strict=True):
            into.copy_(hidden_outputs(standardise(state, rows), state["layer"], ACTIVATION))
        return cls(state, hidden, 2.0 * positive.to(features.device) - 1, settings)

    def fit(self, weights: Tensor, hard: Tensor | None = None) -> tuple[State, Tensor]:
        """The state for these row weights, and the rows that are still hard for it.

        Each round solves on the rows inside the margin, which minimises the squared hinge loss.
        `hard`, from a fit on a subset of the rows, only saves rounds.
        """
        weights = weights.to(self.hidden)
        if hard is None:  # every positive, and a sample of the negatives
            hard = (self.signs > 0) | (torch.arange(len(weights), device=weights.device) % 8 == 0)
        outputs = torch.zeros_like(self.signs)
        output = self.hidden.new_zeros(self.hidden.shape[1])
        for index in range(self.settings.rounds):
            stop_if_abandoned()
            solved = self._solve(weights * hard)
            proposed = self.hidden @ solved
            # A whole Newton step can overshoot, and then the set of hard rows never settles.
            losses = {
                step: self._loss(weights, outputs.lerp(proposed, step), output.lerp(solved, step))
                for step in (STEPS if index else STEPS[:1])
            }
            step = min(losses, key=losses.__getitem__)
            outputs, output = outputs.lerp(proposed, step), output.lerp(solved, step)
            previous, hard = hard, self.signs * outputs < 1
            if ((previous != hard) & (weights > 0)).sum() <= 0.01 * (hard & (weights > 0)).sum():
                break
        return {**self.state, "output": output[:, None]}, hard

    def _solve(self, weights: Tensor) -> Tensor:
        width = self.hidden.shape[1]
        gram, right = self.hidden.new_zeros(width, width), self.hidden.new_zeros(width, 1)
        chunks = (
            (weights[rows, None], self.hidden[rows], self.signs[rows, None])
            for rows in weights.nonzero()[:, 0].split(CHUNK_ROWS)
        )
        accumulate_gram(((w * hidden, hidden, signs) for w, hidden, signs in chunks), gram, right)
        return solve_ridge(gram, right, self.settings.ridge)[:, 0]

    def _loss(self, weights: Tensor, outputs: Tensor, output: Tensor) -> float:
        return float(
            weights @ (1 - self.signs * outputs).relu().square()
            + self.settings.ridge * output @ output
        )


def thinned(positive: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """The indices of up to `most` rows, and how many rows each stands for.

    Lesions are rare, so theirs are thinned only if they would take more than half of the room.
    """
    stands_for = torch.zeros(len(positive))
    room = max(most // 2, most - int((~positive).sum()))
    for rows in (positive.nonzero()[:, 0], (~positive).nonzero()[:, 0]):
        step = max(1, math.ceil(len(rows) / max(room, 1)))
        stands_for[rows[::step]] = step
        room = most - len(rows[::step])
    kept = stands_for.nonzero()[:, 0]
    return kept, stands_for[kept]


def margins(state: State, features: Tensor) -> Tensor:
    """(rows,) on the CPU: about 1 and above for a lesion, -1 and below for anything else."""
    chunks = (rows.to(state["layer"]) for rows in features.split(CHUNK_ROWS))
    return torch.cat([elm_scores(state, rows, ACTIVATION)[:, 0] for rows in chunks]).cpu()
