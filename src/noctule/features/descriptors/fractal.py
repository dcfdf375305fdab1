"""Segmentation-based fractal texture analysis (Costa et al. 2012)."""

import numpy as np

from noctule.foundation.aliases import Array
from noctule.scans.masks.lesions import borders


def sfta(image: Array, thresholds: int = 8) -> Array:
    """Area, mean grey and border dimension of two masks for each threshold of a uint8 image."""
    histogram = np.bincount(image.ravel(), minlength=256)
    lows = np.array(otsu_thresholds(histogram, thresholds), np.uint8)
    above = image > lows[:, None, None]
    masks = np.concatenate([above[:-1] & ~above[1:], above[-1:], above])
    areas = np.count_nonzero(masks, axis=(1, 2))
    greys = (masks * image).sum(axis=(1, 2), dtype=np.uint32) / np.maximum(areas, 1) / 255
    dimensions = box_dimension(borders(masks))  # Eq. 9
    return np.stack([areas / image.size, greys, dimensions], axis=1).ravel()


def otsu_thresholds(histogram: Array, count: int) -> list[int]:
    """Split the grey range, and then each part in turn, where the variance between is largest."""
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
    """The box-counting dimension of each of (n, size, size); 0 for an empty one."""
    extra = 2 ** (masks.shape[1] - 1).bit_length() - masks.shape[1]
    boxes = np.pad(masks, [(0, 0), (0, extra), (0, extra)])
    counts = [np.count_nonzero(boxes, axis=(1, 2))]
    while boxes.shape[1] > 1:
        boxes = boxes[:, ::2] | boxes[:, 1::2]
        boxes = boxes[:, :, ::2] | boxes[:, :, 1::2]
        counts.append(np.count_nonzero(boxes, axis=(1, 2)))
    return np.asarray(-np.polyfit(np.arange(len(counts)), np.log2(np.maximum(counts, 1)), 1)[0])
