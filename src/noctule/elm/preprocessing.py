"""Standardising features, and encoding labelled rows as the targets of a regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

MAX_DEVIATIONS = 10.0  # so that a feature that barely varied in training cannot dominate
ROUNDING_EPSILONS = 64  # a relative deviation below this many epsilons is only rounding error
MIN_GROUPS_PER_CLASS = 3  # so that a sample still has each class when one group is left out


def fit_scaling(features: Tensor, weights: Tensor | None = None) -> dict[str, Tensor]:
    """Return each column's mean and the factor that gives it unit variance (0 if constant)."""
    share = torch.ones_like(features[:, 0]) if weights is None else weights
    share = share / share.sum()
    mean = share @ features
    deviation = (share @ (features - mean).square_()).sqrt()
    varies = deviation > ROUNDING_EPSILONS * torch.finfo(features.dtype).eps * mean.abs()
    return {"mean": mean, "factor": torch.where(varies, 1 / deviation, 0)}


def standardise(scaling: Mapping[str, Tensor], features: Tensor) -> Tensor:
    """Centre, scale and clip the features."""
    return (
        (features - scaling["mean"]).mul_(scaling["factor"]).clamp_(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    )


def balanced_weights(labels: Tensor) -> Tensor:
    """Return a weight for each row, with a mean of 1 and the same sum in every class present."""
    counts = torch.bincount(labels)
    return (counts[labels] * counts.count_nonzero()).reciprocal() * len(labels)


@dataclass(frozen=True, eq=False)
class Targets:
    """The label, weight and group of each row, as tensors of shape (rows,)."""

    labels: Tensor
    weights: Tensor
    groups: Tensor
    classes: int

    @classmethod
    def balanced(
        cls, labels: Tensor, groups: Tensor, classes: int, device: torch.device
    ) -> "Targets":
        """Build targets in which every class has the same total weight."""
        weights = balanced_weights(labels)
        return cls(labels.to(device), weights.to(device), groups.to(device), classes)

    @cached_property
    def values(self) -> Tensor:
        """The targets (rows, classes): one-hot minus 1/classes, so that 0 favours no class."""
        one_hot = torch.nn.functional.one_hot(self.labels, self.classes)
        return one_hot.to(self.weights.dtype) - 1 / self.classes

    @cached_property
    def blocks(self) -> list[Tensor]:
        """The row indices of the groups, as one (groups, size) tensor for each group size."""
        _, index, counts = self.groups.unique(return_inverse=True, return_counts=True)
        order = index.argsort(stable=True)
        sizes = counts[index[order]]
        return [order[sizes == size].view(-1, size) for size in counts.unique().tolist()]

    def take(self, rows: Tensor) -> "Targets":
        return replace(
            self, labels=self.labels[rows], weights=self.weights[rows], groups=self.groups[rows]
        )

    def sample(self, max_rows: int, seed: int = 0, hard_limit: int | None = None) -> Tensor:
        """Draw whole groups until they hold about `max_rows` rows, and return the row indices.

        Every class keeps a few groups. If the result exceeds `hard_limit`, its rows are subsampled.
        """
        _, index, sizes = self.groups.cpu().unique(return_inverse=True, return_counts=True)
        ranks = torch.randperm(len(sizes), generator=torch.Generator().manual_seed(seed))
        ordered = sizes[ranks.argsort()]
        chosen = (ordered.cumsum(0) - ordered < max_rows)[ranks[index]]
        for label in self.labels.unique().tolist() if not chosen.all() else []:
            first = ranks[index[self.labels.cpu() == label]].unique()[:MIN_GROUPS_PER_CLASS]
            chosen |= torch.isin(ranks[index], first)
        rows: Tensor = chosen.nonzero()[:, 0].to(self.groups.device)
        return rows[:: -(-len(rows) // (hard_limit or len(rows)))]

    def squared_error(self, scores: Tensor) -> Tensor:
        """Return the weighted mean squared error of scores (..., rows, classes)."""
        errors: Tensor = torch.sub(scores, self.values).square().sum(-1)
        return errors @ self.weights / self.weights.sum()
