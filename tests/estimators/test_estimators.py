import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_iris, load_wine, make_classification, make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import RidgeCV
from sklearn.metrics import recall_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from noctule import (
    ELMClassifier,
    ELMRegressor,
    InputError,
    KernelELMClassifier,
    KernelELMRegressor,
    SwarmELMClassifier,
    SwarmFeatureSelector,
    TunedKernelELMClassifier,
)

SEARCH = {"population": 4, "max_evaluations": 8}
CLASSIFIERS = [
    ELMClassifier(40),
    SwarmELMClassifier(30, **SEARCH),
    KernelELMClassifier("wavelet"),
    TunedKernelELMClassifier(**SEARCH),
]


@parametrize_with_checks(
    [*CLASSIFIERS, SwarmFeatureSelector(**SEARCH), ELMRegressor(40), KernelELMRegressor()]
)
def test_scikit_learn_contract(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kernel", ["linear", "polynomial", "rbf", "wavelet", "wavelet-product"])
def test_each_kernel_learns_raw_features(kernel):
    assert cross_val_score(KernelELMClassifier(kernel), *load_wine(return_X_y=True)).mean() > 0.94


def test_pipelines_grid_searches_and_string_labels():
    data = load_iris()
    pipeline = make_pipeline(SwarmFeatureSelector(**SEARCH), ELMClassifier())
    search = GridSearchCV(pipeline, {"elmclassifier__hidden_nodes": [1, 50]}, cv=3).fit(
        data.data, data.target_names[data.target]
    )
    assert search.best_params_ == {"elmclassifier__hidden_nodes": 50}
    assert search.predict(data.data[:1]) == ["setosa"]


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=type)
def test_degenerate_data_gives_a_sound_answer(classifier):
    x, y = make_moons(80, noise=0.1, random_state=0)
    awkward = np.column_stack([x * 1e-3 + 1e6, x, x, np.full(80, 0.1)])
    assert classifier.fit(np.tile(awkward, (3, 1)), np.tile(y, 3)).score(awkward, y) > 0.85
    constant = classifier.fit(np.ones((9, 2)), [0, 1, 1] * 3)
    assert constant.predict([[1, 1], [5, 0]]).tolist() == [1, 1]
    assert np.isfinite(constant.predict_proba([[1, 1]])).all()


def test_groups_stop_near_copies_from_leaking_into_out_of_fold_scores():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 5)
    x = random.normal(size=(40, 20))[groups] + random.normal(0, 0.01, (200, 20))
    y = random.integers(2, size=40)[groups]
    naive, grouped = (KernelELMClassifier().fit(x, y, groups=given) for given in (None, groups))
    assert grouped.ridge_ > 100 * naive.ridge_
    assert grouped.predict_proba(random.normal(size=(50, 20))).max() < 0.8


def test_class_weights_raise_the_rare_class():
    x, y = make_classification(1200, weights=[0.93], class_sep=0.6, random_state=0)
    plain, balanced = (
        recall_score(y[600:], ELMClassifier(class_weight=w).fit(x[:600], y[:600]).predict(x[600:]))
        for w in (None, "balanced")
    )
    assert balanced > plain + 0.2


def test_the_approximation_is_nearly_as_good_as_the_full_kernel():
    x, y = make_moons(1500, noise=0.25, random_state=0)
    full, approximate = (
        KernelELMClassifier(gamma=2, max_centres=most).fit(x[:1000], y[:1000])
        for most in (1000, 60)
    )
    assert approximate.state_["centres"].shape == (60, 2)
    assert (full.predict(x[1000:]) == approximate.predict(x[1000:])).mean() > 0.98


def test_the_printed_forms_interpolate_the_training_rows():
    x, y = make_classification(60, flip_y=0.5, random_state=0)
    model = SwarmELMClassifier(100, ridge=0, fitness="training", **SEARCH).fit(x, y)
    assert model.score(x, y) == 1
    assert model.search_.first < 1e-12  # so this fitness cannot tell candidates apart


def test_searches_improve_on_their_start():
    x, y = make_moons(300, noise=0.2, random_state=0)
    for model in (
        SwarmELMClassifier(4, max_evaluations=200),
        TunedKernelELMClassifier(max_evaluations=40),
    ):
        assert model.fit(x, y).search_.fun < 0.9 * model.search_.first


def test_the_selector_keeps_the_informative_features():
    x = np.random.default_rng(0).normal(size=(200, 12))
    y = x[:, 2] * x[:, 7] > 0
    assert SwarmFeatureSelector().fit(x, y).get_support(indices=True).tolist() == [2, 7]
    assert SwarmFeatureSelector(share=0.25, **SEARCH).fit_transform(x, y).shape == (200, 3)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ELMClassifier(0), "hidden_nodes = 0"),
        (ELMClassifier(ridge=-1), "ridge"),
        (KernelELMClassifier("gauss"), "rbf"),
        (SwarmELMClassifier(optimizer="x"), "sfla"),
    ],
)
def test_wrong_parameters_name_the_allowed_values(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(*load_iris(return_X_y=True))


def test_the_kernel_regressor_is_kernel_ridge_on_standardised_features():
    x, y = load_diabetes(return_X_y=True)
    y = np.column_stack([y, 1e6 + np.sin(40 * x[:, 0]) / 1000])
    scaled = (x - x[:300].mean(0)) / x[:300].std(0)
    kernel, mean = rbf_kernel(scaled, scaled[:300], gamma=0.5 / x.shape[1]) + 1, y[:300].mean(0)
    reference = KernelRidge(alpha=0.3, kernel="precomputed").fit(kernel[:300], y[:300] - mean)
    ours = KernelELMRegressor(ridge=0.3).fit(x[:300], y[:300]).predict(x[300:])
    np.testing.assert_allclose(ours - mean, reference.predict(kernel[300:]), rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("regressor", [ELMRegressor(), KernelELMRegressor()], ids=type)
def test_regressors_are_as_good_as_ridge_and_take_a_constant_target(regressor):
    x, y = load_diabetes(return_X_y=True)
    assert cross_val_score(regressor, x, y).mean() > cross_val_score(RidgeCV(), x, y).mean() - 0.02
    np.testing.assert_allclose(regressor.fit(x, np.full(len(x), 7)).predict(x[:2]), [7, 7])
