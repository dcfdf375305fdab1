"""Our finder of small round lesions."""

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from noctule.elm.hard_negatives import HardNegativeSettings, margins
from noctule.features.extraction import Features
from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import find_spots, ring_features, suppress_neighbours
from noctule.foundation.checkpoint import Checkpoint, State
from noctule.foundation.types import Array
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training
from noctule.recipes.finders.candidates import CandidateRecipe, fit_hard_negatives, spot_threshold
from noctule.recipes.finders.detections import Detections, detect_spots
from noctule.validation.matching import Reference

ON_LESION_MM = 1.2  # a candidate this close is on the lesion, allowing for about one voxel
UNSURE_MM = 5.0  # a candidate this close to a lesion is not a clear negative, so it is ignored

# Synthetic lesions.
APART_MM = 9.0  # so that one does not disturb the rings around another
REACH_MM = 6.0  # beyond this, a spot has faded to nothing
MIN_DEPTH_MM = 3  # the brain's surface is too uneven to hold one
TISSUE_LEVELS = (0.6, 1.15)  # fluid and bright artefacts lie outside this range
RADII_MM = (0.75, 2.2)  # small microbleeds, which are the hard ones
CONTRASTS = (0.2, 0.55)  # of the smallest spot, as a share of the tissue's brightness
CONTRAST_PER_MM = 0.2  # larger spots are darker, since less healthy tissue shares their voxels
MAX_CONTRAST = 0.9
OVALNESS = 0.12  # the standard deviation of the log of the stretch
MAX_RINGING = 0.12  # the bright rim that MR reconstruction leaves at a sharp edge


class Microbleeds(CandidateRecipe):
    candidates: int = Field(ge=20)
    lesion_weight: float = Field(gt=0)
    implants: int = Field(ge=0)
    implant_weight: float = Field(ge=0)
    elm: HardNegativeSettings

    def summary(self) -> str:
        implants = ", with synthetic lesions added to training" if self.implants else ""
        return (
            f"Up to {self.candidates:,} {self.polarity} spots in each scan were described by ring "
            "profiles in three slices, and scored by an extreme learning machine of "
            f"{self.elm.hidden_nodes} nodes refitted on hard negatives{implants}. The "
            "threshold maximised F1 in inner folds of patients."
        )

    def extract(
        self, image: NormalisedImage, runtime: Runtime, region: Tensor | None = None
    ) -> Features:
        points = find_spots(image, self.candidates, self.sign)
        return {"points": points, "features": ring_features(image, points, self.sign)}

    def examples(
        self, image: NormalisedImage, reference: Reference, candidates: Features, runtime: Runtime
    ) -> Features:
        points = candidates["points"].numpy()
        on, near = reference.match(points, ON_LESION_MM), reference.match(points)
        positive = torch.zeros(len(points), dtype=torch.bool)
        for lesion in np.unique(near[near > 0]):  # each lesion gives its strongest candidate
            positive[np.argmax(on == lesion if lesion in on else near == lesion)] = True
        weights = torch.where(
            positive, self.lesion_weight, torch.from_numpy(reference.match(points, UNSURE_MM) == 0)
        )
        implanted, places = implant_spots(image, self.implants // image.count_divisor, self.sign)
        # Only implants that the candidate stage finds resemble the lesions that will be scored.
        found = find_spots(implanted, self.candidates, self.sign)
        synthetic = Reference(places, np.ones(len(places), int), image.spacing)
        found = found[torch.from_numpy(synthetic.match(found.numpy(), ON_LESION_MM) > 0)]
        return {
            "rows": torch.cat([candidates["features"], ring_features(implanted, found, self.sign)]),
            "positive": torch.cat([positive, torch.ones(len(found), dtype=torch.bool)]),
            "weights": torch.cat([weights, torch.full((len(found),), self.implant_weight)]),
        }

    def fit(self, training: Training) -> Checkpoint:
        state, out_of_fold = fit_hard_negatives(training, self.elm)
        return Checkpoint({**state, "threshold": spot_threshold(training, out_of_fold)})

    def detect(
        self, state: State, features: Features, image: NormalisedImage, runtime: Runtime
    ) -> Detections:
        scores = margins(state, features["features"]).numpy()
        return detect_spots(
            image, features["points"].numpy(), scores, float(state["threshold"]), self.sign
        )


def implant_spots(image: NormalisedImage, count: int, sign: float) -> tuple[NormalisedImage, Array]:
    """Return a copy with up to `count` synthetic spots in deep tissue, and their voxels (n, 3).

    They use no label, and add to the few real lesions. A spot scales the tissue under it, so it
    keeps the scan's own noise and texture. It lies off the voxel's centre, is slightly oval, may
    ring at its edge, and spills into nearby slices.
    """
    random, level = np.random.default_rng(0), image.smooth(image.values, 2.0)
    is_tissue = (level > TISSUE_LEVELS[0]) & (level < TISSUE_LEVELS[1])
    places = ((image.depth > MIN_DEPTH_MM) & is_tissue).nonzero().numpy()
    places = places[random.integers(len(places), size=2 * count)] if len(places) else places
    places = places[suppress_neighbours(places * image.spacing, APART_MM)][:count]
    values = image.values.numpy().copy()
    for place in places:
        box, offsets = image.around(place, REACH_MM)
        shift = random.uniform(-0.5, 0.5, 3) * image.spacing
        z, y, x = (axis - step for axis, step in zip(offsets, shift, strict=True))
        radius = np.exp(random.uniform(*map(np.log, RADII_MM)))
        contrast = random.uniform(*CONTRASTS) + CONTRAST_PER_MM * (radius - RADII_MM[0])
        contrast = min(contrast, MAX_CONTRAST)
        turned = (y + 1j * x) * np.exp(1j * random.uniform(0, np.pi))
        stretch = np.exp(random.normal(0, OVALNESS))
        distance = np.hypot(turned.real * stretch, turned.imag / stretch) / radius
        ringing = random.uniform(0, MAX_RINGING) * np.exp(-(((distance - 2) / 0.6) ** 2))
        spill = np.exp((shift[0] ** 2 - z**2) / (radius**2 + image.spacing[0] ** 2 / 4))
        values[box] *= 1 + sign * contrast * spill * (np.exp(-(distance**2.5)) - ringing)
    return image.with_values(torch.from_numpy(values)), places


RECIPE = Microbleeds
