"""Kernel ELMs on standardised features: the kernels, fitting, tuning and feature selection.

Distances are averaged over the features, so that one kernel width suits any number of them.
"""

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

SEARCH_ROWS = 1000  # an evaluation takes cubic time in the rows, so searches use a sample of groups
SEARCH_RIDGE = 0.3  # tuning starts from this ridge, and feature selection holds it fixed
SEARCH_RANGES = {"ridge": (1e-4, 1e2), "gamma": (1e-3, 30.0), "frequency": (1e-2, 10.0)}
START_VOTE = 0.6  # a feature is kept above 0.5, so all start kept and a small step drops one


def squared_distances(left: Tensor, right: Tensor, right_norms: Tensor | None = None) -> Tensor:
    """Return all squared distances between rows. `right_norms` may give `right`'s squared norms."""
    norms = right.square().sum(1) if right_norms is None else right_norms
    sums = left.square().sum(1, keepdim=True) + norms
    return sums.addmm_(left, right.T, alpha=-2).clamp_(min=0)


@dataclass(frozen=True)
class Kernel:
    """A kernel, plus the constant 1 that gives the classifier an intercept.

    The multiple sclerosis paper's wavelet kernel (Eq. 16) is not positive semi-definite above one
    dimension. "wavelet" takes the cosine of the summed coordinate differences instead, and
    "wavelet-product" multiplies the cosines of the separate differences.
    """

    name: str = "rbf"
    gamma: float = 0.5
    frequency: float = 0.5
    degree: int = 3

    def __post_init__(self) -> None:
        if self.name not in KERNELS:
            raise unknown("kernel", self.name, KERNELS)

    @property
    def parameters(self) -> list[str]:
        """The names of the parameters that can be tuned."""
        return ["gamma"] * (self.name != "linear") + ["frequency"] * ("wavelet" in self.name)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        """Return the kernel matrix, of shape (len(left), len(right))."""
        n_features = left.shape[1]
        if self.name == "linear":
            return left @ right.T / n_features + 1
        if self.name == "polynomial":
            return (self.gamma / n_features * left @ right.T + 1) ** self.degree + 1
        values = squared_distances(left, right).mul_(-self.gamma / n_features).exp_()
        if self.name != "rbf":
            phases = [rows * (self.frequency / n_features**0.5) for rows in (left, right)]
            if self.name == "wavelet":
                phases = [each.sum(1, keepdim=True) for each in phases]
            # cos(a - b) = cos a cos b + sin a sin b, which takes far fewer cosines.
            waves = (torch.stack([phase.T.cos(), phase.T.sin()], 2) for phase in phases)
            for one, other in zip(*waves, strict=True):
                values *= one @ other.T
        return values.add_(1)


def fit_kernel_elm(
    features: Tensor,
    targets: Targets,
    kernel: Kernel,
    ridge: float | None,
    max_centres: int,
    seed: int,
) -> tuple[Tensor, Readout]:
    """Return the centres and the readout. Above `max_centres` rows, use a Nystrom approximation."""
    if len(features) <= max_centres:
        return features, kernel_readout(kernel(features, features), targets, ridge)
    order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
    centres = features[order[:max_centres]]
    centre_kernel = kernel(centres, centres)
    eigenvalues, eigenvectors = torch.linalg.eigh(centre_kernel.cpu().double())
    kept = eigenvalues > 10 * torch.finfo(features.dtype).eps * eigenvalues[-1]
    whitening = (eigenvectors[:, kept] * eigenvalues[kept].rsqrt()).to(features)
    readout = feature_readout(
        lambda rows: kernel(rows, centres) @ whitening, features, targets, ridge
    )
    return centres, replace(readout, weights=whitening @ readout.weights)


def search_rows(targets: Targets, seed: int) -> Tensor:
    """Return the indices of the rows on which a search evaluates its kernels."""
    return targets.sample(SEARCH_ROWS, seed, hard_limit=2 * SEARCH_ROWS)


def tune_kernel(
    features: Tensor, targets: Targets, kernel: Kernel, searcher: Searcher
) -> tuple[Kernel, float, SearchResult]:
    """Search for the kernel parameters and ridge with the lowest leave-one-group-out error."""
    error = GroupError.on_sample(features, targets, searcher.seed)
    names = kernel.parameters
    bounds = np.array([SEARCH_RANGES[name] for name in ("ridge", *names)])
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
    """Find the feature mask that minimises leave-one-group-out error + `penalty` x share kept.

    If `share` is given, exactly that share is kept. The search starts from all features.
    """
    error = GroupError.on_sample(features, targets, searcher.seed)
    n_features = features.shape[1]

    def decode(votes: Array) -> Tensor:
        kept = votes > 0.5
        if share is not None:
            kept = np.argsort(np.argsort(-votes, kind="stable")) < max(1, round(share * n_features))
        return torch.from_numpy(kept).to(features.device)

    def cost(kept: Tensor) -> float:
        if not kept.any():
            return np.inf
        return error(kernel, SEARCH_RIDGE, kept) + penalty * int(kept.sum()) / n_features

    bounds, start = np.tile([0.0, 1.0], (n_features, 1)), np.full(n_features, START_VOTE)
    result = searcher.run(lambda batch: [cost(decode(votes)) for votes in batch], bounds, start)
    return decode(result.x), result


@dataclass(frozen=True, eq=False)
class GroupError:
    """The leave-one-group-out error of a kernel ELM, which is the cost in both searches."""

    features: Tensor
    targets: Targets

    @classmethod
    def on_sample(cls, features: Tensor, targets: Targets, seed: int) -> GroupError:
        rows = search_rows(targets, seed)
        return cls(features[rows], targets.take(rows))

    def __call__(self, kernel: Kernel, ridge: float, kept: Tensor | None = None) -> float:
        features = self.features if kept is None else self.features[:, kept]
        out_of_fold = kernel_readout(kernel(features, features), self.targets, ridge).out_of_fold
        return float(self.targets.squared_error(out_of_fold))
