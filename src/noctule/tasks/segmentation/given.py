"""Masks from a second reader or another tool, scored as if a model had predicted them."""

from collections.abc import Sequence

import numpy as np

from noctule.cohort.case import Case, Target
from noctule.cohort.cohort import Cohort
from noctule.cohort.profiles import Profile
from noctule.features.cache import FeatureCache
from noctule.features.extraction import Features
from noctule.features.lesions.image import UprightImage
from noctule.foundation.types import Row
from noctule.recipes.base import Sample
from noctule.recipes.finders.detections import Detections
from noctule.scans.masks.lesions import central_voxel, longest_diameter, number_lesions, split_by
from noctule.scans.scan import Scan
from noctule.tasks.segmentation.evaluation import LesionEvaluation
from noctule.tasks.segmentation.predictor import LesionPredictor
from noctule.tasks.segmentation.task import MATCHING, SURFACES, Segmentation

METHOD = "Each connected part of a scored mask was a detection at its most central voxel."


class GivenPredictor(LesionPredictor):
    def detect(self, case: Case, scan: Scan, image: UprightImage, features: Features) -> Detections:
        given = Target(mask=case.region, mask_classes=self.task.classes).read_mask(scan)
        labels = np.ascontiguousarray(image.turn.apply(given.classes))
        numbers = number_lesions(labels)[0]
        parts = sorted(split_by(numbers[labels > 0], np.argwhere(labels)).values(), key=len)[::-1]
        return Detections(
            points=np.array([*map(central_voxel, parts)], int).reshape(-1, 3),
            scores=np.ones(len(parts)),
            sizes=np.array([*map(len, parts)], int),
            diameters=np.array([longest_diameter(part, image.spacing) for part in parts]),
            detected=np.ones(len(parts), bool),
            labels=labels,
            stages={},
        )


class GivenEvaluation(LesionEvaluation):
    """Masks have no scores, so there is no curve of sensitivity against false positives."""

    def estimates(self, seed: int) -> Row:
        estimates = super().estimates(seed)
        return {key: estimates[key] for key in estimates if not key.startswith("sensitivity_at")}


class GivenMasks(Segmentation):
    """Each case's `region` is the mask to score. The recipe only opens the scans."""

    predictor_type = GivenPredictor
    evaluation_type = GivenEvaluation

    def prepare(
        self, cases: Sequence[tuple[Case, Profile]], cache: FeatureCache | None
    ) -> list[Sample]:
        ((case, _),) = cases
        return [Sample({}, self.truth_of(case, *self.open_marked(case)), 0)]

    def describe(self, cohort: Cohort) -> Row:
        own = {"methods": [METHOD, SURFACES, MATCHING], "citations": [], "recipe": None}
        return {**super().describe(cohort), **own, "scored_column": self.metadata["scored_column"]}
