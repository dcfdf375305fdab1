import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from noctule import InputError, minimize
from noctule.elm.hidden_layer import tensors_on
from noctule.search import OPTIMIZERS
from noctule.search.loop import make_optimizer
from noctule.search.optimizer import Arrays

SHIFT = np.random.default_rng(0).uniform(-3, 3, 10)
BOUNDS = [(-5.12, 5.12)] * 10


def sphere(x):
    return ((x - SHIFT) ** 2).sum(axis=1)


def rastrigin(x):
    return sphere(x) + 10 * (1 - np.cos(2 * np.pi * (x - SHIFT))).sum(axis=1)


@pytest.mark.parametrize("name", sorted(OPTIMIZERS.keys() - {"random"}))
@pytest.mark.parametrize(("cost", "share"), [(sphere, 0.05), (rastrigin, 0.8)])
def test_each_clearly_beats_random_search(name, cost, share):
    ours, control = (
        np.median([minimize(cost, BOUNDS, each, 3000, seed).fun for seed in range(5)])
        for each in (name, "random")
    )
    assert ours < share * control


@given(
    st.sampled_from(sorted(OPTIMIZERS)), st.integers(1, 150), st.integers(0, 9), st.integers(4, 12)
)
def test_budget_bounds_kinds_and_bookkeeping(name, budget, seed, population):
    seen = []

    def cost(x):
        seen.extend(x.copy())
        return x.sum(axis=1)

    bounds = np.array([(-0.3, 0.7), (1e-3, 10), (2, 5), (0, 1), (4, 4)])
    options = {"kinds": ["real", "log", "integer", "binary", "real"], "population": population}
    result = minimize(cost, bounds, name, budget, seed, **options)
    points = np.array(seen)
    assert result.nfev == len(points) == result.history[-1, 0] == budget
    assert ((points >= bounds[:, 0]) & (points <= bounds[:, 1])).all()
    assert not (points[:, 2:4] % 1).any()
    assert result.fun == points.sum(axis=1).min() == result.x.sum()
    assert (np.diff(result.history[:, 1]) <= 0).all()
    assert minimize(cost, bounds, name, budget, seed, **options).fun == result.fun


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", sorted(OPTIMIZERS))
def test_failed_candidates_count_as_worst(name):
    def cost(x):
        return np.select(
            [x[:, 0] > 1, x[:, 1] > 4, x[:, 2] > 4], [np.nan, np.inf, -np.inf], sphere(x)
        )

    result = minimize(cost, BOUNDS, name, 500)
    assert result.fun == pytest.approx(sphere(result.x[None])[0])
    assert minimize(lambda x: np.full(len(x), np.nan), BOUNDS, name, 200).fun == np.inf


def test_log_and_integer_variables_are_drawn_evenly():
    seen = []
    minimize(
        lambda x: seen.extend(x) or x[:, 0],
        [(1e-4, 1), (1, 3)],
        "random",
        3000,
        kinds=["log", "integer"],
    )
    assert np.median(np.log10(np.array(seen)[:, 0])) == pytest.approx(-2, abs=0.15)
    assert np.bincount(np.array(seen)[:, 1].astype(int))[1:] == pytest.approx([1000] * 3, rel=0.1)


def test_start_early_stopping_and_progress():
    assert minimize(sphere, BOUNDS, max_evaluations=30, start=SHIFT).fun < 1e-20
    assert minimize(sphere, BOUNDS, target=1).nfev < 2000
    calls = []
    flat = minimize(lambda x: 0 * x[:, 0], BOUNDS, patience=40, progress=lambda *c: calls.append(c))
    assert flat.nfev == 60
    assert calls[-1] == ("Searching", 60, 10_000)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": "bats"}, "Did you mean 'bat'"),
        ({"bounds": [0, 1]}, r"\(dimensions, 2\)"),
        ({"bounds": [(1, 0)]}, "low <= high"),
        ({"kinds": "log"}, "above 0"),
        ({"cost": np.sum}, "axis=1"),
        ({"options": {"speed": 1}}, "no bat option 'speed'"),
        ({"options": {"adaptation": -1}}, "0 or more"),
        ({"population": 8, "options": {"population": 5}}, "setting of its own"),
        ({"population": 1}, "4 or more"),
    ],
)
def test_mistakes_are_explained(options, message):
    with pytest.raises(InputError, match=message):
        minimize(**{"cost": sphere, "bounds": BOUNDS, **options})


@pytest.mark.parametrize("name", ["bat", "gaussian-bat", "logistic-bat", "cubic-bat", "de"])
def test_a_search_among_tensors_takes_the_same_steps(name):
    kinds = set()

    def cost(x):
        kinds.add(type(x))
        return sphere(x.numpy() if isinstance(x, torch.Tensor) else x)

    arrays = Arrays(torch, "cpu", lambda *shape: torch.from_numpy(twin.uniform(*shape)))
    twin = make_optimizer(name, 10)
    twin.move_to(arrays)
    plain = make_optimizer(name, 10)
    for _ in range(10):
        twin.tell(cost(twin.ask()))
        plain.tell(sphere(plain.ask()))
    np.testing.assert_allclose(twin.best.tolist(), plain.best)
    result = minimize(cost, BOUNDS, name, 200, arrays=arrays)
    assert sphere(result.x[None]) == pytest.approx(result.fun)
    assert kinds == {torch.Tensor if "bat" in name else np.ndarray}


@pytest.mark.parametrize("dimensions", [50, 10_001], ids=["float64", "float32"])
def test_bats_can_draw_their_walks_on_the_device(dimensions):
    arrays, bounds = tensors_on(torch.device("cpu"), 0), [(-1, 1)] * dimensions
    result = minimize(lambda x: x.square().sum(1).numpy(), bounds, "bat", 100, arrays=arrays)
    assert np.square(result.x).sum() == pytest.approx(result.fun, rel=1e-4)
    assert result.fun < result.history[0, 1]
