"""The lesion finders."""

import nibabel
import numpy as np
from scipy.ndimage import zoom

import noctule
from benchmarks.bench import score, table
from benchmarks.problems import least_seconds
from noctule.tasks.segmentation.report import LesionReport

METRICS = LesionReport.METRICS
SHAPE = (364, 448, 48)


def _table(runs):
    keys = [key for key in METRICS if all(key in run["cross_validation"] for run in runs.values())]
    table(
        ["", *runs],
        (
            [METRICS[key].title, *(score(run, key, METRICS[key].form) for run in runs.values())]
            for key in keys
        ),
    )


def lesions(bench):
    """Our candidate finders, over 5 folds of patients."""
    data = bench.data / "microbleeds"
    runs = {
        "microbleeds": ("microbleeds", data, {}),
        "without the networks": ("microbleeds-elm", data, {"set": {"network_steps": 0}}),
        "ms-flair": ("ms-lesions", bench.data / "ms-flair", {"recipe": "ms-lesions"}),
    }
    _table({title: bench.run("train", *run, **options) for title, (*run, options) in runs.items()})


def microbleed_paper(bench):
    """The paper's recipe on microbleeds, 5 folds of patients: whole scans, and VGG's layers."""
    variants = {
        **{f"seed-{seed}": {"seed": seed} for seed in range(3)},
        "one-elm": {"set": {"finder_nodes": 0}},
        **{layer: {"set": {"layer": layer}} for layer in ("fc6", "fc7")},
    }
    data = bench.data / "microbleeds"
    runs = {
        name: bench.run("train", f"vgg-elm-{name}", data, recipe="vgg-elm-gba", **options)
        for name, options in variants.items()
    }
    _table(runs)
    print("\nA random 70/30 split:", runs["seed-0"]["fits"][0]["tables"][0]["rows"][0][1])


def microbleed_searches(bench):
    """The paper's chaotic maps and their controls. They only affect the balanced patches."""
    variants = [
        "vgg-elm-gba",
        "vgg-elm-lba",
        "vgg-elm-cba",
        *(f"vgg-elm-gba:optimizer={name}" for name in ("bat", "none", "random")),
    ]
    settings = {"candidates": 20, "finder_nodes": 20, "implants": 0}  # whole scans get little time
    metrics = bench.compare("vgg-searches", bench.data / "microbleeds", variants, set=settings)
    _table({run["name"]: run for run in metrics["recipes"]})


def large_scan(bench):
    source = nibabel.load(bench.rows("microbleeds")[0]["path"])
    factors = np.divide(SHAPE, source.shape)
    scan = bench.scratch / "large.nii.gz"
    nibabel.save(
        nibabel.Nifti1Image(
            zoom(source.get_fdata(dtype=np.float32), factors, order=1),
            source.affine @ np.diag([*1 / factors, 1]),
        ),
        scan,
    )
    return scan


def lesion_speed(bench):
    """One scan of 364 x 448 x 48 with the models of `lesions` and `microbleed-paper`."""
    scan = large_scan(bench)

    def row(run):
        model = noctule.load(bench.work / run)
        seconds = least_seconds(lambda: model.predict(scan), 2)
        whole, peak = bench.command(
            "predict", bench.work / run, scan, "--out", bench.scratch / "lesions", "--overwrite"
        )
        return [model.recipe.recipe, seconds, whole, peak]

    table(
        ["Recipe", "Seconds", "Whole command, s", "Peak GB"],
        map(row, ("microbleeds", "vgg-elm-seed-0")),
    )


BENCHMARKS = [lesions, microbleed_paper, microbleed_searches, lesion_speed]
