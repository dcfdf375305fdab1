"""The MS paper's descriptors of square grey images, with its equation numbers.

It uses pseudo-Zernike moments and SFTA (Costa et al. 2012), and compares them with GLCM, LBP and
HOG. The moments take any values, and the other descriptors take uint8.
"""

from functools import lru_cache

import numpy as np
from scipy.special import eval_jacobi
from skimage import feature

from noctule.foundation.types import Array
from noctule.scans.masks.lesions import borders


def pseudo_zernike(image: Array, highest: int) -> Array:
    """Return the rotation-invariant magnitudes of the inscribed disc's moments, as in `orders`."""
    half = (len(image) + 1) // 2
    inside, odd, bases = _bases(len(image), highest)
    # Every basis function is even or odd about each axis, so one quadrant of it is enough.
    lower = image[-half:].astype(np.float32)
    upper = image[half - 1 :: -1].astype(np.float32)
    halves = (lower + upper, lower - upper)
    folded = [h[:, -half:] + sign * h[:, half - 1 :: -1] for h in halves for sign in (1, -1)]
    even_cos, odd_cos, odd_sin, even_sin = (
        b @ f.ravel()[inside] for b, f in zip(bases, folded, strict=True)
    )
    magnitudes = np.empty(len(odd), np.float32)
    magnitudes[~odd] = np.hypot(even_cos, even_sin)
    magnitudes[odd] = np.hypot(odd_cos, odd_sin)
    return magnitudes


def relative_moments(image: Array, highest: int) -> Array:
    """Return the logarithm of the first moment, which is a mean, and the others divided by it."""
    first, *others = pseudo_zernike(image, highest)
    return np.asarray(np.r_[np.log(first + 0.01), np.divide(others, first + 0.001)])


def orders(highest: int) -> list[tuple[int, int]]:
    """List each (n, m) with 0 <= m <= n <= `highest`. Unlike Zernike's, n - m may be odd."""
    return [(n, m) for n in range(highest + 1) for m in range(n + 1)]


def radial_polynomial(n: int, m: int, radius: Array) -> Array:
    """Evaluate R_nm as a Jacobi polynomial, because the usual factorial sum fails by order 20."""
    return np.asarray(radius**m * eval_jacobi(n - m, 0, 2 * m + 1, 2 * radius - 1))


@lru_cache(maxsize=4)
def _bases(size: int, highest: int) -> tuple[Array, Array, list[Array]]:
    """Return a quadrant's pixels inside the disc, a mask of the odd m, and the four bases."""
    axis = ((2 * np.arange(size) + 1) / size - 1)[-((size + 1) // 2) :]
    points = (axis + 1j * axis[:, None]).ravel()
    inside = np.flatnonzero(abs(points) <= 1)
    share = np.where(abs(axis) < 1e-9, 0.5, 1)  # folding counts an odd image's middle line twice
    area = (2 / size) ** 2 * np.outer(share, share).ravel()[inside]
    radius, angle = abs(points[inside]), np.angle(points[inside])
    basis = np.array(
        [
            (n + 1) / np.pi * area * radial_polynomial(n, m, radius) * np.exp(1j * m * angle)
            for n, m in orders(highest)
        ]
    )
    odd = np.array([m % 2 == 1 for _, m in orders(highest)])
    parts = (basis[~odd].real, basis[odd].real, basis[odd].imag, basis[~odd].imag)
    return inside, odd, [part.astype(np.float32) for part in parts]


def sfta(image: Array, thresholds: int = 8) -> Array:
    """Return the area, mean grey level and border dimension of two masks for each threshold."""
    histogram = np.bincount(image.ravel(), minlength=256)
    lows = np.array(otsu_thresholds(histogram, thresholds), np.uint8)
    above = image > lows[:, None, None]
    masks = np.concatenate([above[:-1] & ~above[1:], above[-1:], above])
    areas = np.count_nonzero(masks, axis=(1, 2))
    greys = (masks * image).sum(axis=(1, 2), dtype=np.uint32) / np.maximum(areas, 1) / 255
    dimensions = box_dimension(borders(masks))  # Eq. 9
    return np.stack([areas / image.size, greys, dimensions], axis=1).ravel()


def log_sfta(image: Array, thresholds: int) -> Array:
    """Return `sfta` with the logarithms of its areas, since those vary a hundredfold."""
    values = sfta(image, thresholds)
    values[::3] = np.log(values[::3] + 1e-4)
    return values


def otsu_thresholds(histogram: Array, count: int) -> list[int]:
    """Return `count` thresholds, splitting the grey range and then each part by Otsu's method."""
    parts = [(0, len(histogram))]
    found: list[int] = []
    for start, end in parts:
        if len(found) == count:
            break
        weights = histogram[start:end].cumsum()
        sums = (histogram * np.arange(len(histogram)))[start:end].cumsum()
        between = (sums[-1] * weights.astype(float) - sums * float(weights[-1])) ** 2
        cut = start + int((between / np.maximum(weights * (weights[-1] - weights), 1)).argmax())
        found.append(cut)
        parts += [(start, cut + 1), (min(cut + 1, end - 1), end)]
    return sorted(found)


def box_dimension(masks: Array) -> Array:
    """Return the box-counting dimension of each mask in (n, size, size), or 0 if it is empty."""
    extra = 2 ** (masks.shape[1] - 1).bit_length() - masks.shape[1]
    boxes = np.pad(masks, [(0, 0), (0, extra), (0, extra)])
    counts = [np.count_nonzero(boxes, axis=(1, 2))]
    while boxes.shape[1] > 1:
        boxes = boxes[:, ::2] | boxes[:, 1::2]
        boxes = boxes[:, :, ::2] | boxes[:, :, 1::2]
        counts.append(np.count_nonzero(boxes, axis=(1, 2)))
    return np.asarray(-np.polyfit(np.arange(len(counts)), np.log2(np.maximum(counts, 1)), 1)[0])


def glcm(image: Array) -> Array:
    """Return five properties of the grey-level co-occurrence matrix, at three distances."""
    matrix = feature.graycomatrix(image // 8, [1, 2, 4], np.arange(4) * np.pi / 4, 32, True, True)
    names = ("contrast", "dissimilarity", "homogeneity", "energy", "correlation")
    return np.concatenate([feature.graycoprops(matrix, name).mean(axis=1) for name in names])


def lbp(image: Array) -> Array:
    """Return histograms of uniform local binary patterns at two radii."""
    codes = (feature.local_binary_pattern(image, 8 * r, r, "uniform").astype(int) for r in (1, 2))
    return np.concatenate([np.bincount(each.ravel(), minlength=18) / image.size for each in codes])


def hog(image: Array) -> Array:
    """Return histograms of oriented gradients in a 4 x 4 grid of cells."""
    return np.asarray(feature.hog(image, 9, (len(image) // 4,) * 2, (2, 2)))
