"""Standardising features with figures from the training rows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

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


def balanced_weights(labels: Tensor) -> Tensor:
    """(rows,), with a mean of one and the same sum in every class that occurs."""
    counts = torch.bincount(labels)
    return (counts[labels] * counts.count_nonzero()).reciprocal() * len(labels)


@dataclass(frozen=True, eq=False)
class Targets:
    """What is known of each row besides its features. All tensors are (rows,)."""

    labels: Tensor
    weights: Tensor
    groups: Tensor
    classes: int

    @classmethod
    def balanced(
        cls, labels: Tensor, groups: Tensor, classes: int, device: torch.device
    ) -> "Targets":
        """Targets in which every class weighs the same."""
        return cls(
            labels.to(device), balanced_weights(labels).to(device), groups.to(device), classes
        )

    @cached_property
    def values(self) -> Tensor:
        """(rows, classes): one-hot less 1/classes, so that zero favours no class."""
        one_hot = torch.nn.functional.one_hot(self.labels, self.classes)
        return one_hot.to(self.weights.dtype) - 1 / self.classes

    @cached_property
    def blocks(self) -> list[Tensor]:
        """The rows of each group, as `out_of_fold_scores` takes them."""
        return group_blocks(self.groups)

    def take(self, rows: Tensor) -> "Targets":
        """Some of the rows."""
        return replace(
            self, labels=self.labels[rows], weights=self.weights[rows], groups=self.groups[rows]
        )

    def sample(self, most_rows: int, seed: int = 0, hard_limit: int | None = None) -> Tensor:
        """The indices of whole groups, drawn at random until they hold about `most_rows`.

        Every class keeps a few groups. Where those exceed `hard_limit`, their rows are thinned.
        """
        _, index, sizes = self.groups.cpu().unique(return_inverse=True, return_counts=True)
        turns = torch.randperm(len(sizes), generator=torch.Generator().manual_seed(seed))
        ordered = sizes[turns.argsort()]
        chosen = (ordered.cumsum(0) - ordered < most_rows)[turns[index]]
        for label in self.labels.unique().tolist() if not chosen.all() else []:
            first = turns[index[self.labels.cpu() == label]].unique()[:3]
            chosen |= torch.isin(turns[index], first)
        rows: Tensor = chosen.nonzero()[:, 0].to(self.groups.device)
        return rows[:: -(-len(rows) // (hard_limit or len(rows)))]

    def squared_error(self, scores: Tensor) -> Tensor:
        """The weighted mean for (..., rows, classes)."""
        errors: Tensor = torch.sub(scores, self.values).square().sum(-1)
        return errors @ self.weights / self.weights.sum()


def group_blocks(groups: Tensor) -> list[Tensor]:
    """The rows of each group, stacked by size: one (groups, size) tensor for each size."""
    _, index, counts = groups.unique(return_inverse=True, return_counts=True)
    order = index.argsort(stable=True)
    sizes = counts[index[order]]
    return [order[sizes == size].view(-1, size) for size in counts.unique().tolist()]
