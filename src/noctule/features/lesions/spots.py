"""Small round lesions: where they might be, what they look like, and how far they reach."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import pad

from noctule.features.lesions.image import NormalisedImage, at, circle
from noctule.foundation.types import Array

SCALES_MM = (0.5, 1.0, 2.0)
RADII_MM = (0.6, 1.2, 1.9, 2.7, 3.6, 4.7, 6.0)
ANGLES = 16
NEIGHBOUR_MM = 3.0
PATTERN = torch.cat([torch.zeros(1, 2), *(circle(radius, ANGLES) for radius in RADII_MM)])
# The cosine and sine of one turn and of two: a slope, and a line through the middle.
HARMONICS = torch.cat([circle(1, ANGLES), circle(1, ANGLES // 2).repeat(2, 1)], dim=1)


def find_spots(image: NormalisedImage, count: int, sign: float) -> Tensor:
    """The likeliest voxels, (n, 3): `count` of a volume, and fewer of a single slice.

    `sign` is -1 for dark spots. A spot must stand out from nearly all of a ring around it, which
    edges and vessels within the slice do not.
    """
    found, strengths, count = [], [], count // image.fraction
    for scale in SCALES_MM:
        fine = image.smooth(image.values, scale)
        response = (fine - image.smooth(image.values, 1.6 * scale)).mul_(sign)
        points = (_peaks(response) & (response > 0.004) & (image.depth > -3)).nonzero()
        ring = image.sample(fine, points, circle(3 * scale, 12))
        contrasts = (sign * (at(fine, points)[:, None] - ring)).sort(dim=1).values
        found.append(points)
        strengths.append(contrasts[:, 1] - 0.15 * (contrasts[:, -2] - contrasts[:, 1]))
    points, strength = torch.cat(found), torch.cat(strengths)
    order = strength.argsort(descending=True, stable=True)[: 3 * count]
    apart = image.spacing * (2 / image.spacing[0], 1, 1)  # neighbouring slices keep their own
    return points[order][strongest_apart(points[order].numpy() * apart, 1.5)][:count]


def _peaks(values: Tensor) -> Tensor:
    """Marks what no neighbour in its slice exceeds. `max_pool2d` is several times slower."""
    padded = pad(values, (1, 1, 1, 1), value=-torch.inf)
    rows = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    return values == rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])


def strongest_apart(places: Array, distance: float) -> Array:
    """Marks the places, given strongest first, that have no stronger one within `distance`."""
    kept = np.ones(len(places), bool)
    kept[KDTree(places).query_pairs(distance, output_type="ndarray")[:, 1]] = False
    return kept


def ring_features(image: NormalisedImage, points: Tensor, sign: float) -> Tensor:
    """Features that no flip or turn changes, from rings of up to 6 mm in three slices."""
    if not len(points):
        return ring_features(image, torch.zeros(1, 3), sign)[:0]
    steps = (0, -image.slices_in(NEIGHBOUR_MM), image.slices_in(NEIGHBOUR_MM))
    samples = torch.stack(
        [image.sample(image.values, points, PATTERN, step) for step in steps], dim=1
    )
    depth = at(image.depth, points)
    level = samples[:, 0, -4 * ANGLES :].median(dim=1).values
    relative = sign * (samples / level.clamp(min=0.2)[:, None, None] - 1)
    centre = relative[:, :, 0]
    rings = relative[:, :, 1:].unflatten(2, (len(RADII_MM), ANGLES))
    ordered, means = rings.sort(dim=3).values, rings.mean(3)
    waves = (rings[:, 0] @ HARMONICS).unflatten(2, (2, 2)).norm(dim=3) / ANGLES
    noise = (ordered[:, 0, 3:, -4] - ordered[:, 0, 3:, 3]).mean(1, keepdim=True) + 0.02
    peak = torch.maximum(centre[:, :1], means[:, 0, :1]).clamp(min=0.03)
    strongest = torch.cat([centre[:, 1:, None], ordered[:, 1:, :4, -1]], dim=2).cummax(2).values
    core = strongest - means[:, 1:, 4:].mean(2, keepdim=True)
    beside = torch.cat([core / peak[:, None], means[:, 1:, ::2], rings[:, 1:, 2::2].std(3)], dim=2)
    columns = [
        torch.stack([level, depth.clamp(max=25) / 10], dim=1),
        peak.log(),
        noise.log(),
        (peak / noise).log(),
        centre[:, :1] / peak,
        means[:, 0] / peak,
        ordered[:, 0, :, -1] / peak,
        ordered[:, 0, 1:, 0] / peak,
        (waves[:, 1:5] / peak[:, None]).flatten(1),
        (rings[:, 0, 1:].std(2) + 0.01).log(),
        beside.amax(1),
        beside.amin(1),
    ]
    # A single slice has no neighbours: it stood in for them above, and must not pass as a vessel.
    if len(image.values) == 1:
        columns[-2:] = [torch.zeros_like(each) for each in columns[-2:]]
    return torch.cat(columns, dim=1).asinh()
