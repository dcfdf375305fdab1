"""A lesion finder's metrics with intervals. Each is a function of how often each scan counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np

from noctule.foundation.types import Array, Row
from noctule.validation.bootstrap import bootstrap, estimate, ratio, resample
from noctule.validation.matching import tally

FALSE_POSITIVE_RATES = (0.25, 0.5, 1, 2, 4, 8)
MAX_THRESHOLDS = 300  # enough for a smooth FROC curve
DIAMETERS = (0, 5, 10, 20, 50, 100, np.inf)  # the limits of the bands of lesion size
IMAGINARY_LESIONS = 0.5  # the mean number of each kind in a resample


@dataclass(frozen=True, eq=False)
class ScanScore:
    """One scan's detections against its reference.

    Attributes:
        matches: for each detection, the reference lesion that it finds, or 0.
        lesions: how many the reference has.
        voxels, true_voxels, overlap: how many were outlined, marked, and both.
        voxel_mm3: NaN where it is unknown. `voxel_size` is then its area, or 1.
        hausdorff, surface_distance: the 95th percentile and the mean of the distances between the
            two surfaces, or NaN if one is empty.
        diameters: of the detections.
        by_lesion: for each reference lesion, its diameter, its voxels, those outlined for it, their
            overlap, and the mean distance between those surfaces.
        kept: how many lesions some candidate lay near, if the recipe has candidates.
        patches: [[TN, FP], [FN, TP]] of balanced patches, or None.
    """

    scores: Array
    detected: Array
    matches: Array
    lesions: int
    voxels: int
    true_voxels: int
    overlap: int
    voxel_mm3: float = np.nan
    voxel_size: float = 1.0
    hausdorff: float = np.nan
    surface_distance: float = np.nan
    diameters: Array = field(default_factory=lambda: np.empty(0))
    by_lesion: Array = field(default_factory=lambda: np.empty((0, 5)))
    kept: int | None = None
    patches: Array | None = None

    @classmethod
    def of(cls, arrays: Mapping[str, Array], number: int | None = None) -> ScanScore:
        """Collect the score of all classes, or of this one, from a scored prediction's arrays."""
        names = (each.name for each in fields(cls) if each.name in arrays)
        given = {name: arrays.get(f"{number}/{name}", arrays[name]) for name in names}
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

    @cached_property
    def sizes(self) -> Array:
        """The true and the outlined size of each scan, (2, scans), all in one unit."""
        units = np.array([[scan.voxel_mm3, scan.voxel_size] for scan in self.scans]).T
        voxels = np.array([[scan.true_voxels, scan.voxels] for scan in self.scans]).T
        return np.asarray(voxels * units[int(np.isnan(units[0]).any())])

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

        def total(values: Any) -> Array:
            return np.tensordot(weights, np.array(values, float), 1)

        def mean(values: Sequence[float]) -> Array:
            return ratio(total(np.nan_to_num(values)), total(np.isfinite(values)))

        scans, count = self.scans, weights.sum(1)
        found, false, lesions = (
            total([getattr(s, name) for s in scans]) for name in ("found", "false", "lesions")
        )
        rates, sensitivities = self.froc(weights)
        right, wrong = (0, 0) if imaginary is None else imaginary
        hits, marked = found + right, lesions + right + wrong
        clear = total([not s.lesions for s in scans])
        empty = total([not s.lesions and not s.voxels for s in scans])
        metrics = {
            "sensitivity": ratio(hits, marked),
            "precision": ratio(hits, hits + false + wrong),
            "f1": ratio(2 * hits, hits + false + wrong + marked),
            "false_positives_per_scan": (false + wrong) / count,
            "count_error": total([abs(s.detected.sum() - s.lesions) for s in scans]) / count,
            "dice": ratio(total([s.dice for s in scans]), total([s.lesions > 0 for s in scans])),
            "volume_error_mm3": total([abs(s.voxels - s.true_voxels) * s.voxel_mm3 for s in scans])
            / count,
            "hausdorff_95": mean([s.hausdorff for s in scans]),
            "surface_distance": mean([s.surface_distance for s in scans]),
            "left_empty": np.where(clear > 0, ratio(empty + right, clear + right + wrong), np.nan),
            **_agreement(weights, *self.sizes),
        }
        if scans[0].kept is not None:
            metrics["candidate_sensitivity"] = ratio(total([s.kept for s in scans]) + right, marked)
        for rate in FALSE_POSITIVE_RATES:
            metrics[f"sensitivity_at_{rate}"] = ratio(
                (sensitivities * (rates <= rate)).max(axis=1) * lesions + right, marked
            )
        if scans[0].patches is not None:
            (passed, alarms), (missed, hit) = total([s.patches for s in scans]).transpose(1, 2, 0)
            metrics["patch_sensitivity"] = ratio(hit, hit + missed)
            metrics["patch_specificity"] = ratio(passed, passed + alarms)
            metrics["patch_accuracy"] = (
                metrics["patch_sensitivity"] + metrics["patch_specificity"]
            ) / 2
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

    def by_size(self, repeats: int, seed: int) -> Row:
        """Return the metrics of the lesions in each band of longest diameters that has any."""
        bands = {}
        for low, high in pairwise(DIAMETERS):
            sums = np.array([_band_sums(scan, low, high) for scan in self.scans])
            if sums[:, 0].any() or sums[:, 2].any():
                title = f"{low} or more" if np.isinf(high) else f"{low} to {high}"
                # Only patients who have such lesions count, so that a single one gives no interval.
                having = np.isin(self.groups, self.groups[sums.any(1)])
                estimates = bootstrap(
                    partial(_band_metrics, sums[having]), self.groups[having], seed
                )
                bands[title] = {"lesions": int(sums[:, 0].sum()) // repeats, **estimates}
        return bands


def _agreement(weights: Array, truth: Array, ours: Array) -> dict[str, Array]:
    """Return the relative bias of the sizes, and their intraclass correlation ICC(A,1)."""
    count = weights.sum(1)

    def mean_square(values: Array) -> Array:
        squares = weights @ values**2 - (weights @ values) ** 2 / count
        return ratio(squares.clip(min=0), count - 1) / 2

    between, error = mean_square(ours + truth - 2 * truth.mean()), mean_square(ours - truth)
    offset = (weights @ (ours - truth)) ** 2 / count / 2
    return {
        "volume_bias": ratio(weights @ (ours - truth), weights @ truth),
        "volume_icc": ratio(between - error, between + error + 2 * (offset - error) / count),
    }


def _band_sums(scan: ScanScore, low: float, high: float) -> list[float]:
    diameters, true, outlined, overlap, distances = scan.by_lesion.T
    own = (low <= diameters) & (diameters < high)
    is_found = np.isin(np.arange(scan.lesions) + 1, scan.matches[scan.detected])
    is_false = (
        scan.detected & (scan.matches == 0) & (low <= scan.diameters) & (scan.diameters < high)
    )
    touched = own & (overlap > 0)
    return [
        own.sum(),
        is_found[own].sum(),
        int(is_false.sum()),
        (2 * overlap / (true + outlined))[own].sum(),
        touched.sum(),
        distances[touched].sum(),
        (outlined / true - 1)[touched].sum(),
    ]


def _band_metrics(sums: Array, weights: Array) -> dict[str, Array]:
    lesions, found, false, dice, touched, distance, bias = (weights @ sums).T
    return {
        "sensitivity": ratio(found, lesions),
        "f1": ratio(2 * found, found + false + lesions),
        "dice": ratio(dice, lesions),
        "surface_distance": ratio(distance, touched),
        "volume_bias": ratio(bias, touched),
    }
