"""Kernels on standardised features. Distances are per feature, so one width suits any data."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from noctule.elm.preprocessing import Targets
from noctule.elm.readout import Readout, feature_readout, kernel_readout
from noctule.foundation.errors import unknown
from noctule.foundation.types import Array
from noctule.search import SearchResult
from noctule.search.searcher import Searcher

KernelName = Literal["linear", "polynomial", "rbf", "wavelet", "wavelet-product"]
KERNELS = get_args(KernelName)

SEARCH_ROWS = 1000  # each evaluation is cubic in the rows, so searches see a sample of groups
SEARCH_RIDGE = 0.3


def squared_distances(left: Tensor, right: Tensor, right_lengths: Tensor | None = None) -> Tensor:
    """(left's rows, right's rows). `right_lengths` saves summing `right`'s squares again."""
    lengths = right.square().sum(1) if right_lengths is None else right_lengths
    sums = left.square().sum(1, keepdim=True) + lengths
    return sums.addmm_(left, right.T, alpha=-2).clamp_(min=0)


@dataclass(frozen=True)
class Kernel:
    """A kernel, plus the constant 1 that gives the classifier an intercept.

    The wavelet kernel as the MS paper prints it (Eq. 16) is not positive semi-definite above one
    dimension. "wavelet" takes the cosine of the summed coordinate differences instead, and
    "wavelet-product" multiplies the cosines of each.
    """

    name: str = "rbf"
    gamma: float = 0.5
    frequency: float = 0.5
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise unknown("kernel", self.name, KERNELS)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """(left's rows, right's rows)."""
        width = left.shape[1]
        if self.name == "linear":
            return left @ right.T / width + 1
        if self.name == "polynomial":
            return (self.gamma / width * left @ right.T + 1) ** self.degree + 1
        values = squared_distances(left, right).mul_(-self.gamma / width).exp_()
        if self.name != "rbf":
            phases = [rows * (self.frequency / width**0.5) for rows in (left, right)]
            if self.name == "wavelet":
                phases = [each.sum(1, keepdim=True) for each in phases]
            # cos(a - b) = cos a cos b + sin a sin b, which takes far fewer cosines.
            for one, other in zip(
                *(torch.stack([p.T.cos(), p.T.sin()], 2) for p in phases), strict=True
            ):
                values *= one @ other.T
        return values.add_(1)


def fit_kernel_elm(
    features: Tensor,
    targets: Targets,
    kernel: Kernel,
    ridge: float | None,
    most_centres: int,
    seed: int,
) -> tuple[Tensor, Readout]:
    """Centres, and weights on the kernel with them. Past `most_centres` rows, a Nystrom sample."""
    if len(features) <= most_centres:
        return features, kernel_readout(kernel(features, features), targets, ridge)
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
    centres = features[order[:most_centres]]
    among = kernel(centres, centres)
    variances, axes = torch.linalg.eigh(among.cpu().double())
    kept = variances > 10 * torch.finfo(features.dtype).eps * variances[-1]
    whitening = (axes[:, kept] * variances[kept].rsqrt()).to(features)
    readout = feature_readout(
        lambda rows: kernel(rows, centres) @ whitening, features, targets, ridge
    )
    return centres, replace(readout, weights=whitening @ readout.weights)


def tune_kernel(
    features: Tensor, targets: Targets, kernel: Kernel, searcher: Searcher
) -> tuple[Kernel, float, SearchResult]:
    """The ridge, width and frequency with the least leave-one-group-out error."""
    error = _GroupError.on_sample(features, targets, searcher.seed)
    names = [] if kernel.name == "linear" else ["gamma"]
    if "wavelet" in kernel.name:
        names.append("frequency")
    ranges = {"ridge": (1e-4, 1e2), "gamma": (1e-3, 30.0), "frequency": (1e-2, 10.0)}
    bounds = np.array([ranges[name] for name in ("ridge", *names)])
    start = np.clip([SEARCH_RIDGE, *(getattr(kernel, name) for name in names)], *bounds.T)

    def decode(values: Array) -> tuple[Kernel, float]:
        ridge, *others = values.tolist()
        return replace(kernel, **dict(zip(names, others, strict=True))), ridge

    result = searcher.run(
        lambda batch: [error(*decode(v)) for v in batch], bounds, start, kinds="log"
    )
    return *decode(result.x), result


def select_features(
    features: Tensor,
    targets: Targets,
    kernel: Kernel,
    searcher: Searcher,
    penalty: float,
    share: float | None,
) -> tuple[Tensor, SearchResult]:
    """Marks the features that minimise leave-one-group-out error + `penalty` x the share kept.

    With `share`, exactly that share is kept. The search starts from all features.
    """
    error = _GroupError.on_sample(features, targets, searcher.seed)
    width = features.shape[1]

    def decode(votes: Array) -> Tensor:
        kept = votes > 0.5
        if share is not None:
            kept = np.argsort(np.argsort(-votes, kind="stable")) < max(1, round(share * width))
        return torch.from_numpy(kept).to(features.device)

    def cost(kept: Tensor) -> float:
        if not kept.any():
            return np.inf
        return error(kernel, SEARCH_RIDGE, kept) + penalty * int(kept.sum()) / width

    bounds, start = np.tile([0.0, 1.0], (width, 1)), np.full(width, 0.6)
    result = searcher.run(lambda batch: [cost(decode(votes)) for votes in batch], bounds, start)
    return decode(result.x), result


@dataclass(frozen=True, eq=False)
class _GroupError:
    features: Tensor
    targets: Targets

    @classmethod
    def on_sample(cls, features: Tensor, targets: Targets, seed: int) -> "_GroupError":
        rows = targets.sample(SEARCH_ROWS, seed, hard_limit=2 * SEARCH_ROWS)
        return cls(features[rows], targets.take(rows))

    def __call__(self, kernel: Kernel, ridge: float, kept: Tensor | None = None) -> float:
        features = self.features if kept is None else self.features[:, kept]
        out_of_fold = kernel_readout(kernel(features, features), self.targets, ridge).out_of_fold
        return float(self.targets.squared_error(out_of_fold))
