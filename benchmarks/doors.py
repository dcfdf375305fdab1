"""Every command, recipe and estimator: as a process and from Python, small and large.

Each job is timed once with a cold cache and 2 folds, and a quick estimator three times. The slow
recipes do less work than by default. "Times faster" sets the Python call against a peer:

- `check`: just decoding the files on one core.
- `train`: a plain float32 script. For `probe` that is timm and scikit-learn, for `finetune` and
  `rbebt` an epoch of ResNet-18, and for `default` 15 times that.
- `predict` and `evaluate`: a plain float32 timm script with the same backbones.
- `ELMClassifier`: hpelm. `SwarmELMClassifier`: 400 evaluations by hpelm or IntelELM, if faster.
- The kernel estimators and the selector: scikit-learn's exact `KernelRidge` or `SVC`, with 3 folds
  for each of as many candidates. A searching peer's time is extrapolated from a few candidates.
"""

import os
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from scipy.stats import loguniform
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, cross_val_score
from sklearn.svm import SVC

import noctule
from benchmarks import plain
from benchmarks.bench import Bench, command_words, read_rows, table
from benchmarks.problems import least_seconds, tabular
from noctule.cohort.phantoms import CLASSES, write_lesions, write_phantoms
from noctule.elm.readout import RIDGES
from noctule.recipes.catalogue import load_recipe, recipe_summaries
from noctule.recipes.finders.base import FinderRecipe

FOLDS = 2
SIZES = {"small": (48, 4, (300, 30)), "large": (480, 12, (10_000, 300))}  # images, volumes, table
# The slow recipes get less to do, so that the whole takes minutes.
SHORTER = {
    "finetune": {"epochs": 1},
    "rbebt": {"epochs": 1},
    "bcnnc": {"evaluations": 8},
    "mfbcnnc": {"evaluations": 8},
    **{f"vgg-elm-{name}": {"candidates": 100, "patches": 30} for name in ("gba", "lba", "cba")},
}
HEADER = ["Job", "Command, s", "Python, s", "Peer, s", "Peer / Python"]


def doors(bench):
    """Seconds for each job as a whole process, and in a Python that has the libraries loaded."""
    phantoms = write_phantoms(bench.scratch / "warm-up", 6)
    noctule.train(phantoms, phantoms.parent / "run", folds=2)
    for size, (images, volumes, shape) in SIZES.items():
        print(f"\n{size}: {images} images, {volumes} volumes, {shape[0]:,} x {shape[1]} values")
        table(HEADER, _Jobs(bench, bench.scratch / size).rows(images, volumes))
        table(HEADER, _estimators(bench, *shape))
    start_up(bench)


def start_up(bench):
    """The smallest jobs as whole processes, in seconds; the least of five."""
    demo = bench.scratch / "demo"
    whole = bench.command("demo", "--out", demo, "--overwrite", cold=True)[0]
    image, out = next(demo.rglob("*.png")), ["--out", demo / "one", "--overwrite"]
    jobs = {
        **{f"noctule {word}": ["-m", "noctule", word] for word in ("--help", "recipes", "cache")},
        "noctule predict, one image": ["-m", "noctule", "predict", demo / "run", image, *out],
        "A bare timm script with the same backbones": [plain.__file__, image],
    }
    rounds = [[bench.process(*job)[0] for job in jobs.values()] for _ in range(5)]
    model = noctule.load(demo / "run")
    loaded = ["One image through a loaded model", least_seconds(lambda: model.predict(image), 5)]
    least = zip(jobs, map(min, *rounds, strict=True), strict=True)
    table(["Job", "Seconds"], [*least, loaded, ["noctule demo", whole]])


@dataclass(frozen=True)
class _Jobs:
    bench: Bench
    folder: Path

    def rows(self, images, volumes):
        sheet = write_phantoms(self.folder / "images", images // 2, size=256, seed=1)
        other = write_phantoms(self.folder / "other", images // 2, size=256, seed=2)
        masks = write_lesions(self.folder / "volumes", volumes, shape=(160, 160, 40), seed=1)
        files = [sheet.parent / row["path"] for row in read_rows(sheet)]
        labels = [CLASSES.index(row["label"]) for row in read_rows(sheet)]
        epoch = least_seconds(partial(plain.finetune, files, labels, FOLDS), 1)
        reading = least_seconds(partial(plain.features, files), 1)
        trainers = {
            "default": 15 * epoch,
            "finetune": epoch,
            "rbebt": epoch,
            "probe": least_seconds(partial(plain.probe, files, labels, FOLDS), 1),
        }
        resnet = least_seconds(partial(plain.features, files, [plain.RESNET]), 1)
        predictors = dict.fromkeys(trainers, resnet) | {"default": reading}
        yield _row("check", *self.time("check", sheet), least_seconds(partial(plain.decode, files)))
        for name in recipe_summaries():
            finds = isinstance(load_recipe(name), FinderRecipe)
            data, settings = masks if finds else sheet, SHORTER.get(name, {})
            settings = settings | {"polarity": "dark"} if finds else settings
            run = self.folder / name
            seconds = self.time("train", data, out=run, recipe=name, set=settings, folds=FOLDS)
            yield _row(f"train {name}", *seconds, trainers.get(name))
            yield _row(f"predict {name}", *self.write("predict", run, data), predictors.get(name))
        run = self.folder / "default"
        yield _row("evaluate", *self.write("evaluate", run, other, same_patients=False), reading)
        recipes = ["probe", "probe:trim=false"]
        seconds = self.write("compare", sheet, recipe=recipes, folds=FOLDS)
        yield _row("compare two probes", *seconds, 2 * trainers["probe"])
        yield _row("export", *self.time("export", run, onnx=self.folder / "model.onnx"))

    def write(self, workflow, *arguments, **options):
        return self.time(workflow, *arguments, out=tempfile.mkdtemp(dir=self.folder), **options)

    def time(self, workflow, *arguments, **options):
        """Through both doors, each with an empty cache."""
        options |= {"overwrite": True} if options else {}
        words = command_words(workflow, *arguments, **options)
        words += ["--overwrite"] if options else []
        with patch.dict(os.environ, self.bench.empty_cache()):
            called = least_seconds(partial(getattr(noctule, workflow), *arguments, **options), 1)
        return self.bench.command(*words, cold=True)[0], called


def _estimators(bench, rows, features):
    """A searching peer is given our budget, of which a few evaluations are timed."""
    x, y = tabular(rows, features)
    few = slice(1000)  # as many rows as our searches use
    intelelm, hpelm = bench.peer("fitness", rows, features)
    ridges = GridSearchCV(KernelRidge(kernel="rbf"), {"alpha": RIDGES[:1]}, cv=3, refit=False)
    widths = {"C": loguniform(0.01, 100), "gamma": loguniform(0.1 / features, 10 / features)}
    tuning = RandomizedSearchCV(SVC(), widths, n_iter=10, cv=3, random_state=0, refit=False)
    peers = {
        "ELMClassifier": hpelm,
        "SwarmELMClassifier": 400 * min(intelelm, hpelm),
        "KernelELMClassifier": len(RIDGES) * least_seconds(lambda: ridges.fit(x, y), 1),
        "TunedKernelELMClassifier": 10 * least_seconds(lambda: tuning.fit(x[few], y[few]), 1)
        + least_seconds(lambda: SVC().fit(x, y), 1),
        "SwarmFeatureSelector": 400
        * least_seconds(lambda: cross_val_score(SVC(), x[few, ::2], y[few], cv=3)),
    }
    for name, peer in peers.items():
        script = f"import noctule, benchmarks.problems as p; noctule.{name}().fit(*p.tabular"
        whole = bench.process("-c", f"{script}({rows}, {features}))")[0]
        called = least_seconds(partial(getattr(noctule, name)().fit, x, y), 1 if whole > 9 else 3)
        yield _row(name, whole, called, peer)


def _row(name, command, python, peer=None):
    return [name, command, python, *([peer, peer / python] if peer else ["", ""])]


BENCHMARKS = [doors, start_up]
