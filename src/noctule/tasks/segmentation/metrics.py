"""A lesion finder's metrics with intervals. Each is a function of how often each scan counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from noctule.foundation.types import Array, Row
from noctule.validation.bootstrap import estimate, ratio, resample
from noctule.validation.matching import tally

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)
MAX_THRESHOLDS = 300  # enough for a smooth FROC curve
IMAGINARY_LESIONS = 0.5  # the mean number of each kind in a resample


@dataclass(frozen=True, eq=False)
class ScanScore:
    """One scan's detections against its reference.

    Attributes:
        matches: for each detection, the reference lesion that it finds, or 0.
        lesions, kept: the reference lesions, and those that some candidate lay near.
        voxels, true_voxels, overlap: how many were outlined, marked, and both.
        voxel_mm3: NaN where it is unknown.
        patches: [[TN, FP], [FN, TP]] of balanced patches, or None.
    """

    scores: Array
    detected: Array
    matches: Array
    lesions: int
    kept: int
    voxels: int
    true_voxels: int
    overlap: int
    patches: Array | None = None
    voxel_mm3: float = np.nan

    @classmethod
    def of(cls, arrays: Mapping[str, Array]) -> "ScanScore":
        """Collect the score from the arrays of a scored prediction."""
        given = {each.name: arrays[each.name] for each in fields(cls) if each.name in arrays}
        values: Row = {name: array if array.ndim else array.item() for name, array in given.items()}
        return cls(**values)

    @property
    def found(self) -> int:
        """How many reference lesions were detected."""
        return len(np.unique(self.matches[self.detected & (self.matches > 0)]))

    @property
    def false(self) -> int:
        """How many detections found no lesion."""
        return int(np.count_nonzero(self.detected & (self.matches == 0)))

    @property
    def errors(self) -> int:
        """The number of missed lesions plus the number of false positives."""
        return self.lesions - self.found + self.false

    @property
    def dice(self) -> float:
        """The Dice overlap. It is 0 for a scan without lesions, which no mean includes."""
        return 2 * self.overlap / (self.voxels + self.true_voxels or 1)


@dataclass(frozen=True, eq=False)
class LesionResults:
    """The scores of held-out scans, each once for every repeat, and their groups."""

    scans: Sequence[ScanScore]
    groups: Array

    @cached_property
    def _curves(self) -> Array:
        """The lesions found and false positives, (scans, 2, thresholds), strictest first."""
        hits = np.unique(np.concatenate([scan.scores[scan.matches > 0] for scan in self.scans]))
        thresholds = np.r_[np.inf, hits[:: -1 - len(hits) // MAX_THRESHOLDS]]
        return np.array([tally(scan.matches, scan.scores, thresholds) for scan in self.scans])

    def froc(self, weights: Array) -> tuple[Array, Array]:
        """Return the false positives a scan and the sensitivity, each (weightings, thresholds)."""
        found, false = np.tensordot(weights, self._curves, 1).transpose(1, 0, 2)
        lesions = weights @ [scan.lesions for scan in self.scans]
        return false / weights.sum(1, keepdims=True), ratio(found, lesions[:, None])

    def measure(self, weights: Array, imaginary: Array | None = None) -> dict[str, Array]:
        """Compute each metric for each row of `weights`, (weightings, scans), or NaN if undefined.

        `imaginary`, (2, weightings), adds lesions that were found and lesions that were mislocated.
        Without them, a small cohort with no mistakes would get an interval of zero width.
        """

        def total(values: Sequence[Any]) -> Array:
            return np.tensordot(weights, np.array(values, float), 1)

        scans, count = self.scans, weights.sum(1)
        found, false, lesions = (
            total([getattr(s, name) for s in scans]) for name in ("found", "false", "lesions")
        )
        rates, sensitivities = self.froc(weights)
        right, wrong = (0, 0) if imaginary is None else imaginary
        hits, marked = found + right, lesions + right + wrong
        metrics = {
            "sensitivity": ratio(hits, marked),
            "precision": ratio(hits, hits + false + wrong),
            "f1": ratio(2 * hits, hits + false + wrong + marked),
            "false_positives_per_scan": (false + wrong) / count,
            "count_error": total([abs(s.detected.sum() - s.lesions) for s in scans]) / count,
            "dice": ratio(total([s.dice for s in scans]), total([s.lesions > 0 for s in scans])),
            "volume_error_mm3": total([abs(s.voxels - s.true_voxels) * s.voxel_mm3 for s in scans])
            / count,
            "candidate_sensitivity": ratio(total([s.kept for s in scans]) + right, marked),
        }
        for rate in FALSE_POSITIVE_RATES:
            metrics[f"sensitivity_at_{rate}"] = ratio(
                (sensitivities * (rates <= rate)).max(axis=1) * lesions + right, marked
            )
        if scans[0].patches is not None:
            (passed, alarms), (missed, hit) = total([s.patches for s in scans]).transpose(1, 2, 0)
            metrics["patch_sensitivity"] = ratio(hit, hit + missed)
            metrics["patch_specificity"] = ratio(passed, passed + alarms)
            metrics["patch_accuracy"] = ratio(hit + passed, hit + passed + alarms + missed)
        return metrics

    def summarise(self, repeats: int, seed: int) -> dict[str, Any]:
        """Return every metric with its interval."""
        patients = np.unique(self.groups, return_inverse=True)[1]
        count = int(patients.max()) + 1
        values = self.measure(np.ones((1, len(patients))))
        random = np.random.default_rng(seed)
        chunks = [
            self.measure(drawn[:, patients], random.poisson(IMAGINARY_LESIONS, (2, len(drawn))))
            for drawn in resample(count, random)
        ]
        return {
            "count": len(patients) // repeats,
            "patients": count,
            "lesions": sum(scan.lesions for scan in self.scans) // repeats,
            **{
                name: estimate(values[name][0], np.concatenate([c[name] for c in chunks]), count)
                for name in values
            },
        }
