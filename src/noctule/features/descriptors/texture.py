"""The descriptors that the MS paper compares its own with, from scikit-image. Images are uint8."""

import numpy as np
from skimage import feature

from noctule.foundation.aliases import Array


def glcm(image: Array) -> Array:
    """Five properties of the grey-level co-occurrence matrix, at three distances."""
    matrix = feature.graycomatrix(image // 8, [1, 2, 4], np.arange(4) * np.pi / 4, 32, True, True)
    names = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")
    return np.concatenate([feature.graycoprops(matrix, name).mean(axis=1) for name in names])


def lbp(image: Array) -> Array:
    """Histograms of uniform local binary patterns at two radii."""
    codes = (feature.local_binary_pattern(image, 8 * r, r, "uniform").astype(int) for r in (1, 2))
    return np.concatenate([np.bincount(each.ravel(), minlength=18) / image.size for each in codes])


def hog(image: Array) -> Array:
    """Histograms of oriented gradients in a 4 x 4 grid of cells."""
    return np.asarray(feature.hog(image, 9, (len(image) // 4,) * 2, (2, 2)))
