"""Starting a finder without masks: it learns from synthetic lesions, and proposes candidates."""

from dataclasses import replace

import numpy as np
import torch

from noctule.cohort.case import Case
from noctule.cohort.cohort import Cohort
from noctule.features.extraction import Features
from noctule.features.lesions.image import SLICES_PER_VOLUME, UprightImage
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array, Row
from noctule.options import FoldOptions
from noctule.tasks.prediction import Prediction
from noctule.tasks.segmentation.predictor import OpenScans, require_no_mask
from noctule.tasks.segmentation.task import Segmentation
from noctule.validation.folds import Fold, plan_folds

PROPOSALS = 10  # for each volume, on average; a reader decides on these within a minute
METHOD = (
    "No masks were used. The model learnt synthetic lesions against every real candidate, and its "
    f"threshold proposes about {PROPOSALS} candidates in a volume. Each scan was scored by a model "
    "that had not seen its patient. No accuracy was estimated."
)


class Unlabelled(Segmentation):
    """Every mask counts as empty, and nothing is scored."""

    def accept(self, cohort: Cohort) -> Cohort:
        if getattr(self.recipe, "needs_masks", True):
            raise InputError(
                "--unlabelled needs synthetic lesions. Use --recipe microbleeds, with its implants."
            )
        self.check_scans(cohort)
        # Every scan needs candidates. Only a patient who is wholly in the test set stays out.
        held = set(np.setdiff1d(cohort.rows("test"), cohort.leaked).tolist())
        cases = [c if r in held else replace(c, split="train") for r, c in enumerate(cohort.cases)]
        return replace(cohort, cases=cases)

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        plan = plan_folds(cohort, np.zeros(len(cohort.cases), int), options)
        if any(len(np.unique(cohort.groups[fold.train])) < 2 for fold in plan):
            raise InputError(
                "Some fold would learn from a single patient, and so could not choose how much to "
                "propose. Add patients, or folds."
            )
        return plan

    def labels_of(self, case: Case, opened: OpenScans) -> Array:
        require_no_mask(case, opened.first, {})
        return np.zeros(opened.image.shape, np.uint8)

    def truth_of(self, case: Case, image: UprightImage, labels: Array) -> State:
        proposals = PROPOSALS / (SLICES_PER_VOLUME if image.shape[0] == 1 else 1)
        return {**super().truth_of(case, image, labels), "proposals": torch.tensor(proposals)}

    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        return prediction

    def describe(self, cohort: Cohort) -> Row:
        return {"unlabelled": True, "methods": [self.recipe.summary(), METHOD]}
