"""The kernel ELM: fitting it, tuning it, and choosing its features."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from noctule.elm.kernels import Kernel
from noctule.elm.readout import Readout, feature_readout, kernel_readout
from noctule.elm.targets import Targets
from noctule.estimators.searching import Searcher
from noctule.foundation.aliases import Array
from noctule.search import SearchResult

SEARCH_ROWS = 1000  # each evaluation is cubic in the rows, so searches see a sample of groups
SEARCH_RIDGE = 0.3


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
        held_out = kernel_readout(kernel(features, features), self.targets, ridge).held_out
        return float(self.targets.squared_error(held_out))
