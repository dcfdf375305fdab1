"""Ridge regression for the output weights, with exact out-of-fold scores that need no refitting.

Unless a ridge is given, the one with the lowest leave-one-group-out error is chosen.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from noctule.elm.preprocessing import Targets

RIDGES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0)  # times the mean squared row norm
CHUNK_ROWS = 4096  # rows processed at a time, to limit memory
STRIP = 128  # rows of a Gram matrix that a CPU computes at a time
SCORED_ROWS = 2000  # about this many rows get out-of-fold scores, to limit time on large data
JITTER_ATTEMPTS = 16  # enough tenfold steps to grow from rounding error to the diagonal's size


@dataclass(frozen=True, eq=False)
class Readout:
    """A fitted output layer.

    Attributes:
        weights: the output weights, (columns, classes).
        out_of_fold: a score for each index in `rows`, from a fit without that row's group.
    """

    weights: Tensor
    ridge: float
    out_of_fold: Tensor
    rows: Tensor


def kernel_readout(kernel: Tensor, targets: Targets, ridge: float | None = None) -> Readout:
    """Fit the dual weights for a kernel matrix of shape (rows, rows)."""
    scale = max(float(kernel.diagonal() @ targets.weights / targets.weights.sum()), 1e-12)
    rows = torch.arange(len(kernel), device=kernel.device)

    def fit(ridge: float) -> Readout:
        scores, dual = out_of_fold_scores(
            kernel, targets.values, ridge / targets.weights, targets.blocks
        )
        return Readout(dual, ridge, scores, rows)

    return fit(ridge) if ridge is not None else _choose_ridge(fit, scale, targets)


def feature_readout(
    features_of: Callable[[Tensor], Tensor],
    inputs: Tensor,
    targets: Targets,
    ridge: float | None = None,
) -> Readout:
    """Fit weights on `features_of(inputs)`, computing many rows in chunks to save memory."""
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
    # One decomposition serves every ridge and every left-out group.
    eigenvalues, eigenvectors = torch.linalg.eigh(gram)
    eigenvalues = eigenvalues.clamp(min=0) + eigenvalues[-1] * torch.finfo(inputs.dtype).eps + 1e-30
    right = eigenvectors.T @ right
    rows = targets.sample(SCORED_ROWS)
    scored, root = targets.take(rows), roots[rows].cpu().double()
    rotated = torch.cat(
        [features_of(c) @ eigenvectors.to(c) for c in inputs[rows].split(CHUNK_ROWS)]
    )
    weighted = rotated.cpu().double() * root
    values = scored.values.cpu().double() * root

    groups = [(at, weighted[at], values[at]) for at in map(Tensor.cpu, scored.blocks)]

    def fit(ridge: float) -> Readout:
        scores = torch.empty_like(values)
        for block, group, truth in groups:
            scores[block] = _primal_scores(group, truth, eigenvalues + ridge, right)
        weights = eigenvectors @ (right / (eigenvalues + ridge)[:, None])
        return Readout(weights.to(inputs), ridge, (scores / root).to(inputs), rows)

    scale = float(eigenvalues.sum() / targets.weights.sum().cpu())
    return fit(ridge) if ridge is not None else _choose_ridge(fit, scale, scored)


def _choose_ridge(fit: Callable[[float], Readout], scale: float, scored: Targets) -> Readout:
    readouts = (fit(ridge * scale) for ridge in RIDGES)
    return min(readouts, key=lambda readout: float(scored.squared_error(readout.out_of_fold)))


def out_of_fold_scores(
    kernel: Tensor, targets: Tensor, ridge: Tensor | float, blocks: list[Tensor]
) -> tuple[Tensor, Tensor]:
    """Return a kernel ELM's leave-one-group-out scores, and its dual weights on all rows.

    With G = (K + ridge)^-1 and a = G T, the out-of-fold residual of group g is G[g, g]^-1 a[g].
    """
    inverse = torch.cholesky_inverse(factorise(kernel, ridge))
    dual = inverse @ targets
    scores = targets.clone()
    for rows in blocks:
        scores[rows] -= solve_ridge(inverse[rows[:, :, None], rows[:, None, :]], dual[rows], 0.0)
    return scores, dual


def _primal_scores(groups: Tensor, truth: Tensor, diagonal: Tensor, right: Tensor) -> Tensor:
    """Return out-of-fold scores for groups (count, size, columns).

    They are in a basis where the regularised Gram matrix is `diagonal`.
    """
    if groups.shape[1] > len(diagonal):  # then it is cheaper to subtract from the Gram matrix
        return groups @ solve_ridge(-groups.mT @ groups, right - groups.mT @ truth, diagonal)
    shrunk = groups / diagonal
    return truth - solve_ridge((shrunk @ groups.mT).neg_(), truth - shrunk @ right, 1.0)


def solve_ridge(gram: Tensor, right: Tensor, ridge: Tensor | float) -> Tensor:
    """Return `(gram + diag(ridge))^-1 right`, where `gram` is a kernel matrix or H'H."""
    return torch.cholesky_solve(right, factorise(gram, ridge))


def factorise(gram: Tensor, ridge: Tensor | float) -> Tensor:
    """Return the lower Cholesky factor of `gram + diag(ridge)`, of shape (..., n, n).

    If rounding makes a matrix not positive definite, its ridge is raised until it is.
    """
    shifted = gram.clone()
    diagonal = shifted.diagonal(dim1=-2, dim2=-1)
    diagonal += ridge
    jitter = torch.finfo(gram.dtype).eps * diagonal.abs().amax(-1, keepdim=True).clamp(min=1e-12)
    for _ in range(JITTER_ATTEMPTS):
        factor: Tensor
        factor, failed = torch.linalg.cholesky_ex(shifted)
        if not failed.any():
            return factor
        jitter = jitter * 10
        diagonal += jitter * (failed > 0)[..., None]
    raise FloatingPointError("the Gram matrix is not finite")


def accumulate_gram(chunks: Iterable[Sequence[Tensor]], *totals: Tensor) -> None:
    """Sum a Gram matrix and its right-hand sides over chunks of rows.

    For each chunk (left, first, second, ...), left' first is added to the first total, left'
    second to the next, and so on. The totals decide the precision and the device of the sums.
    """
    mirrored = {}
    for left, *rights in chunks:
        for total, right in zip(totals, rights, strict=True):
            if right is not left or not left.is_cpu:
                _add_product(total, left, right)
                continue
            for start in range(0, left.shape[-1], STRIP):  # the upper triangle is enough
                strip = slice(start, start + STRIP)
                _add_product(total[..., strip, start:], left[..., strip], left[..., start:])
                mirrored[id(total)] = total
    for total in mirrored.values():
        total.copy_(total.triu() + total.triu(1).mT)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    if total.ndim == 2 and (total.dtype, total.device) == (left.dtype, left.device):
        total.addmm_(left.T, right)
        return
    rounded = left.mT @ right
    product = rounded.to(total)
    if rounded.dtype == torch.bfloat16:  # a second product recovers 8 more bits
        product += torch.baddbmm(rounded, left.mT, right, beta=-1)
    total += product
