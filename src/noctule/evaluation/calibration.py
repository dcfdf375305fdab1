"""Scores to probabilities, learnt from scores of patients that the scorer had not seen."""

from collections.abc import Mapping

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import Tensor

from noctule.foundation.aliases import Array

PATIENTS_OF_DOUBT = 5.0  # pulls the offsets to zero as firmly as this many patients would


def fit_calibration(
    scores: Array, labels: Array, groups: Array, shares: Array
) -> dict[str, Tensor]:
    """A temperature and class offsets under which all classes weigh the same.

    Args:
        scores: (rows, classes), held out. With no rows, scores are taken as log-odds.
        shares: (classes,), each class's share of the training rows.
    """
    classes = len(shares)
    gain, offsets = 1.0, np.zeros(classes)
    if len(scores):
        spread = float(scores.std(axis=1).mean()) or 1.0
        unit = scores.astype(float) / spread
        counts = np.bincount(labels, minlength=classes)
        weights = 1 / (counts[labels] * np.count_nonzero(counts))
        # Platt's targets: separable scores must not give certainty.
        doubt = (1 / (counts[labels] + 2))[:, None]
        targets = np.where(np.eye(classes)[labels], 1 - doubt, doubt / (classes - 1))
        pull = PATIENTS_OF_DOUBT / len(np.unique(groups))
        free = counts.all()  # a class without held-out rows would only be pushed away

        def loss(values: Array) -> tuple[float, Array]:
            logs = log_softmax(values[0] * unit + values[1:], axis=1)
            errors = weights[:, None] * (np.exp(logs) - targets)
            cost = -weights @ (targets * logs).sum(1) + pull * values[1:] @ values[1:] / 2
            return cost, np.r_[(errors * unit).sum(), free * errors.sum(0) + pull * values[1:]]

        # A gain below zero would turn noise into a reversed classifier.
        bounds = [(0.02, None), *[(None, None)] * classes]
        found = minimize(loss, np.r_[1.0, offsets], jac=True, bounds=bounds, method="L-BFGS-B").x
        gain, offsets = found[0] / spread, found[1:]
    arrays = {"gain": [gain], "offsets": offsets, "shares": shares}
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in arrays.items()}


def calibrate(state: Mapping[str, Tensor], scores: Tensor) -> tuple[Tensor, Tensor]:
    """Probabilities if all classes were equally common, and at the training cohort's shares."""
    logits = scores * state["gain"] + state["offsets"]
    return logits.softmax(1), (logits + state["shares"].log()).softmax(1)
