"""Cross-validating a lesion finder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.evaluation.folds import FINAL, Fold
from noctule.evaluation.lesion_metrics import ScoredScans
from noctule.evaluation.loop import Report
from noctule.features.cache import FeatureCache
from noctule.features.describer import Features
from noctule.features.store import FeatureStore
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle, nest, part
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, tracked
from noctule.foundation.version import VERSION
from noctule.foundation.workers import workers_within
from noctule.networks.runtime import Runtime
from noctule.recipes.masks.recipe import MaskRecipe
from noctule.recipes.training import Training
from noctule.scans.reading import reading_workers
from noctule.studies.masks.held_scan import TRUTH_COLUMNS, HeldScan, open_marked
from noctule.studies.masks.prediction import (
    LESION_COLUMNS,
    SCAN_COLUMNS,
    WORKING_COPIES,
)
from noctule.studies.study import Headline, Outcome, Row, Study, sections, subgroups

SMALL_MM = 10.0  # the usual upper size of a microbleed
MATCHING = (
    "Reference lesions were 26-connected. A detection within 3 mm of a lesion found the nearest; "
    "further hits on it were ignored, and any other detection was a false positive."
)


@dataclass(frozen=True, eq=False)
class LesionEvidence:
    """The headline section's scans: all repeats in `scored`, the first in `reviewed`."""

    scored: ScoredScans
    reviewed: Sequence[HeldScan]
    in_pixels: bool


def are_small(cohort: Cohort, rows: Sequence[int] | Array) -> bool:
    """Whether nearly all of these rows' lesions are of a microbleed's size."""
    spans = [span for row in rows if (marks := cohort.profiles[row].marks) for span in marks.spans]
    return bool(spans) and bool(np.quantile(spans, 0.9) <= SMALL_MM)


@dataclass(eq=False)
class LesionStudy(Study):
    """`in_pixels` is set where no scan has a known spacing, so that a pixel counts as 1 mm."""

    recipe: MaskRecipe
    cohort: Cohort
    runtime: Runtime
    in_pixels: bool
    described: list[Features] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.recipe.find_weights(self.runtime)

    def strata(self, folds: int | None) -> Array:
        return lesion_strata(self.cohort)

    def require_trainable(self, plan: list[Fold]) -> None:
        if not all(lesion_strata(self.cohort)[fold.train].any() for fold in plan):
            raise InputError(
                "Lesions are marked in fewer than two patients or folds, so some fold has none "
                "to learn from. Add scans with lesions."
            )

    def workers(self) -> int:
        return workers_within(2**30)

    def describe(self, cache: FeatureCache | None, store: FeatureStore, progress: Progress) -> None:
        cases = self.cohort.cases
        workers = reading_workers([case.source for case in cases], WORKING_COPIES)
        # Examples come from a scan's own mask alone, whose digest is in the key.
        shaping = (
            VERSION,
            self.recipe.model_dump(exclude={"recipe", "elm", "search"}),
            self.runtime.local,
            self.in_pixels,
        )
        entries = [
            cache
            and cache.entry(repr((shaping, case.split, p.digest, p.marks, p.spacing, p.affine)))
            for case, p in zip(cases, self.cohort.profiles, strict=True)
        ]
        describe = partial(_describe, self.recipe, self.runtime.local, self.in_pixels)
        results = self.runtime.map(
            partial(_cached, describe, cache), zip(cases, entries, strict=True), workers
        )
        self.described = list(map(store.keep, tracked(results, "Features", len(cases), progress)))

    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Bundle:
        scans = [self.described[row] for row in fold.train]
        marked = torch.tensor([int(scan["lesions"] > 0) + 2 * int(scan["extra"]) for scan in scans])
        fit = self.recipe.fit(
            Training(scans, marked, self.patients(fold), 2, fold.seed, self.runtime, report, shelf)
        )
        model = Bundle(nest(recipe=fit.arrays))
        held = self.apply(model, fold.held)
        kept = nest(model=model.arrays) if fold.repeat == FINAL else {}
        return Bundle(
            {**kept, **held.arrays},
            {**fit.facts, "threshold": float(fit.arrays["threshold"]), **held.facts},
        )

    def apply(self, model: Bundle, rows: Array) -> Bundle:
        state = part(model.arrays, "recipe", self.runtime.hardware.device)
        packed = {
            f"held/{row}": HeldScan.pack(
                self.recipe, state, row, self.cohort.cases[row], self.described[row], self.in_pixels
            )
            for row in rows.tolist()
        }
        arrays = nest(**{name: each.arrays for name, each in packed.items()})
        return Bundle(arrays, {"held": [each.facts for each in packed.values()]})

    def conclude(self, plan: Sequence[Fold], results: Sequence[Bundle], seed: int) -> Outcome:
        key = "f1" if are_small(self.cohort, range(len(self.cohort.cases))) else "dice"
        metrics: dict[str, Any] = {
            "task": "lesions",
            "measure": key,
            "in_pixels": self.in_pixels,
            "methods": [self.recipe.summary(), MATCHING],
        }
        by_section = {
            name: self._unpacked(folds) for name, folds in sections(plan, results).items()
        }
        metrics |= {name: self._section(held, seed) for name, held in by_section.items()}
        everything = [scan for held in by_section.values() for scan in held]
        tables = {
            "predictions.csv": [scan.summary for scan in everything],
            "lesions.csv": [row for scan in everything for row in scan.lesions],
        }
        files = {scan.summary["predicted_mask"]: scan.mask_file for scan in everything}
        first = ["path", "patient", "fold"]
        repeat = ["repeat"] * any(fold.repeat > 1 for fold in plan)
        columns = {
            "predictions.csv": [*first, *SCAN_COLUMNS, *TRUTH_COLUMNS, *repeat],
            "lesions.csv": [*first, *LESION_COLUMNS, *repeat],
        }
        trained_on = sorted(
            {len(self.cohort.profiles[row].shape) for row in self.cohort.rows("train")}
        )
        facts = {
            "in_pixels": self.in_pixels,
            "trained_on": trained_on,
            "dimensions": max(trained_on, default=3),
        }
        leading = next(iter(by_section.values()))
        scored = self._scored(leading)
        title = {"f1": "Lesion F1", "dice": "Mean Dice"}[key]
        evidence = LesionEvidence(
            scored, [scan for scan in leading if scan.fold.repeat <= 1], self.in_pixels
        )
        headline = Headline(key, title, scored.groups, lambda weights: scored.measure(weights)[key])
        return Outcome(metrics, tables, columns, Bundle({}, facts), evidence, headline, files)

    def _unpacked(self, folds: Sequence[tuple[Fold, Bundle]]) -> list[HeldScan]:
        held = [
            HeldScan.unpack(
                Bundle(part(result.arrays, f"held/{row}"), facts), fold, row, self.cohort.cases[row]
            )
            for fold, result in folds
            for row, facts in zip(fold.held.tolist(), result.facts["held"], strict=True)
        ]
        return sorted(held, key=lambda scan: (scan.fold.repeat, scan.row))

    def _scored(self, held: Sequence[HeldScan]) -> ScoredScans:
        return ScoredScans(
            [scan.score for scan in held], self.cohort.groups[[scan.row for scan in held]]
        )

    def _section(self, held: Sequence[HeldScan], seed: int) -> Row:
        scored, repeats = self._scored(held), len({scan.fold.repeat for scan in held})
        section = scored.summarise(repeats, seed)
        section["folds"] = []
        for fold in sorted(
            {scan.fold for scan in held}, key=lambda f: (f.repeat, len(f.name), f.name)
        ):
            values = scored.measure(np.array([[float(scan.fold is fold) for scan in held]]))
            figures = {
                name: None if np.isnan(values[name][0]) else float(values[name][0])
                for name in ("f1", "dice")
            }
            section["folds"].append(
                {"repeat": fold.repeat, "fold": fold.name, "count": len(fold.held), **figures}
            )
        section["by_column"] = {
            column: {
                value: scored.take(at).summarise(repeats, seed) for value, at in values.items()
            }
            for column, values in subgroups([scan.case for scan in held])
        }
        return section


def lesion_strata(cohort: Cohort) -> Array:
    """0 for a scan without lesions, 1 for one with few, and 2 for one with many."""
    counts = np.array(
        [len(profile.marks.spans) if profile.marks else 0 for profile in cohort.profiles]
    )
    usual = np.median(counts[counts > 0]) if counts.any() else 0
    return np.asarray((counts > 0).astype(int) + (counts > usual))


def _cached(
    describe: Callable[[Case], Features], cache: FeatureCache | None, task: tuple[Case, Path | None]
) -> Features:
    case, entry = task
    if cache is None or entry is None:
        return describe(case)
    if (features := cache.load(entry)) is None:
        cache.store(entry, features := describe(case))
    return features


def _describe(recipe: MaskRecipe, runtime: Runtime, in_pixels: bool, case: Case) -> Features:
    _, frame, reference = open_marked(case, in_pixels=in_pixels)
    described = recipe.describe(frame, runtime)
    facts = {
        "matches": reference.match(described["points"].numpy()).astype(np.int32),
        "lesions": reference.count,
        "voxels": len(reference.voxels),
        "spacing": frame.spacing,
        "shape": frame.values.shape,
        "extra": case.split == "extra",
    }
    examples = recipe.examples(frame, reference, described, runtime)
    return {**described, **examples, **{name: torch.tensor(value) for name, value in facts.items()}}
