"""Evaluating a lesion finder: its FROC curve, and pictures of hits, misses and false positives."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from PIL import Image

from noctule.cohort.case import Case
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.errors import count
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import (
    Block,
    Chart,
    Gallery,
    Metrics,
    Picture,
    Series,
    Table,
    jpeg,
    short_path,
)
from noctule.scans.masks.lesions import borders
from noctule.tasks.evaluation import Evaluation, HeldOutCase
from noctule.tasks.segmentation.metrics import FALSE_POSITIVE_RATES, LesionResults, ScanScore
from noctule.validation.matching import Reference

MAX_SCANS = 12
MAX_LISTED = 60
TISSUE_GREY = 130  # ordinary tissue is drawn in mid-grey
MAX_PICTURES = 18
CLOSE_UP_MM = 40
SIDE = 224
REFERENCE, PREDICTED = (60, 230, 120), (255, 130, 40)


Reviewed = tuple[HeldOutCase, ScanScore]


class LesionEvaluation(Evaluation):
    """Lesions are pooled over the repeats, so each case is one row in each repeat."""

    fold_metrics = ("f1", "dice")

    @cached_property
    def groups(self) -> Array:
        return np.array([each.group for each in self.held_out])

    @cached_property
    def results(self) -> LesionResults:
        """The detections of all repeats, matched to the truth."""
        scores = [ScanScore.of(each.prediction.arrays) for each in self.held_out]
        return LesionResults(scores, self.groups)

    def measure(self, weights: Array) -> dict[str, Array]:
        return self.results.measure(weights)

    def estimates(self, seed: int) -> Row:
        return self.results.summarise(self.repeats, seed)

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        first_repeat = zip(self.first_repeat, self.results.scans, strict=False)
        worst_first = sorted(first_repeat, key=lambda scan: -scan[1].errors)
        return {
            "Results": [froc_chart(summary, self.results)] if summary["lesions"] else [],
            "Review": [scan_table(worst_first), *galleries(worst_first, self.task.open_marked)],
        }


def galleries(
    reviewed: Sequence[Reviewed], open_marked: Callable[[Case], tuple[NormalisedImage, Reference]]
) -> Iterator[Gallery]:
    """Yield pictures of a dozen scans, spread over a list that runs from worst to best."""
    chosen = np.unique(np.linspace(0, len(reviewed) - 1, MAX_SCANS).round().astype(int))
    each_scan, found = math.ceil(MAX_PICTURES / len(chosen)), defaultdict(list)
    for scan, score in (reviewed[index] for index in chosen):
        image, reference = open_marked(scan.case)
        marks = (reference.voxels, scan.prediction.arrays["outlined"])
        path, middle = short_path(scan.case.path), np.array(image.values.shape) // 2
        busiest = int(np.bincount(np.concatenate([*marks, [middle]])[:, 0]).argmax())
        title = f"{score.found} of {score.lesions} found, {score.false} false"
        picture = Picture(_draw(image, marks, [busiest]), title, path)
        found["The slice with most lesion in each scan"].append(picture)
        for name, places in _close_ups(scan.prediction.arrays["points"], score, reference).items():
            for point, title in places[:each_scan]:
                where = f"{path} at {', '.join(map(str, image.turn.indices(point[None])[0]))}"
                found[name].append(Picture(_draw(image, marks, point), title, where))
    note = "Green outlines the reference, and orange the prediction."
    for name in ("The slice with most lesion in each scan", "Hits", "Misses", "False positives"):
        if found[name]:
            yield Gallery(name, found[name][:MAX_PICTURES], note)
            note = ""


def _close_ups(
    points: Array, score: ScanScore, reference: Reference
) -> dict[str, list[tuple[Array, str]]]:
    """Return the voxels to show in each gallery and their titles, the most important first."""

    def detections(chosen: Array) -> list[tuple[Array, str]]:
        places = np.flatnonzero(score.detected & chosen)
        return [(points[at], f"Score {score.scores[at]:.2f}") for at in places]

    def miss(voxels: Array) -> tuple[Array, str]:
        middle = voxels[abs(voxels - voxels.mean(0)).sum(1).argmin()]
        volume = len(voxels) * score.voxel_mm3
        return middle, count(len(voxels), "voxel") if math.isnan(volume) else f"{volume:.0f} mm³"

    numbers = np.setdiff1d(reference.numbers, score.matches[score.detected])
    missed = (reference.voxels[reference.numbers == number] for number in numbers)
    return {
        "Hits": detections(score.matches > 0),
        "False positives": detections(score.matches == 0),
        "Misses": [miss(voxels) for voxels in sorted(missed, key=len, reverse=True)],
    }


def _draw(image: NormalisedImage, marks: Sequence[Array], place: Sequence[int] | Array) -> str:
    """Draw a whole slice if `place` is (slice,), or a close-up if it is a voxel."""
    shape, steps = np.array(image.values.shape[1:]), image.spacing[1:]
    centre, span = shape / 2, (shape * steps).max()
    if len(place) == 3:
        centre, span = np.add(place[1:], 0.5), CLOSE_UP_MM
    (top, left), (bottom, right) = centre - span / steps / 2, centre + span / steps / 2

    def cut(values: Array, resample: Image.Resampling) -> Array:
        return np.asarray(
            Image.fromarray(values).transform(
                (SIDE, SIDE), Image.Transform.EXTENT, (left, top, right, bottom), resample
            )
        )

    grey = cut(image.values[int(place[0])].numpy(), Image.Resampling.BICUBIC)
    pixels = np.repeat((grey * TISSUE_GREY).clip(0, 255).astype(np.uint8)[..., None], 3, axis=2)
    for voxels, colour in zip(marks, (REFERENCE, PREDICTED), strict=True):
        mask = np.zeros(shape, np.uint8)
        mask[tuple(voxels[voxels[:, 0] == place[0], 1:].T)] = 1
        # The line runs just outside, so that it hides nothing of a small lesion.
        pixels[borders(cut(mask, Image.Resampling.NEAREST)[None] == 0)[0]] = colour
    return jpeg(pixels)


def scan_table(scans: Sequence[Reviewed]) -> Table:
    """List each scan's counts and volumes."""
    unit = "voxels" if np.isnan([score.voxel_mm3 for _, score in scans]).any() else "mm³"

    def row(path: str, score: ScanScore) -> list[str]:
        dice = f"{score.dice:.2f}" if score.lesions else "n/a"
        scale = score.voxel_mm3 if unit == "mm³" else 1
        volumes = (f"{scale * voxels:,.0f}" for voxels in (score.true_voxels, score.voxels))
        return [path, *map(str, (score.lesions, score.found, score.false)), dice, *volumes]

    header = ["Scan", "Lesions", "Found", "False positives", "Dice"]
    return Table(
        "Scans, those with most errors first",
        [*header, f"True {unit}", f"Predicted {unit}"],
        [row(scan.case.path, score) for scan, score in scans[:MAX_LISTED]],
        "predictions.csv has them all." if len(scans) > MAX_LISTED else "",
    )


def froc_chart(section: Metrics, results: LesionResults) -> Chart:
    """Plot sensitivity against false positives, with the threshold that training chose."""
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
        Series("The threshold chosen in training", chosen[:1], chosen[1:], "dots"),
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
