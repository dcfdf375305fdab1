"""How well probabilities hold, and what acting on them is worth."""

import math

import numpy as np
from scipy.special import expit, logit, stdtrit

from noctule.foundation.types import Array, Row
from noctule.validation.bootstrap import Estimate

SMALLEST = 1e-6  # probabilities are clipped by this, as in predictions.csv
MAX_STEPS = 50
UNDEFINED: Estimate = {"value": None, "low": None, "high": None}


def calibration_line(member: Array, probabilities: Array, groups: Array) -> Row:
    """Return the `slope`, and the `intercept` at a slope of 1 (calibration in the large).

    Both are logistic regressions on the log-odds, (repeats, rows). Their intervals use the sandwich
    estimate of the variance between patients.
    """
    repeats, odds = len(probabilities), logit(probabilities.clip(SMALLEST, 1 - SMALLEST).ravel())
    truth, patients = np.tile(member, repeats), np.tile(groups, repeats)
    if truth.all() or not truth.any():
        return {"slope": UNDEFINED, "intercept": UNDEFINED}
    ones, inside, outside = np.ones((len(odds), 1)), odds[truth], odds[~truth]
    # If a threshold separates the classes, every steeper slope fits better.
    overlaps = inside.min() < outside.max() and outside.min() < inside.max()
    return {
        "slope": _last_weight(np.c_[ones, odds], 0 * odds, truth, patients)
        if overlaps
        else UNDEFINED,
        "intercept": _last_weight(ones, odds, truth, patients),
    }


def net_benefit(member: Array, probabilities: Array, thresholds: Array) -> Array:
    """Return Vickers and Elkin's net benefit of acting on each case that reaches a threshold."""
    acted = probabilities >= thresholds[:, None]
    harm = thresholds / (1 - thresholds)
    return np.asarray((acted & member).mean(1) - harm * (acted & ~member).mean(1))


def _last_weight(inputs: Array, offset: Array, truth: Array, groups: Array) -> Estimate:
    """Fit a logistic regression by Newton's method, with steps short enough not to overshoot."""
    weights = np.zeros(inputs.shape[1])
    for _ in range(MAX_STEPS):
        chances = expit(inputs @ weights + offset)
        inverse = np.linalg.pinv(inputs.T * (chances * (1 - chances)) @ inputs)
        scores = inputs * (truth - chances)[:, None]
        weights += (step := inverse @ scores.sum(0)) / max(1, abs(step).max())
        if abs(step).max() < 1e-8:
            break
    else:
        return UNDEFINED
    value, count = float(weights[-1]), len(np.unique(groups))
    if count < 2:
        return {"value": value, "low": None, "high": None}
    influence = np.bincount(groups, scores @ inverse[-1])
    margin = float(stdtrit(count - 1, 0.975)) * math.sqrt(
        influence @ influence * count / (count - 1)
    )
    return {"value": value, "low": value - margin, "high": value + margin}
