"""Calibration: turning out-of-fold scores into probabilities."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from noctule.elm.preprocessing import Targets
from noctule.foundation.types import Array

OFFSET_PRIOR = 5.0  # the strength, counted in patients, of the prior that the offsets are zero
SMALLEST_GAIN = 0.02  # a negative gain would turn noise into a reversed classifier
MIN_CORRELATION = 0.02  # the same for a line
GAIN_BOUNDS = (0.5, 32.0)  # the range that suits scores which were fitted to one-hot targets


def fit_calibration(
    scores: Array, labels: Array, groups: Array, shares: Array
) -> dict[str, Tensor]:
    """Fit a gain and class offsets, giving all classes the same weight.

    Args:
        scores: out-of-fold scores, (rows, classes). With no rows, later scores count as log-odds.
        shares: each class's share of the training rows, (classes,).
    """
    classes = len(shares)
    gain, offsets = 1.0, np.zeros(classes)
    if len(scores):
        spread = float(scores.std(axis=1).mean()) or 1.0
        counts = np.bincount(labels, minlength=classes)
        weights = 1 / (counts[labels] * np.count_nonzero(counts))
        # Platt's smoothed targets, so that separable scores do not give certainty.
        smoothing = (1 / (counts[labels] + 2))[:, None]
        targets = np.where(np.eye(classes)[labels], 1 - smoothing, smoothing / (classes - 1))
        # Fit no offsets if a class has no rows, because its offset would only be pushed down.
        penalty = OFFSET_PRIOR / len(np.unique(groups)) if counts.all() else None
        gain, offsets, _ = _fit_softmax(
            scores.astype(float) / spread, targets, weights, (SMALLEST_GAIN, None), penalty
        )
        gain /= spread
    state = {"gain": [gain], "offsets": offsets, "shares": shares}
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in state.items()}


def calibrate(state: Mapping[str, Tensor], scores: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities for equally common classes, and for the training class shares."""
    logits = scores * state["gain"] + state["offsets"]
    return logits.softmax(1), (logits + state["shares"].log()).softmax(1)


def fit_gain(scores: Tensor, targets: Targets) -> tuple[float, float]:
    """Fit the gain alone (temperature scaling). Return it and the log loss that it reaches."""
    smoothing = 1 / (len(scores) + 2)
    smoothed = (1 - smoothing) * targets.values + 1 / targets.classes
    rows, values, weights = (t.cpu().double().numpy() for t in (scores, smoothed, targets.weights))
    gain, _, loss = _fit_softmax(rows, values, weights / weights.sum(), GAIN_BOUNDS, None)
    return gain, loss


def _fit_softmax(
    scores: Array,
    targets: Array,
    weights: Array,
    gain_bounds: tuple[float, float | None],
    penalty: float | None,
) -> tuple[float, Array, float]:
    """Minimise the log loss of softmax(gain x scores + offsets). Return gain, offsets and loss.

    `penalty` applies to the squared offsets. If it is None, the offsets stay at zero.
    """
    from scipy.optimize import minimize  # slow to import, and prediction does not need it

    fit_offsets, strength = penalty is not None, penalty or 0.0

    def loss(values: Array) -> tuple[float, Array]:
        gain, offsets = values[0], values[1:]
        logs = log_softmax(gain * scores + offsets, axis=1)
        errors = weights[:, None] * (np.exp(logs) - targets)
        cost = -weights @ (targets * logs).sum(1) + strength * offsets @ offsets / 2
        return cost, np.r_[
            (errors * scores).sum(), fit_offsets * errors.sum(0) + strength * offsets
        ]

    classes = scores.shape[1]
    start, bounds = np.r_[1.0, np.zeros(classes)], [gain_bounds, *[(None, None)] * classes]
    result = minimize(loss, start, jac=True, bounds=bounds, method="L-BFGS-B")
    return float(result.x[0]), result.x[1:], float(result.fun)


def fit_line(scores: Array, values: Array, *, match_spread: bool = False) -> tuple[float, float]:
    """Return the slope and intercept that predict the values from out-of-fold scores.

    The slope is that of least squares, or with `match_spread` the one that gives the predictions
    the values' own spread. It is positive, since noise must not reverse a model.
    """
    scores, spread = scores.astype(float), float(values.std())
    unit = (scores - scores.mean()) / (deviation := float(scores.std()) or 1.0)
    slope = (
        spread if match_spread else max(float(unit @ values / len(unit)), MIN_CORRELATION * spread)
    )
    return slope / deviation, float(values.mean() - slope / deviation * scores.mean())
