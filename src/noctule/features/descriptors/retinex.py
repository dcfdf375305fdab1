"""Multi-scale Retinex: each pixel's brightness relative to its surroundings."""

from collections.abc import Sequence

import numpy as np

from noctule.foundation.aliases import Array
from noctule.scans.smoothing import gaussian_matrix

FLOOR = 0.05  # guards log 0, and keeps background noise from being magnified


def multiscale_retinex(image: Array, radii: Sequence[float]) -> Array:
    """The mean of Eqs. 1 to 3 over `radii`, in pixels: log(image) - log(surround)."""
    lifted = image.astype(np.float32) + FLOOR
    blurs = (gaussian_matrix(len(image), radius / 2**0.5) for radius in radii)
    return np.asarray(
        np.log(lifted) - sum(np.log(blur @ lifted @ blur.T) for blur in blurs) / len(radii)
    )
