"""The segmentation task: checking masks, preparing scans, and scoring their outlines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.case import IMAGE, Case, input_name, missing_images
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.features.kinds import KINDS, appearance_features, kind_features
from noctule.features.lesions.image import UprightImage
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.errors import InputError, count, error_list, join_words
from noctule.foundation.files import code_checksum
from noctule.foundation.types import Array, Row
from noctule.options import FoldOptions
from noctule.recipes.base import Sample, Training
from noctule.recipes.finders.base import FinderRecipe
from noctule.scans.alignment import grid_mapping
from noctule.scans.masks.classes import MaskClasses
from noctule.scans.masks.lesions import (
    SMALL_MM,
    are_small,
    number_lesions,
    pack_labels,
    unpack_labels,
)
from noctule.scans.reading import UnreadableError, as_unreadable, read_source
from noctule.scans.scan import MAX_VOXELS_SEARCHED, Request, Scan
from noctule.tasks.base import RecipeChoice, Task
from noctule.tasks.prediction import Prediction
from noctule.tasks.segmentation.evaluation import LesionEvaluation
from noctule.tasks.segmentation.metrics import ScanScore
from noctule.tasks.segmentation.predictor import (
    COUNT_COLUMNS,
    LESION_COLUMNS,
    LesionPredictor,
    OpenScans,
)
from noctule.tasks.segmentation.scoring import compare_class, compare_outlines
from noctule.validation.folds import Fold, plan_folds

FIT_BYTES = 5 * 2**28  # an ELM's hidden outputs, or the scans that a network's training keeps
# No feature depends on these settings.
FIT_SETTINGS = {"recipe", "elm", "search", "training", "network_steps", "outline", "threshold"}
MAX_SIZE_RATIO = 100  # pixels this much larger or smaller than the usual ones are in another unit
SURFACES = (
    "Dice was averaged over the scans with a reference outline, and surface distances over "
    "those with both outlines. Volumes were compared by the intraclass correlation ICC(A,1)."
)
MATCHING = (
    "Reference lesions were 26-connected. A detection within 3 mm of a lesion was matched to the "
    "nearest one. Further matches to it were ignored, and any other detection was a false positive."
)


@dataclass(frozen=True, eq=False)
class Segmentation(Task):
    """Finding and outlining lesions.

    Its metadata are `trained_on` (the numbers of dimensions of the training scans), `dimensions`
    (the highest of those), any `mask_classes`, and `in_pixels`, which is set if no scan had a known
    pixel size.
    """

    recipe: FinderRecipe[Any]

    predictor_type = LesionPredictor
    evaluation_type = LesionEvaluation
    roles = ("path", "mask")
    working_copies = 8

    @property
    def tables(self) -> Mapping[str, list[str]]:
        return {"lesions.csv": [*LESION_COLUMNS, *(["class"] if self.classes else [])]}

    @property
    def classes(self) -> MaskClasses:
        """The classes that the user named, if any."""
        return dict(self.metadata.get("mask_classes", {}))

    @property
    def headings(self) -> list[str]:
        """The heading of each sequence."""
        return list(self.metadata["columns"].get("path", ["path"]))

    def open(self, case: Case) -> OpenScans:
        """Read a case's scans."""
        if IMAGE not in case.inputs:
            reason = (
                f"its cell in {self.headings[0]!r} is blank, and that scan gives the mask's grid"
            )
            raise UnreadableError(case.source.path, reason)
        scans: list[Scan | None] = [None] * len(self.headings)
        for index in (index for index in range(len(scans)) if input_name(index) in case.inputs):
            source = case.inputs[input_name(index)]
            scans[index] = scan = read_source(source, Request(MAX_VOXELS_SEARCHED))
            if index and scans[0]:
                with as_unreadable(source.path):
                    grid_mapping(scan, scans[0])
        assert scans[0] is not None
        scans[0] = first = scans[0].with_pixel_size(case.pixel_mm)
        in_pixels, volumes = self.metadata["in_pixels"], self.metadata["dimensions"] == 3
        with as_unreadable(case.source.path):
            image = self.recipe.open(scans, in_pixels=in_pixels, volumes=volumes)
        return OpenScans(first, scans, image)

    def open_marked(self, case: Case) -> tuple[UprightImage, Array]:
        """Return a case's image, and the class of each of its voxels."""
        opened = self.open(case)
        return opened.image, self.labels_of(case, opened)

    def labels_of(self, case: Case, opened: OpenScans) -> Array:
        labels = opened.image.turn.apply(case.target.read_mask(opened.first).classes)
        return np.ascontiguousarray(labels if self.classes else labels.clip(max=1))

    @property
    def _tokens_tell_kind(self) -> bool:
        # The tokens of several sequences are mixed, so they describe none of them.
        return self.recipe.has_tokens and self.metadata["dimensions"] == 2 and not self.headings[1:]

    def kinds_of(self, opened: OpenScans) -> Features:
        """Describe what kind of scan each sequence is."""
        found = ((image, scan) for image, scan in enumerate(opened.scans) if scan)
        parts = (kind_features(s, image, has_network=self._tokens_tell_kind) for image, s in found)
        return nest(**{KINDS: {name: part[name] for part in parts for name in part}})

    def extract(self, opened: OpenScans, kinds: Features, region: Tensor | None = None) -> Features:
        """Return the recipe's features, with the `kinds` and what its tokens add to those."""
        features = self.recipe.extract(opened.image, self.runtime, region)
        if self._tokens_tell_kind:
            own = appearance_features(self.recipe.late_tokens(features), 0)
            kinds = {**kinds, **nest(**{KINDS: own})}
        return {**features, **kinds}

    def require_dimensions(self, case: Case, dimensions: int) -> None:
        """Refuse a slice if the threshold was chosen for volumes, and the other way round."""
        if dimensions not in self.metadata["trained_on"]:
            found, wanted = ("2D image", "volumes") if dimensions == 2 else ("volume", "2D images")
            raise UnreadableError(
                case.source.path, f"it is a {found}, and the model takes {wanted}"
            )

    @classmethod
    def choose_recipe(cls, cohort: Cohort, options: FoldOptions) -> RecipeChoice:
        if _has_several(cohort):
            return "segment", {}, []
        # Every fold must make the same choice from its own training rows. Otherwise held-out
        # patients would have influenced it.
        strata = _strata(cohort)
        trained = (fold.train for fold in plan_folds(cohort, strata, options))
        choices = {_are_microbleeds(cohort, rows) for rows in trained if strata[rows].any()}
        if len(choices) > 1:
            raise InputError(
                "The lesions differ too much between patients to choose a recipe for you. Add "
                "--recipe microbleeds or --recipe segment."
            )
        if choices != {True}:
            return "segment", {}, []
        size = f"nearly all within {SMALL_MM:g} mm"
        notice = f"Chose the recipe 'microbleeds': the training lesions are dark and {size}."
        return "microbleeds", {}, [notice]

    @classmethod
    def metadata_of(cls, cohort: Cohort) -> Row:
        trained_on = {len(cohort.profiles[row].shape) for row in cohort.rows("train")}
        return {
            "in_pixels": not any(profile.spacing for profile in cohort.profiles),
            "trained_on": sorted(trained_on),
            "dimensions": max(trained_on, default=3),
        }

    def check_scans(self, cohort: Cohort) -> None:
        headings = cohort.listed.headings
        if {"roi", "clinical"} & headings.keys():
            raise InputError("Outlining takes no region or clinical columns. Leave those out.")
        if _has_several(cohort) and not self.recipe.takes_several:
            raise InputError(
                f"The recipe {self.recipe.recipe!r} takes one scan for each case, and one class. "
                "Use the recipe 'segment'."
            )
        if blank := [c.place(self.headings[0]) for c in cohort.cases if IMAGE not in c.inputs]:
            raise error_list("The first scan gives the mask's grid, so fill in these cells:", blank)
        pairs = list(zip(cohort.cases, cohort.profiles, strict=True))
        if not self.metadata["in_pixels"]:
            cohort.require_pixel_sizes("Lesions are judged in mm.")
            _require_one_unit(cohort)
        for case, profile in pairs if self.metadata["trained_on"] else ():
            if case.split != "extra":  # slices may add to the training of a finder for volumes
                self.require_dimensions(case, len(profile.shape))

    def input_notes(self, cases: Sequence[Case], state: State) -> Iterator[str]:
        return missing_images(cases, self.headings)

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        plan = plan_folds(cohort, _strata(cohort), options)
        self.require_learnable(cohort, plan)
        return plan

    def require_learnable(self, cohort: Cohort, plan: list[Fold]) -> None:
        for number, name in enumerate(self.classes or [None], 1):
            has = np.array([bool(p.mask and number in p.mask.classes) for p in cohort.profiles])
            if not all(has[fold.train].any() for fold in plan):
                patients = len(np.unique(cohort.groups[plan[0].train][has[plan[0].train]]))
                raise InputError(_too_rare(name, patients, cohort))
        for index, heading in enumerate(self.headings):
            has = np.array([input_name(index) in case.inputs for case in cohort.cases])
            if not all(has[fold.train].any() for fold in plan):
                raise InputError(
                    f"Too few patients have a scan in {heading!r}, so some fold has none to learn "
                    "from. Add such patients, or leave the column out."
                )

    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        ((case, profile),) = cases
        settings = self.recipe.model_dump(exclude=FIT_SETTINGS)
        scans = [(each.digest, each.spacing, each.affine, each.tags) for each in profile.images]
        own = (case.split, [*case.inputs], profile.mask, scans)
        key = repr((code_checksum(), type(self), settings, self.runtime, self.metadata, own))
        if not (arrays := cache and cache.load(cache.entry(key))):
            arrays = self._prepare(case)
            if cache:
                cache.store(cache.entry(key), arrays)
        targets = unnest(arrays, "targets")
        stratum = int(targets["lesions"] > 0) + (2 if case.split == "extra" else 0)
        return [Sample(unnest(arrays, "features"), targets, stratum)]

    def fit_memory(self, cases: int) -> int:
        return FIT_BYTES

    def fit(self, training: Training, *, final: bool) -> Checkpoint:
        fitted = self.recipe.fit(training)
        notes = {**fitted.metadata, "threshold": float(fitted.state["threshold"])}
        return Checkpoint(nest(recipe=fitted.state), notes)

    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        shape, spacing = targets["shape"].tolist(), targets["spacing"].numpy()
        arrays = {**prediction.arrays}
        ours, truth = (
            unpack_labels(each, shape) for each in (arrays["labels"], targets["truth"].numpy())
        )
        arrays |= compare_outlines(ours > 0, truth > 0, arrays["points"], spacing)
        for number in range(1, len(self.classes) + 1) if len(self.classes) > 1 else ():
            own = compare_class(ours == number, truth == number, spacing)
            arrays |= {f"{number}/{name}": array for name, array in own.items()}
        if "matches" in targets:
            arrays["kept"] = targets["matches"].unique().count_nonzero().numpy()
        state = unnest(state, "recipe", self.runtime.hardware.device)
        if (patches := self.recipe.patch_counts(state, targets)) is not None:
            arrays["patches"] = patches
        score = ScanScore.of(arrays)
        cells = {
            **{name: prediction.cells[name] for name in COUNT_COLUMNS},
            "true_count": score.lesions,
            "found": score.found,
            "false_positives": score.false,
            "dice": _dice_cell(score),
            **prediction.cells,
        }
        for number, name in enumerate(self.classes, 1):
            cells[f"dice_{name}"] = _dice_cell(ScanScore.of(arrays, number))
        return replace(prediction, cells=cells, arrays=arrays)

    def describe(self, cohort: Cohort) -> Row:
        return {
            "measure": "f1" if _are_small(cohort, np.arange(len(cohort.cases))) else "dice",
            "in_pixels": self.metadata["in_pixels"],
            "methods": [self.recipe.summary(), SURFACES, MATCHING],
        }

    def truth_of(self, case: Case, image: UprightImage, labels: Array) -> State:
        """Return the targets that every recipe gets, and that scoring needs."""
        truth = {
            "truth": pack_labels(labels),
            "shape": image.shape,
            "spacing": image.spacing,
            "classes": len(self.classes) or 1,
            "lesions": number_lesions(labels > 0)[1],
            "extra": case.split == "extra",
        }
        return {name: torch.tensor(value) for name, value in truth.items()}

    def _prepare(self, case: Case) -> State:
        opened = self.open(case)
        image, labels = opened.image, self.labels_of(case, opened)
        features = self.extract(opened, self.kinds_of(opened))
        own = self.recipe.targets(image, labels, features, self.runtime)
        return nest(features=features, targets={**own, **self.truth_of(case, image, labels)})


def _dice_cell(score: ScanScore) -> float | str:
    return round(score.dice, 4) if score.lesions else ""


def _has_several(cohort: Cohort) -> bool:
    """Return whether the cases have several sequences or classes."""
    return (
        max(len(cohort.listed.headings.get("path", ())), len(cohort.cases[0].target.mask_classes))
        > 1
    )


def _require_one_unit(cohort: Cohort) -> None:
    """Name the scans whose voxel size must be in metres or micrometres."""
    sizes = [min(profile.spacing or [np.nan]) for profile in cohort.profiles]
    usual = np.nanquantile(sizes, 0.5, method="nearest")
    if odd := [
        f"{case.source.path}: {size:g} mm"
        for case, size in zip(cohort.cases, sizes, strict=True)
        if max(size / usual, usual / size) > MAX_SIZE_RATIO
    ]:
        raise error_list(f"Most pixels measure about {usual:g} mm. Correct these sizes:", odd)


def _too_rare(name: str | None, patients: int, cohort: Cohort) -> str:
    """Say what would work if some fold has nothing of a class, or nothing at all, to learn from."""
    if patients:
        what = "Lesions are" if name is None else f"The class {name!r} is"
        other = "" if name is None else ", leave it out, or give its value another class's name"
        return (
            f"{what} marked in only {count(patients, 'patient')}, so some fold has none to learn "
            f"from. It takes two or more, in different folds. Add such patients{other}."
        )
    if name is None:
        return (
            "Every training mask is empty, so there is nothing to learn. Give masks that are above "
            "0 on what is to be outlined, for two or more patients."
        )
    found = {label for each in cohort.profiles if each.mask for label in each.mask.labels or ()}
    return (
        f"No training mask has the class {name!r}. The masks hold "
        f"{join_words(sorted(found), 20) or 'nothing'}. Correct --mask-classes."
    )


def _strata(cohort: Cohort) -> Array:
    """Return 0 for a scan without lesions, 1 for one with few, and 2 for one with many."""
    counts = np.array([len(each.mask.spans) if each.mask else 0 for each in cohort.profiles])
    usual = np.median(counts[counts > 0]) if counts.any() else 0
    return np.asarray((counts > 0).astype(int) + (counts > usual))


def _are_small(cohort: Cohort, rows: Array) -> bool:
    spans = [span for row in rows if (mask := cohort.profiles[row].mask) for span in mask.spans]
    return are_small(spans)


def _are_microbleeds(cohort: Cohort, rows: Array) -> bool:
    dark = [each for row in rows if (mask := cohort.profiles[row].mask) for each in mask.dark]
    return bool(np.mean(dark) > 0.5) and _are_small(cohort, rows)


TASK = Segmentation
