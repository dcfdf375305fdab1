"""The default recipe beside fine-tuning."""

import json
import time
from itertools import product
from statistics import fmean

import torch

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

EPOCHS = 15
CONTENDERS = {
    "default": ("default", {}),
    "thorough": ("thorough", {}),
    "finetune": ("finetune", {"inner_share": 0}),
    "probe": ("probe", {}),
}


def _sets(bench):
    """Each set's sheet and options. chest-xray's COVID-19 images come from another source."""
    rows = [row for row in bench.rows("chest-xray") if row["label"] != "covid19"]
    classes = {"task": "classification"}
    return {
        "tumour-types": (bench.data / "tumour-types", {}),
        "pneumonia": (bench.sheet("pneumonia", rows), {}),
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
    seconds, peak = bench.command("train", data, "--out", out, "--overwrite", cold=True)
    parts = json.loads((out / "metrics.json").read_bytes())["seconds"]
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
    table(
        ["", "Seconds", "Notes"],
        [
            [
                "default, cold cache",
                f"{seconds:.0f}",
                f"features {parts['features']:.0f} s, training {parts['training']:.0f} s, peak "
                f"{peak:.1f} GB",
            ],
            [
                f"finetune, {EPOCHS} epochs, extrapolated",
                f"{peer:.0f}",
                f"{rate:.1f} images a second; {peer / seconds:.1f} times as long",
            ],
            [
                "All else, the report included",
                f"{seconds - sum(parts.values()):.1f}",
                f"{1 - sum(parts.values()) / seconds:.0%} of the default's run",
            ],
        ],
    )


BENCHMARKS = [accuracy, speed]
