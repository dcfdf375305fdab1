"""Regions, grades, findings, numbers and times, beside what people use for them now."""

from statistics import fmean

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.bench import read_rows, table
from noctule.reporting.blocks import with_interval
from noctule.tasks.survival.statistics import concordance

SEEDS, ONCE = range(3), {"seeds": [0]}
FINDINGS = ["diabetic", "glaucoma", "cataract", "amd", "hypertensive", "myopia"]
REGION, KNEE = {"roi_column": "mask"}, {"label_column": "grade", "task": "ordinal"}


def _runs(bench, name, data, seeds=SEEDS, **options):
    """The cross-validation of each seed, and the rows of its predictions."""
    for seed in seeds:
        metrics = bench.run("train", f"{name}-{seed}", data, seed=seed, **options)
        rows = read_rows(bench.work / f"{name}-{seed}" / "predictions.csv")
        yield metrics["cross_validation"], rows


def _mean(values):
    values = list(values)
    return f"{fmean(values):.4f} ({', '.join(f'{value:.3f}' for value in values)})"


def _auc(rows, scores, by_fold):
    truth, folds = (np.array([row[key] for row in rows]) for key in ("label", "fold"))
    parts = [folds == fold for fold in set(folds)] if by_fold else [slice(None)]
    return fmean(roc_auc_score(truth[p] == "malignant", np.array(scores)[p]) for p in parts)


def regions(bench):
    """AUC with a region, for seeds 0 to 2. The peer is pyradiomics with its default features, and
    the better of a logistic regression and a forest, on the same folds."""

    def row(title, data, **options):
        name, by_site = title.replace(" ", "-"), bool(options)
        runs = [rows for _, rows in _runs(bench, name, bench.data / data, **REGION, **options)]
        sheet = bench.sheet(name, bench.rows(data))
        folds = [[each["fold"] for each in rows] for rows in runs]
        truth = [each["label"] == "malignant" for each in runs[0]]
        peers = [
            [_auc(rows, own, by_site) for rows, own in zip(runs, scores, strict=True)]
            for scores in bench.peer("radiomics", str(sheet), truth, folds, python=bench.radiomics)
        ]
        ours = (_auc(rows, [float(r["p_malignant"]) for r in rows], by_site) for rows in runs)
        return [title, _mean(ours), _mean(max(peers, key=fmean))]

    def rows():
        yield row("breast-ultrasound", "breast-ultrasound")
        yield row("breast-ultrasound by site", "breast-ultrasound", split_by="site")
        yield row("lung-nodules", "lung-nodules")

    table(["Data", "`default`", "pyradiomics"], rows())


def outcomes(bench):
    """Other targets than classes: seeds 0 to 2 for grades and findings, and seed 0 for ages and
    times. The times are simulated: their hazard doubles with each of a knee's grades, and each is
    censored at a uniformly random time."""
    fundus, knees = bench.data / "fundus-findings", bench.rows("knee-grade")
    random = np.random.default_rng(0)
    grades = np.array([int(row["grade"]) for row in knees])
    events, leaving = random.exponential(100 / 2.0**grades), random.uniform(0, 110, len(knees))
    timed = [
        {"path": row["path"], "patient": row["patient"], "time": min(e, c), "label": int(e <= c)}
        for row, e, c in zip(knees, events, leaving, strict=True)
    ]
    designs = {
        "knee-grade": (bench.data / "knee-grade", KNEE, "quadratic_kappa", "mean_absolute_error"),
        "fundus-findings": (fundus, {"label_column": FINDINGS}, "auc"),
        "fundus-age": (
            fundus,
            {"label_column": "age", **ONCE},
            "mean_absolute_error",
            "r2",
            "coverage",
        ),
        "knee-times": (bench.sheet("times", timed), {"time_column": "time", **ONCE}, "concordance"),
    }

    def rows():
        for name, (data, options, *keys) in designs.items():
            runs = [summary for summary, _ in _runs(bench, name, data, **options)]
            yield from ([name, key, _mean(run[key]["value"] for run in runs)] for key in keys)
        best = concordance(
            np.minimum(events, leaving), events <= leaving, grades, np.ones((1, len(grades)))
        )
        yield ["knee-times", "concordance of the true grades", f"{best[0]:.3f}"]
        yield ["knee-times", "censored", f"{np.mean(events > leaving):.0%}"]

    table(["Study", "Metric", "`default`"], rows())


def graded_fine_tuning(bench):
    """knee-grade: quadratic kappa of the default and of 15 epochs of `finetune`, on the first two
    of the five folds of seed 0."""
    data, key, form = bench.data / "knee-grade", "quadratic_kappa", "{:.3f}"
    ours, theirs = (bench.two_folds(data, name, **KNEE)[1] for name in ("default", "finetune"))
    estimates = [each.estimates(0)[key] for each in (ours, theirs)]
    estimates.append(ours.difference(theirs, key, None, 1, 0))
    table(["`default`", "`finetune`", "Difference"], [[with_interval(e, form) for e in estimates]])


def input_costs(bench):
    """A cold `noctule train` on 300 cases, with each kind of input. Ratios are to the first row,
    and are for each image or region."""
    breast, lung = bench.rows("breast-ultrasound")[::2][:300], bench.rows("lung-nodules")[:300]
    eyes = bench.rows("fundus-findings")[:600]
    both = [
        left | {"right": right["path"]} for left, right in zip(eyes[::2], eyes[1::2], strict=True)
    ]
    designs = {
        "One 2D image": (breast, 1, "--task=classification"),
        "A region in 2D": (breast, 1, "--roi-column=mask"),
        "A region in 3D": (lung, 1, "--roi-column=mask"),
        "Two images and two clinical columns": (
            both,
            2,
            *("--path-column=path", "--path-column=right", "--label-column=diabetic"),
            *("--clinical=age", "--clinical=sex"),
        ),
        "Six findings": (both, 1, *(f"--label-column={name}" for name in FINDINGS)),
        "A number": (both, 1, "--label-column=age"),
    }

    def rows():
        first = None
        for title, (cases, images, *flags) in designs.items():
            sheet, out = bench.sheet("costs", cases), bench.scratch / "costs"
            seconds, peak = bench.command(
                "train", sheet, *flags, "--no-sites", "--out", out, "--overwrite", cold=True
            )
            first = first or (seconds, peak)
            yield [title, seconds, seconds / images / first[0], peak, peak / first[1]]

    table(["", "Seconds", "Ratio", "Peak GB", "Ratio of the peaks"], rows())


BENCHMARKS = [regions, outcomes, graded_fine_tuning, input_costs]
