"""Fitting a model for whole cases: a recipe on each input, stacking, and the task's calibration."""

import json
import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from noctule.cohort.case import Case, input_name, missing_images
from noctule.cohort.clinical import describe_clinical, with_clinical_read
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.elm.preprocessing import Targets, as_numbers
from noctule.elm.stacking import centred, fit_stacking, stack_inputs
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.foundation.errors import InputError, count, error_list, join_words
from noctule.foundation.types import Array, Row
from noctule.options import FoldOptions
from noctule.recipes.base import Sample, Training
from noctule.recipes.classifiers.base import CaseTraining, ClassifierRecipe, stacked
from noctule.recipes.classifiers.tabular import strange_cells
from noctule.scans.reading import UnreadableError
from noctule.tasks.base import Exportable, Predictor, RecipeChoice, Task
from noctule.tasks.cases.inputs import Branch, Inputs
from noctule.tasks.cases.predictor import CasePredictor
from noctule.tasks.prediction import Prediction
from noctule.tasks.targets import target_values
from noctule.validation.folds import Fold, plan_folds
from noctule.validation.novelty import MAX_REFERENCES, fit_novelty

MAX_CASES = 20_000  # the kernel of a fit grows with the square of this number
MIN_PATIENTS = 4  # a fold leaves out an image that fewer of its training patients have
FEATURE_BYTES = 80_000  # of one scan's pooled features
CROP_SIZE, CROP_VOXELS = 112, 150  # a crop is at most that many mm, and this many voxels, a side
CROP_NOTICE = (
    f"The volumes are small crops, so view.size is {CROP_SIZE} unless --set gives another size."
)
REGION_METHOD = (
    "Each region was described by a square crop 1.4 times its size (in volumes, in three planes), "
    "by the whole image at half the resolution, and by 29 measures of size, shape and texture."
)
CLINICAL_METHOD = (
    "A further kernel extreme learning machine was fitted to {}. Missing values were replaced by "
    "the training mean."
)
STACKING_METHOD = (
    "Each input had its own model. Their out-of-fold scores were combined by ridge stacking with "
    "non-negative weights, leaving out any input that did not clearly help."
)


@dataclass(frozen=True, eq=False)
class CaseTask(Task, ABC):
    """A task with one target for each case. A subclass says how that is fitted and shown.

    Its metadata hold `dimensions` (2 or 3) of the first image, `other_dimensions`,
    `clinical_kinds`, `clinical_units`, and `regions_in_mm`, which is set if scans had pixel sizes.
    """

    recipe: ClassifierRecipe

    predictor_type: ClassVar[type[Predictor]] = CasePredictor
    roles = ("path", "label", "roi", "time", "clinical")
    measure: ClassVar[str]  # the main metric
    method: ClassVar[str]  # sentences on how the targets are fitted and calibrated
    exported: ClassVar[tuple[str, ...]]  # the `outputs` that an ONNX file gives
    fits_numbers: ClassVar[bool] = True

    @abstractmethod
    def strata(self, values: Array) -> Array:
        """Return what folds must spread evenly, given each case's target as (cases, values)."""

    @abstractmethod
    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        """Raise InputError if some fold has too little to learn from."""

    @abstractmethod
    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        """Return what the recipe is fitted to."""

    def decode(self, scores: Tensor) -> Tensor:
        """Arrange the recipe's scores as (cases, outputs, columns), for stacking by output."""
        return as_numbers(scores, 1)[..., None]

    @abstractmethod
    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        """Learn to turn scores into outputs, from out-of-fold `scores` and their true `values`.

        `training` holds the values of all training cases, also of those without such a score.
        """

    @abstractmethod
    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        """Return the calibrated outputs, each with a row for each case."""

    @property
    def width(self) -> int:
        """The number of scores that the recipe gives for each case."""
        return 2

    @abstractmethod
    def explained(self, outputs: Mapping[str, Array]) -> int:
        """Return which of the recipe's scores a case's heat map shows the evidence for."""

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """The names of the `cells`."""

    @abstractmethod
    def cells(self, outputs: Mapping[str, Array]) -> Row:
        """Return one case's outputs as cells of predictions.csv."""

    @abstractmethod
    def with_truth(self, values: Array, cells: Row) -> Row:
        """Add the cells of the true target."""

    @cached_property
    def inputs(self) -> Inputs:
        return Inputs(self.recipe, self.runtime, self.metadata)

    @classmethod
    def choose_recipe(cls, cohort: Cohort, options: FoldOptions) -> RecipeChoice:
        # It must hold for all training scans, so that each fold would make the change by itself.
        seen = cohort.without_test()
        images = (image for profile in seen.profiles for image in profile.images)
        if seen.listed.headings.get("roi") or not all(map(_is_crop, images)):
            return "default", {}, []
        return "default", {"view.size": CROP_SIZE}, [CROP_NOTICE]

    @classmethod
    def metadata_of(cls, cohort: Cohort) -> Row:
        headings, found = cohort.listed.headings, _dimensions(cohort)
        usual = []
        for index, heading in enumerate(headings.get("path", [""])):
            counts = Counter(each.get(input_name(index)) for each in found)
            if not counts[2] + counts[3]:
                raise InputError(f"The column {heading!r} names no image. Leave it out.")
            usual.append(max((2, 3), key=counts.__getitem__))
        return {
            "dimensions": usual[0],
            "other_dimensions": usual[1:],
            **describe_clinical(cohort.cases, headings.get("clinical", ())),
            "regions_in_mm": any(profile.spacing for profile in cohort.profiles),
        }

    def check_scans(self, cohort: Cohort) -> None:
        recipe, dimensions = self.recipe, self.inputs.dimensions
        if any(case.target.mask_classes for case in cohort.cases):
            raise InputError(f"--mask-classes is for outlining, not {self.name}. Leave it out.")
        lacks = {
            "takes 2D images, and these scans are volumes": 3 in dimensions
            and not recipe.takes_volumes,
            f"predicts classes, and cannot do {self.name}": self.fits_numbers
            and not recipe.takes_numbers,
            "takes a single image, without a region or clinical columns": (
                len(self.inputs.branches) > 1 and not recipe.scores_all_out_of_fold
            ),
        }
        for reason in filter(lacks.get, lacks):
            raise InputError(
                f"The recipe {recipe.recipe!r} {reason}. Use the recipe 'default' or 'probe'."
            )
        if self.inputs.headings("roi") and self.metadata["regions_in_mm"]:
            cohort.require_pixel_sizes("Regions are measured in mm.")
        for index, wanted in enumerate(dimensions):
            name, pairs = input_name(index), zip(cohort.cases, _dimensions(cohort), strict=True)
            if odd := [
                str(c.inputs[name].path) for c, own in pairs if own.get(name, wanted) != wanted
            ]:
                kind = "2D images" if wanted == 2 else "volumes"
                raise error_list(f"This model takes only {kind} there. These scans are not:", odd)

    def read_inputs(self, cases: Sequence[Case]) -> Sequence[Case]:
        return with_clinical_read(cases, self.inputs.headings("clinical"), self.metadata)

    def input_notes(self, cases: Sequence[Case], state: State) -> Iterator[str]:
        yield from missing_images(cases, self.inputs.headings("path"))
        for index, heading in enumerate(self.inputs.headings("clinical")):
            strange = strange_cells(
                unnest(state, "clinical/recipe"), str(index), [c.clinical[index] for c in cases]
            )
            typed = {cases[row].columns.get(heading, cases[row].clinical[index]) for row in strange}
            if typed:
                yield (
                    f"In {heading!r}, {join_words([*map(repr, sorted(typed))], 5)} did not occur "
                    "in training, nor did anything like it. The model cannot use such values."
                )

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        if len(cohort.cases) > MAX_CASES:
            raise InputError(
                f"There are {len(cohort.cases):,} scans, and training takes up to {MAX_CASES:,}. "
                "Use a sample."
            )
        plan = plan_folds(cohort, self.strata(target_values(cohort)), options)
        self.require_learnable(cohort, plan)
        return plan

    def require_learnable(self, cohort: Cohort, plan: list[Fold]) -> None:
        self.check_folds(cohort, target_values(cohort), plan)

    @property
    def batch_size(self) -> int:
        return 1 if 3 in self.inputs.dimensions else self.runtime.hardware.batch_size

    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        loaded = self.inputs.load([case for case, _ in cases], cache, pad=True)
        samples = []
        for (case, _), features in zip(cases, loaded, strict=True):
            if isinstance(features, UnreadableError):  # it has changed since the audit
                raise features
            values = torch.tensor(case.target.values, dtype=torch.float64)
            samples.append(Sample(features, {"values": values}, 0))
        return samples

    def fit_memory(self, cases: int) -> int:
        return 8 * cases**2 + FEATURE_BYTES * cases  # two float32 kernels, and the features

    def expected_seconds(self, training: Training) -> float | None:
        return self.recipe.expected_seconds(self._with_targets(training)[0])

    def fit(self, training: Training, *, final: bool) -> Checkpoint:
        training, values = self._with_targets(training)
        branches = self.inputs.branches
        state: dict[str, Tensor] = {}
        notes: Row = {}
        scores = torch.full((len(values), len(branches), self.width), torch.nan)
        for place, branch in enumerate(branches):
            having = torch.tensor([len(branch.own(each)) > 0 for each in training.features])
            if len(branches) > 1 and len(training.groups[having].unique()) < MIN_PATIENTS:
                continue
            own = _for_branch(
                training.take(having), branch, place / len(branches), 1 / len(branches)
            )
            fitted, rows = branch.model.fit(own), having.nonzero()[:, 0]
            scores[rows if fitted.rows is None else rows[fitted.rows], place] = (
                fitted.out_of_fold.cpu()
            )
            state |= nest(**{f"{branch.prefix}recipe": fitted.state})
            if final and branch.is_main:
                state |= nest(
                    **{f"{branch.prefix}novelty": self._novelty(own, branch, fitted.state)}
                )
            notes |= {} if place else fitted.notes
        state |= self._combine(scores, training, values)
        return Checkpoint(state, notes)

    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        values = targets["values"].numpy()
        cells = self.with_truth(values, prediction.cells)
        return Prediction(cells, {**prediction.arrays, "values": values})

    def describe(self, cohort: Cohort) -> Row:
        inputs, kinds = self.inputs, self.metadata.get("clinical_kinds", ())
        methods = [self.recipe.view.summary(inputs.dimensions[0]), self.recipe.summary()]
        clinical = [
            f"{name} (a {kind})"
            for name, kind in zip(inputs.headings("clinical"), kinds, strict=True)
        ]
        if inputs.headings("roi"):
            methods[0] = REGION_METHOD
        if clinical:
            methods.append(CLINICAL_METHOD.format(join_words(clinical)))
        if len(inputs.branches) > 1:
            methods.append(STACKING_METHOD)
        return {"measure": self.measure, "methods": [*methods, self.method]}

    def exportable(self, state: State) -> Exportable:
        view, reason = self.recipe.view, self.recipe.not_exportable
        if self.metadata["dimensions"] != 2:
            reason = "it takes volumes, and each has its own number of slices"
        if len(self.inputs.branches) > 1:
            reason = "it takes more than a single image for each case"
        if reason:
            raise InputError(f"This model of {self.recipe.recipe!r} cannot be exported: {reason}.")
        names = {
            k: json.dumps(self.metadata[k]) for k in self.metadata.keys() & {"classes", "findings"}
        }
        metadata = {"view": view.model_dump_json(), **names}
        return Exportable(_Network(self, state), view.size, list(self.exported), metadata)

    def stack(self, stacking: State, decoded: Tensor, *, subsets: bool) -> list[Tensor]:
        """Return the scores (cases, columns) of all inputs together, and then of each subset."""
        if not stacking:
            return [decoded[:, 0].flatten(1)]
        chosen = [[True] * decoded.shape[1], *(self.inputs.subsets.values() if subsets else ())]
        stacked = (stack_inputs(stacking, centred(decoded), used) for used in chosen)
        return [self.with_error(scores.flatten(1), error) for scores, error in stacked]

    def with_error(self, scores: Tensor, error: Tensor) -> Tensor:
        """Add to the stacked scores how far off they usually are, if the task has a use for it."""
        return scores

    def _with_targets(self, training: Training) -> tuple[CaseTraining, Array]:
        values = torch.stack([sample.targets["values"] for sample in training.samples]).numpy()
        strata = self.strata(values)
        samples = [
            replace(s, stratum=int(k)) for s, k in zip(training.samples, strata, strict=True)
        ]
        targets = self.encode(values, torch.from_numpy(strata), training.groups)
        return CaseTraining(**{**vars(training), "samples": samples}, targets=targets), values

    def _combine(self, scores: Tensor, training: CaseTraining, values: Array) -> State:
        """Fit the stacking, and calibrate the model and each subset of its branches."""
        scored, groups = scores[:, :, 0].isfinite().any(1), training.groups.numpy()
        has_several = len(self.inputs.branches) > 1
        if (self.fits_numbers or has_several) and scored.sum() < MIN_PATIENTS:
            more = (
                "" if self.recipe.scores_all_out_of_fold else ", or raise the setting inner_share"
            )
            raise InputError(
                f"A fold has {count(int(scored.sum()), 'scan')} to calibrate on, and needs those "
                f"of {MIN_PATIENTS} patients. Add patients or folds{more}."
            )
        decoded, rows = self.decode(scores[scored]), scored.numpy()
        stacking: State = {}
        if has_several:
            targets = training.targets.take(scored)
            truth, patients = self.decode(targets.with_unknown), len(np.unique(groups))
            stacking = fit_stacking(centred(decoded), truth, targets.weights, patients)
        state = nest(stacking=stacking)
        for place, each in enumerate(self.stack(stacking, decoded, subsets=True)):
            calibration = self.calibrate(each.numpy(), values[rows], groups[rows], values)
            state |= nest(**{f"calibration{place or ''}": calibration})
        return state

    def _novelty(self, training: Training, branch: Branch, state: State) -> State:
        device = self.runtime.hardware.device
        scorer = branch.model.scorer(state, self.runtime, explain=False)
        step = math.ceil(len(training.samples) / MAX_REFERENCES)
        references = stacked(training.features[::step], device)
        embeddings = torch.cat([scorer(batch).embedding.cpu() for batch in references])
        return fit_novelty(embeddings, training.groups[::step])


def _for_branch(training: CaseTraining, branch: Branch, start: float, share: float) -> CaseTraining:
    return replace(
        training,
        samples=[replace(each, features=branch.own(each.features)) for each in training.samples],
        progress=lambda done: training.progress(start + share * done),
        checkpoints=training.checkpoints and training.checkpoints / branch.prefix,
    )


def _dimensions(cohort: Cohort) -> list[dict[str, int]]:
    """Return the number of dimensions of each case's images, by their names."""
    return [
        {name: len(image.shape) for name, image in zip(case.inputs, profile.images, strict=True)}
        for case, profile in zip(cohort.cases, cohort.profiles, strict=True)
    ]


def _is_crop(image: Profile) -> bool:
    """Return whether this volume is so small that a full view would only enlarge its voxels."""
    if len(image.shape) != 3 or max(image.shape) > CROP_VOXELS:
        return False
    return bool(np.multiply(image.shape, image.spacing or 1).max() <= CROP_SIZE)


class _Network(nn.Module):
    """It calls the same functions as `predict`, so that an export cannot drift from it."""

    def __init__(self, task: CaseTask, state: State) -> None:
        super().__init__()
        self.task, self.calibration = task, unnest(state, "calibration")
        self.extract = task.recipe.extractor(task.runtime).extract
        self.score = task.recipe.scorer(unnest(state, "recipe"), task.runtime, explain=False)

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        features = {name: array[:, None] for name, array in self.extract(images / 255).items()}
        scores = self.task.decode(self.score(features).values).flatten(1)
        outputs = self.task.outputs(self.calibration, scores)
        return tuple(outputs[name] for name in self.task.exported)
