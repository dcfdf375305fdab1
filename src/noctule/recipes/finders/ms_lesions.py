"""Our finder of lesions of any size and shape."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noctule.elm.hard_negatives import HardNegativeSettings, margins
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.voxels import contrast, find_voxels, voxel_features
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Sample, Training
from noctule.recipes.finders.candidates import CandidateRecipe, fit_hard_negatives
from noctule.recipes.finders.detections import (
    MARGIN,
    Detections,
    best_dice_threshold,
    connected_regions,
    detect_regions,
)
from noctule.validation.matching import Reference

THRESHOLDS = np.linspace(-0.9, 1.5, 49)  # the ELM aims for scores of -1 and 1
OUTLINE_SLACK = 0.1  # outlines can be looser, since a second threshold then drops false regions
LESION_SHARE = 1 / 4  # of the voxels that are drawn for training
LESION_WEIGHT = 3.0  # lesion voxels are rare, and would otherwise hardly affect the fit
DRAWN_CONTRASTS = (0.3, 3)  # limits on how far contrast changes a negative's chance to be drawn
USUAL_LOAD_MM3 = 2500  # a scan with this lesion load has a weight of 1 for each cubic millimetre
SMALLEST_LOAD_MM3 = 1000  # so that nearly clear scans do not dominate the fit


class MsLesions(CandidateRecipe):
    least_contrast: float
    most_candidates: int = Field(ge=100)
    rows: int = Field(ge=100)
    elm: HardNegativeSettings

    def summary(self) -> str:
        return (
            f"Each {self.polarity} voxel was described by its contrast and shape at several "
            "scales and by its place in the brain, and scored by an extreme learning machine of "
            f"{self.elm.hidden_nodes} nodes refitted on hard negatives. The thresholds for an "
            "outline and for keeping a lesion maximised mean Dice in inner folds of patients."
        )

    def extract(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        contrasts = contrast(image, self.sign)
        points = find_voxels(image, contrasts, self.least_contrast, self.most_candidates)
        return {"points": points.short(), "features": voxel_features(image, contrasts, points)}

    def examples(
        self, image: NormalisedImage, reference: Reference, candidates: Features, runtime: Runtime
    ) -> Features:
        inside = torch.from_numpy(reference.contains(candidates["points"].numpy()))
        count, random = self.rows // image.count_divisor, torch.Generator().manual_seed(0)
        # Strong negatives are the hard ones, so they are drawn more often.
        hardness = candidates["features"][:, 0].float().clamp(*DRAWN_CONTRASTS).square() * ~inside
        chances = torch.where(
            inside,
            count * LESION_SHARE / inside.sum(),
            (1 - LESION_SHARE) * count * hardness / hardness.sum(),
        ).clamp(max=1)
        drawn = torch.rand(len(inside), generator=random) < chances
        # A voxel matters to Dice in inverse proportion to the load.
        load = max(len(reference.voxels) * image.spacing.prod(), SMALLEST_LOAD_MM3)
        worth = float(image.spacing.prod() * USUAL_LOAD_MM3 / load)
        weights = worth * torch.where(inside, LESION_WEIGHT, 1.0)[drawn] / chances[drawn]
        return {
            "rows": candidates["features"][drawn],
            "positive": inside[drawn],
            "weights": weights,
            "inside": inside,
        }

    def fit(self, training: Training) -> Checkpoint:
        state, out_of_fold = fit_hard_negatives(training, self.elm)
        scans = [(training.samples[row], scores.numpy()) for row, scores in out_of_fold.items()]
        outline = threshold = MARGIN
        if scans:
            by_voxel = [
                (scores, scan.targets["inside"].numpy(), int(scan.targets["marked"]))
                for scan, scores in scans
            ]
            outline = best_dice_threshold(by_voxel, THRESHOLDS) - OUTLINE_SLACK
            by_region = [_by_region(scan, scores, outline) for scan, scores in scans]
            threshold = best_dice_threshold(by_region, THRESHOLDS[outline <= THRESHOLDS])
        return Checkpoint(
            {**state, "outline": torch.tensor([outline]), "threshold": torch.tensor([threshold])}
        )

    def detect(
        self, state: State, features: Features, image: NormalisedImage, runtime: Runtime
    ) -> Detections:
        scores = margins(state, features["features"]).numpy()
        points = features["points"].long().numpy()
        return detect_regions(
            image, points, scores, float(state["outline"]), float(state["threshold"])
        )


def _by_region(scan: Sample, scores: Array, outline: float) -> tuple[Array, Array, int]:
    """Give each outlined voxel its region's best score, in the form for `best_dice_threshold`."""
    shape, points = scan.targets["shape"].tolist(), scan.features["points"].numpy()
    order, numbers, _ = connected_regions(shape, points, scores, outline)
    _, first, region = np.unique(numbers, return_index=True, return_inverse=True)
    return (
        scores[order][first][region],
        scan.targets["inside"].numpy()[order],
        int(scan.targets["marked"]),
    )


RECIPE = MsLesions
