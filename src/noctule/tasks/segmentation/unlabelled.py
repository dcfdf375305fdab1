"""Starting a finder without masks: it learns from synthetic lesions, and proposes candidates."""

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
        return cohort

    def split(self, cohort: Cohort, options: FoldOptions) -> list[Fold]:
        return plan_folds(cohort, np.zeros(len(cohort.cases), int), options)

    def open_marked(self, case: Case) -> tuple[UprightImage, Array]:
        image = self.open(case)[1]
        return image, np.zeros(image.shape, np.uint8)

    def truth_of(self, case: Case, image: UprightImage, labels: Array) -> State:
        proposals = PROPOSALS / (SLICES_PER_VOLUME if image.shape[0] == 1 else 1)
        return {**super().truth_of(case, image, labels), "proposals": torch.tensor(proposals)}

    def score(self, prediction: Prediction, targets: Features, state: State) -> Prediction:
        return prediction

    def describe(self, cohort: Cohort) -> Row:
        return {"unlabelled": True, "methods": [self.recipe.summary(), METHOD]}
