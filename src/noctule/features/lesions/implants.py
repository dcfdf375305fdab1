"""Synthetic microbleeds in a scan's own tissue. They use no label, and add to the few real ones."""

import numpy as np
import torch

from noctule.features.lesions.image import NormalisedImage
from noctule.features.lesions.spots import suppress_neighbours
from noctule.foundation.types import Array

APART_MM = 10.0  # so that one does not disturb the rings around another
REACH_MM = 6.0  # beyond this, a spot has faded to nothing
MIN_DEPTH_MM = 2  # the brain's surface is too uneven to hold one
TISSUE_LEVELS = (0.55, 1.15)  # fluid and bright artefacts lie outside this range
SMALL_RADII_MM, LARGE_RADII_MM, LARGE_SHARE = (0.35, 1.6), (1.6, 3.5), 0.06
CONTRASTS = (0.22, 0.72)  # of the smallest spot, as a share of the tissue's brightness
CONTRAST_PER_MM = 0.2  # larger spots are darker, since less healthy tissue shares their voxels
MAX_CONTRASTS = (0.85, 1.0)
OVALNESS = 0.12  # the standard deviation of the log of the stretch
BLOOMING = 1.2  # a microbleed reaches this much further across the slices than within them
RESOLUTIONS_MM = (0.45, 1.1)  # a scan's pixels are often finer than what was acquired
MAX_BLUR = 1.3  # along each axis
RINGS = (2, 5)  # how far the ringing reaches, in units of the resolution
FINE_MM = np.linspace(-REACH_MM, REACH_MM, 35)  # the grid on which a spot is drawn
SUB_SLICES = np.array([-1, 0, 1]) / 3  # a slice averages these depths, in its own thicknesses


def implant_spots(
    image: NormalisedImage, count: int, sign: float, random: np.random.Generator
) -> tuple[NormalisedImage, Array]:
    """Return a copy with up to `count` spots in deep tissue, and their voxels (n, 3).

    A spot scales the tissue under it, so it keeps the scan's own noise and texture.
    """
    level = image.smooth(image.values, 1.5)
    is_tissue = (level > TISSUE_LEVELS[0]) & (level < TISSUE_LEVELS[1])
    places = ((image.depth > MIN_DEPTH_MM) & is_tissue).nonzero().numpy()
    places = places[random.integers(len(places), size=2 * count)] if len(places) else places
    places = places[suppress_neighbours(places * image.spacing, APART_MM)][:count]
    values = image.values.numpy().copy()
    for place in places:
        box, offsets = image.around(place, REACH_MM)
        values[box] *= 1 + sign * _spot(offsets, image.spacing, random)
    return image.with_values(torch.from_numpy(values)), places


def _spot(offsets: list[Array], spacing: Array, random: np.random.Generator) -> Array:
    """Return a random spot's contrast at these offsets in mm, as an MR scanner would show it.

    It is a small ovoid off the voxel's centre. The scanner blurs it with a sinc, which leaves the
    sharp centre and the bright rim that real microbleeds have.
    """
    radii = LARGE_RADII_MM if random.random() < LARGE_SHARE else SMALL_RADII_MM
    radius = np.exp(random.uniform(np.log(radii[0]), np.log(radii[1])))
    contrast = random.uniform(*CONTRASTS) + CONTRAST_PER_MM * (radius - SMALL_RADII_MM[0])
    shifts = random.uniform(-0.5, 0.5, 3) * spacing
    z, y, x = (axis.ravel() - shift for axis, shift in zip(offsets, shifts, strict=True))
    depths = (z + SUB_SLICES[:, None] * spacing[0]) / np.hypot(BLOOMING * radius, spacing[0] / 5)
    turned = (FINE_MM[:, None] + 1j * FINE_MM) * np.exp(1j * random.uniform(0, np.pi)) / radius
    stretch = np.exp(random.normal(0, OVALNESS))
    squares = (turned.real * stretch) ** 2 + (turned.imag / stretch) ** 2
    ovoid = np.exp(-((squares + depths[..., None, None] ** 2) ** 2)).mean(0)
    resolution, rings = max(spacing[1], random.uniform(*RESOLUTIONS_MM)), random.uniform(*RINGS)

    def blur(pixels: Array) -> Array:
        distances = (pixels[:, None] - FINE_MM) / (resolution * random.uniform(1, MAX_BLUR))
        return np.asarray(np.sinc(distances) * np.exp(-((distances / rings) ** 2)))

    shown = blur(y) @ ovoid @ blur(x).T
    return np.asarray(shown * min(contrast, random.uniform(*MAX_CONTRASTS)) / shown.max())
