"""Whether two recipes on the same folds differ by more than noise."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import stdtrit

from noctule.evaluation.intervals import Estimate, resample
from noctule.foundation.aliases import Array

Measure = Callable[[Array], Array]


def paired_difference(
    first: Measure, second: Measure, groups: Array, *, folds: int, comparisons: int, seed: int
) -> Estimate:
    """`first` less `second`, with an interval that holds for all `comparisons` together.

    Resampling patients misses the variation between training sets, which the folds largely share.
    Nadeau and Bengio's (2003) correction adds it; Bonferroni's allows for the comparisons.
    """
    patients = np.unique(groups, return_inverse=True)[1]
    count, whole = patients.max() + 1, np.ones((1, len(groups)))
    value = float((first(whole) - second(whole))[0])
    weightings = (drawn[:, patients] for drawn in resample(count, np.random.default_rng(seed)))
    error = float(np.nanstd(np.concatenate([first(each) - second(each) for each in weightings])))
    inflation = math.sqrt((1 + folds / (folds - 1)) * count / (count - 1))
    margin = float(stdtrit(count - 1, 1 - 0.025 / comparisons)) * error * inflation
    if not math.isfinite(value + margin):
        return {"value": None, "low": None, "high": None}
    return {"value": value, "low": value - margin, "high": value + margin}
