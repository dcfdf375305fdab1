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
from noctule.recipes.base import Training
from noctule.recipes.finders.base import FinderRecipe, learn_hard
from noctule.recipes.finders.detections import (
    MARGIN,
    Detections,
    best_dice_threshold,
    connected_regions,
    detect_regions,
)
from noctule.validation.matching import Reference

THRESHOLDS = np.linspace(-0.9, 1.5, 49)


class MsLesions(FinderRecipe):
    """See ms-lesions.toml."""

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

    def describe(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        contrasts = contrast(image, self.sign)
        points = find_voxels(image, contrasts, self.least_contrast, self.most_candidates)
        return {"points": points.short(), "features": voxel_features(image, contrasts, points)}

    def examples(
        self, image: NormalisedImage, reference: Reference, described: Features, runtime: Runtime
    ) -> Features:
        inside = torch.from_numpy(reference.contains(described["points"].numpy()))
        count, random = self.rows // image.fraction, torch.Generator().manual_seed(0)
        # Strong negatives are the hard ones, so they are drawn more often.
        urge = described["features"][:, 0].float().clamp(0.3, 3).square() * ~inside
        chances = torch.where(
            inside, count / 4 / inside.sum(), 3 / 4 * count * urge / urge.sum()
        ).clamp(max=1)
        drawn = torch.rand(len(inside), generator=random) < chances
        # A voxel matters to Dice in inverse proportion to the load.
        load = max(len(reference.voxels) * image.spacing.prod(), 1000)
        worth = float(image.spacing.prod() * 2500 / load)
        weights = worth * torch.where(inside, 3.0, 1.0)[drawn] / chances[drawn]
        return {
            "rows": described["features"][drawn],
            "positive": inside[drawn],
            "weights": weights,
            "inside": inside,
        }

    def fit(self, training: Training) -> Checkpoint:
        state, out_of_fold = learn_hard(training, self.elm)
        scans = [(training.scans[row], scores.numpy()) for row, scores in out_of_fold.items()]
        outline = threshold = MARGIN
        if scans:
            by_voxel = [
                (scores, scan["inside"].numpy(), int(scan["voxels"])) for scan, scores in scans
            ]
            outline = best_dice_threshold(by_voxel, THRESHOLDS) - 0.1
            by_region = [_by_region(scan, scores, outline) for scan, scores in scans]
            threshold = best_dice_threshold(by_region, THRESHOLDS[outline <= THRESHOLDS])
        return Checkpoint(
            {**state, "outline": torch.tensor([outline]), "threshold": torch.tensor([threshold])}
        )

    def detect(self, state: State, described: Features, image: NormalisedImage) -> Detections:
        scores = margins(state, described["features"]).numpy()
        points = described["points"].long().numpy()
        return detect_regions(
            image.values.shape, points, scores, float(state["outline"]), float(state["threshold"])
        )


def _by_region(scan: Features, scores: Array, outline: float) -> tuple[Array, Array, int]:
    """For `best_dice_threshold`: each outlined voxel gets its region's best score."""
    shape, points = scan["shape"].tolist(), scan["points"].numpy()
    order, numbers, _ = connected_regions(shape, points, scores, outline)
    _, first, region = np.unique(numbers, return_index=True, return_inverse=True)
    return scores[order][first][region], scan["inside"].numpy()[order], int(scan["voxels"])


RECIPE = MsLesions
