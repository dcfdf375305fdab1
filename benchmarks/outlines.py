"""The recipe `segment`."""

import json
from statistics import median

import numpy as np
from scipy import ndimage

import noctule
from benchmarks.bench import score, table
from benchmarks.problems import least_seconds
from noctule.reporting.blocks import with_interval

STUDIES = {
    "ms-flair": [],
    "breast-ultrasound": ["--task=segmentation"],
    "glioma": [
        *("--path-column=flair", "--path-column=t1gd"),
        "--mask-classes=1=necrosis,2=oedema,3=non-enhancing,4=enhancing",
    ],
    "ms-flair-t1": ["--path-column=flair", "--path-column=t1"],
}
DEGREES, NOISE = 3, 0.02


def _trained(bench, name):
    """The folder of a whole cold `noctule train`, its seconds and its peak gigabytes."""
    out, costs = bench.work / f"outlines-{name}", bench.work / f"outlines-{name}.json"
    if not costs.exists():
        arguments = ["train", bench.data / name, *STUDIES[name], "--out", out, "--overwrite"]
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


BENCHMARKS = [outlines, outline_stability]
