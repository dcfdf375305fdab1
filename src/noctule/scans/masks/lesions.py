"""The separate lesions of a mask, and their outlines."""

import numpy as np
from scipy import ndimage

from noctule.foundation.types import Array


def number_lesions(mask: Array) -> tuple[Array, int]:
    """The 26-connected lesions numbered from 1, and how many there are."""
    numbers, count = ndimage.label(mask, np.ones((3,) * mask.ndim))
    return numbers, count


def borders(masks: Array) -> Array:
    """The pixels of (n, rows, columns) that are set and have an unset 8-neighbour."""
    padded = np.pad(masks, [(0, 0), (1, 1), (1, 1)], constant_values=True)
    across = padded[:, :, :-2] & padded[:, :, 1:-1] & padded[:, :, 2:]
    return np.asarray(masks & ~(across[:, :-2] & across[:, 1:-1] & across[:, 2:]))


def box_around(mask: Array, margin: int | Array = 0) -> tuple[slice, ...]:
    """The box that holds everything marked, and `margin` voxels more. Something must be marked."""
    (box,) = ndimage.find_objects(mask.view(np.uint8))
    margins = np.broadcast_to(margin, mask.ndim).tolist()
    return tuple(slice(max(0, s.start - m), s.stop + m) for s, m in zip(box, margins, strict=True))


def above_half_peak(values: Array) -> Array:
    """Marks what rises above half the height of its own hill. The ground is 0.

    One threshold for all would lose small lesions, which blurring lowers more than large ones.
    """
    from skimage.morphology import reconstruction

    numbers, inside = number_lesions(values > 0)[0], np.zeros(values.shape, bool)
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        hill = np.where(numbers[box] == number, values[box], 0)
        inside[box] |= hill > reconstruction(hill / 2, hill)
    return inside
