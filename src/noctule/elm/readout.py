"""Output weights, with the ridge chosen by exact leave-one-group-out error."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.elm.preprocessing import Targets

RIDGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # times the mean squared row norm
CHUNK_ROWS = 4096
SCORED_ROWS = 2000


@dataclass(frozen=True, eq=False)
class Readout:
    """A fitted output layer.

    Attributes:
        weights: (columns, classes).
        out_of_fold: scores of the rows `rows`, each made without the row's own group.
    """

    weights: Tensor
    ridge: float
    out_of_fold: Tensor
    rows: Tensor


def kernel_readout(kernel: Tensor, targets: Targets, ridge: float | None = None) -> Readout:
    """Dual weights for a (rows, rows) kernel. Without `ridge`, the best of `RIDGES`."""
    scale = max(float(kernel.diagonal() @ targets.weights / targets.weights.sum()), 1e-12)
    rows = torch.arange(len(kernel), device=kernel.device)

    def fit(ridge: float) -> Readout:
        scores, dual = out_of_fold_scores(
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
    width = features_of(inputs[:1]).shape[1]
    if len(inputs) <= width:  # the kernel is the smaller matrix
        features = features_of(inputs)
        dual = kernel_readout(features @ features.T, targets, ridge)
        return Readout(features.T @ dual.weights, dual.ridge, dual.out_of_fold, dual.rows)
    roots = targets.weights.sqrt()[:, None]
    gram, right = (torch.zeros(width, n, dtype=torch.float64) for n in (width, targets.classes))
    chunks = zip(*(t.split(CHUNK_ROWS) for t in (inputs, targets.values, roots)), strict=True)
    scaled = ((features_of(rows) * root, values * root) for rows, values, root in chunks)
    accumulate_gram(((rows, rows, values) for rows, values in scaled), gram, right)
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
    return min(
        map(fit, RIDGES), key=lambda readout: float(scored.squared_error(readout.out_of_fold))
    )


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


def factorise(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """The lower Cholesky factor of `gram + diag(ridge)`, for (..., n, n).

    Where rounding leaves a matrix short of positive definite, its ridge is raised until it is.
    """
    shifted = gram.clone()
    diagonal = shifted.diagonal(dim1=-2, dim2=-1)
    diagonal += ridge
    jitter = torch.finfo(gram.dtype).eps * diagonal.abs().amax(-1, keepdim=True).clamp(min=1e-12)
    for _ in range(16):
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(shifted)
        if not failed.any():
            return factor
        jitter = jitter * 10
        diagonal += jitter * (failed > 0)[..., None]
    raise FloatingPointError("the Gram matrix is not finite")


def solve_ridge(gram: Tensor, right: Tensor, ridge: Tensor | float) -> Tensor:
    """`(gram + diag(ridge))^-1 right`: a kernel's dual weights, or H'H's output weights."""
    return torch.cholesky_solve(right, factorise(gram, ridge))


def out_of_fold_scores(
    kernel: Tensor, targets: Tensor, ridge: Tensor | float, blocks: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Each row's score from the kernel ELM trained without its group, and the full dual weights.

    With G = (K + ridge)^-1 and a = G T, group g's held-out residual is G[g, g]^-1 a[g].
    """
    inverse = torch.cholesky_inverse(factorise(kernel, ridge))
    dual = inverse @ targets
    scores = targets.clone()
    for rows in blocks:
        scores[rows] -= solve_ridge(inverse[rows[:, :, None], rows[:, None, :]], dual[rows], 0.0)
    return scores, dual


def accumulate_gram(chunks: Iterable[Sequence[Tensor]], *totals: Tensor) -> None:
    """Sum a Gram matrix and its right-hand sides over chunks of rows.

    For each chunk (left, first, second, ...), left' first is added to the first total, left'
    second to the next, and so on. The totals decide the precision and the device of the sums.
    """
    for left, *rights in chunks:
        for total, right in zip(totals, rights, strict=True):
            if total.ndim == 2 and (total.dtype, total.device) == (left.dtype, left.device):
                total.addmm_(left.T, right)
                continue
            rounded = left.mT @ right
            product = rounded.to(total)
            if rounded.dtype == torch.bfloat16:  # a second product recovers 8 more bits
                product += torch.baddbmm(rounded, left.mT, right, beta=-1)
            total += product
