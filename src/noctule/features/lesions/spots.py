"""Candidates for small round lesions, and their features."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn.functional import pad

from noctule.features.lesions.image import NormalisedImage, at, circle
from noctule.foundation.types import Array

SCALES_MM = (0.5, 1.0, 2.0)  # spots are peaks of a difference of Gaussians at these widths
SURROUND_RATIO = 1.6  # the usual ratio of the two widths, which approximates a Laplacian
MIN_RESPONSE = 0.004  # weaker peaks are dropped as noise before their rings are sampled
MIN_DEPTH_MM = -3  # slightly outside the tissue, so that spots on its surface are kept
UNEVEN_PENALTY = 0.15  # lowers the rank of a spot whose ring varies, as it does beside an edge
MIN_DISTANCE_MM = 1.5  # closer peaks in a slice are the same spot, found at several scales

RADII_MM = (0.6, 1.2, 1.9, 2.7, 3.6, 4.7, 6.0)
ANGLES = 16
NEIGHBOUR_MM = 3.0  # slices this far away show whether a spot continues, as a vessel does
RING_OFFSETS = torch.cat([torch.zeros(1, 2), *(circle(radius, ANGLES) for radius in RADII_MM)])
# The first harmonic of a ring responds to a slope, and the second to a line through its centre.
HARMONICS = torch.cat([circle(1, ANGLES), circle(1, ANGLES // 2).repeat(2, 1)], dim=1)


def find_spots(image: NormalisedImage, count: int, sign: float) -> Tensor:
    """Return the most spot-like voxels (n, 3): up to `count` in a volume, fewer in one slice.

    `sign` is -1 for dark spots. A spot must stand out from nearly all of a ring around it, which
    edges and vessels within the slice do not.
    """
    found, strengths, count = [], [], count // image.count_divisor
    for scale in SCALES_MM:
        fine = image.smooth(image.values, scale)
        response = (fine - image.smooth(image.values, SURROUND_RATIO * scale)).mul_(sign)
        is_peak = _local_maxima(response) & (response > MIN_RESPONSE)
        points = (is_peak & (image.depth > MIN_DEPTH_MM)).nonzero()
        ring = image.sample(fine, points, circle(3 * scale, 12))
        contrasts = (sign * (at(fine, points)[:, None] - ring)).sort(dim=1).values
        found.append(points)
        strengths.append(contrasts[:, 1] - UNEVEN_PENALTY * (contrasts[:, -2] - contrasts[:, 1]))
    points, strength = torch.cat(found), torch.cat(strengths)
    order = strength.argsort(descending=True, stable=True)[: len(SCALES_MM) * count]
    # Treat slices as 2 mm apart, so that a spot never suppresses one in another slice.
    spacing = image.spacing * (2 / image.spacing[0], 1, 1)
    return points[order][suppress_neighbours(points[order].numpy() * spacing, MIN_DISTANCE_MM)][
        :count
    ]


def suppress_neighbours(places: Array, distance: float) -> Array:
    """Mark the places, sorted strongest first, that have no stronger one within `distance`."""
    kept = np.ones(len(places), bool)
    kept[KDTree(places).query_pairs(distance, output_type="ndarray")[:, 1]] = False
    return kept


def describe_spots(image: NormalisedImage, points: Tensor, sign: float) -> tuple[Tensor, Tensor]:
    """Sample rings of up to 6 mm around each spot, in its own slice and the two beside it.

    This returns features that flips and rotation leave unchanged, and the rings themselves as
    contrasts (n, slices, radii, angles). The first radius is 0.
    """
    if not len(points):
        features, rings = describe_spots(image, torch.zeros(1, 3), sign)
        return features[:0], rings[:0]
    steps = (0, -image.slices_in(NEIGHBOUR_MM), image.slices_in(NEIGHBOUR_MM))
    samples = torch.stack([image.sample(image.values, points, RING_OFFSETS, n) for n in steps], 1)
    depth = at(image.depth, points)
    # The small floors below keep ratios and logarithms finite in flat or dark regions.
    level = samples[:, 0, -4 * ANGLES :].median(dim=1).values
    relative = sign * (samples / level.clamp(min=0.2)[:, None, None] - 1)
    centre = relative[:, :, 0]
    rings = relative[:, :, 1:].unflatten(2, (len(RADII_MM), ANGLES))
    ordered, means = rings.sort(dim=3).values, rings.mean(3)
    harmonics = (rings[:, 0] @ HARMONICS).unflatten(2, (2, 2)).norm(dim=3) / ANGLES
    noise = (ordered[:, 0, 3:, -4] - ordered[:, 0, 3:, 3]).mean(1, keepdim=True) + 0.02
    peak = torch.maximum(centre[:, :1], means[:, 0, :1]).clamp(min=0.03)
    strongest = torch.cat([centre[:, 1:, None], ordered[:, 1:, :4, -1]], dim=2).cummax(2).values
    core = strongest - means[:, 1:, 4:].mean(2, keepdim=True)
    neighbours = torch.cat(
        [core / peak[:, None], means[:, 1:, ::2], rings[:, 1:, 2::2].std(3)], dim=2
    )
    columns = [
        torch.stack([level, depth.clamp(max=25) / 10], dim=1),
        peak.log(),
        noise.log(),
        (peak / noise).log(),
        centre[:, :1] / peak,
        means[:, 0] / peak,
        ordered[:, 0, :, -1] / peak,
        ordered[:, 0, 1:, 0] / peak,
        (harmonics[:, 1:5] / peak[:, None]).flatten(1),
        (rings[:, 0, 1:].std(2) + 0.01).log(),
        neighbours.amax(1),
        neighbours.amin(1),
    ]
    rings = torch.cat([centre[:, :, None, None].expand(-1, -1, 1, ANGLES), rings], dim=2)
    # A single slice was sampled as its own neighbours, which would make a spot look like a vessel.
    if len(image.values) == 1:
        columns[-2:] = [torch.zeros_like(each) for each in columns[-2:]]
        rings[:, 1:] = 0
    return torch.cat(columns, dim=1).asinh(), rings.half()


def _local_maxima(values: Tensor) -> Tensor:
    """Mark the local maxima within each slice. `max_pool2d` is several times slower."""
    padded = pad(values, (1, 1, 1, 1), value=-torch.inf)
    rows = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    return values == rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])
