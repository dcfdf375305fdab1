"""Cross-validating a lesion finder."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.evaluation.folds import FINAL, Fold
from noctule.evaluation.lesion_metrics import ScanScore, ScoredScans
from noctule.evaluation.loop import Report
from noctule.features.cache import FeatureCache
from noctule.features.describer import Features
from noctule.foundation.aliases import Array
from noctule.foundation.bundle import Bundle, nest, part
from noctule.foundation.errors import InputError
from noctule.foundation.progress import Progress, tracked
from noctule.foundation.workers import workers_within
from noctule.lesions.frame import Frame
from noctule.lesions.matching import Reference
from noctule.networks.runtime import Runtime
from noctule.recipes.mask_recipe import MaskRecipe
from noctule.recipes.recipe import Training
from noctule.scans.masks import read_mask
from noctule.scans.reading import reading_workers
from noctule.scans.scan import Scan
from noctule.studies.lesion_prediction import (
    LESION_COLUMNS,
    SCAN_COLUMNS,
    WORKING_COPIES,
    lesion_answer,
    open_frame,
)
from noctule.studies.study import Headline, Outcome, Row, Study, identify, sections, subgroups

SMALL_MM = 10.0  # the usual upper size of a microbleed
MATCHING = (
    "Reference lesions were 26-connected. A detection within 3 mm of a lesion found the nearest; "
    "further hits on it were ignored, and any other detection was a false positive."
)


@dataclass(frozen=True, eq=False)
class Reviewed:
    """A held-out scan, with what the report needs to draw it. Voxels are in its frame."""

    case: Case
    score: ScanScore
    points: Array
    outlined: Array


@dataclass(frozen=True, eq=False)
class LesionEvidence:
    """The headline section's scans: all repeats in `scored`, the first in `reviewed`."""

    scored: ScoredScans
    reviewed: Sequence[Reviewed]
    in_pixels: bool


def open_marked(case: Case, *, in_pixels: bool) -> tuple[Scan, Frame, Reference]:
    """A case's scan, its frame, and its lesions in that frame."""
    assert case.mask is not None
    scan, frame = open_frame(case, in_pixels=in_pixels)
    return scan, frame, Reference.of(frame.turn.apply(read_mask(case.mask, scan)), frame.spacing)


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

    def describe(self, cache: FeatureCache | None, progress: Progress) -> None:
        cases = self.cohort.cases
        workers = reading_workers([case.source for case in cases], WORKING_COPIES)
        results = self.runtime.map(
            partial(_describe, self.recipe, self.runtime.local, self.in_pixels), cases, workers
        )
        self.described = list(tracked(results, "Features", len(cases), progress))

    def fit(self, fold: Fold, report: Report, shelf: Path | None) -> Bundle:
        groups = torch.from_numpy(np.unique(self.cohort.groups[fold.train], return_inverse=True)[1])
        scans = [self.described[row] for row in fold.train]
        marked = torch.tensor([int(scan["lesions"] > 0) + 2 * int(scan["extra"]) for scan in scans])
        fit = self.recipe.fit(
            Training(scans, marked, groups, 2, fold.seed, self.runtime, report, shelf)
        )
        model = Bundle(nest(recipe=fit.arrays))
        held = self.apply(model, fold.held)
        kept = nest(model=model.arrays) if fold.repeat == FINAL else {}
        return Bundle(
            {**kept, **held.arrays},
            {**fit.facts, "threshold": float(fit.arrays["threshold"]), **held.facts},
        )

    def apply(self, model: Bundle, rows: Array) -> Bundle:
        state, facts = part(model.arrays, "recipe", self.runtime.hardware.device), []
        arrays: dict[str, Tensor] = {}
        for row in rows.tolist():
            case, described = self.cohort.cases[row], self.described[row]
            scan, frame, reference = open_marked(case, in_pixels=self.in_pixels)
            findings = self.recipe.detect(state, described, frame)
            answer, voxel = (
                lesion_answer(row, case, scan, frame, findings),
                float(frame.spacing.prod()),
            )
            patches = self.recipe.patch_counts(state, described)
            kept = {
                "scores": findings.scores,
                "detected": findings.detected,
                "matches": reference.match(findings.points),
                "points": findings.points,
                "outlined": np.argwhere(findings.mask).astype(np.int16),
                "file": np.frombuffer(b"".join(answer.files.values()), np.uint8),
            }
            arrays |= nest(
                **{f"held/{row}": {name: torch.tensor(array) for name, array in kept.items()}}
            )
            counts = {
                "lesions": reference.count,
                "kept": int(described["matches"].unique().count_nonzero()),
                "volume": len(kept["outlined"]) * voxel,
                "true_volume": len(reference.voxels) * voxel,
                "overlap": int(findings.mask[tuple(reference.voxels.T)].sum()) * voxel,
                "patches": None if patches is None else patches.tolist(),
            }
            facts.append({"counts": counts, "tables": answer.tables})
        return Bundle(arrays, {"held": facts})

    def conclude(self, plan: Sequence[Fold], results: Sequence[Bundle], seed: int) -> Outcome:
        key = "f1" if are_small(self.cohort, range(len(self.cohort.cases))) else "dice"
        metrics: dict[str, Any] = {
            "task": "lesions",
            "measure": key,
            "in_pixels": self.in_pixels,
            "methods": [self.recipe.summary(), MATCHING],
        }
        tables: dict[str, list[Row]] = {"predictions.csv": [], "lesions.csv": []}
        files, evidence = {}, []
        for name, folds in sections(plan, results).items():
            held = [
                (fold, row, part(result.arrays, f"held/{row}"), facts)
                for fold, result in folds
                for row, facts in zip(fold.held, result.facts["held"], strict=True)
            ]
            held.sort(key=lambda each: (each[0].repeat, each[1]))
            reviewed = []
            for fold, row, arrays, facts in held:
                case, (summary,) = self.cohort.cases[row], facts["tables"]["predictions.csv"]
                values = {name: array.numpy() for name, array in arrays.items()}
                score = ScanScore(
                    values["scores"], values["detected"], values["matches"], **facts["counts"]
                )
                reviewed.append(Reviewed(case, score, values["points"], values["outlined"]))
                mask = summary["predicted_mask"].replace(
                    "/", f"/repeat-{fold.repeat}/" if fold.repeat > 1 else "/"
                )
                files[mask] = values["file"].tobytes()
                truth = {
                    "true_count": score.lesions,
                    "found": score.found,
                    "false_positives": score.false,
                    "dice": round(score.dice, 4) if score.lesions else "",
                }
                tables["predictions.csv"].append(
                    {**summary, **identify(case, fold), **truth, "predicted_mask": mask}
                )
                tables["lesions.csv"] += [
                    {**each, **identify(case, fold)} for each in facts["tables"]["lesions.csv"]
                ]
            scored = ScoredScans(
                [each.score for each in reviewed],
                self.cohort.groups[[row for _, row, _, _ in held]],
            )
            repeats = len({fold.repeat for fold, _ in folds})
            metrics[name] = self._section(
                scored, reviewed, [fold for fold, *_ in held], repeats, seed
            )
            evidence.append(
                LesionEvidence(scored, reviewed[: len(reviewed) // repeats], self.in_pixels)
            )
        first, repeat = (
            ["path", "patient", "fold"],
            ["repeat"] * any(fold.repeat > 1 for fold in plan),
        )
        columns = {
            "predictions.csv": [
                *first,
                *SCAN_COLUMNS,
                "true_count",
                "found",
                "false_positives",
                "dice",
                *repeat,
            ],
            "lesions.csv": [*first, *LESION_COLUMNS, *repeat],
        }
        trained_on = sorted(
            {len(self.cohort.profiles[row].shape) for row in self.cohort.rows("train")}
        )
        learnt, scored = (
            Bundle(
                {},
                {
                    "in_pixels": self.in_pixels,
                    "trained_on": trained_on,
                    "dimensions": max(trained_on, default=3),
                },
            ),
            evidence[0].scored,
        )
        headline = Headline(
            key,
            {"f1": "Lesion F1", "dice": "Mean Dice"}[key],
            scored.groups,
            lambda weights: scored.measure(weights)[key],
        )
        return Outcome(metrics, tables, columns, learnt, evidence[0], headline, files)

    def _section(
        self,
        scored: ScoredScans,
        reviewed: Sequence[Reviewed],
        folds: Sequence[Fold],
        repeats: int,
        seed: int,
    ) -> Row:
        section = scored.summarise(repeats, seed)
        section["folds"] = []
        for fold in sorted(set(folds), key=lambda each: (each.repeat, len(each.name), each.name)):
            values = scored.measure(np.array([[float(each is fold) for each in folds]]))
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
            for column, values in subgroups([each.case for each in reviewed])
        }
        return section


def lesion_strata(cohort: Cohort) -> Array:
    """0 for a scan without lesions, 1 for one with few, and 2 for one with many."""
    counts = np.array(
        [len(profile.marks.spans) if profile.marks else 0 for profile in cohort.profiles]
    )
    return np.asarray(
        (counts > 0).astype(int) + (counts > np.median(counts[counts > 0]))
        if counts.any()
        else counts
    )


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
