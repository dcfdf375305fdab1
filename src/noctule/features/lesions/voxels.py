"""Lesions of any shape, voxel by voxel: the candidates, and what surrounds each."""

import torch
from torch import Tensor

from noctule.features.lesions.image import NormalisedImage, at, circle

DEEP_MM = 4.0


def contrast(image: NormalisedImage, sign: float) -> Tensor:
    """How far each voxel lies from its tissue's usual value, in tenths of that value.

    The usual value is local, which takes out the coil's shading.
    """
    values, deep = image.values, (image.depth > DEEP_MM) & (image.values > 0.6)
    usual = float(values[deep].median()) if deep.any() else 1.0
    ordinary = (deep & ((values - usual).abs() < 0.2)).float()
    local = (image.smooth(values * ordinary, 20, 20) + 0.02 * usual) / (
        image.smooth(ordinary, 20, 20) + 0.02
    )
    return (values / local - 1).mul_(10 * sign).clamp_(-8, 12)


def find_voxels(image: NormalisedImage, contrasts: Tensor, least: float, most: int) -> Tensor:
    """(n, 3): up to `most` voxels in the tissue whose contrast is at least `least`."""
    points = ((contrasts >= least) & (image.depth > -2)).nonzero()
    if len(points) > most:
        return points[at(contrasts, points).topk(most).indices.sort().values]
    return points


def voxel_features(image: NormalisedImage, contrasts: Tensor, points: Tensor) -> Tensor:
    """(points, width) in float16: brightness and shape at several scales, and place."""
    columns: list[Tensor] = []

    def add(*values: Tensor) -> None:
        columns.extend(each.half() for each in values)

    own, depth = at(contrasts, points), at(image.depth, points)
    add(
        own.asinh(), 4 * at(image.values, points), depth.clamp(max=45) / 10, depth.clamp(max=10) / 4
    )
    bright, fluid = contrasts.clamp(min=-1.5), (image.values < 0.6).float()
    strong = (contrasts - 1.5).clamp_(0, 1)
    inner_fluid = fluid * (image.depth > 18)
    for width in (1.0, 2.0, 4.0, 8.0):
        smoothed = image.smooth(bright, width)
        level = at(smoothed, points)
        add(level.asinh(), (own - level).asinh())
        if width < 8:
            # Curvature along the flattest and the steepest direction tells blobs from cortex.
            ring = image.sample(smoothed, points, circle(1.5 * width, 8)) - level[:, None]
            bends = ring[:, :4] + ring[:, 4:]
            add(
                bends.amin(1).asinh(),
                bends.amax(1).asinh(),
                (ring[:, :4] - ring[:, 4:]).norm(dim=1).asinh(),
            )
            add(at(image.smooth(fluid, width, width), points).sqrt())
        if width == 1:
            steps = (image.slices_in(3), -image.slices_in(3))
            sides = torch.cat([image.sample(smoothed, points, circle(0, 1), n) for n in steps], 1)
            add(sides.amin(1).asinh(), sides.amax(1).asinh())
    for width in (2.0, 6.0):
        add(at(image.smooth(strong, width, width), points).sqrt())
    for width in (3.0, 8.0, 16.0):
        add(at(image.smooth(inner_fluid, width, width), points).pow(1 / 3))
    fine = image.smooth(contrasts, 0.8)
    for radius in (3.0, 6.0, 10.0):
        ring = image.sample(fine, points, circle(radius, 8))
        add(ring.amin(1).asinh(), ring.median(1).values.asinh(), ring.amax(1).asinh())
    brain = (image.depth[:, ::3, ::3] > 0).nonzero() * torch.tensor([1, 3, 3])
    middle = brain.float().mean(0) if len(brain) else torch.tensor(image.values.shape) / 2
    up, back, aside = ((points - middle) * torch.from_numpy(image.spacing / 40)).unbind(1)
    add(up, back, aside.abs())
    return torch.stack(columns, dim=1)
