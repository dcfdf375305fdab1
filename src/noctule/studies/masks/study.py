"""Cross-validating a lesion finder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from noctule.cohort.cohort import Cohort
from noctule.features.cache import FeatureCache
from noctule.features.store import FeatureStore
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, tracked
from noctule.foundation.types import Array
from noctule.foundation.workers import workers_within
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.finders.base import FinderRecipe
from noctule.scans.reading import reading_workers
from noctule.studies.loop import Report
from noctule.studies.masks.describing import MarkedDescriber, MarkedFeatures
from noctule.studies.masks.held_out import HeldOut
from noctule.studies.masks.held_scan import TRUTH_COLUMNS, HeldScan, open_marked
from noctule.studies.masks.marks import are_small, lesion_strata
from noctule.studies.masks.prediction import (
    LESION_COLUMNS,
    SCAN_COLUMNS,
    SCAN_SIZES,
    WORKING_COPIES,
)
from noctule.studies.study import Headline, Outcome, Study, sections
from noctule.validation.folds import FINAL, Fold

MEASURES = {"f1": "Lesion F1", "dice": "Mean Dice"}
MATCHING = (
    "Reference lesions were 26-connected. A detection within 3 mm of a lesion found the nearest; "
    "further hits on it were ignored, and any other detection was a false positive."
)


@dataclass(eq=False)
class LesionStudy(Study):
    """`in_pixels` is set where no scan has a known spacing, so that a pixel counts as 1 mm."""

    recipe: FinderRecipe
    cohort: Cohort
    runtime: Runtime
    in_pixels: bool
    described: list[MarkedFeatures] = field(default_factory=list)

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
        extractor = MarkedDescriber(self.recipe, self.runtime.local, self.in_pixels, cache)
        results = self.runtime.map(
            extractor, zip(cases, self.cohort.profiles, strict=True), workers
        )
        self.described = [
            MarkedFeatures(store.keep(each.candidates), store.keep(each.targets))
            for each in tracked(results, "Features", len(cases), progress)
        ]

    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Checkpoint:
        scans = [self.described[row].for_training for row in fold.train]
        marked = torch.tensor([int(scan["lesions"] > 0) + 2 * int(scan["extra"]) for scan in scans])
        fit = self.recipe.fit(
            Training(scans, marked, self.patients(fold), 2, fold.seed, self.runtime, report, shelf)
        )
        model = Checkpoint(nest(recipe=fit.state))
        held = self.apply(model, fold.held)
        kept = nest(model=model.state) if fold.repeat == FINAL else {}
        return Checkpoint(
            {**kept, **held.state},
            {**fit.metadata, "threshold": float(fit.state["threshold"]), **held.metadata},
        )

    def apply(self, model: Checkpoint, rows: Array) -> Checkpoint:
        state = unnest(model.state, "recipe", self.runtime.hardware.device)
        packed = {f"held/{row}": self._score(state, row) for row in rows.tolist()}
        arrays = nest(**{name: each.state for name, each in packed.items()})
        return Checkpoint(arrays, {"held": [each.metadata for each in packed.values()]})

    def _score(self, state: State, row: int) -> Checkpoint:
        case, features = self.cohort.cases[row], self.described[row]
        marked = open_marked(case, in_pixels=self.in_pixels)
        # The recipe detects without anything that was derived from the held-out mask.
        detections = self.recipe.detect(state, features.candidates, marked[1])
        patches = self.recipe.patch_counts(state, features.targets)
        counts = {
            "kept": int(features.targets["matches"].unique().count_nonzero()),
            "patches": None if patches is None else patches.tolist(),
        }
        return HeldScan.pack(row, case, marked, detections, counts)

    def conclude(self, plan: Sequence[Fold], results: Sequence[Checkpoint], seed: int) -> Outcome:
        held = {name: self._held_out(folds) for name, folds in sections(plan, results).items()}
        key = "f1" if are_small(self.cohort, range(len(self.cohort.cases))) else "dice"
        metrics = {
            "task": "lesions",
            "measure": key,
            "in_pixels": self.in_pixels,
            "methods": [self.recipe.summary(), MATCHING],
            **{name: each.summary(seed) for name, each in held.items()},
        }
        scans = [scan for each in held.values() for scan in each.scans]
        tables = {
            "predictions.csv": [scan.summary for scan in scans],
            "lesions.csv": [row for scan in scans for row in scan.lesions],
        }
        files = {scan.summary["predicted_mask"]: scan.mask_file for scan in scans}
        first = ["path", "patient", "fold"]
        repeat = ["repeat"] if any(fold.repeat > 1 for fold in plan) else []
        columns = {
            "predictions.csv": [*first, *SCAN_COLUMNS, *TRUTH_COLUMNS, *SCAN_SIZES, *repeat],
            "lesions.csv": [*first, *LESION_COLUMNS, *repeat],
        }
        trained_on = {len(self.cohort.profiles[row].shape) for row in self.cohort.rows("train")}
        facts = {
            "in_pixels": self.in_pixels,
            "trained_on": sorted(trained_on),
            "dimensions": max(trained_on, default=3),
        }
        leading = next(iter(held.values()))
        scored = leading.scored
        headline = Headline(key, MEASURES[key], scored.groups, lambda w: scored.measure(w)[key])
        return Outcome(metrics, tables, columns, Checkpoint({}, facts), leading, headline, files)

    def _held_out(self, folds: Sequence[tuple[Fold, Checkpoint]]) -> HeldOut:
        scans = []
        for fold, result in folds:
            for row, facts in zip(fold.held.tolist(), result.metadata["held"], strict=True):
                packed = Checkpoint(unnest(result.state, f"held/{row}"), facts)
                scans.append(HeldScan.unpack(packed, fold, row, self.cohort.cases[row]))
        scans.sort(key=lambda scan: (scan.fold.repeat, scan.row))
        return HeldOut(self.cohort, scans, self.in_pixels)
