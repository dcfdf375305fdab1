"""A classifier's ROC, precision-recall, calibration and decision curves."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from noctule.foundation.types import Array
from noctule.reporting.blocks import THREE_PLACES, Chart, Metrics, Series, Span, with_interval
from noctule.tasks.classification.calibration import net_benefit
from noctule.tasks.classification.metrics import CALIBRATION_BINS, ClassResults
from noctule.validation.bootstrap import ratio, resample

MAX_POINTS = 200
MIN_IN_BIN = 5  # the observed share of fewer scans is mostly noise
THRESHOLDS = np.arange(1, 100) / 100
UNIT = (0.0, 1.0)
DIAGONAL = Series("", UNIT, UNIT, "guide")


def curves(
    shown: Sequence[tuple[str, ClassResults, int]], summaries: Mapping[str, Metrics]
) -> Iterator[Chart]:
    """Yield the charts of all repeats together, with a curve for each (name, results, class)."""
    shown = [each for each in shown if len({*(each[1].labels == each[2]).tolist()}) == 2]
    rocs, precisions, calibrations, benefits = [], [], [], []
    for name, results, label in shown:
        member = np.tile(results.labels == label, len(results.predicted))
        probabilities = results.probabilities[:, :, label].ravel()
        order = np.argsort(-probabilities)
        # Ties cross a threshold together.
        ends = np.flatnonzero(np.diff(probabilities[order], append=-1))
        ends = ends[np.unique(np.linspace(0, len(ends) - 1, MAX_POINTS).round().astype(int))]
        hits = member[order].cumsum()[ends]
        recall, false_alarms = hits / member.sum(), (ends + 1 - hits) / (~member).sum()
        groups, x = np.tile(results.groups, len(results.predicted)), np.r_[0, false_alarms]
        band = roc_band(member[order], groups[order], ends, x) if len(shown) == 1 else ()
        title = f"{name}, AUC {with_interval(summaries[name]['auc'], THREE_PLACES)}"
        rocs.append(Series(title, x.tolist(), [0, *recall], band=band))
        precisions.append(Series(name, recall.tolist(), (hits / (ends + 1)).tolist()))
        calibrations.append(_calibration(name, member, probabilities))
        benefit = net_benefit(member, probabilities, THRESHOLDS)
        benefits.append(Series(name, THRESHOLDS.tolist(), benefit.tolist()))
    if not shown:
        return
    note = "The band is the 95% interval of the sensitivity." if len(shown) == 1 else ""
    yield Chart("ROC", "1 - specificity", "Sensitivity", [*rocs, DIAGONAL], UNIT, UNIT, note)
    yield Chart("Precision and recall", "Recall (sensitivity)", "Precision", precisions, UNIT, UNIT)
    yield Chart(
        "Calibration",
        "Predicted probability",
        "Observed share",
        [*calibrations, DIAGONAL],
        UNIT,
        UNIT,
        "There are ten bins. Those with fewer than five scans are left out.",
    )
    yield _decision_curve(benefits, [float(np.mean(each.labels == k)) for _, each, k in shown])


def roc_band(member: Array, groups: Array, ends: Array, rates: Array) -> list[Span]:
    """Return the sensitivity's interval at each false positive rate, by resampling patients.

    The rows run from the highest score down, and `ends` are the last rows of the thresholds.
    """
    patients, curves = np.unique(groups, return_inverse=True)[1], []
    for drawn in resample(int(patients.max()) + 1, np.random.default_rng(0)):
        found, false = (
            (drawn[:, patients] * rows).cumsum(1)[:, ends] for rows in (member, ~member)
        )
        for x, y in zip(ratio(false, false[:, -1:]), ratio(found, found[:, -1:]), strict=True):
            if np.isfinite(x[0] + y[0]):
                curves.append(np.interp(rates, np.r_[0, x], np.r_[0, y]))
    return [*map(tuple, np.quantile(curves, [0.025, 0.975], axis=0).T.tolist())]


def _calibration(name: str, member: Array, probabilities: Array) -> Series:
    bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    filled = [bins == each for each in np.flatnonzero(np.bincount(bins) >= MIN_IN_BIN)]
    x, y = ([values[rows].mean() for rows in filled] for values in (probabilities, member))
    return Series(name, x, y, "both")


def _decision_curve(benefits: Sequence[Series], shares: Sequence[float]) -> Chart:
    span = (-0.2 * max(shares), 1.1 * max(shares))
    guides = [Series("", UNIT, (0, 0), "guide")]
    for share in shares:
        everyone = share - (1 - share) * THRESHOLDS / (1 - THRESHOLDS)
        guides.append(Series("", THRESHOLDS.tolist(), everyone.tolist(), "guide"))
    return Chart(
        "Decision curve",
        "Probability from which one acts",
        "Net benefit",
        [*benefits, *guides],
        UNIT,
        span,
        "The falling dashed line acts on every case, and the level one on none.",
    )
