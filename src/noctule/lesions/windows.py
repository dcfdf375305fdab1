"""The microbleed paper's sliding windows."""

import numpy as np
import torch
from torch import Tensor

from noctule.lesions.frame import Frame
from noctule.lesions.matching import Reference

BRIGHTEST = 2.0  # of the tissue's level, shown as white


def cut_windows(frame: Frame, points: Tensor, side: int, pixel_mm: float, size: int) -> Tensor:
    """(points, 1, size, size) in [0, 1]: `side` pixels of `pixel_mm` around each voxel, resized."""
    axis = (torch.arange(side) - (side - 1) / 2) * pixel_mm
    windows = frame.sample(frame.values, points, torch.cartesian_prod(axis, axis)).view(
        -1, 1, side, side
    )
    return torch.nn.functional.interpolate(
        (windows / BRIGHTEST).clamp(max=1), size, mode="bilinear"
    )


def balanced_centres(frame: Frame, reference: Reference, most: int) -> tuple[Tensor, Tensor]:
    """Up to `most` lesion voxels and as many others of the brain, with a mark on the first."""
    random = np.random.default_rng(0)
    positives = random.permutation(reference.voxels)[:most]
    brain = ((frame.depth >= 0) & (frame.values > 0.1)).nonzero().numpy()
    drawn = brain[random.integers(len(brain), size=4 * len(positives))] if len(brain) else brain
    negatives = drawn[~reference.contains(drawn)][: len(positives)]
    points = torch.from_numpy(np.concatenate([positives, negatives]))
    return points, torch.arange(len(points)) < len(positives)
