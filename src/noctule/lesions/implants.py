"""Synthetic microbleeds in real tissue. They use no label, and multiply the few real ones."""

import numpy as np
import torch

from noctule.foundation.aliases import Array
from noctule.lesions.frame import Frame
from noctule.lesions.spots import strongest_apart

APART_MM = 9.0
REACH_MM = 6.0


def implant_spots(frame: Frame, count: int, sign: float) -> tuple[Frame, Array]:
    """A copy with up to `count` spots in its deep tissue, and their voxels (n, 3).

    A spot scales the tissue under it, so it keeps the scan's own noise and texture. It lies off
    the voxel's centre, is a little oval, may ring at its edge, and spills into nearby slices.
    """
    random, level = np.random.default_rng(0), frame.smooth(frame.values, 2.0)
    places = ((frame.depth > 3) & (level > 0.6) & (level < 1.15)).nonzero().numpy()
    places = places[random.integers(len(places), size=2 * count)] if len(places) else places
    places = places[strongest_apart(places * frame.spacing, APART_MM)][:count]
    values = frame.values.numpy().copy()
    for place in places:
        box, offsets = frame.around(place, REACH_MM)
        shift = random.uniform(-0.5, 0.5, 3) * frame.spacing
        z, y, x = (axis - step for axis, step in zip(offsets, shift, strict=True))
        radius = np.exp(random.uniform(np.log(0.75), np.log(2.2)))
        contrast = min(random.uniform(0.2, 0.55) + 0.2 * (radius - 0.75), 0.9)
        turned = (y + 1j * x) * np.exp(1j * random.uniform(0, np.pi))
        stretch = np.exp(random.normal(0, 0.12))
        distance = np.hypot(turned.real * stretch, turned.imag / stretch) / radius
        ringing = random.uniform(0, 0.12) * np.exp(-(((distance - 2) / 0.6) ** 2))
        spill = np.exp((shift[0] ** 2 - z**2) / (radius**2 + frame.spacing[0] ** 2 / 4))
        values[box] *= 1 + sign * contrast * spill * (np.exp(-(distance**2.5)) - ringing)
    return frame.with_values(torch.from_numpy(values)), places
