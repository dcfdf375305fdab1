"""A lesion finder's metrics in sentences and tables."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Chart, Series, Table, figure, in_words, with_interval
from noctule.reporting.lesion_figures import galleries
from noctule.reporting.metrics import (
    Metrics,
    fold_name,
    leading,
    on_whom,
    other_section,
    side_by_side,
)
from noctule.studies.lesion_metrics import FALSE_POSITIVE_RATES, ScanScore
from noctule.studies.masks.held_out import HeldOut
from noctule.studies.masks.held_scan import HeldScan

VOLUME = "volume_error_mm3"  # undefined unless every voxel's volume is known
FIGURES = {
    "sensitivity": ("Lesion sensitivity", "{:.1%}"),
    "precision": ("Lesion precision", "{:.1%}"),
    "f1": ("Lesion F1", "{:.2f}"),
    "false_positives_per_scan": ("False positives a scan", "{:.1f}"),
    "sensitivity_at_2": ("Sensitivity at 2 false positives a scan", "{:.1%}"),
    "count_error": ("Count error, mean absolute", "{:.1f}"),
    "dice": ("Dice, mean of scans with lesions", "{:.2f}"),
    VOLUME: ("Volume error in mm³, mean absolute", "{:,.0f}"),
    "candidate_sensitivity": ("Lesions kept by the candidate stage", "{:.1%}"),
    "patch_sensitivity": ("Balanced patches: sensitivity", "{:.1%}"),
    "patch_specificity": ("Balanced patches: specificity", "{:.1%}"),
    "patch_accuracy": ("Balanced patches: accuracy", "{:.1%}"),
}
MOST_SCANS = 60


def headline(metrics: Metrics) -> list[str]:
    """The result in two sentences."""
    section, key = leading(metrics), metrics["measure"]
    name = "lesion F1" if key == "f1" else "mean Dice"
    found = (
        f"It found {with_interval(section['sensitivity'])} of "
        f"{count(section['lesions'], 'lesion')}, with "
        f"{with_interval(section['false_positives_per_scan'], '{:.1f}')} false positives a scan."
    )
    other = other_section(metrics, key, "{:.2f}")
    return [
        f"{on_whom(metrics)}, {name} was {in_words(section[key], '{:.2f}')}.",
        *filter(None, [other]),
        found,
    ]


def doubts(metrics: Metrics) -> Iterator[str]:
    """What the figures themselves warn of."""
    section = leading(metrics)
    if metrics["in_pixels"]:
        yield (
            "No pixel size is known, so the search took one pixel for 1 mm, and sizes are "
            "given in pixels. Add a column pixel_mm."
        )
    if (kept := section["candidate_sensitivity"]["value"]) is not None and kept < 0.8:
        yield (
            f"The candidate stage kept only {kept:.0%} of the lesions. Check the setting "
            "'polarity' and the recipe."
        )
    if section["precision"]["value"] is None:
        yield (
            "Nothing was detected. The column 'stages' in predictions.csv says how many "
            "candidates each stage left."
        )


def tables(metrics: Metrics) -> Iterator[Table]:
    """The figures at the threshold chosen in training."""
    columns = side_by_side(metrics)
    rows = [
        [title, *(with_interval(each[key], form) for each in columns.values())]
        for key, (title, form) in FIGURES.items()
        if key in leading(metrics)
        and not (key == VOLUME and leading(metrics)[key]["value"] is None)
    ]
    yield Table(
        "Overall", ["", *columns], rows, "Brackets give 95% intervals from resampling patients."
    )


def breakdowns(metrics: Metrics) -> Iterator[Table]:
    """Results by fold, and by each sheet column that has a few values."""
    section = leading(metrics)
    if len(section["folds"]) > 1:
        rows = [
            [
                fold_name(fold),
                str(fold["count"]),
                *(figure(fold[key], "{:.2f}") for key in ("f1", "dice")),
            ]
            for fold in section["folds"]
        ]
        yield Table("By fold", ["Fold", "Scans", "Lesion F1", "Dice"], rows)
    for column, values in section["by_column"].items():
        rows = [
            [
                value,
                str(each["count"]),
                *(with_interval(each[key], "{:.2f}") for key in ("f1", "dice")),
            ]
            for value, each in values.items()
        ]
        yield Table(f"By {column}", [column, "Scans", "Lesion F1", "Dice"], rows)


def illustrations(metrics: Metrics, evidence: HeldOut) -> Iterator[tuple[str, Iterable[Block]]]:
    """The FROC curve, each scan's counts, and pictures."""
    section = leading(metrics)
    if section["lesions"]:
        yield "Results", [_froc(section, evidence)]
    first_repeat = (scan for scan in evidence.scans if scan.fold.repeat <= 1)
    worst = sorted(first_repeat, key=lambda scan: -scan.score.errors)
    yield "Review", [_by_scan(worst), *galleries(worst, in_pixels=evidence.in_pixels)]


def _by_scan(scans: Sequence[HeldScan]) -> Table:
    unit = "voxels" if np.isnan([scan.score.voxel_mm3 for scan in scans]).any() else "mm³"

    def row(path: str, score: ScanScore) -> list[str]:
        dice = f"{score.dice:.2f}" if score.lesions else "n/a"
        scale = score.voxel_mm3 if unit == "mm³" else 1
        volumes = (f"{scale * voxels:,.0f}" for voxels in (score.true_voxels, score.voxels))
        return [path, *map(str, (score.lesions, score.found, score.false)), dice, *volumes]

    return Table(
        "Scans, those with most errors first",
        [
            "Scan",
            "Lesions",
            "Found",
            "False positives",
            "Dice",
            f"True {unit}",
            f"Predicted {unit}",
        ],
        [row(scan.case.path, scan.score) for scan in scans[:MOST_SCANS]],
        "predictions.csv has them all." if len(scans) > MOST_SCANS else "",
    )


def _froc(section: Metrics, evidence: HeldOut) -> Chart:
    (rates,), (sensitivities,) = evidence.scored.froc(np.ones((1, len(evidence.scored.scans))))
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
