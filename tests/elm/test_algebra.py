from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics import pairwise

from noctule.elm.calibration import fit_gain
from noctule.elm.hidden_layer import LayerFitness, hidden_outputs, random_layer
from noctule.elm.kernels import KERNELS, Kernel
from noctule.elm.preprocessing import Targets
from noctule.elm.readout import accumulate_gram, feature_readout, kernel_readout, solve_ridge
from noctule.foundation.hardware import choose_hardware


def problem(seed, rows=30, width=5, groups=7):
    random = np.random.default_rng(seed)
    features = random.normal(size=(rows, width))
    labels = (features[:, 0] > 0) * 1 + (features[:, 1] > 0.5)
    arrays = (
        labels,
        random.uniform(0.5, 2, rows),
        random.permutation(rows) ** 2 * groups // rows**2,
    )
    return torch.tensor(features), Targets(*map(torch.tensor, arrays), 3)


def brute_force(model, inputs, targets, precomputed=False):
    scores = np.empty(targets.values.shape)
    for group in targets.groups.unique():
        held = (targets.groups == group).numpy()
        columns = ~held if precomputed else slice(None)
        model.fit(
            inputs[~held][:, columns],
            targets.values[~held],
            sample_weight=targets.weights[~held].numpy(),
        )
        scores[held] = model.predict(inputs[held][:, columns])
    return scores


@given(st.integers(0, 999), st.floats(1e-3, 10))
def test_closed_form_patient_out_scores_equal_brute_force(seed, ridge):
    features, targets = problem(seed)
    kernel = pairwise.rbf_kernel(features)
    expected = brute_force(
        KernelRidge(alpha=ridge, kernel="precomputed"), kernel, targets, precomputed=True
    )
    np.testing.assert_allclose(
        kernel_readout(torch.tensor(kernel), targets, ridge).out_of_fold, expected, atol=1e-8
    )


@given(st.integers(0, 999), st.sampled_from([3, 10, 50]))
def test_feature_readout_equals_ridge_regression_with_small_and_large_groups(seed, width):
    features, targets = problem(seed, width=width)
    readout = feature_readout(lambda rows: rows, features, targets, 0.7)
    model = Ridge(0.7, fit_intercept=False)
    np.testing.assert_allclose(
        readout.out_of_fold, brute_force(model, features.numpy(), targets), atol=1e-8
    )
    np.testing.assert_allclose(
        readout.weights.T,
        model.fit(features, targets.values, targets.weights.numpy()).coef_,
        atol=1e-8,
    )


def test_a_singular_matrix_gets_a_finite_answer():
    gram = torch.ones(4, 4)
    np.testing.assert_allclose(gram @ solve_ridge(gram, torch.ones(4, 1), 0.0), 1, atol=1e-3)


def test_kernels_equal_their_definitions():
    x = problem(0)[0]
    differences = (x[:, None] - x).numpy() * 2 / 5**0.5
    gaussian = pairwise.rbf_kernel(x, gamma=0.3 / 5)
    expected = {
        "linear": pairwise.linear_kernel(x) / 5,
        "polynomial": pairwise.polynomial_kernel(x, degree=3, gamma=0.3 / 5),
        "rbf": gaussian,
        "wavelet": gaussian * np.cos(differences.sum(2)),
        "wavelet-product": gaussian * np.cos(differences).prod(2),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(Kernel(name, 0.3, 2.0)(x, x), values + 1, atol=1e-9)


@given(st.sampled_from(KERNELS), st.floats(0.01, 5), st.floats(0, 20))
def test_kernels_are_positive_semi_definite(name, gamma, frequency):
    x = problem(1, 60, 10)[0]
    assert torch.linalg.eigvalsh(Kernel(name, gamma, frequency)(x, x)).min() > -1e-8


def fitness_of(features, targets, ridge, dtype):
    held = torch.arange(len(features)) % 4 == 0
    return LayerFitness(
        features[~held],
        targets.take(~held),
        features[held],
        targets.take(held),
        "sigmoid",
        ridge,
        dtype,
    )


@pytest.mark.parametrize(("nodes", "ridge"), [(10, 0.5), (100, 0.5), (10, 0.0)])
def test_fitness_equals_a_refit(nodes, ridge):
    fitness = fitness_of(*problem(0, 80), ridge, torch.float64)
    layers, expected = torch.stack([random_layer(5, nodes, seed) for seed in range(3)]), []
    for layer in layers:
        train, validation = (
            hidden_outputs(rows, layer, "sigmoid") for rows in (fitness.train, fitness.validation)
        )
        model = Ridge(ridge, fit_intercept=False).fit(
            train, fitness.train_targets.values, fitness.train_targets.weights.numpy()
        )
        residuals = model.predict(validation) - fitness.validation_targets.values.numpy()
        errors = (residuals**2).sum(1)
        expected.append(np.average(errors, weights=fitness.validation_targets.weights))
    np.testing.assert_allclose(fitness(layers), expected, rtol=1e-6)


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_a_quick_precision_ranks_candidates_as_float64_does(precision):
    features, targets = problem(0, 2000, 100, 2000)
    layers = torch.stack([random_layer(100, 80, seed) for seed in range(20)])
    single = Targets(targets.labels, targets.weights.float(), targets.groups, 3)
    exact = fitness_of(features, targets, 1.0, torch.float64)(layers)
    hardware = choose_hardware("cpu", precision)
    fitness = fitness_of(features.float(), single, 1.0, hardware.dtype)
    quick = replace(fitness, int8=hardware.int8)(layers)
    assert spearmanr(exact, quick).statistic > 0.99
    np.testing.assert_allclose(quick, exact, rtol=2e-3)


@given(st.integers(1, 300), st.sampled_from([(), (2,)]))
def test_a_gram_matrix_from_strips_is_the_whole_product(width, batch):
    rows = torch.randn(*batch, 20, width, generator=torch.Generator().manual_seed(width))
    gram = torch.zeros(*batch, width, width)
    accumulate_gram(((chunk, chunk) for chunk in rows.split(7, -2)), gram)
    torch.testing.assert_close(gram, rows.mT @ rows, atol=1e-4, rtol=1e-4)


def test_the_gain_is_that_of_a_fine_grid_search():
    random = torch.Generator().manual_seed(0)
    labels, weights = torch.arange(90) % 3, torch.rand(90, generator=random)
    targets = Targets(labels, weights, torch.arange(90), 3)
    scores = targets.values + 0.4 * torch.randn(90, 3, generator=random)
    gains = torch.linspace(0.5, 32, 4000)
    losses = torch.stack(
        [
            torch.nn.functional.cross_entropy(
                gain * scores, labels, reduction="none", label_smoothing=1 / 92
            )
            for gain in gains
        ]
    ) @ (weights / weights.sum())
    expected = (float(gains[losses.argmin()]), float(losses.min()))
    assert fit_gain(scores, targets) == pytest.approx(expected, rel=0.005)
