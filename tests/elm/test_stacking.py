import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, Ridge

from noctule.elm.stacking import SHRINKAGE, fit_stacking, stacking_weights


def weights(scores, truth, available):
    scores, truth = torch.tensor(scores)[..., None, None], torch.tensor(truth)[:, None, None]
    state = fit_stacking(scores, truth, torch.ones(len(truth)), len(truth))
    return stacking_weights(state, available)[:, 0].numpy()


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    truth = random.normal(size=500)
    return truth[:, None] * [1, 3, -1, 0] + random.normal(size=(500, 4)) * [1, 4, 1, 1], truth


def test_it_is_ridge_regression_on_the_inputs_that_help(data):
    scores, truth = data
    norms = np.linalg.norm(scores[:, :2], axis=0)
    scaled = scores[:, :2] / norms
    errors = truth - LinearRegression(fit_intercept=False).fit(scaled, truth).predict(scaled)
    ridge = Ridge(SHRINKAGE * (errors @ errors) / (truth @ truth), fit_intercept=False)
    expected = [*ridge.fit(scaled, truth).coef_ / norms, 0, 0]
    np.testing.assert_allclose(weights(scores, truth, [True] * 4), expected, rtol=1e-3)


def test_an_input_counts_for_more_where_another_is_missing(data):
    scores, truth = data
    scores[::2, 1] = np.nan
    both, alone = (weights(scores, truth, [True, has, False, False]) for has in (True, False))
    assert alone[0] > both[0] > 0 == alone[1] < both[1]
