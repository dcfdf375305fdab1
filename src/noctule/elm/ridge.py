"""The ridge solver, and exact held-out scores that need no refitting."""

import torch
from torch import Tensor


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


def group_blocks(groups: Tensor) -> list[Tensor]:
    """The rows of each group, stacked by size: one (groups, size) tensor for each size."""
    _, index, counts = groups.unique(return_inverse=True, return_counts=True)
    order = index.argsort(stable=True)
    sizes = counts[index[order]]
    return [order[sizes == size].view(-1, size) for size in counts.unique().tolist()]


def held_out_scores(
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
