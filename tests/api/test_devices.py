"""Every recipe and estimator on a GPU, or without one on a simulated second device."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import pytest
import second_device
import torch
from sklearn.datasets import load_wine
from studies import SETTINGS, TASKS, write_study
from support import BRIEF, BRIEF_FINDERS, save, write_squares

import noctule
from noctule.cohort.phantoms import write_lesions


@pytest.fixture(scope="module")
def on_device(tiny_weights):
    """Calls a function in a process whose default device is not the CPU."""
    simulate = None if torch.cuda.is_available() else second_device.install
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), simulate) as process:
        yield lambda *call, **options: process.submit(*call, **options).result()


def column(rows, name):
    return np.array([row[name] for row in rows])


@pytest.mark.parametrize("recipe", BRIEF | BRIEF_FINDERS)
def test_a_model_trained_there_answers_alike_on_the_cpu(recipe, on_device, tmp_path):
    classifies = recipe in BRIEF
    write = write_squares if classifies else partial(write_lesions, shape=(48, 44, 12))
    data, new = write(tmp_path / "a", 8 if classifies else 4), write(tmp_path / "b", 2, seed=1)
    settings = {**(BRIEF | BRIEF_FINDERS)[recipe]}
    settings |= {key: 4 for key in ("least_steps", "network_steps") if key in settings}
    if recipe not in ("ms-sfla-kelm", "microbleeds", "ms-lesions"):
        settings = settings | {"precision": "float32"}
    run = on_device(noctule.train, data, tmp_path / "run", recipe=recipe, set=settings, folds=2)
    assert not run.metrics["hardware"].startswith("CPU")
    explain = classifies and recipe != "ms-sfla-kelm"
    there = on_device(noctule.predict, run, new, tmp_path / "there", explain=explain)
    scored = on_device(noctule.evaluate, run, new, tmp_path / "scored", same_patients=False)
    here = noctule.predict(run, new, tmp_path / "here", device="cpu")
    name = "p_spot" if classifies else "lesion_count"
    for rows in (there, scored.predictions):
        np.testing.assert_allclose(column(rows, name), column(here, name), atol=0.02)


@pytest.mark.parametrize("task", ["multilabel", "survival"])  # they have the two other losses
def test_a_model_of_every_input_answers_alike_on_the_cpu(task, on_device, tmp_path):
    region = save(tmp_path / "region.png", np.pad(np.full((30, 30), 255, np.uint8), 17))
    rows = [row | {"region": region} for row in write_study(tmp_path, patients=30)]
    inputs = {"path_column": ["path", "other"], "roi_column": "region"}
    options = {"clinical": ["marker", "part"], "set": SETTINGS, **inputs, **TASKS[task]}
    run = on_device(noctule.train, rows, tmp_path / "run", folds=2, **options)
    there = on_device(noctule.predict, run, rows[:4], tmp_path / "there", explain=True)
    here = noctule.predict(run, rows[:4], tmp_path / "here", device="cpu")
    name = next(name for name in next(iter(here)) if name.startswith(("p_", "risk", "low")))
    np.testing.assert_allclose(column(there, name), column(here, name), atol=0.02)


@pytest.mark.parametrize("copies", [1, 5], ids=["few rows", "more rows than nodes or centres"])
@pytest.mark.parametrize(
    "estimator",
    [
        noctule.ELMClassifier(300),
        noctule.ELMClassifier(30, ridge=0),
        noctule.SwarmELMClassifier(300, max_evaluations=20, precision="float32"),
        noctule.KernelELMClassifier("wavelet", max_centres=300),
        noctule.TunedKernelELMClassifier(max_evaluations=10, max_centres=300),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_estimators_fit_there(estimator, copies, on_device):
    X, y = load_wine(return_X_y=True)
    noisy = np.tile(X, (copies, 1)) * np.random.default_rng(0).normal(1, 0.01, (178 * copies, 13))
    assert on_device(estimator.fit, noisy, np.tile(y, copies)).score(X, y) > 0.97


def test_the_selector_fits_there(on_device):
    selector = noctule.SwarmFeatureSelector(max_evaluations=40, share=0.3)
    assert on_device(selector.fit, *load_wine(return_X_y=True)).get_support().sum() == 4
