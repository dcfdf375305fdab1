"""A peer: logistic regression on a frozen network's pooled features."""

from collections.abc import Mapping

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from noctule.elm.calibration import fit_gain
from noctule.elm.preprocessing import NumberTargets, Targets, fit_scaling, standardise
from noctule.features.extraction import Extractor, Features
from noctule.features.pooling import final_layer
from noctule.foundation.checkpoint import State
from noctule.networks.runtime import Runtime
from noctule.networks.tokens import unpack_tokens
from noctule.recipes.classifiers.base import (
    CaseTraining,
    ClassifierRecipe,
    FittedClassifier,
    Scorer,
    Scores,
)

LEAST_TELLING_SIZE = 128  # at fewer pixels, the last layer hardly tells body parts apart
INNER_FOLDS = 4  # for choosing the penalty


class Probe(ClassifierRecipe):
    backbone: str
    strengths: tuple[PositiveFloat, ...] = Field(min_length=1)

    @property
    def has_tokens(self) -> bool:
        return self.view.size >= LEAST_TELLING_SIZE

    def late_tokens(self, features: Features) -> list[Tensor]:
        return [unpack_tokens(features, "tokens")]

    def summary(self) -> str:
        return (
            "A penalised linear model (for classes, a logistic regression) was fitted to the "
            f"pooled features of the frozen network {self.backbone}. Its penalty was chosen by "
            "validation folds of patients."
        )

    def extractor(self, runtime: Runtime) -> Extractor:
        return final_layer(self.backbone, runtime.weights, self.view.size, runtime.hardware)

    def embedding(self, features: Features) -> Mapping[str, Tensor]:
        return {"pooled": features["pooled"].mean(0)}

    def fit(self, training: CaseTraining) -> FittedClassifier:
        targets = training.device_targets()
        pooled = torch.stack([scan["pooled"].mean(0) for scan in training.features])
        pooled = pooled.to(targets.weights)
        scaling = fit_scaling(pooled)
        features = standardise(scaling, pooled)
        folds = training.inner_folds(INNER_FOLDS)
        out_of_fold = {strength: torch.zeros_like(targets.values) for strength in self.strengths}
        for strength, scores in out_of_fold.items():
            for held in (folds == fold for fold in folds.unique() if len(folds.unique()) > 1):
                weights, biases = logistic_regression(
                    features[~held], targets.take(~held), strength
                )
                scores[held] = features[held] @ weights + biases
        best = min(out_of_fold, key=lambda strength: _error(out_of_fold[strength], targets))
        weights, biases = logistic_regression(features, targets, best)
        return FittedClassifier(
            {**scaling, "weights": weights, "biases": biases}, out_of_fold[best]
        )

    def scorer(self, state: State, runtime: Runtime, *, explain: bool) -> Scorer:
        def score(batch: Features) -> Scores:
            pooled, maps = batch["pooled"].mean(1), None
            if explain and batch["tokens"].shape[-1] == pooled.shape[1]:
                tokens = (unpack_tokens(batch, "tokens") - state["mean"]) * state["factor"]
                maps = (tokens @ state["weights"]).movedim(-1, 1).clamp(min=0)
            return Scores(
                standardise(state, pooled) @ state["weights"] + state["biases"], pooled, maps
            )

        return score


def _error(scores: Tensor, targets: Targets) -> float:
    if isinstance(targets, NumberTargets):
        return float(targets.losses(scores, slice(None)).mean())
    return fit_gain(scores, targets)[1]


def logistic_regression(
    features: Tensor, targets: Targets, strength: float
) -> tuple[Tensor, Tensor]:
    """Return the weights and biases. `strength` is scikit-learn's C for the multinomial loss."""
    weights = features.new_zeros(features.shape[1], targets.classes, requires_grad=True)
    biases = features.new_zeros(targets.classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weights, biases], max_iter=200, history_size=10, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimizer.zero_grad()
        errors = targets.losses(features @ weights + biases, slice(None))
        total = (errors @ targets.weights + weights.square().sum() / (2 * strength)) / len(features)
        total.backward()
        return total.detach()

    optimizer.step(loss)
    return weights.detach(), biases.detach()


RECIPE = Probe
