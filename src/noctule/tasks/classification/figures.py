"""A classifier's ROC, precision-recall and calibration curves."""

from collections.abc import Iterator, Sequence

import numpy as np

from noctule.reporting.blocks import Chart, Series
from noctule.tasks.classification.metrics import CALIBRATION_BINS, ClassResults

MAX_POINTS = 200
MIN_IN_BIN = 5  # the observed share of fewer scans is mostly noise
UNIT = (0.0, 1.0)
DIAGONAL = Series("", UNIT, UNIT, "guide")


def curves(results: ClassResults, classes: Sequence[str], positive: str | None) -> Iterator[Chart]:
    """Yield the ROC, precision-recall and calibration curves, of all repeats together."""
    rocs, precisions, calibrations = [], [], []
    for label, name in enumerate(classes):
        member = np.tile(results.labels == label, len(results.predicted))
        if positive not in (None, name) or member.all() or not member.any():
            continue
        probabilities = results.probabilities[:, :, label].ravel()
        order = np.argsort(-probabilities)
        ends = np.flatnonzero(
            np.diff(probabilities[order], append=-1)
        )  # ties cross a threshold together
        ends = ends[np.unique(np.linspace(0, len(ends) - 1, MAX_POINTS).round().astype(int))]
        hits = member[order].cumsum()[ends]
        recall = hits / member.sum()
        false_alarms = (ends + 1 - hits) / (~member).sum()
        rocs.append(Series(name, [0, *false_alarms], [0, *recall]))
        precisions.append(Series(name, recall.tolist(), (hits / (ends + 1)).tolist()))
        bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        filled = [bins == each for each in np.flatnonzero(np.bincount(bins) >= MIN_IN_BIN)]
        calibrations.append(
            Series(
                name,
                [probabilities[b].mean() for b in filled],
                [member[b].mean() for b in filled],
                "both",
            )
        )
    if rocs:
        yield Chart("ROC", "1 - specificity", "Sensitivity", [*rocs, DIAGONAL], UNIT, UNIT)
        yield Chart(
            "Precision and recall", "Recall (sensitivity)", "Precision", precisions, UNIT, UNIT
        )
        yield Chart(
            "Calibration",
            "Predicted probability",
            "Observed share",
            [*calibrations, DIAGONAL],
            UNIT,
            UNIT,
            "There are ten bins. Those with fewer than five scans are left out.",
        )
