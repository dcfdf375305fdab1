import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import ndtr, softmax
from sklearn import metrics

from noctule.elm.calibration import calibrate, fit_calibration
from noctule.tasks.classification.metrics import ClassResults, calibration_error, measure, summarise
from noctule.validation import bootstrap
from noctule.validation.bootstrap import paired_difference
from noctule.validation.splits import grouped_folds, hold_out

ALL_RESAMPLES = True


def scored_of(labels, groups, probabilities):
    return ClassResults(labels, groups, probabilities.argmax(1)[None], probabilities[None])


@given(st.integers(0, 999))
def test_weighted_metrics_equal_scikit_learn(seed):
    random = np.random.default_rng(seed)
    labels, weights = np.arange(45) % 3, random.integers(1, 4, 45)
    chances = softmax(random.integers(3, size=(45, 3)) + np.eye(3)[labels], axis=1)  # with ties
    ours = measure(scored_of(labels, labels, chances), weights[None] * 1.0)
    pair = (labels, chances.argmax(1))
    options = {"sample_weight": weights}
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        *pair, average=None, **options
    )
    expected = {
        "accuracy": metrics.accuracy_score(*pair, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(*pair, **options),
        "kappa": metrics.cohen_kappa_score(*pair, **options),
        "auc": metrics.roc_auc_score(labels, chances, multi_class="ovr", **options),
        "confusion": metrics.confusion_matrix(*pair, **options),
        "specificity": [
            metrics.recall_score(pair[0] != k, pair[1] != k, **options) for k in range(3)
        ],
        "sensitivity": recall,
        "precision": precision,
        "f1": f1,
        "macro_f1": f1.mean(),
    }
    for name, value in expected.items():
        np.testing.assert_allclose(ours[name][0], value, err_msg=name)


# Near a perfect score the intervals err on the wide side.
@pytest.mark.parametrize(
    ("patients", "separation", "most"), [(16, 0.8, 0.99), (60, 0.8, 0.98), (30, 1.7, 1)]
)
def test_intervals_cover_the_truth_about_95_percent_of_the_time(
    patients, separation, most, monkeypatch
):
    monkeypatch.setattr(bootstrap, "RESAMPLES", 500)
    random, covered = np.random.default_rng(0), []
    groups = np.repeat(np.arange(patients), 4)
    labels = groups % 2
    truth = {"balanced_accuracy": ndtr(separation), "auc": ndtr(separation * 2**0.5)}
    for _ in range(300):
        # Most of the noise is the patient's own, as with neighbouring slices.
        scores = (
            (2 * labels - 1) * separation
            + 0.8 * random.normal(size=patients)[groups]
            + 0.6 * random.normal(size=len(groups))
        )
        summary = summarise(
            scored_of(labels, groups, softmax(np.outer(scores, [0, 1]), axis=1)), "ab"
        )
        covered.append(
            [
                summary[name]["low"] <= value <= summary[name]["high"]
                for name, value in truth.items()
            ]
        )
    assert all(0.93 <= share <= most for share in np.mean(covered, axis=0))


def test_no_mistakes_is_not_certainty_and_copies_add_no_confidence():
    def low(copies):
        labels = np.repeat(np.arange(20) % 2, copies)
        return summarise(
            scored_of(labels, np.repeat(np.arange(20), copies), np.eye(2)[labels]), "ab"
        )["accuracy"]["low"]

    assert 0.75 < low(1) == low(5) < 0.9


def test_calibration_error_of_known_cases():
    chances = np.tile([0.85, 0.15], (20, 1))
    assert calibration_error(scored_of(np.arange(20) >= 17, None, chances)) == pytest.approx(0)
    assert calibration_error(scored_of(np.arange(20) >= 10, None, chances)) == pytest.approx(0.35)


def test_calibration_recovers_the_true_posterior_at_the_cohort_shares():
    random = np.random.default_rng(0)
    labels = (random.random(5000) < 0.15).astype(int)
    x = random.normal(2 * labels - 1)  # the log-likelihood ratio is 2x
    scores = np.outer(0.1 * x + 0.2, [0, 1])
    state = fit_calibration(scores, labels, np.arange(5000), np.array([0.85, 0.15]))
    balanced, probabilities = calibrate(state, torch.tensor(scores))
    np.testing.assert_allclose(balanced, softmax(np.outer(2 * x, [0, 1]), axis=1), atol=0.03)
    np.testing.assert_allclose(
        probabilities, softmax(np.outer(2 * x + np.log(15 / 85), [0, 1]), axis=1), atol=0.03
    )


@given(st.integers(0, 999), st.integers(2, 6))
def test_folds_keep_groups_whole_and_give_each_fold_every_class(seed, folds):
    groups = np.repeat(np.arange(3 * folds), np.random.default_rng(seed).integers(1, 9, 3 * folds))
    labels = groups % 3
    numbers, held = grouped_folds(labels, groups, folds, seed), hold_out(labels, groups, 0.3, seed)
    assert len(set(zip(groups, numbers, held, strict=True))) == 3 * folds
    assert len(set(zip(labels, numbers, strict=True))) == 3 * folds
    assert set(labels[~held]) == {0, 1, 2}


def test_paired_differences_tell_signal_from_noise():
    random, groups = np.random.default_rng(0), np.arange(400) // 2

    def low(gain, comparisons=1):
        first, second = (random.random(400) < 0.7 + each for each in (gain, 0))
        measures = (
            lambda weights, right=right: weights @ right / weights.sum(1)
            for right in (first, second)
        )
        return paired_difference(*measures, groups, folds=5, comparisons=comparisons, seed=0)

    assert low(0.2)["low"] > 0
    assert sum(low(0)["low"] > 0 for _ in range(40)) == 0
    one, many = (each["high"] - each["low"] for each in (low(0), low(0, 10)))
    assert many > 1.25 * one
