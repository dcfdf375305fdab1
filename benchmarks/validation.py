"""Other cohorts, other sites and heat maps."""

from pathlib import Path
from statistics import fmean
from tempfile import mkdtemp

import numpy as np
from PIL import Image

import noctule
from benchmarks.bench import score, table
from benchmarks.ms_paper import marked_slices
from noctule.api.train import PlannedRun
from noctule.cohort.cohort import load_cohort
from noctule.options import Layout, TrainOptions
from noctule.recipes.catalogue import load_recipe


def external(bench):
    """The chest-xray model on chest-xray-external."""
    metrics = bench.run(
        "evaluate", "external", bench.model("chest-xray")[0], bench.data / "chest-xray-external"
    )
    rows = []
    for section in ("cross_validation", "external"):
        each = metrics[section]["per_class"]
        rows.append(
            [
                section,
                score(metrics, section=section),
                *(f"{each[name]['sensitivity']['value']:.1%}" for name in each),
            ]
        )
    table(["", "Balanced accuracy", *(f"Sensitivity, {name}" for name in metrics["classes"])], rows)
    print(
        f"\nUnfamiliar: {metrics['external']['unfamiliar']} of {metrics['external']['count']}. "
        f"Withheld by predict: {metrics['external']['other_kind']}. "
        f"Left out as seen: {len(metrics['left_out'])}."
    )


def sites(bench):
    """AUC and balanced accuracy with seeds 0 to 2, by patient and with each site left out."""

    def rows():
        for data in ("breast-ultrasound", "ms-slices"):
            options = {"task": "classification", "no_sites": False}
            runs = [
                bench.run("train", f"sites-{data}-{seed}", bench.data / data, seed=seed, **options)
                for seed in range(3)
            ]
            for part in ("cross_validation", "by_site"):
                aucs, scores = (
                    [r[part][k]["value"] for r in runs] for k in ("auc", "balanced_accuracy")
                )
                yield [
                    data,
                    part,
                    fmean(aucs),
                    ", ".join(f"{v:.3f}" for v in aucs),
                    f"{fmean(scores):.1%}",
                ]

    table(["Data", "", "AUC", "Each seed", "Balanced accuracy"], rows())


def heat_maps(bench):
    """How often a held-out map's peak lies on an MS lesion, in slices rightly called "lesion"."""
    rows, masks = marked_slices(bench)
    sheet = bench.sheet("slices", rows)
    cohort = load_cohort(sheet, Layout())

    def row(name):
        # Without trimming, a map lies over the whole slice.
        options = TrainOptions(sheet, bench.scratch / name)
        planned = PlannedRun.of(load_recipe(name, {"trim": False}), cohort, options, None)
        result = planned.runner.cross_validate(
            planned.cohort, planned.plan, Path(mkdtemp(dir=bench.scratch))
        )
        hits, chances = [], []
        for at, each in enumerate(result.out_of_fold):
            if not each.case.target.label == each.prediction.cells["predicted"] == "lesion":
                continue
            heat = each.prediction.arrays["heat"]
            pixels = noctule.read_scan(rows[at]["path"]).pixels
            cells, head = (
                np.asarray(
                    Image.fromarray(m.astype(np.float32)).resize(heat.shape, Image.Resampling.BOX)
                )
                for m in (masks[at], pixels > 0.2 * np.percentile(pixels, 99))
            )
            hits.append(cells.flat[heat.argmax()] > 0)
            chances.append((cells[head > 0.5] > 0).mean())
        return [name, len(hits), f"{fmean(hits):.0%}", f"{fmean(chances):.0%}"]

    table(
        ["Recipe", "Slices", "Peak on a lesion", "A random place in the head"],
        map(row, ("default", "probe")),
    )


BENCHMARKS = [external, sites, heat_maps]
