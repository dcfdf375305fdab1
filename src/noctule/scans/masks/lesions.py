"""Find the connected components (lesions) of a mask and their outlines."""

import numpy as np
from scipy import ndimage

from noctule.foundation.types import Array


def number_lesions(mask: Array) -> tuple[Array, int]:
    """Label the 26-connected lesions from 1. Return the label array and their number."""
    numbers, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return numbers, count


def borders(masks: Array) -> Array:
    """Return the marked pixels of (n, rows, columns) masks that have an unmarked 8-neighbour."""
    padded = np.pad(masks, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    across = padded[:, :, :-2] & padded[:, :, 1:-1] & padded[:, :, 2:]
    return np.asarray(masks & ~(across[:, :-2] & across[:, 1:-1] & across[:, 2:]))


def box_around(mask: Array, margin: int | Array = 0) -> tuple[slice, ...]:
    """Return the bounding box of a mask, enlarged by `margin`. The mask must not be empty."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    margins = np.broadcast_to(margin, mask.ndim).tolist()
    return tuple(slice(max(0, s.start - m), s.stop + m) for s, m in zip(box, margins, strict=True))


def above_half_peak(values: Array) -> Array:
    """Mark the values above half of their own local peak. The background must be 0.

    A global threshold would lose small lesions, because blurring lowers their peaks the most.
    """
    from skimage.morphology import reconstruction

    labels, inside = number_lesions(values > 0)[0], np.zeros(values.shape, bool)
    for label, box in enumerate(ndimage.find_objects(labels), 1):
        component = np.where(labels[box] == label, values[box], 0)
        inside[box] |= component > reconstruction(component / 2, component)
    return inside
