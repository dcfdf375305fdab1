"""Our finder of small round lesions."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noctule.features.describer import Features
from noctule.foundation.bundle import Bundle, State
from noctule.lesions.findings import Findings, spot_findings
from noctule.lesions.frame import Frame
from noctule.lesions.implants import implant_spots
from noctule.lesions.learning import HardSettings, margins
from noctule.lesions.matching import Reference
from noctule.lesions.spots import find_spots, ring_features
from noctule.networks.runtime import Runtime
from noctule.recipes.masks.recipe import MaskRecipe, learn_hard, spot_threshold
from noctule.recipes.training import Training

ON_LESION_MM = 1.2
UNSURE_MM = 5.0  # a candidate this near a lesion is no clear negative


class Microbleeds(MaskRecipe):
    """See microbleeds.toml."""

    candidates: int = Field(ge=20)
    lesion_weight: float = Field(gt=0)
    implants: int = Field(ge=0)
    implant_weight: float = Field(ge=0)
    elm: HardSettings

    def summary(self) -> str:
        implants = ", with synthetic lesions added to training" if self.implants else ""
        return (
            f"Up to {self.candidates:,} {self.polarity} spots in each scan were described by ring "
            "profiles in three slices, and scored by an extreme learning machine of "
            f"{self.elm.hidden_nodes} nodes refitted on hard negatives{implants}. The "
            "threshold maximised F1 in inner folds of patients."
        )

    def describe(self, frame: Frame, runtime: Runtime, region: Tensor | None = None) -> Features:
        points = find_spots(frame, self.candidates, self.sign)
        return {"points": points, "features": ring_features(frame, points, self.sign)}

    def examples(
        self, frame: Frame, reference: Reference, described: Features, runtime: Runtime
    ) -> Features:
        points = described["points"].numpy()
        on, near = reference.match(points, ON_LESION_MM), reference.match(points)
        positive = torch.zeros(len(points), dtype=torch.bool)
        for lesion in np.unique(near[near > 0]):  # its strongest candidate stands for each lesion
            positive[np.argmax(on == lesion if lesion in on else near == lesion)] = True
        weights = torch.where(
            positive, self.lesion_weight, torch.from_numpy(reference.match(points, UNSURE_MM) == 0)
        )
        implanted, places = implant_spots(frame, self.implants // frame.fraction, self.sign)
        # Only implants that the candidate stage finds are like the lesions that will be scored.
        found = find_spots(implanted, self.candidates, self.sign)
        synthetic = Reference(places, np.ones(len(places), int), frame.spacing)
        found = found[torch.from_numpy(synthetic.match(found.numpy(), ON_LESION_MM) > 0)]
        return {
            "rows": torch.cat([described["features"], ring_features(implanted, found, self.sign)]),
            "positive": torch.cat([positive, torch.ones(len(found), dtype=torch.bool)]),
            "weights": torch.cat([weights, torch.full((len(found),), self.implant_weight)]),
        }

    def fit(self, training: Training) -> Bundle:
        state, held_out = learn_hard(training, self.elm)
        return Bundle({**state, "threshold": spot_threshold(training, held_out)})

    def detect(self, state: State, described: Features, frame: Frame) -> Findings:
        scores = margins(state, described["features"]).numpy()
        return spot_findings(
            frame, described["points"].numpy(), scores, float(state["threshold"]), self.sign
        )


RECIPE = Microbleeds
