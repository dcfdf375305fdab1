"""Standardising features, and encoding labels or numbers as the targets of a regression."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from noctule.foundation.types import Row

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
    ) -> Targets:
        """Build targets in which every class has the same total weight."""
        weights = balanced_weights(labels)
        return cls(labels.to(device), weights.to(device), groups.to(device), classes)

    @cached_property
    def values(self) -> Tensor:
        """The targets (rows, classes): one-hot minus 1/classes, so that 0 favours no class."""
        one_hot = torch.nn.functional.one_hot(self.labels, self.classes)
        return one_hot.to(self.weights.dtype) - 1 / self.classes

    @property
    def with_unknown(self) -> Tensor:
        """`values`, with NaN where a target is unknown."""
        return self.values

    @cached_property
    def blocks(self) -> list[Tensor]:
        """The row indices of the groups, as one (groups, size) tensor for each group size."""
        _, index, counts = self.groups.unique(return_inverse=True, return_counts=True)
        order = index.argsort(stable=True)
        sizes = counts[index[order]]
        return [order[sizes == size].view(-1, size) for size in counts.unique().tolist()]

    def take(self, rows: Tensor) -> Self:
        """Keep some rows, with the weights that they have."""
        return self._changed(lambda tensor: tensor[rows])

    def subset(self, rows: Tensor) -> Self:
        """Keep some rows for a fit of their own, in which the classes are balanced again."""
        kept = self.take(rows)
        return replace(kept, weights=balanced_weights(kept.labels)) if len(kept.labels) else kept

    def to(self, device: torch.device) -> Self:
        return self._changed(lambda tensor: tensor.to(device))

    def _changed(self, change: Callable[[Tensor], Tensor]) -> Self:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        tensors: Row = {k: change(v) for k, v in values.items() if isinstance(v, Tensor)}
        return replace(self, **tensors)

    def losses(self, logits: Tensor, rows: Any, smoothing: float = 0.0) -> Tensor:
        """Return a network's unweighted loss for each of these rows.

        `logits` is (rows, classes), or (members, classes, rows) for an ensemble.
        """
        labels = (
            self.labels[rows] if logits.ndim == 2 else self.labels[rows].expand(len(logits), -1)
        )
        return cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def known_parts(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield marks on rows and on columns of `values`, for columns that have unknown rows."""
        return iter(())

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


@dataclass(frozen=True, eq=False)
class NumberTargets(Targets):
    """One or more numbers for each row. `labels` are then only strata.

    A single number takes two columns, minus and plus half of it. That gives attention one detector
    for low values and one for high values, as two classes would.

    Attributes:
        numbers: (rows, outputs), standardised. NaN means unknown.
        binary: whether each output is a finding that is present (above 0) or absent.
    """

    numbers: Tensor
    binary: bool = False

    @classmethod
    def of(cls, numbers: Tensor, strata: Tensor, groups: Tensor, *, binary: bool = False) -> Self:
        """Standardise (rows, outputs) numbers, and give every row the same weight."""
        centred = numbers - numbers.nanmean(0)
        scaled = (centred / centred.square().nanmean(0).sqrt().clamp(min=1e-30)).float()
        return cls(strata, torch.ones(len(strata)), groups, max(2, scaled.shape[1]), scaled, binary)

    @cached_property
    def values(self) -> Tensor:
        """The targets (rows, columns). An unknown one is the mean, which is 0."""
        return self.with_unknown.nan_to_num()

    @property
    def with_unknown(self) -> Tensor:
        numbers = self.numbers
        return torch.cat([-numbers, numbers], 1) / 2 if self.classes > numbers.shape[1] else numbers

    def subset(self, rows: Tensor) -> Self:
        return self.take(rows)

    def squared_error(self, scores: Tensor) -> Tensor:
        errors = (scores - self.with_unknown).square().nansum(-1)
        return errors @ self.weights / self.weights.sum()

    def losses(self, logits: Tensor, rows: Any, smoothing: float = 0.0) -> Tensor:
        outputs = as_numbers(logits.movedim(1, -1), self.numbers.shape[1])
        numbers = self.numbers[rows]
        if not self.binary:
            return (outputs - numbers).square().sum(-1) / 4  # about as steep as the log loss
        present = (numbers > 0).to(outputs) * (1 - smoothing) + smoothing / 2
        losses = binary_cross_entropy_with_logits(
            outputs, present.expand_as(outputs), reduction="none"
        )
        # A standardised finding of prevalence p gives 1 + z^2 = 1 / p or 1 / (1 - p).
        return (losses * (1 + numbers.square()).nan_to_num() / 2).sum(-1)

    def known_parts(self) -> Iterator[tuple[Tensor, Tensor]]:
        patterns, index = self.with_unknown.isfinite().T.unique(dim=0, return_inverse=True)
        return (
            (rows, index == k) for k, rows in enumerate(patterns) if rows.any() and not rows.all()
        )


def as_numbers(scores: Tensor, outputs: int) -> Tensor:
    """Turn the columns of scores that were fitted to `NumberTargets` back into its outputs."""
    return scores[..., 1:] - scores[..., :1] if scores.shape[-1] > outputs else scores
