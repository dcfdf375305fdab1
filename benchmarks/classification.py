"""The default recipe beside fine-tuning."""

import json
import time
from itertools import product
from statistics import fmean

import numpy as np
import torch

import noctule
from benchmarks.bench import table
from noctule.api.train import PlannedRun
from noctule.cohort.cohort import load_cohort
from noctule.elm.preprocessing import Targets
from noctule.foundation.hardware import choose_hardware
from noctule.foundation.workers import worker_count
from noctule.networks.runtime import Runtime, Weights
from noctule.options import Layout, TrainOptions
from noctule.recipes.catalogue import load_recipe
from noctule.recipes.classifiers.base import CaseTraining
from noctule.runs.model import Model

EPOCHS = 15
CONTENDERS = {
    "default": ("default", {}),
    "thorough": ("thorough", {}),
    "finetune": ("finetune", {"inner_share": 0}),
    "probe": ("probe", {}),
}


def _sets(bench):
    """Each set's sheet and options."""
    classes = {"task": "classification"}
    return {
        "tumour-types": (bench.data / "tumour-types", {}),
        "pneumonia": (bench.pneumonia(), {}),
        "ms-slices": (bench.data / "ms-slices", {}),
        "knee-grade": (bench.data / "knee-grade", classes | {"label_column": "grade"}),
        "breast-ultrasound": (bench.data / "breast-ultrasound", classes),
    }


def accuracy(bench):
    """Balanced accuracy in per cent, and AUC, over 5 folds of patients, with seeds 0, 1 and 2."""

    def rows():
        for (name, (data, options)), title in product(_sets(bench).items(), CONTENDERS):
            recipe, settings = CONTENDERS[title]
            given = options | {"recipe": recipe, "set": settings}
            runs = [
                bench.run("train", f"{name}-{title}-{seed}", data, seed=seed, **given)
                for seed in range(3)
            ]
            runs = [run["cross_validation"] for run in runs]
            values = [100 * run["balanced_accuracy"]["value"] for run in runs]
            yield [
                name,
                title,
                f"{fmean(values):.1f} ({', '.join(f'{value:.1f}' for value in values)})",
                f"{fmean(run['auc']['value'] for run in runs):.3f}",
                f"{fmean(run['calibration_error'] for run in runs):.3f}",
            ]

    table(["Data", "Recipe", "Balanced accuracy", "AUC", "Calibration error"], rows())


def speed(bench):
    """The whole `noctule train` on tumour-types, beside a few timed epochs of `finetune`."""
    data, out = bench.data / "tumour-types", bench.scratch / "speed"
    recipe, runtime = load_recipe("finetune", {"epochs": 3}), Runtime(choose_hardware(), Weights())
    cohort = load_cohort(data, Layout())
    options = TrainOptions(data=data, out=out)
    planned = PlannedRun.of(recipe, cohort, options, None)
    task, cohort = planned.runner.task, planned.cohort
    scans = task.prepare(list(zip(cohort.cases, cohort.profiles, strict=True))[::3], None)
    groups, labels = (torch.from_numpy(each[::3]) for each in (cohort.groups, cohort.labels))
    targets = Targets.balanced(labels, groups, len(cohort.classes), groups.device)

    def images_a_second(_):
        marks = []

        def mark(share):
            marks.append(time.perf_counter())

        recipe.finetuned(CaseTraining(scans, groups, 0, runtime, mark, targets=targets))
        return 2 * len(scans) / (marks[2] - marks[0])  # leaves out all set-up and the first epoch

    # One network on each core, as the folds run. Five folds and the final fit see each image five
    # times.
    rate = sum(runtime.map(images_a_second, range(worker_count(0))))
    peer = EPOCHS * 5 * len(cohort.cases) / rate
    print(f"\n{EPOCHS} epochs of `finetune`, at {rate:.1f} images a second, take {peer:.0f} s.")

    def row(name):
        arguments = (data, "--recipe", name, "--out", out, "--overwrite")
        seconds, peak = bench.command("train", *arguments, cold=True)
        parts = json.loads((out / "metrics.json").read_bytes())["seconds"]
        return [name, seconds, parts["features"], parts["training"], peak, peer / seconds]

    header = ["Recipe", "Seconds", "Features", "Fits", "Peak GB", "Times faster"]
    table(header, map(row, ("default", "thorough")))


def precisions(bench):
    """tumour-types in float32 and in int8: seconds for the features, and the balanced accuracy of
    seeds 0 to 2. Then the float32 model answers in int8."""
    data = bench.data / "tumour-types"

    def row(precision):
        options = {"set": {"precision": precision}}
        runs = [bench.run("train", f"{precision}-{n}", data, seed=n, **options) for n in range(3)]
        values = [100 * run["cross_validation"]["balanced_accuracy"]["value"] for run in runs]
        return [precision, runs[0]["seconds"]["features"], f"{fmean(values):.1f}"]

    table(["Precision", "Features, s", "Balanced accuracy"], map(row, ("float32", "int8")))
    exact = noctule.load(bench.work / "float32-0")
    recipe = exact.recipe.model_copy(update={"precision": "int8"})
    quick = Model(recipe, exact.backbones, exact.state, exact.metadata)
    files = sorted((bench.data / "tumour-folders/yes").iterdir())[:100]
    before, after = (
        np.array([[row[f"p_{name}"] for name in exact.classes] for row in rows])
        for rows in (model.predict(files, answer_all=True) for model in (exact, quick))
    )
    changes = abs(before - after).max(1)
    table(["Median change of a probability", "Largest"], [np.percentile(changes, [50, 100])])


BENCHMARKS = [accuracy, speed, precisions]
