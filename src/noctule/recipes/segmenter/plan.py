"""Planning the scale and the patches from one fold's training masks, as nnU-Net does."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
import torch

from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.recipes.base import Sample
from noctule.scans.masks.lesions import is_one_object

LESION_PIXELS = 10  # across a small lesion; more would only slow the network down
SIDE_PIXELS = 64  # a scan keeps at least this many, however large its object is
SIDE_PIXELS_WITH_CLASSES = 80  # since classes are parts of the object
PICTURE_PIXELS = 96  # replaces both for 2D images, so that each token of the context has a place
LESION_PATCH = 48  # pixels a side; a large object gets `SIDE_PIXELS` or `PICTURE_PIXELS`
LARGE_PIXELS = 16  # across an object that needs the larger patch
MANY_MASKS = 30  # fewer cannot show all the forms of an object, or that a second never occurs
STEPS = (2000, 700)  # for lesions, and for large objects, which gain nothing from more
FEW_MASKS_OUTLINE = -1.0  # log-odds; a network is unsure of the forms that it has not seen
FEW_MASKS_CONTEXT = 0.5  # the share of the patches that get the context
MIN_CT_WIDTH = 200.0  # in Hounsfield units; a narrower window would only magnify noise
SOFT_TISSUE = (40.0, 400.0)  # the window for a CT, if training had none


@dataclass(frozen=True)
class Plan:
    """What a network is built for.

    Attributes:
        pixel: the size of the working grid's pixels, in the unit of the features' `spacing`.
        patch: the side of a training patch, in those pixels.
        sees_whole: whether a patch covers about a whole image.
        has_volumes: whether the network also gets the neighbouring slices.
        one_object: whether the masks each hold one object, so that only the best one is kept.
        classes: how many there are, without the background.
        channels: for each sequence, 1 for grey or 3 for colour.
        ct_windows: for each sequence, the Hounsfield level that becomes 1, and how far below it
            0 lies.
        few_masks: whether fewer than `MANY_MASKS` masks mark anything.
    """

    pixel: float
    patch: int
    sees_whole: bool
    has_volumes: bool
    one_object: bool
    classes: int
    channels: Sequence[int]
    ct_windows: Sequence[Sequence[float]]
    few_masks: bool = False

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> Self:
        """Plan for these training scans, of which some must have a lesion."""
        spacings = np.array([sample.features["spacing"][1:].numpy() for sample in samples])
        shapes = np.array([sample.features["box"][1].numpy() for sample in samples])
        side = np.median(np.sqrt((shapes[:, 1:] * spacings).prod(1)))
        spans = np.concatenate([sample.targets["spans"].numpy() for sample in samples])
        # A lesion counts by its span, so that stray voxels do not set the scale.
        small, usual = np.quantile(spans, [0.25, 0.5], weights=spans, method="inverted_cdf")
        classes = int(samples[0].targets["classes"])
        has_volumes = bool(shapes[:, 0].max() > 1)
        whole = SIDE_PIXELS if has_volumes else PICTURE_PIXELS
        coarsest = side / (whole if classes == 1 else max(whole, SIDE_PIXELS_WITH_CLASSES))
        pixel = max(np.median(spacings), min(small / LESION_PIXELS, coarsest))
        patch = whole if usual / pixel >= LARGE_PIXELS else LESION_PATCH
        channels = np.max([sample.features["channels"].numpy() for sample in samples], axis=0)
        sizes = [sample.targets["sizes"].tolist() for sample in samples]
        levels = np.array([sample.targets["ct_levels"].numpy() for sample in samples])
        few_masks = sum(map(bool, sizes)) < MANY_MASKS
        return cls(
            pixel=float(pixel),
            patch=patch,
            sees_whole=bool(side / pixel <= patch + 1),
            has_volumes=has_volumes,
            one_object=not few_masks and is_one_object(sizes),
            few_masks=few_masks,
            classes=classes,
            channels=channels.clip(min=1).tolist(),
            ct_windows=[_ct_window(each) for each in levels.swapaxes(0, 1)],
        )

    @property
    def is_large(self) -> bool:
        """Whether the masks mark large objects rather than small lesions."""
        return self.patch > LESION_PATCH

    @property
    def steps(self) -> int:
        return STEPS[self.is_large]

    @property
    def outline(self) -> float:
        return FEW_MASKS_OUTLINE if self.is_large and self.few_masks else 0.0

    @property
    def context_share(self) -> float:
        """The share of the training patches that get the context, and its weight afterwards.

        A network would otherwise know a few large tumours by their context, and miss new ones.
        """
        return FEW_MASKS_CONTEXT if self.is_large and self.few_masks and self.has_volumes else 1.0

    @classmethod
    def from_state(cls, state: State) -> Self:
        values: Row = {name: tensor.tolist() for name, tensor in state.items()}
        return cls(**values)

    def state(self) -> State:
        return {name: torch.from_numpy(np.array(value)) for name, value in asdict(self).items()}


def _ct_window(levels: Array) -> Sequence[float]:
    """Choose a window from the scans' (low, middle, high) values in their masks, or NaN."""
    known = levels[np.isfinite(levels[:, 0])]
    if not len(known):
        return SOFT_TISSUE
    low, middle, high = np.median(known, axis=0).tolist()
    return middle, max(2 * (high - low), MIN_CT_WIDTH)
