"""Evaluating outlines: their metrics by class and by size, their curves, and a table of scans."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Chart, Metrics, Series, Table
from noctule.reporting.plots import bland_altman
from noctule.scans.masks.lesions import are_small, is_one_object
from noctule.tasks.evaluation import Evaluation
from noctule.tasks.segmentation.metrics import FALSE_POSITIVE_RATES, LesionResults, ScanScore
from noctule.tasks.segmentation.pictures import Reviewed, galleries

MAX_LISTED = 60
CLASS_METRICS = ("dice", "f1", "hausdorff_95", "surface_distance", "volume_bias", "volume_icc")


class LesionEvaluation(Evaluation):
    """Lesions are pooled over the repeats, so each case is one row in each repeat."""

    fold_metrics = ("f1", "dice", "patch_accuracy")

    @cached_property
    def groups(self) -> Array:
        return np.array([each.group for each in self.held_out])

    @cached_property
    def results(self) -> LesionResults:
        """The detections of all repeats, matched to the truth."""
        scores = [ScanScore.of(each.prediction.arrays) for each in self.held_out]
        return LesionResults(scores, self.groups)

    @cached_property
    def one_object(self) -> bool:
        """Whether each mask is one large object, so that there are no lesions to count."""
        lesions = [scan.by_lesion for scan in self.results.scans]
        sizes = (each[:, 1].tolist() for each in lesions)
        return not are_small(np.concatenate(lesions)[:, 0].tolist()) and is_one_object(sizes)

    def measure(self, weights: Array) -> dict[str, Array]:
        return self.results.measure(weights)

    def estimates(self, seed: int) -> Row:
        return self.results.summarise(self.repeats, seed)

    def summary(self, seed: int) -> Row:
        per_class = {}
        for number, name in enumerate(self.task.classes, 1) if len(self.task.classes) > 1 else ():
            scores = [ScanScore.of(each.prediction.arrays, number) for each in self.held_out]
            own = LesionResults(scores, self.groups).summarise(self.repeats, seed)
            scans = sum(score.lesions > 0 for score in scores) // self.repeats
            per_class[name] = {"count": scans, **{key: own[key] for key in CLASS_METRICS}}
        return {
            **super().summary(seed),
            "one_object": self.one_object,
            "per_class": per_class,
            "by_size": self.results.by_size(self.repeats, seed),
        }

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        one_object, results = self.one_object, self.results
        worst_first = sorted(
            zip(self.first_repeat, results.scans, strict=False),
            key=lambda scan: scan[1].dice + (not scan[1].errors) if one_object else -scan[1].errors,
        )
        has_curve = summary["lesions"] and "sensitivity_at_2" in summary and not one_object
        charts = [froc_chart(summary, results)] if has_curve else []
        pictures = galleries(worst_first, self.task.open_marked, one_object=one_object)
        return {
            "Results": [*charts, self._sizes_chart()],
            "Review": [scan_table(worst_first, one_object=one_object), *pictures],
        }

    def _sizes_chart(self) -> Chart:
        truth, ours = self.results.sizes[:, : len(self.first_repeat)]
        unit = "mm³" if np.isfinite([s.voxel_mm3 for s in self.results.scans]).all() else "mm²"
        unit = "pixels" if self.task.metadata["in_pixels"] else unit
        return bland_altman(truth, ours, f"Bland-Altman of each scan's size in {unit}")


def scan_table(scans: Sequence[Reviewed], *, one_object: bool) -> Table:
    """List each scan's counts and volumes."""
    unit = "voxels" if np.isnan([score.voxel_mm3 for _, score in scans]).any() else "mm³"

    def row(path: str, score: ScanScore) -> list[str]:
        dice = f"{score.dice:.2f}" if score.lesions else "n/a"
        scale = score.voxel_mm3 if unit == "mm³" else 1
        volumes = (f"{scale * voxels:,.0f}" for voxels in (score.true_voxels, score.voxels))
        counts = () if one_object else (score.lesions, score.found, score.false)
        return [path, *map(str, counts), dice, *volumes]

    header = ["Scan", *(() if one_object else ("Lesions", "Found", "False positives")), "Dice"]
    return Table(
        "Scans, the worst first",
        [*header, f"True {unit}", f"Predicted {unit}"],
        [row(scan.case.path, score) for scan, score in scans[:MAX_LISTED]],
        "predictions.csv has them all." if len(scans) > MAX_LISTED else "",
    )


def froc_chart(section: Metrics, results: LesionResults) -> Chart:
    """Plot sensitivity against false positives, with the model's own threshold."""
    (rates,), (sensitivities,) = results.froc(np.ones((1, len(results.scans))))
    chosen = [section[key]["value"] for key in ("false_positives_per_scan", "sensitivity")]
    widest = max(FALSE_POSITIVE_RATES[-1], 1.2 * chosen[0])
    steps = [section[f"sensitivity_at_{rate}"] for rate in FALSE_POSITIVE_RATES]
    shown = rates <= widest
    band = [(step["low"], step["high"]) for step in steps if step["low"] is not None]
    series = [
        Series(
            "All thresholds",
            np.repeat([*rates[shown], widest], 2)[1:-1].tolist(),
            np.repeat(sensitivities[shown], 2).tolist(),
        ),
        Series("The model's threshold", chosen[:1], chosen[1:], "dots"),
        Series("", FALSE_POSITIVE_RATES, [step["value"] for step in steps], "guide", band),
    ]
    return Chart(
        "FROC",
        "False positives a scan",
        "Lesion sensitivity",
        series,
        (0, widest),
        (0, 1),
        "The band is the 95% interval.",
    )
