"""Gaussian smoothing as a matrix product, which is much faster than a filter for wide kernels."""

from functools import lru_cache

import numpy as np

from noctule.foundation.types import Array

MIN_SIGMA = 1e-3  # avoids division by zero
TRUNCATE = 4  # in sigmas; weights further out are negligible


@lru_cache(maxsize=64)
def gaussian_matrix(size: int, sigma: float) -> Array:
    """Return a smoothing matrix for `sigma` in samples. Rows sum to 1, so edges are not dimmed."""
    offsets = np.subtract.outer(np.arange(size), np.arange(size)) / max(sigma, MIN_SIGMA)
    weights = np.where(abs(offsets) < TRUNCATE, np.exp(-0.5 * offsets**2), 0)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
