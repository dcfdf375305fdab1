"""Gaussian smoothing as a matrix product: for wide kernels, far faster than a filter."""

from functools import lru_cache

import numpy as np

from noctule.foundation.types import Array


@lru_cache(maxsize=64)
def gaussian_matrix(size: int, sigma: float) -> Array:
    """(size, size). Each row sums to one, so edges keep their brightness. `sigma` is in samples."""
    offsets = np.subtract.outer(np.arange(size), np.arange(size)) / max(sigma, 1e-3)
    weights = np.where(abs(offsets) < 4, np.exp(-0.5 * offsets**2), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
