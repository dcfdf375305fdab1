"""Standardising features with figures from the training rows."""

from collections.abc import Mapping

import torch
from torch import Tensor

LIMIT = 10.0  # deviations; a channel that was nearly silent in training must not decide alone


def fit_scaling(features: Tensor, weights: Tensor | None = None) -> dict[str, Tensor]:
    """Each column's mean, and the factor that gives it unit variance (0 if it is constant)."""
    share = torch.ones_like(features[:, 0]) if weights is None else weights
    share = share / share.sum()
    mean = share @ features
    deviation = (share @ (features - mean).square_()).sqrt()
    varies = deviation > 64 * torch.finfo(features.dtype).eps * mean.abs()
    return {"mean": mean, "factor": torch.where(varies, 1 / deviation, 0)}


def standardise(scaling: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """Centre, scale and bound the features."""
    return (features - scaling["mean"]).mul_(scaling["factor"]).clamp_(-LIMIT, LIMIT)
