"""Candidate voxels for lesions of any shape, and their features."""

import torch
from torch import Tensor

from noctule.features.lesions.image import TISSUE_THRESHOLD, NormalisedImage, at, circle

DEEP_MM = 4.0  # the normal value comes from deeper tissue than this, away from the surface
NORMAL_RANGE = 0.2  # voxels further than this from the median, such as lesions, are left out of it
SHADING_MM = 20  # the smoothing width: wider than most lesions, but narrow enough to follow shading
MEDIAN_WEIGHT = 0.02  # where little normal tissue is near, the estimate falls back to the median
CONTRAST_LIMITS = (-8, 12)  # so that extreme voxels do not dominate the smoothed features
MIN_DEPTH_MM = -2  # slightly outside the tissue, so that lesions on its surface are kept
STRONG_CONTRAST = 1.5  # nearby voxels above this contrast count as evidence of a lesion
VENTRICLE_DEPTH_MM = 18  # fluid deeper than this is taken to be in the ventricles


def contrast(image: NormalisedImage, sign: float) -> Tensor:
    """Return each voxel's difference from the normal tissue value, in tenths of that value.

    The normal value is estimated locally, which removes the coil's shading.
    """
    values, deep = image.values, (image.depth > DEEP_MM) & (image.values > TISSUE_THRESHOLD)
    median = float(values[deep].median()) if deep.any() else 1.0
    normal = (deep & ((values - median).abs() < NORMAL_RANGE)).float()
    local = image.smooth(values * normal, SHADING_MM, SHADING_MM) + MEDIAN_WEIGHT * median
    local /= image.smooth(normal, SHADING_MM, SHADING_MM) + MEDIAN_WEIGHT
    return (values / local - 1).mul_(10 * sign).clamp_(*CONTRAST_LIMITS)


def find_voxels(image: NormalisedImage, contrasts: Tensor, least: float, most: int) -> Tensor:
    """Return up to `most` voxels (n, 3) in the tissue whose contrast is at least `least`."""
    points = ((contrasts >= least) & (image.depth > MIN_DEPTH_MM)).nonzero()
    if len(points) > most:
        return points[at(contrasts, points).topk(most).indices.sort().values]
    return points


def voxel_features(image: NormalisedImage, contrasts: Tensor, points: Tensor) -> Tensor:
    """Return float16 features (points, width) of multi-scale contrast, shape and position."""
    columns: list[Tensor] = []

    def add(*values: Tensor) -> None:
        columns.extend(each.half() for each in values)

    # Widths and radii are in mm. The other numbers only clip features or bring them to a similar
    # scale. Stored models depend on all of them.
    own, depth = at(contrasts, points), at(image.depth, points)
    add(own.asinh(), 4 * at(image.values, points))
    add(depth.clamp(max=45) / 10, depth.clamp(max=10) / 4)
    bright, fluid = contrasts.clamp(min=-1.5), (image.values < TISSUE_THRESHOLD).float()
    strong = (contrasts - STRONG_CONTRAST).clamp_(0, 1)
    ventricles = fluid * (image.depth > VENTRICLE_DEPTH_MM)
    for width in (1.0, 2.0, 4.0, 8.0):
        smoothed = image.smooth(bright, width)
        level = at(smoothed, points)
        add(level.asinh(), (own - level).asinh())
        if width < 8:
            # Curvature along the flattest and the steepest direction tells blobs from cortex.
            ring = image.sample(smoothed, points, circle(1.5 * width, 8)) - level[:, None]
            curvatures = ring[:, :4] + ring[:, 4:]
            slope = (ring[:, :4] - ring[:, 4:]).norm(dim=1)
            add(curvatures.amin(1).asinh(), curvatures.amax(1).asinh(), slope.asinh())
            add(at(image.smooth(fluid, width, width), points).sqrt())
        if width == 1:
            steps = (image.slices_in(3), -image.slices_in(3))
            sides = torch.cat([image.sample(smoothed, points, circle(0, 1), n) for n in steps], 1)
            add(sides.amin(1).asinh(), sides.amax(1).asinh())
    for width in (2.0, 6.0):
        add(at(image.smooth(strong, width, width), points).sqrt())
    for width in (3.0, 8.0, 16.0):
        add(at(image.smooth(ventricles, width, width), points).pow(1 / 3))
    fine = image.smooth(contrasts, 0.8)
    for radius in (3.0, 6.0, 10.0):
        ring = image.sample(fine, points, circle(radius, 8))
        add(ring.amin(1).asinh(), ring.median(1).values.asinh(), ring.amax(1).asinh())
    brain = (image.depth[:, ::3, ::3] > 0).nonzero() * torch.tensor([1, 3, 3])
    middle = brain.float().mean(0) if len(brain) else torch.tensor(image.values.shape) / 2
    up, back, aside = ((points - middle) * torch.from_numpy(image.spacing / 40)).unbind(1)
    add(up, back, aside.abs())
    return torch.stack(columns, dim=1)
