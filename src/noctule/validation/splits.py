"""Splitting patients into folds, both for cross-validation and within training."""

import numpy as np

from noctule.foundation.types import Array


def grouped_folds(labels: Array, groups: Array, folds: int, seed: int) -> Array:
    """Return each row's fold. Groups stay whole, and each class is spread evenly."""
    group_index = np.unique(groups, return_inverse=True)[1]
    label_index = np.unique(labels, return_inverse=True)[1]
    shares = np.zeros((group_index.max() + 1, label_index.max() + 1))
    np.add.at(shares, (group_index, label_index), 1)
    shares /= shares.sum(axis=0)
    # Large groups go first so that small ones can even things out; jitter varies the repeats.
    jitter = np.random.default_rng(seed).uniform(1, 3, len(shares))
    held = np.zeros((folds, shares.shape[1]))
    fold_of_group = np.empty(len(shares), np.int64)
    for group in np.argsort(-shares.max(axis=1) * jitter):
        fold = (held @ (shares[group] + 1e-9)).argmin()
        held[fold] += shares[group]
        fold_of_group[group] = fold
    return fold_of_group[group_index]


def hold_out(labels: Array, groups: Array, share: float, seed: int) -> Array:
    """Mark about `share` of the rows, in whole groups, leaving some of every class unmarked."""
    names, first, index = np.unique(groups, return_index=True, return_inverse=True)
    random = np.random.default_rng(seed)
    # Evenly spaced picks from the groups, sorted by class and shuffled within each.
    order = np.lexsort((random.random(len(names)), labels[first]))
    steps = np.floor(np.arange(len(names) + 1) * share + random.random())
    held: Array = np.isin(index, order[np.diff(steps) > 0])
    exhausted = np.setdiff1d(labels, labels[~held])
    return np.asarray(held & ~np.isin(groups, groups[np.isin(labels, exhausted)]))


def quantile_strata(values: Array) -> Array:
    """Return the fifth of their range that each value lies in, counted by rank."""
    return np.asarray(np.searchsorted(np.sort(values), values) * 5 // len(values))
