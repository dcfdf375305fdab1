"""The statistics of censored times, against lifelines and brute force."""

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter, KaplanMeierFitter
from lifelines.utils import concordance_index

from noctule.tasks.survival.statistics import (
    concordance,
    cox_slope,
    dynamic_auc,
    kaplan_meier,
    rank_scores,
)

seeds = given(st.integers(0, 10_000))


def simulate(seed, count=60, *, tied=True):
    random = np.random.default_rng(seed)
    risks = random.normal(size=count).round(1)
    event, leaving = random.exponential(10 * np.exp(-risks)), random.uniform(0, 25, count)
    times = np.minimum(event, leaving)
    return np.ceil(times) if tied else times, (event <= leaving).astype(float), risks


@seeds
def test_concordance_counts_each_row_as_often_as_it_was_drawn(seed):
    times, events, risks = simulate(seed)
    drawn = np.random.default_rng(seed).integers(3, size=len(times))
    expected = concordance_index(*(each.repeat(drawn) for each in (times, -risks, events)))
    assert concordance(times, events, risks, drawn[None]) == pytest.approx(expected, abs=1e-6)


@seeds
def test_kaplan_meier(seed):
    times, events, _ = simulate(seed)
    distinct, shares = kaplan_meier(times, events)
    np.testing.assert_allclose(shares, KaplanMeierFitter().fit(times, events).predict(distinct))


@pytest.mark.parametrize("seed", range(3))
def test_the_hazard_ratio(seed):
    times, events, risks = simulate(seed, 200, tied=False)
    cox = CoxPHFitter().fit(pandas.DataFrame({"t": times, "e": events, "x": risks}), "t", "e")
    assert cox_slope(risks, times, events) == pytest.approx(cox.params_["x"], abs=1e-3)


@seeds
def test_time_dependent_auc(seed):
    times, events, risks = simulate(seed, tied=False)
    uncensored = KaplanMeierFitter().fit(times, 1 - events)
    cases, controls = np.flatnonzero((times <= 6) & (events > 0)), risks[times > 6]
    credits = [np.mean((1 + np.sign(risks[case] - controls)) / 2) for case in cases]
    expected = np.average(credits, weights=1 / uncensored.predict(times[cases]).to_numpy())
    assert dynamic_auc(times, events, risks, 6, np.ones((1, 60))) == pytest.approx(expected)


def test_rank_scores_are_the_ranks_if_nothing_is_censored():
    ranks = rank_scores(np.array([3.0, 1, 2, 4]), np.ones(4))
    np.testing.assert_allclose(ranks, [-0.25, 0.75, 0.25, -0.75])
    # Someone who left before anything happened could have any rank.
    assert rank_scores(np.array([0.5, 1, 2]), np.array([0.0, 1, 1]))[0] == 0
