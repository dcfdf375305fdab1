"""Statistics of censored times. The metrics are functions of how often each row counts."""

import numpy as np

from noctule.foundation.types import Array
from noctule.validation.bootstrap import auc, ratio

CHUNK = 1000  # events whose pairs are held at a time
MAX_SLOPE = 20.0  # per standard deviation; a perfect order would give an infinite hazard ratio
MIN_SLOPE = 0.01  # so that a model without skill still orders the cases


def kaplan_meier(times: Array, events: Array) -> tuple[Array, Array]:
    """Return the distinct times, and the share that is still without an event after each."""
    distinct, index, counts = np.unique(times, return_inverse=True, return_counts=True)
    at_risk = counts[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(index, events) / at_risk)


def survival_around(times: Array, events: Array) -> tuple[Array, Array]:
    """Return the Kaplan-Meier estimate just before each row's time, and just after it."""
    distinct, shares = kaplan_meier(times, events)
    index = np.searchsorted(distinct, times)
    return np.r_[1, shares][index], shares[index]


def rank_scores(times: Array, events: Array) -> Array:
    """Return Peto and Prentice's scores: the expected rank of each time, from -1 (last) to 1.

    A censored case gets the mean rank of the times that it could still have.
    """
    before, after = survival_around(times, events)
    return np.asarray(after + events * before - 1)


def cox_slope(scores: Array, times: Array, events: Array) -> float:
    """Return the log hazard ratio for one unit of the scores, with Breslow's rule for ties."""
    from scipy.optimize import minimize_scalar  # slow to import, and prediction does not need it

    order, deviation = np.argsort(-times, kind="stable"), float(scores.std()) or 1.0
    unit, happened = scores[order].astype(float) / deviation, events[order] > 0
    last_at_risk = np.searchsorted(-times[order], -times[order], "right") - 1

    def loss(slope: float) -> float:
        return float(
            (np.logaddexp.accumulate(slope * unit)[last_at_risk] - slope * unit) @ happened
        )

    return float(minimize_scalar(loss, bounds=(MIN_SLOPE, MAX_SLOPE)).x) / deviation


def concordance(times: Array, events: Array, risks: Array, weights: Array) -> Array:
    """Return Harrell's C: how often the case with the earlier event has the higher risk."""
    right, pairs = np.zeros((2, len(weights)))
    happened, single = np.flatnonzero(events), weights.astype(np.float32)
    for rows in np.split(happened, range(CHUNK, len(happened), CHUNK)):
        # A case that is censored at the time of another's event has outlived it.
        later = (times[:, None] > times[rows]) | (
            (times[:, None] == times[rows]) & (events[:, None] == 0)
        )
        credit = later * (1 + np.sign(risks[rows] - risks[:, None], dtype=np.float32)) / 2
        pairs += (single @ later.astype(np.float32) * weights[:, rows]).sum(1)
        right += (single @ credit * weights[:, rows]).sum(1)
    return ratio(right, pairs)


def dynamic_auc(times: Array, events: Array, risks: Array, horizon: float, weights: Array) -> Array:
    """Return the AUC for an event up to `horizon`, against no event by then.

    Cases are weighted by the inverse of their chance to be still uncensored (Uno et al. 2007).
    """
    is_case = (times <= horizon) & (events > 0)
    known = is_case | (times > horizon)
    factors = 1 / np.where(is_case, survival_around(times, 1 - events)[0], 1)
    return auc(is_case[known], risks[known], (weights * factors)[:, known])
