"""Predictive values, calibration, net benefit and the ROC's band, against other implementations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit, logit, ndtr, ndtri, softmax
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from noctule.tasks.classification.calibration import calibration_line, net_benefit
from noctule.tasks.classification.figures import roc_band
from noctule.tasks.classification.metrics import measure_once


def drawn(seed, patients=80, scans=1):
    """Probabilities that are twice too sure in log-odds, and the truth."""
    random = np.random.default_rng(seed)
    odds = random.normal(-0.5, 1.5, patients)
    truth = random.random(patients) < expit(odds)
    return [np.repeat(each, scans) for each in (truth, expit(2 * odds), np.arange(patients))]


@given(st.integers(0, 999), st.integers(2, 4))
def test_brier_score_and_negative_predictive_value(seed, classes):
    random = np.random.default_rng(seed)
    labels, weights = np.arange(40) % classes, random.integers(1, 4, 40)
    chances = softmax(random.normal(size=(40, classes)) + np.eye(classes)[labels], axis=1)
    ours = measure_once(labels, chances.argmax(1), chances, weights[None] * 1.0)
    assert ours["brier"][0] == pytest.approx(
        metrics.brier_score_loss(labels, chances, sample_weight=weights)
    )
    assert ours["npv"][0, 1] == pytest.approx(
        metrics.precision_score(labels != 1, chances.argmax(1) != 1, sample_weight=weights)
    )


@given(st.integers(0, 999))
def test_calibration_slope_and_intercept(seed):
    truth, chances, groups = drawn(seed)
    line, odds = calibration_line(truth, chances[None], groups), logit(chances)
    fitted = LogisticRegression(alpha=0, tol=1e-10).fit(odds[:, None], truth)
    assert line["slope"]["value"] == pytest.approx(fitted.coef_[0, 0], abs=1e-3)
    shift = brentq(lambda a: expit(odds + a).sum() - truth.sum(), -20, 20)
    assert line["intercept"]["value"] == pytest.approx(shift, abs=1e-4)


def test_the_slopes_interval_covers_the_truth_although_scans_repeat():
    lines = (drawn(seed, 150, 3) for seed in range(300))
    slopes = [calibration_line(y, p[None], groups)["slope"] for y, p, groups in lines]
    assert 0.91 < np.mean([each["low"] < 0.5 < each["high"] for each in slopes]) < 0.99


def test_separated_classes_have_no_slope():
    chances = np.array([[0.1, 0.2, 0.8, 0.9]])
    line = calibration_line(chances[0] > 0.5, chances, np.arange(4))
    assert (line["slope"]["value"], line["intercept"]["value"]) == (None, pytest.approx(0))


@given(st.integers(0, 999), st.floats(0.01, 0.99))
def test_net_benefit(seed, threshold):
    truth, chances, _ = drawn(seed)
    (_, false), (_, hits) = metrics.confusion_matrix(truth, chances >= threshold)
    expected = (hits - false * threshold / (1 - threshold)) / len(truth)
    assert net_benefit(truth, chances, np.array([threshold])) == pytest.approx([expected])


def test_the_band_covers_a_binormal_curve():
    rates, covered = np.array([0.1, 0.3]), []
    true = ndtr(1.2 + ndtri(rates))
    for seed in range(100):
        member = np.arange(200) % 2 == 0
        order = np.argsort(-np.random.default_rng(seed).normal(1.2 * member))
        low, high = np.transpose(roc_band(member[order], order, np.arange(200), rates))
        covered += [*(low <= true) & (true <= high)]
    assert 0.88 < np.mean(covered) < 1
