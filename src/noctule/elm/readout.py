"""Output weights, with the ridge chosen by exact leave-one-group-out error."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.elm.ridge import held_out_scores, solve_ridge
from noctule.elm.targets import Targets

RIDGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # times the mean squared row norm
CHUNK_ROWS = 4096
SCORED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Readout:
    """A fitted output layer.

    Attributes:
        weights: (columns, classes).
        held_out: scores of the rows `rows`, each made without the row's own group.
    """

    weights: Tensor
    ridge: float
    held_out: Tensor
    rows: Tensor


def kernel_readout(kernel: Tensor, targets: Targets, ridge: float | None = None) -> Readout:
    """Dual weights for a (rows, rows) kernel. Without `ridge`, the best of `RIDGES`."""
    scale = max(float(kernel.diagonal() @ targets.weights / targets.weights.sum()), 1e-12)
    rows = torch.arange(len(kernel), device=kernel.device)

    def fit(ridge: float) -> Readout:
        scores, dual = held_out_scores(
            kernel, targets.values, ridge / targets.weights, targets.blocks
        )
        return Readout(dual, ridge, scores, rows)

    return fit(ridge) if ridge is not None else _best(lambda share: fit(share * scale), targets)


def feature_readout(
    features_of: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Targets,
    ridge: float | None = None,
) -> Readout:
    """Weights on `features_of(inputs)`, which is computed in chunks and never held whole."""
    if len(inputs) <= features_of(inputs[:1]).shape[1]:  # the kernel is the smaller matrix
        features = features_of(inputs)
        dual = kernel_readout(features @ features.T, targets, ridge)
        return Readout(features.T @ dual.weights, dual.ridge, dual.held_out, dual.rows)
    roots = targets.weights.sqrt()[:, None]
    gram, right = torch.zeros(()), torch.zeros(())
    for chunk, root, values in zip(
        *(t.split(CHUNK_ROWS) for t in (inputs, roots, targets.values)), strict=True
    ):
        weighted = features_of(chunk) * root
        gram = gram + (weighted.T @ weighted).cpu().double()
        right = right + (weighted.T @ (values * root)).cpu().double()
    # One decomposition serves every ridge and every held-out group.
    variances, axes = torch.linalg.eigh(gram)
    variances = variances.clamp(min=0) + variances[-1] * torch.finfo(inputs.dtype).eps + 1e-30
    right = axes.T @ right
    rows = targets.sample(SCORED_ROWS)
    scored, root = targets.take(rows), roots[rows].cpu().double()
    rotated = torch.cat([features_of(c) @ axes.to(c) for c in inputs[rows].split(CHUNK_ROWS)])
    weighted = rotated.cpu().double() * root
    values = scored.values.cpu().double() * root

    def fit(ridge: float) -> Readout:
        scores = _without_own_group(weighted, values, variances + ridge, right, scored.blocks)
        weights = axes @ (right / (variances + ridge)[:, None])
        return Readout(weights.to(inputs), ridge, (scores / root).to(inputs), rows)

    scale = float(variances.sum() / targets.weights.sum().cpu())
    return fit(ridge) if ridge is not None else _best(lambda share: fit(share * scale), scored)


def _best(fit: Callable[[float], Readout], scored: Targets) -> Readout:
    return min(map(fit, RIDGES), key=lambda readout: float(scored.squared_error(readout.held_out)))


def _without_own_group(
    rows: Tensor, values: Tensor, diagonal: Tensor, right: Tensor, blocks: list[Tensor]
) -> Tensor:
    """Held-out scores where the regularised Gram matrix is `diag(diagonal)`."""
    scores = torch.empty_like(values)
    for block in (block.cpu() for block in blocks):
        own, truth = rows[block], values[block]
        if block.shape[1] <= len(diagonal):
            shrunk = own / diagonal
            scores[block] = truth - solve_ridge(-shrunk @ own.mT, truth - shrunk @ right, 1.0)
        else:  # a large group: take its share out of the Gram matrix instead
            scores[block] = own @ solve_ridge(-own.mT @ own, right - own.mT @ truth, diagonal)
    return scores
