"""Problems and timing that Noctule and its peers share. It runs in both environments."""

import copy
import time

import numpy as np
from scipy.ndimage import gaussian_filter
from sklearn import datasets
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

DIMENSIONS, BOUND, BUDGET, POPULATION, SEEDS = 30, 5.12, 10_000, 20, range(5)
SHIFT = np.random.default_rng(7).uniform(-3, 3, DIMENSIONS)
FUNCTIONS = {
    "sphere": lambda z: (z**2).sum(-1),
    "Rastrigin": lambda z: (z**2 + 10 - 10 * np.cos(2 * np.pi * z)).sum(-1),
    "Rosenbrock": lambda z: (
        100 * (z[..., 1:] + 1 - (z[..., :-1] + 1) ** 2) ** 2 + z[..., :-1] ** 2
    ).sum(-1),
    "Ackley": lambda z: (
        20
        + np.e
        - 20 * np.exp(-0.2 * np.sqrt((z**2).mean(-1)))
        - np.exp(np.cos(2 * np.pi * z).mean(-1))
    ),
}


def least_seconds(function, repeats=3):
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        function()
        seconds.append(time.perf_counter() - started)
    return min(seconds)


def optimise(run):
    """Median results on each function, and microseconds an evaluation on the sphere.

    `run(cost, seed)` returns the best cost and the number of evaluations.
    """
    results = [
        float(np.median([run(lambda x, f=f: f(x - SHIFT), seed)[0] for seed in SEEDS]))
        for f in FUNCTIONS.values()
    ]
    counts = []
    seconds = least_seconds(
        lambda: counts.append(run(lambda x: FUNCTIONS["sphere"](x - SHIFT), 0)[1]), 2
    )
    return [*results, 1e6 * seconds / counts[0]]


def tabular(rows, features):
    x, y = datasets.make_classification(
        rows, features, n_informative=min(features // 2, 40), random_state=0
    )
    return StandardScaler().fit_transform(x), y


def held_out_accuracies(model):
    def accuracy(x, y):
        right = []
        for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(x, y):
            scaled = StandardScaler().fit(x[train]).transform(x)
            fitted = copy.deepcopy(model).fit(scaled[train], y[train])
            right.extend(np.ravel(fitted.predict(scaled[test])) == y[test])
        return 100 * float(np.mean(right))

    sets = (datasets.load_breast_cancer, datasets.load_wine, datasets.load_digits)
    return [accuracy(*load(return_X_y=True)) for load in sets]


def picture():
    field = gaussian_filter(np.random.default_rng(0).normal(size=(256, 256)), 3)
    return (255 * (field - field.min()) / np.ptp(field)).astype(np.uint8)
