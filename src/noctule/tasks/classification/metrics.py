"""Classification metrics with intervals.

Each metric is a function of how often each row counts, so that resampling is a matrix product.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from noctule.foundation.types import Array
from noctule.tasks.classification.calibration import calibration_line
from noctule.validation.bootstrap import auc, estimate, mean_defined, ratio, resample

OVERALL = ("accuracy", "balanced_accuracy", "macro_precision", "macro_f1", "kappa", "auc", "brier")
PER_CLASS = ("sensitivity", "specificity", "precision", "npv", "f1", "class_auc", "class_brier")
CALIBRATION_BINS = 10


@dataclass(frozen=True, eq=False)
class ClassResults:
    """Held-out predictions together with the truth.

    Attributes:
        labels, groups: (rows,).
        predicted: (repeats, rows).
        probabilities: (repeats, rows, classes).
    """

    labels: Array
    groups: Array
    predicted: Array
    probabilities: Array


def summarise(results: ClassResults, classes: Sequence[str], seed: int = 0) -> dict[str, Any]:
    """Return every metric with its interval, averaged over the repeats."""
    values = measure(results, np.ones((1, len(results.labels))))
    resampled = _resampled(results, np.random.default_rng(seed))
    patients = len(np.unique(results.groups))
    per_class = {}
    for label, name in enumerate(classes):
        member = results.labels == label
        inside, outside = (len(np.unique(results.groups[rows])) for rows in (member, ~member))
        sizes = {"sensitivity": inside, "specificity": outside}
        per_class[name] = {"count": int(member.sum())} | {
            metric.removeprefix("class_"): estimate(
                values[metric][0, label], resampled[metric][:, label], sizes.get(metric, patients)
            )
            for metric in PER_CLASS
        }
    return {
        "count": len(results.labels),
        "patients": patients,
        **{name: estimate(values[name][0], resampled[name], patients) for name in OVERALL},
        "calibration_error": calibration_error(results),
        "per_class": per_class,
        "confusion": values["confusion"][0].tolist(),
    }


def add_calibration(summary: dict[str, Any], results: ClassResults) -> None:
    """Give each class of a summary its calibration slope and intercept."""
    for label, own in enumerate(summary["per_class"].values()):
        member, chances = results.labels == label, results.probabilities[:, :, label]
        line = calibration_line(member, chances, results.groups)
        own |= {f"calibration_{name}": each for name, each in line.items()}


def measure(results: ClassResults, weights: Array) -> dict[str, Array]:
    """Compute each metric for each row of `weights`, (weightings, rows). Undefined ones are NaN."""
    repeats = [
        measure_once(results.labels, predicted, probabilities, weights)
        for predicted, probabilities in zip(results.predicted, results.probabilities, strict=True)
    ]
    return {
        name: mean_defined(np.stack([each[name] for each in repeats]), 0) for name in repeats[0]
    }


def calibration_error(results: ClassResults) -> float:
    """Return the expected gap between the highest probability and how often it is right."""
    confidence = results.probabilities.max(axis=2)
    right = results.probabilities.argmax(axis=2) == results.labels
    bins = np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    bins += CALIBRATION_BINS * np.arange(len(bins))[:, None]
    return float(abs(np.bincount(bins.ravel(), (confidence - right).ravel())).sum() / bins.size)


def measure_once(
    labels: Array, predicted: Array, probabilities: Array, weights: Array
) -> dict[str, Array]:
    classes = probabilities.shape[1]
    cells, cell_of_row = np.unique(labels * classes + predicted, return_inverse=True)
    confusion = np.zeros((len(weights), classes * classes))
    confusion[:, cells] = weights @ np.eye(len(cells))[cell_of_row]
    confusion = confusion.reshape(-1, classes, classes)
    hits = np.diagonal(confusion, 0, 1, 2)
    actual = confusion.sum(2)
    called = confusion.sum(1)
    total = actual.sum(1)
    accuracy = ratio(hits.sum(1), total)
    chance = ratio((actual * called).sum(1), total**2)
    sensitivity = ratio(hits, actual)
    precision = ratio(hits, called)
    f1 = ratio(2 * hits, actual + called)
    aucs = np.stack([auc(labels == k, probabilities[:, k], weights) for k in range(classes)], 1)
    briers = weights @ (probabilities - np.eye(classes)[labels]) ** 2 / total[:, None]
    return {
        "accuracy": accuracy,
        "balanced_accuracy": mean_defined(sensitivity, 1),
        "macro_precision": mean_defined(np.where(actual > 0, np.nan_to_num(precision), np.nan), 1),
        "macro_f1": mean_defined(np.where(actual > 0, f1, np.nan), 1),
        "kappa": ratio(accuracy - chance, 1 - chance),
        "auc": mean_defined(aucs, 1),
        "sensitivity": sensitivity,
        "specificity": 1 - ratio(called - hits, total[:, None] - actual),
        "precision": precision,
        "npv": 1 - ratio(actual - hits, total[:, None] - called),
        "f1": f1,
        "brier": briers.sum(1) / (2 if classes == 2 else 1),
        "class_brier": briers,
        "class_auc": aucs,
        "confusion": confusion,
    }


def _resampled(results: ClassResults, random: np.random.Generator) -> dict[str, Array]:
    """Compute the metrics of resamples, which may also draw an imaginary patient.

    That patient is entirely right or entirely wrong. Without one, a small cohort with no mistakes
    would get an interval of zero width.
    """
    groups = np.unique(results.groups, return_inverse=True)[1]
    present, counts = np.unique(results.labels, return_counts=True)
    sizes = counts / [len(np.unique(groups[results.labels == label])) for label in present]
    repeats, _, classes = results.probabilities.shape
    called = np.r_[present, (present + 1) % classes]
    # The imaginary patient gets the probabilities of a typical row with the same prediction.
    typical = [
        np.median(results.probabilities[results.predicted == label], axis=0)
        if (results.predicted == label).any()
        else np.eye(classes)[label]
        for label in called
    ]
    extended = ClassResults(
        np.r_[results.labels, present, present],
        results.groups,
        np.hstack([results.predicted, np.tile(called, (repeats, 1))]),
        np.hstack([results.probabilities, np.tile(typical, (repeats, 1, 1))]),
    )
    chunks = defaultdict(list)
    for drawn in resample(int(groups.max()) + 1, random):
        # About two imaginary patients are drawn in all, however many classes there are.
        times = random.poisson(min(1, 2 / len(present)), (len(drawn), len(present))) * sizes
        wrong = random.random(times.shape) < 0.5
        weights = np.hstack([drawn[:, groups], times * ~wrong, times * wrong])
        for name, values in measure(extended, weights).items():
            if name != "confusion":
                chunks[name].append(values)
    return {name: np.concatenate(parts) for name, parts in chunks.items()}
