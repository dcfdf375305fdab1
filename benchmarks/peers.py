"""The peers' side of the benchmarks. It runs in their own environment and prints JSON."""

import contextlib
import csv
import json
import sys
import time
import warnings
from pathlib import Path

import numpy as np

from benchmarks import problems
from benchmarks.problems import BOUND, BUDGET, DIMENSIONS, POPULATION, least_seconds


def fitness(rows, features):
    """Seconds for one fit and scoring of a 500-node ELM: IntelELM, then hpelm."""
    from intelelm import MhaElmClassifier

    x, y = problems.tabular(rows, features)
    seconds, evaluate = [], MhaElmClassifier.objective_function

    def timed(self, solution=None):
        if len(seconds) == (20 if rows < 1000 else 3):
            raise StopIteration
        started = time.perf_counter()
        value = evaluate(self, solution)
        seconds.append(time.perf_counter() - started)
        return value

    MhaElmClassifier.objective_function = timed
    with contextlib.suppress(StopIteration):
        MhaElmClassifier(
            (500,), "sigmoid", "AS", "BaseGA", {"epoch": 2, "pop_size": 20}, seed=0
        ).fit(x, y)

    return [min(seconds), hpelm(rows, features)]


def hpelm(rows, features):
    """Seconds for one fit and scoring of a 500-node ELM."""
    from hpelm import ELM

    x, y = problems.tabular(rows, features)

    def train_and_predict():
        model = ELM(features, 2, precision="single")
        model.add_neurons(500, "sigm")
        model.train(x, np.eye(2)[y], "c")
        model.predict(x)

    return least_seconds(train_and_predict, 20 if rows < 1000 else 3)


def niapy(name):
    from niapy.algorithms import basic
    from niapy.problems import Problem
    from niapy.task import Task

    def run(cost, seed):
        problem = type("Shifted", (Problem,), {"_evaluate": lambda self, x: cost(x)})(
            DIMENSIONS, -BOUND, BOUND
        )
        task = Task(problem, max_evals=BUDGET)
        return getattr(basic, name)(population_size=POPULATION, seed=seed).run(task)[1], task.evals

    return problems.optimise(run)


def mealpy(name):
    from mealpy import FloatVar, get_all_optimizers

    kind = get_all_optimizers()[name]

    def run(cost, seed):
        bounds = FloatVar([-BOUND] * DIMENSIONS, [BOUND] * DIMENSIONS)
        optimizer = kind(epoch=BUDGET // POPULATION, pop_size=POPULATION)
        problem = {"obj_func": cost, "bounds": bounds, "minmax": "min", "log_to": None}
        return optimizer.solve(
            problem, termination={"max_fe": BUDGET}, seed=seed
        ).target.fitness, optimizer.nfe_counter

    return problems.optimise(run)


def accuracy():
    from intelelm import ElmClassifier, MhaElmClassifier

    # Its default search has no budget of its own to compare with, so it gets ours.
    searched = MhaElmClassifier(obj_name="AS", optim_params={"epoch": 20, "pop_size": 20}, seed=0)
    return {
        "IntelELM ElmClassifier": problems.held_out_accuracies(ElmClassifier(seed=0)),
        "IntelELM ElmClassifier, 500 nodes": problems.held_out_accuracies(
            ElmClassifier((500,), seed=0)
        ),
        "IntelELM MhaElmClassifier": problems.held_out_accuracies(searched),
    }


def descriptors():
    import mahotas.features
    import skfuzzy

    image = problems.picture()
    return [
        least_seconds(lambda: mahotas.features.zernike_moments(image, 128, 10, (127.5, 127.5))),
        least_seconds(
            lambda: skfuzzy.cmeans(image.reshape(1, -1) / 255, 4, 2, 0.005, 1000, seed=0)
        ),
    ]


def radiomics(sheet, truth, folds):
    """Held-out scores for each list of folds: of a logistic regression, and then of a forest."""
    import SimpleITK as sitk
    from radiomics import featureextractor, setVerbosity
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def features(row):
        image, mask = sitk.ReadImage(row["path"], sitk.sitkFloat32), sitk.ReadImage(row["mask"]) > 0
        mask.CopyInformation(image)
        extractor = featureextractor.RadiomicsFeatureExtractor()
        if image.GetDimension() == 2:
            extractor.enableFeatureClassByName("shape2D")
        values = extractor.execute(image, mask)
        return [float(values[name]) for name in values if not name.startswith("diagnostics")]

    setVerbosity(60)
    with Path(sheet).open(newline="", encoding="utf-8") as file:
        x = np.nan_to_num(list(map(features, csv.DictReader(file))))
    linear = make_pipeline(
        StandardScaler(), LogisticRegressionCV(max_iter=1000, scoring="neg_log_loss")
    )
    split = {"cv": LeaveOneGroupOut(), "method": "predict_proba"}
    return [
        [cross_val_predict(model, x, truth, groups=own, **split)[:, 1].tolist() for own in folds]
        for model in (linear, RandomForestClassifier(500, random_state=0))
    ]


def monai_unet(*arguments):
    from benchmarks.monai_unet import fit_and_predict

    return fit_and_predict(*arguments)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    function, *arguments = json.loads(sys.argv[1])
    print(json.dumps(globals()[function](*arguments)))
