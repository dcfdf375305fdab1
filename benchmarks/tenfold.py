"""Each task and command on phantoms: its growth, its resumption, and its result on a cluster."""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
from PIL import Image

import noctule
from benchmarks.bench import command_words, read_rows, table
from benchmarks.problems import least_seconds
from noctule.cohort.phantoms import CLASSES, write_lesions, write_phantoms

IMAGES, VOLUMES, FOLDS = 48, 4, 2


def _jobs(bench, factor):
    """Each job's workflow, arguments and options, at this multiple of the small size."""
    folder, random = bench.scratch / f"times-{factor}", np.random.default_rng(0)
    listed = read_rows(write_phantoms(folder, factor * IMAGES // 2, size=256, seed=3))
    Image.fromarray(np.pad(np.full((96, 96), 255, np.uint8), 80)).save(folder / "region.png")

    def case(row):
        grade = CLASSES.index(row["label"])
        return {
            "path": folder / row["path"],
            "patient": row["patient"],
            "grade": grade,
            "size": grade + random.normal(0, 0.3),
            "ring": int(grade == 1),
            "solid": int(grade == 2),
            "months": 1 + random.exponential(20 / 2**grade),
            "died": int(random.random() < 0.7),
            "outline": folder / "region.png",
        }

    sheet = bench.sheet(folder.name, list(map(case, listed)))
    masks = write_lesions(folder / "volumes", factor * VOLUMES, 0.5, (2, 6), (160, 160, 40), 3)
    outlined = [
        {key: masks.parent / row[key] for key in ("path", "mask")}
        | {"patient": row["patient"], "second": masks.parent / row["mask"]}
        for row in read_rows(masks)
    ]
    studies = {
        "ordinal": {"label_column": "grade", "task": "ordinal"},
        "regression": {"label_column": "size", "task": "regression"},
        "multilabel": {"label_column": ["ring", "solid"]},
        "survival": {"label_column": "died", "time_column": "months"},
        "region and clinical": {
            "label_column": "ring",
            "roi_column": "outline",
            "clinical": "size",
        },
    }
    readers = bench.sheet(f"readers-{factor}", outlined)
    return {
        **{name: ("train", sheet, own | {"folds": FOLDS}) for name, own in studies.items()},
        "segment": ("train", masks, {"recipe": "segment", "folds": FOLDS}),
        "embed": ("embed", sheet, {}),
        "score": ("score", readers, {"predicted_column": "second"}),
    }


def _out(bench, workflow):
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    return folder / "features.npz" if workflow == "embed" else folder


def tenfold(bench):
    """Seconds at a small size and at ten times that, with 2 folds. The command starts with an
    empty cache, and the Python call then uses the features that it left."""

    def measure(workflow, data, **options):
        with patch.dict(os.environ, bench.empty_cache()):
            whole = bench.command(*command_words(workflow, data, **options))
            options |= {"out": _out(bench, workflow)} if options else {}
            return *whole, least_seconds(partial(getattr(noctule, workflow), data, **options), 1)

    def row(name, small, large):
        return [name, small[0], large[0], large[0] / small[0], large[1], small[2], large[2]]

    def rows():
        sizes = [_jobs(bench, factor) for factor in (1, 10)]
        for name in sizes[0]:
            jobs = [(*each[name], _out(bench, each[name][0])) for each in sizes]
            yield row(name, *(measure(w, data, out=out, **own) for w, data, own, out in jobs))
            if name == "segment":
                yield row("report", *(measure("report", job[-1]) for job in jobs))

    table(["Job", "Command", "Tenfold", "Ratio", "Peak GB", "Python", "Tenfold"], rows())


def resumption(bench):
    """Whether a job gives the same result after `kill -9`, and on a Dask cluster of 2 workers."""
    from dask.distributed import LocalCluster

    def result(workflow, data, out, **options):
        getattr(noctule, workflow)(data, out=out, **options)
        if workflow == "embed":
            return np.load(out)["features"].tolist()
        return read_rows(out / "predictions.csv")

    def row(name, workflow, data, options):
        with patch.dict(os.environ, bench.empty_cache()):
            started = time.perf_counter()
            expected = result(workflow, data, _out(bench, workflow), **options)
            seconds, out = time.perf_counter() - started, _out(bench, workflow)
        with patch.dict(os.environ, bench.empty_cache()):
            words = command_words(workflow, data, out=out, **options)
            command = [sys.executable, "-m", "noctule", *words]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            time.sleep(seconds)  # the command is not yet done, since it also had to start
            process.kill()
            killed = process.wait() < 0
            same = result(workflow, data, out, overwrite=not killed, **options) == expected
        if workflow != "train":
            return [name, killed, same, ""]
        there = result(workflow, data, _out(bench, workflow), scheduler=address, **options)
        return [name, killed, same, there == expected]

    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        address, jobs = cluster.scheduler_address, _jobs(bench, 1)
        jobs["segment"][2]["set"] = {"steps": 300}  # three rounds
        table(
            ["Job", "Was killed", "Same afterwards", "Same on the cluster"],
            (row(name, *job) for name, job in jobs.items()),
        )


BENCHMARKS = [tenfold, resumption]
