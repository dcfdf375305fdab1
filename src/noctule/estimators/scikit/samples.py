"""scikit-learn's arguments to tensors."""

from typing import Any

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, validate_data
from torch import Tensor

from noctule.elm.targets import Targets
from noctule.foundation.aliases import Array
from noctule.foundation.errors import InputError

SMALL_INPUT = 200_000  # values; below this, float64 costs next to nothing


def seed_of(random_state: Any) -> int:
    """A seed from None, an integer or a `RandomState`."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def prepare_samples(
    estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any, device: torch.device
) -> tuple[Tensor, Array, Targets]:
    """Validate, set `classes_`, and return centred features, their centre, and the targets.

    Repeated rows become one row of their summed weight. Otherwise each would vouch for its twin
    when held out, and the ridge would come out too small.
    """
    X, y = validate_data(estimator, X, y, dtype=[np.float64, np.float32], order="C")
    check_classification_targets(y)
    estimator.classes_, labels = np.unique(y, return_inverse=True)
    if len(estimator.classes_) < 2:
        raise InputError(f"y holds 1 class, {estimator.classes_[0]!r}; at least two are needed.")
    weights = _weights(sample_weight, len(X))
    if estimator.class_weight is not None:
        present = np.unique(y[weights > 0])
        by_class = compute_class_weight(
            estimator.class_weight,
            classes=present,
            y=y[weights > 0],
            sample_weight=weights[weights > 0],
        )
        weights = weights * by_class[np.searchsorted(present, y).clip(max=len(present) - 1)]
    twins = _twins(X)
    together = twins if groups is None else _linked(twins, groups)
    used = np.flatnonzero(weights > 0)
    keys = twins[used] * len(estimator.classes_) + labels[used]
    _, first, merged = np.unique(keys, return_index=True, return_inverse=True)
    rows = used[first]
    # Centred before any rounding to float32, which would swallow small changes in large values.
    centre = X[rows[0]].astype(np.float64)
    dtype = torch.float64 if X.size < SMALL_INPUT and device.type == "cpu" else torch.float32
    features = torch.from_numpy(X[rows]).sub_(torch.from_numpy(X[rows[0]].copy())).to(device, dtype)
    targets = Targets(
        torch.from_numpy(labels[rows]).to(device),
        torch.from_numpy(np.bincount(merged, weights[used])).to(device, dtype),
        torch.from_numpy(np.unique(together[rows], return_inverse=True)[1]).to(device),
        len(estimator.classes_),
    )
    return features, centre, targets


def _weights(sample_weight: Any, count: int) -> Array:
    if sample_weight is None:
        return np.ones(count)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (count,):
        raise InputError(f"sample_weight has shape {weights.shape}; it must be ({count},).")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must not be negative, and not all weights may be zero.")
    return weights


def _twins(X: Array) -> Array:
    """A number shared by identical rows. It does not depend on the order of the rows."""
    words = X.view(np.uint32)
    factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64)
    return np.unique(np.einsum("ij,j->i", words, factors), return_inverse=True)[1]


def _linked(twins: Array, groups: Any) -> Array:
    """Groups, joined where they share a row."""
    check_consistent_length(twins, groups)
    named = np.unique(np.asarray(groups).astype(str), return_inverse=True)[1] + len(twins)
    graph = coo_array((np.ones(len(twins)), (twins, named)), shape=(2 * len(twins),) * 2)
    return np.asarray(connected_components(graph, directed=False)[1][twins])
