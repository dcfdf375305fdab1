"""The segmentation task: checking masks, preparing candidates, and matching detections."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.errors import InputError
from noctule.foundation.files import code_checksum
from noctule.foundation.types import Array, Row
from noctule.options import FoldOptions
from noctule.recipes.base import Sample, Training
from noctule.recipes.finders.base import FinderRecipe
from noctule.scans.masks.files import read_mask
from noctule.scans.reading import UnreadableError, as_unreadable, read_source
from noctule.scans.scan import MAX_VOXELS_SEARCHED, Request, Scan
from noctule.tasks.base import RecipeChoice, Task
from noctule.tasks.prediction import Prediction
from noctule.tasks.segmentation.evaluation import LesionEvaluation
from noctule.tasks.segmentation.metrics import ScanScore
from noctule.tasks.segmentation.predictor import COUNT_COLUMNS, LESION_COLUMNS, LesionPredictor
from noctule.validation.folds import Fold, plan_folds
from noctule.validation.matching import Reference

SMALL_MM = 10.0  # the usual upper size of a microbleed
SMALL_SHARE = 0.9  # of the lesions must be that small; a few may have merged with a neighbour
FIT_BYTES = 2**30  # the hidden layer's outputs for the most rows that a fit takes
MATCHING = (
    "Reference lesions were 26-connected. A detection within 3 mm of a lesion was matched to the "
    "nearest one. Further matches to it were ignored, and any other detection was a false positive."
)


@dataclass(frozen=True, eq=False)
class Segmentation(Task):
    """Finding and outlining lesions.

    Its metadata are `trained_on` (the numbers of dimensions of the training scans), `dimensions`
    (the highest of those) and `in_pixels`, which is set if no scan had a known pixel size.
    """

    recipe: FinderRecipe

    predictor_type = LesionPredictor
    evaluation_type = LesionEvaluation
    roles = ("path", "mask")
    tables: ClassVar = {"lesions.csv": LESION_COLUMNS}
    working_copies = 8

    def open(self, case: Case) -> tuple[Scan, NormalisedImage]:
        """Read a case's scan and normalise it. For a model in pixels, a pixel counts as 1 mm."""
        scan = read_source(case.source, Request(MAX_VOXELS_SEARCHED)).with_pixel_size(case.pixel_mm)
        spacing = (1.0,) * scan.pixels.ndim if self.metadata["in_pixels"] else scan.spacing
        with as_unreadable(case.source.path):
            if spacing is None:
                raise InputError(
                    "its pixel size is unknown, and lesions are judged in mm. Give it in a column "
                    "pixel_mm or with --pixel-mm"
                )
            return scan, NormalisedImage.of(scan, spacing)

    def require_dimensions(self, case: Case, dimensions: int) -> None:
        """Refuse a slice if the threshold was chosen for volumes, and the other way round."""
        if dimensions not in self.metadata["trained_on"]:
            found, wanted = ("2D image", "volumes") if dimensions == 2 else ("volume", "2D images")
            raise UnreadableError(
                case.source.path, f"it is a {found}, and the model takes {wanted}"
            )

    @classmethod
    def choose_recipe(cls, cohort: Cohort, options: FoldOptions) -> RecipeChoice:
        # Every fold must make the same choice from its own training rows. Otherwise held-out
        # patients would have influenced it.
        strata = _strata(cohort)
        plan = plan_folds(cohort, strata, options)
        choices = {_recipe_for(cohort, fold.train) for fold in plan if strata[fold.train].any()}
        if len(choices) > 1:
            flags = (f"--recipe {name} --set polarity={sign}" for name, sign in sorted(choices))
            raise InputError(
                "The lesions differ too much between patients to choose a recipe for you. Add "
                f"{' or '.join(flags)}."
            )
        name, polarity = choices.pop() if choices else ("microbleeds", "dark")
        size = f"nearly all within {SMALL_MM:g} mm" if name == "microbleeds" else "of many sizes"
        notice = f"Chose the recipe {name!r}: the training lesions are {polarity} and {size}."
        return name, {"polarity": polarity}, [notice]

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
        if len(headings["path"]) > 1 or {"roi", "clinical"} & headings.keys():
            raise InputError(
                f"The recipe {self.recipe.recipe!r} takes one scan for each case, without a region "
                "or clinical columns. Leave those options out."
            )
        pairs = list(zip(cohort.cases, cohort.profiles, strict=True))
        if not self.metadata["in_pixels"]:
            cohort.require_pixel_sizes("Lesions are judged in mm.")
        for case, profile in pairs if self.metadata["trained_on"] else ():
            if case.split != "extra":  # slices may add to the training of a finder for volumes
                self.require_dimensions(case, len(profile.shape))

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        strata = _strata(cohort)
        plan = plan_folds(cohort, strata, options)
        if not all(strata[fold.train].any() for fold in plan):
            raise InputError(
                "Lesions are marked in fewer than two patients or folds, so some fold has none to "
                "learn from. Add scans with lesions."
            )
        return plan

    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        ((case, profile),) = cases
        settings = self.recipe.model_dump(exclude={"recipe", "elm", "search"})
        scan = (case.split, profile.digest, profile.mask, profile.spacing, profile.affine)
        key = repr((code_checksum(), settings, self.runtime, self.metadata["in_pixels"], scan))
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
        reference = Reference(*(targets[n].numpy() for n in ("reference", "numbers", "spacing")))
        outlined, shape = prediction.arrays["outlined"], targets["shape"].tolist()
        ours, theirs = (np.ravel_multi_index(v.T, shape) for v in (outlined, reference.voxels))
        truth = {
            "matches": reference.match(prediction.arrays["points"]),
            "lesions": reference.count,
            "kept": int(targets["matches"].unique().count_nonzero()),
            "voxels": len(outlined),
            "true_voxels": len(reference.voxels),
            "overlap": np.isin(ours, theirs).sum(),
        }
        state = unnest(state, "recipe", self.runtime.hardware.device)
        if (patches := self.recipe.patch_counts(state, targets)) is not None:
            truth["patches"] = patches
        arrays = {**prediction.arrays, **{name: np.array(value) for name, value in truth.items()}}
        score = ScanScore.of(arrays)
        cells = {
            **{name: prediction.cells[name] for name in COUNT_COLUMNS},
            "true_count": score.lesions,
            "found": score.found,
            "false_positives": score.false,
            "dice": round(score.dice, 4) if score.lesions else "",
        }
        return replace(prediction, cells=cells | prediction.cells, arrays=arrays)

    def describe(self, cohort: Cohort) -> Row:
        return {
            "measure": "f1" if _are_small(cohort, np.arange(len(cohort.cases))) else "dice",
            "in_pixels": self.metadata["in_pixels"],
            "methods": [self.recipe.summary(), MATCHING],
        }

    def open_marked(self, case: Case) -> tuple[NormalisedImage, Reference]:
        """Return a case's normalised image, and the lesions of its mask on that image."""
        assert case.target.mask is not None
        scan, image = self.open(case)
        mask = image.turn.apply(read_mask(case.target.mask, scan).inside)
        return image, Reference.of(mask, image.spacing)

    def _prepare(self, case: Case) -> State:
        image, reference = self.open_marked(case)
        candidates = self.recipe.extract(image, self.runtime)
        truth = {
            "reference": reference.voxels.astype(np.int32),
            "numbers": reference.numbers,
            "lesions": reference.count,
            "matches": reference.match(candidates["points"].numpy()).astype(np.int32),
            "spacing": image.spacing,
            "shape": image.values.shape,
            "extra": case.split == "extra",
        }
        examples = self.recipe.examples(image, reference, candidates, self.runtime)
        tensors = {name: torch.tensor(value) for name, value in truth.items()}
        return nest(features=candidates, targets={**examples, **tensors})


def _strata(cohort: Cohort) -> Array:
    """Return 0 for a scan without lesions, 1 for one with few, and 2 for one with many."""
    counts = np.array([len(each.mask.spans) if each.mask else 0 for each in cohort.profiles])
    usual = np.median(counts[counts > 0]) if counts.any() else 0
    return np.asarray((counts > 0).astype(int) + (counts > usual))


def _are_small(cohort: Cohort, rows: Array) -> bool:
    spans = [span for row in rows if (mask := cohort.profiles[row].mask) for span in mask.spans]
    return bool(spans) and bool(np.quantile(spans, SMALL_SHARE) <= SMALL_MM)


def _recipe_for(cohort: Cohort, rows: Array) -> tuple[str, str]:
    """Return the recipe and the polarity that suit the lesions of these rows."""
    dark = [each for row in rows if (mask := cohort.profiles[row].mask) for each in mask.dark]
    if np.mean(dark) <= 0.5:
        return "ms-lesions", "bright"
    return "microbleeds" if _are_small(cohort, rows) else "ms-lesions", "dark"


TASK = Segmentation
