"""The recipe `segment`."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from unittest.mock import patch

import numpy as np
from scipy import ndimage

import noctule
from benchmarks.bench import score, table
from benchmarks.problems import least_seconds
from noctule.options import as_tuple
from noctule.reporting.blocks import with_interval
from noctule.scans.masks.lesions import number_lesions
from noctule.tasks.segmentation.metrics import ScanScore
from noctule.tasks.segmentation.scoring import compare_class

STUDIES = {
    "ms-flair": {},
    "glioma": {
        "path_column": ["flair", "t1gd"],
        "mask_classes": "1=necrosis,2=oedema,3=non-enhancing,4=enhancing",
    },
    "breast-ultrasound": {"task": "segmentation"},
    "ms-flair-t1": {"path_column": ["flair", "t1"]},
}
PEER_TIME = 10
LEAST_VOXELS = (1, 3, 6, 10, 20, 40)
DEGREES, NOISE = 3, 0.02


def _trained(bench, name):
    """The folder of a whole cold `noctule train`, its seconds and its peak gigabytes."""
    out, costs = bench.work / f"outlines-{name}", bench.work / f"outlines-{name}.json"
    if not costs.exists():
        options = STUDIES[name].items()
        flags = [f"--{key.replace('_', '-')}={v}" for key, own in options for v in as_tuple(own)]
        arguments = ["train", bench.data / name, *flags, "--no-sites", "--out", out, "--overwrite"]
        costs.write_text(json.dumps(bench.command(*arguments, cold=True)))
    return out, *json.loads(costs.read_text())


def outlines(bench):
    """Default settings and 5 folds of patients, with the time of the whole cold command."""
    classes = []

    def row(name):
        out, seconds, peak = _trained(bench, name)
        metrics = json.loads((out / "metrics.json").read_bytes())
        summary = metrics["cross_validation"]
        classes.extend(
            [n, with_interval(c["dice"], "{:.2f}")] for n, c in summary["per_class"].items()
        )
        f1 = "" if summary["one_object"] else score(metrics, "f1", "{:.3f}")
        return [name, score(metrics, "dice", "{:.3f}"), f1, seconds, peak]

    table(["Data", "Mean Dice", "Lesion F1", "Seconds", "Peak GB"], map(row, STUDIES))
    table(["Class", "Mean Dice"], classes)


def outline_peer(bench):
    """Two folds against MONAI's U-Net, whose training gets ten times the processor time that we
    take for everything, with an empty cache. It gets the scans as we read and align them, and its
    specks are removed at whichever size scores best on the held-out scans."""

    def row(name):
        started = time.process_time()
        with patch.dict(os.environ, bench.empty_cache()):
            planned, ours = bench.two_folds(bench.data / name, "segment", **STUDIES[name])
        seconds, summary = (time.process_time() - started) / 2, ours.summary(0)
        masks, steps = _peer_masks(bench, planned, PEER_TIME * seconds)
        dice, f1 = _peer_scores(masks, summary["one_object"])
        f1s = ["", ""] if summary["one_object"] else [summary["f1"]["value"], f1]
        return [name, summary["dice"]["value"], dice, *f1s, seconds, steps]

    header = ["Data", "Our Dice", "MONAI's", "Our lesion F1", "MONAI's"]
    table([*header, "Our seconds a fold", "MONAI's steps"], map(row, [*STUDIES][:3]))


def _peer_masks(bench, planned, seconds):
    task, folds, files = planned.runner.task, planned.plan[1:3], []
    for number, case in enumerate(planned.cohort.cases):
        image, labels = task.open_marked(case)
        images = [each[:1] for name, each in image.features().items() if name.startswith("image")]
        files.append(bench.scratch / f"{number}.npz")
        np.savez(
            files[-1], images=np.concatenate(images), labels=labels[image.box], steps=image.spacing
        )

    def train(fold):
        rows = ([str(files[row]) for row in each] for each in (fold.train, fold.held_out))
        return bench.peer("monai_unet", *rows, len(task.classes) or 1, seconds)

    with ThreadPoolExecutor(2) as pool:
        steps = min(pool.map(train, folds))
    held_out = (files[row] for fold in folds for row in fold.held_out)
    return [(np.load(file.with_suffix(".mask.npy")) > 0, np.load(file)) for file in held_out], steps


def _peer_scores(masks, one_object):
    """Return the best mean Dice and the best lesion F1."""

    def score_of(mask, case, least):
        numbers = number_lesions(mask)[0]
        sizes = np.bincount(numbers[mask], minlength=1)
        kept = mask & (sizes >= (sizes.max() if one_object else least))[numbers]
        return ScanScore.of(compare_class(kept, case["labels"] > 0, case["steps"]))

    def summary(least):
        scores = [score_of(*each, least) for each in masks]
        found, false, lesions = np.sum([[s.found, s.false, s.lesions] for s in scores], axis=0)
        return np.mean([s.dice for s in scores if s.lesions]), 2 * found / (found + false + lesions)

    return np.max([*map(summary, LEAST_VOXELS[:1] if one_object else LEAST_VOXELS)], 0).tolist()


def outline_stability(bench):
    """The model of ms-flair on its own scans: the time of one 1 mm head, and how far the count and
    the volume move when a scan is turned by 3 degrees and gets noise of 2% of its level."""
    model, random = noctule.load(_trained(bench, "ms-flair")[0]), np.random.default_rng(0)
    paths, changes = [row["path"] for row in bench.rows("ms-flair")], []
    for scan in map(noctule.read_scan, paths):
        turned = ndimage.rotate(scan.pixels, DEGREES, reshape=False, order=3).clip(0)
        tissue = turned > 0.05 * turned.max()
        turned += tissue * random.normal(0, NOISE * np.median(turned[tissue]), turned.shape)
        rows = model.predict(scan, noctule.Scan(turned, scan.affine))
        before, after = np.array([[r["lesion_count"], r["lesion_volume_mm3"]] for r in rows])
        changes.append(abs(after / before - 1))
    largest = max(paths, key=lambda path: np.count_nonzero(noctule.read_scan(path).pixels))
    rows = [
        [name, f"{median(each):.0%}", f"{max(each):.0%}"]
        for name, each in zip(("Count", "Volume"), np.transpose(changes), strict=True)
    ]
    table(["Change", "Median", "Largest"], rows)
    table(["Seconds for the largest head"], [[least_seconds(lambda: model.predict(largest), 3)]])


BENCHMARKS = [outlines, outline_peer, outline_stability]
