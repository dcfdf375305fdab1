"""What a finder of spots learns from: its own candidates, and synthetic lesions."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.implants import implant_spots
from noctule.features.lesions.spots import find_spots
from noctule.foundation.types import Array
from noctule.validation.matching import Reference

ON_LESION_MM = 1.2  # a candidate this close is on the lesion, allowing for about one voxel
UNSURE_MM = 5.0  # a candidate this close to a lesion is not a clear negative, so it is ignored
IMPLANTS_AT_ONCE = 250  # more would crowd a brain, so they go into further copies of it


def label_spots(
    reference: Reference, points: Array, implants: int, lesion_weight: float, implant_weight: float
) -> dict[str, Tensor]:
    """Return `positive` and `weights` for these candidates, followed by this many implants."""
    on, near = reference.match(points, ON_LESION_MM), reference.match(points)
    positive = torch.zeros(len(points), dtype=torch.bool)
    for lesion in np.unique(near[near > 0]):  # each lesion gives its strongest candidate
        positive[np.argmax(on == lesion if lesion in on else near == lesion)] = True
    is_clear = torch.from_numpy(reference.match(points, UNSURE_MM) == 0)
    weights = torch.where(positive, lesion_weight, is_clear).float()
    return {
        "positive": pad(positive, (0, implants), value=True),
        "weights": pad(weights, (0, implants), value=implant_weight),
    }


def implanted_spots(
    image: NormalisedImage, implants: int, candidates: int, sign: float
) -> Iterator[tuple[NormalisedImage, Tensor]]:
    """Yield copies of the image with synthetic lesions, and the candidates that lie on those."""
    random = np.random.default_rng(0)
    for done in range(0, implants, IMPLANTS_AT_ONCE):
        count = min(IMPLANTS_AT_ONCE, implants - done) // image.count_divisor
        implanted, places = implant_spots(image, count, sign, random)
        # Only implants that the candidate stage finds resemble the lesions that will be scored.
        found = find_spots(implanted, candidates, sign)
        synthetic = Reference(places, np.ones(len(places), int), image.spacing)
        yield implanted, found[torch.from_numpy(synthetic.match(found.numpy(), ON_LESION_MM) > 0)]
