"""An ELM for rare positives (about one row in a thousand), fitted by hard negative mining."""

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
STEP_SIZES = (1.0, 0.5, 0.25, 0.1)  # the line search tries these fractions of a Newton step
START_STRIDE = 8  # the first round uses all positives, but only every 8th row of the rest
TOLERANCE = 0.01  # refitting stops when at most this share of the hard rows changes


class HardNegativeSettings(Settings):
    """The size and ridge of the ELM, and the maximum number of refitting rounds."""

    hidden_nodes: int = Field(ge=1)
    ridge: float = Field(gt=0)
    rounds: int = Field(ge=1)


@dataclass(frozen=True, eq=False)
class HardNegativeELM:
    """An ELM that keeps its hidden outputs, so that fits on different rows can share them."""

    state: State
    hidden: Tensor
    signs: Tensor
    settings: HardNegativeSettings

    @classmethod
    def of(
        cls, features: Tensor, positive: Tensor, settings: HardNegativeSettings, seed: int
    ) -> HardNegativeELM:
        """Compute the hidden outputs of (rows, width) features. `positive` marks the lesions."""
        features = features.float()
        state = {
            **fit_scaling(features),
            "layer": random_layer(features.shape[1], settings.hidden_nodes, seed).to(features),
        }
        hidden = features.new_empty(len(features), settings.hidden_nodes + 1)
        for rows, target in zip(features.split(CHUNK_ROWS), hidden.split(CHUNK_ROWS), strict=True):
            target.copy_(hidden_outputs(standardise(state, rows), state["layer"], ACTIVATION))
        return cls(state, hidden, 2.0 * positive.to(features.device) - 1, settings)

    def fit(self, weights: Tensor, hard: Tensor | None = None) -> tuple[State, Tensor]:
        """Fit with these row weights. Return the state and a mask of the rows that are still hard.

        Each round solves on the rows inside the margin, which minimises the squared hinge loss.
        Passing `hard` from a fit on a subset of the rows only makes this converge sooner.
        """
        weights = weights.to(self.hidden)
        if hard is None:
            sampled = torch.arange(len(weights), device=weights.device) % START_STRIDE == 0
            hard = (self.signs > 0) | sampled
        scores = torch.zeros_like(self.signs)
        output = self.hidden.new_zeros(self.hidden.shape[1])
        for index in range(self.settings.rounds):
            stop_if_abandoned()
            solved = self._solve(weights * hard)
            proposed = self.hidden @ solved
            # A full Newton step can overshoot, and then the set of hard rows never settles.
            losses = {
                step: self._loss(weights, scores.lerp(proposed, step), output.lerp(solved, step))
                for step in (STEP_SIZES if index else STEP_SIZES[:1])
            }
            step = min(losses, key=losses.__getitem__)
            scores, output = scores.lerp(proposed, step), output.lerp(solved, step)
            previous, hard = hard, self.signs * scores < 1
            changed = (previous != hard) & (weights > 0)
            if changed.sum() <= TOLERANCE * (hard & (weights > 0)).sum():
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

    def _loss(self, weights: Tensor, scores: Tensor, output: Tensor) -> float:
        return float(
            weights @ (1 - self.signs * scores).relu().square()
            + self.settings.ridge * output @ output
        )


def subsample(positive: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Subsample to at most `most` rows. Return their indices and how many rows each represents.

    Lesion rows are rare, so they are subsampled only if they would fill more than half the sample.
    """
    represented = torch.zeros(len(positive))
    room = max(most // 2, most - int((~positive).sum()))
    for rows in (positive.nonzero()[:, 0], (~positive).nonzero()[:, 0]):
        step = max(1, math.ceil(len(rows) / max(room, 1)))
        represented[rows[::step]] = step
        room = most - len(rows[::step])
    kept = represented.nonzero()[:, 0]
    return kept, represented[kept]


def margins(state: State, features: Tensor) -> Tensor:
    """Score each row, on the CPU. Lesions score about 1 or more, and the rest -1 or less."""
    chunks = (rows.to(state["layer"]) for rows in features.split(CHUNK_ROWS))
    return torch.cat([elm_scores(state, rows, ACTIVATION)[:, 0] for rows in chunks]).cpu()
