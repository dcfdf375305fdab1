"""95% intervals from resampling patients, for one result or for the difference of two."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

import numpy as np
from scipy.special import ndtr, stdtrit

from noctule.foundation.types import Array

RESAMPLES = 2000
CHUNK = 250

Measure = Callable[[Array], Array]


class Estimate(TypedDict):
    """A value and its 95% interval. None means that it is undefined on this data."""

    value: float | None
    low: float | None
    high: float | None


def resample(patients: int, random: np.random.Generator) -> Iterator[Array]:
    """Yield how often each patient is drawn, in chunks of (resamples, patients)."""
    for _ in range(RESAMPLES // CHUNK):
        drawn = random.integers(patients, size=(CHUNK, patients))
        drawn += patients * np.arange(CHUNK)[:, None]
        yield (
            np.bincount(drawn.ravel(), minlength=CHUNK * patients).reshape(CHUNK, -1).astype(float)
        )


def estimate(value: float, resampled: Array, patients: int, level: float = 0.95) -> Estimate:
    """Return a percentile interval, widened by Student's t because few patients make it narrow."""
    finite = resampled[np.isfinite(resampled)]
    if not math.isfinite(value):
        return {"value": None, "low": None, "high": None}
    if patients < 2 or not len(finite):
        return {"value": float(value), "low": None, "high": None}
    tail = ndtr(math.sqrt(patients / (patients - 1)) * stdtrit(patients - 1, (1 - level) / 2))
    low, high = np.quantile(finite, [tail, 1 - tail])
    return {"value": float(value), "low": float(min(low, value)), "high": float(max(high, value))}


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, giving NaN without a warning where the denominator is zero."""
    return np.asarray(numerator / np.where(denominator == 0, np.nan, denominator))


def mean_defined(values: Array, axis: int) -> Array:
    """Average the values that are not NaN. The result is NaN if there are none."""
    defined = ~np.isnan(values)
    return ratio(np.where(defined, values, 0).sum(axis), defined.sum(axis))


def paired_difference(
    first: Measure,
    second: Measure,
    groups: Array,
    *,
    folds: int | None,
    comparisons: int,
    seed: int,
) -> Estimate:
    """Return `first` minus `second`, with an interval that holds for all `comparisons` together.

    Resampling patients misses the variation between training sets, which the folds largely share.
    Nadeau and Bengio's (2003) correction adds it, and Bonferroni's allows for the comparisons.
    `folds` is None if one fixed model made all predictions.
    """
    patients = np.unique(groups, return_inverse=True)[1]
    count, whole = int(patients.max()) + 1, np.ones((1, len(groups)))
    value = float((first(whole) - second(whole))[0])
    weightings = (drawn[:, patients] for drawn in resample(count, np.random.default_rng(seed)))
    differences = np.concatenate([first(each) - second(each) for each in weightings])
    error = float(np.nanstd(differences)) if np.isfinite(differences).any() else math.nan
    inflation = math.sqrt((1 + (folds / (folds - 1) if folds else 0)) * count / max(count - 1, 1))
    margin = float(stdtrit(count - 1, 1 - 0.025 / comparisons)) * error * inflation
    if not math.isfinite(value + margin):
        return {"value": None, "low": None, "high": None}
    return {"value": value, "low": value - margin, "high": value + margin}


def auc(member: Array, scores: Array, weights: Array) -> Array:
    """Return the chance that a member scores higher than another row. Ties count half."""
    others = np.flatnonzero(~member)[np.argsort(scores[~member])]
    below = np.pad(weights[:, others], [(0, 0), (1, 0)]).cumsum(axis=1)
    left, right = (
        np.searchsorted(scores[others], scores[member], side) for side in ("left", "right")
    )
    wins = (weights[:, member] * (below[:, left] + below[:, right])).sum(1) / 2
    return ratio(wins, weights[:, member].sum(1) * below[:, -1])


def bootstrap(
    measure: Callable[[Array], Mapping[str, Array]], groups: Array, seed: int
) -> dict[str, Estimate]:
    """Return every metric with its interval. `measure` takes how often each row counts."""
    patients = np.unique(groups, return_inverse=True)[1]
    count, values = int(patients.max()) + 1, measure(np.ones((1, len(groups))))
    chunks = [measure(drawn[:, patients]) for drawn in resample(count, np.random.default_rng(seed))]
    return {
        name: estimate(value[0], np.concatenate([chunk[name] for chunk in chunks]), count)
        for name, value in values.items()
    }
