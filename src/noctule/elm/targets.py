"""Labelled rows as a regression problem, and how well scores answer it."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from noctule.elm.ridge import group_blocks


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
        """The rows of each group, as `held_out_scores` takes them."""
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

    def best_gain(self, scores: Tensor) -> tuple[float, float]:
        """The factor that makes softmax(scores) the best probabilities, and their log loss."""
        gains = torch.logspace(-1, 5, 49, base=2, dtype=scores.dtype, device=scores.device)
        logs = (gains[:, None, None] * scores.T).log_softmax(1)
        # A little doubt, so that separable rows do not give certainty.
        doubt = 1 / (len(self.labels) + 2)
        own = logs[:, self.labels, torch.arange(len(self.labels))]
        losses = -((1 - doubt) * own + doubt * logs.mean(1)) @ self.weights / self.weights.sum()
        return float(gains[losses.argmin()]), float(losses.min())
