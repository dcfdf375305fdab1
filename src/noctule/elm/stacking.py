"""Stacking: combining the out-of-fold scores of models that each see one input.

The weights are not negative, and an input is left out unless it clearly helps. So an input of
noise costs almost nothing. Only second moments are kept, from which the weights for any subset of
the inputs can be solved, as for a case that lacks an image.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array

MIN_T = 1.5  # an input whose weight is fewer standard errors above zero is left out
# The ridge, times the share of the target that stays unexplained. Each input's scores flatter it
# by another amount, so weights that are closer to equal do better on new patients.
SHRINKAGE = 1.0
JITTER = 1e-4  # of the moments' diagonal; it keeps two equal inputs solvable
MAX_EXPLAINED = 0.99  # moments of different rows can suggest a perfect fit
NO_EVIDENCE = 1e-3  # the weight of every input if none helps, so that cases still get an order


def fit_stacking(scores: Tensor, targets: Tensor, weights: Tensor, patients: int) -> State:
    """Return the moments of each output's scores and target.

    Args:
        scores: (rows, inputs, outputs, columns), out of fold. NaN marks a missing input.
        targets: (rows, outputs, columns), with NaN where unknown.
    """
    joined = torch.cat([scores, targets[:, None]], dim=1).double()
    known, joined = joined[..., 0].isfinite().double(), joined.nan_to_num()
    sums = torch.einsum("r,riok,rjok->oij", weights.double(), joined, joined)
    counts = torch.einsum("r,rio,rjo->oij", weights.double(), known, known)
    share = counts.diagonal(dim1=1, dim2=2)[:, :-1] / weights.sum()
    return {"moments": sums / counts.clamp(min=1e-9), "patients": patients * share}


def stacking_weights(state: State, available: Sequence[bool]) -> Tensor:
    """Return the weights (inputs, outputs) for a case that has these inputs."""
    moments, patients = state["moments"].numpy(), state["patients"].numpy()
    weights = np.zeros((len(available), len(moments)), np.float32)
    for output, (moment, counts) in enumerate(zip(moments, patients, strict=True)):
        kept = np.flatnonzero(np.logical_and(available, moment.diagonal()[:-1] > 0))
        weights[kept, output] = NO_EVIDENCE
        while len(kept):
            gram, right = moment[np.ix_(kept, kept)], moment[kept, -1]
            solved = _inverse(gram, JITTER) @ right
            unexplained = max(1 - solved @ right / moment[-1, -1], JITTER)
            inverse = _inverse(gram, SHRINKAGE * unexplained)
            solved = inverse @ right
            variance = unexplained * moment[-1, -1] * abs((inverse @ gram @ inverse).diagonal())
            t = solved / np.sqrt(variance / counts[kept].clip(min=1))
            if t.min() >= MIN_T or (len(kept) == 1 and t[0] > 0):
                weights[:, output] = 0
                weights[kept, output] = solved
                break
            kept = np.delete(kept, t.argmin())
    return torch.from_numpy(weights)


def centred(scores: Tensor) -> Tensor:
    """Remove the common level from each output's scores, if it has a column for each class."""
    return scores - scores.mean(-1, keepdim=True) if scores.shape[-1] > 1 else scores


def stack_inputs(state: State, scores: Tensor, used: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """Combine the `used` inputs of (rows, inputs, outputs, columns) scores.

    Also return the error (rows, outputs) to expect from each row's inputs, as a share of the
    targets' deviation.
    """
    present = scores[:, :, 0, 0].isfinite() & torch.tensor(used)
    patterns, index = present.unique(dim=0, return_inverse=True)
    weights = torch.stack([stacking_weights(state, each.tolist()) for each in patterns])
    moments = state["moments"].float()
    shared = torch.einsum("pio,oi->po", weights, moments[:, :-1, -1])
    own = torch.einsum("pio,oij,pjo->po", weights, moments[:, :-1, :-1], weights)
    explained = (shared.square() / (own * moments[:, -1, -1])).nan_to_num().clamp(0, MAX_EXPLAINED)
    combined = torch.einsum("rio,riok->rok", weights[index], scores.nan_to_num())
    return combined, (1 - explained).sqrt()[index]


def _inverse(gram: Array, ridge: float) -> Array:
    # Moments of different rows need not be positive definite together.
    variances, axes = np.linalg.eigh(gram + ridge * np.diag(gram.diagonal()))
    return np.asarray(axes / np.maximum(variances, ridge * gram.diagonal().min()) @ axes.T)
