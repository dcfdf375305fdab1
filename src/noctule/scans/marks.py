"""Find marks that were burnt into a picture, such as lettering, arrows and callipers."""

import numpy as np
from PIL import Image
from scipy import ndimage

from noctule.foundation.types import Array

LEAST_SIDE = 384  # a larger picture is reduced, so that its strokes are a few pixels wide
REACHES = (2, 4)  # pixels from the middle of a stroke to its background
# In grey levels from 0 to 255. Anatomy is seldom so bright, so thin and so sharp at once.
BRIGHT, CONTRAST, STEP = 125, 80, 80
MIN_PIXELS, MIN_SPAN, MAX_SHARE = 8, 5, 1 / 4  # the size of a mark; the last is of the picture
MIN_SHARP = 0.6  # the share of a mark's pixels that lie at a sudden step


def find_marks(picture: Array) -> Array:
    """Return the centre of each mark of a float32 picture, as shares of its height and width."""
    small = np.asarray(Image.fromarray(picture).reduce(max(1, min(picture.shape) // LEAST_SIDE)))
    low, high = small.min(), small.max()
    levels = ((small - low) * (255 / (high - low or 1))).astype(np.int16)
    edge = max(REACHES)
    padded, (height, width) = np.pad(levels, edge, mode="edge"), levels.shape
    rows, columns = np.nonzero(levels >= BRIGHT)
    own = levels[rows, columns]

    def drops(reach: int) -> Array:
        """How much darker it is above and below, and to the left and right: (2, 2, pixels)."""
        places = (rows + edge) * padded.shape[1] + columns + edge
        steps = reach * np.outer([padded.shape[1], 1], [-1, 1])
        return np.asarray(own - padded.take(places + steps[..., None]))

    is_thin = np.any([drops(reach).min(1).max(0) >= CONTRAST for reach in REACHES], axis=0)
    rows, columns, own = rows[is_thin], columns[is_thin], own[is_thin]
    if len(own) < MIN_PIXELS:
        return np.zeros((0, 2))
    strokes = np.zeros(levels.shape, bool)
    strokes[rows, columns] = True
    labels = ndimage.label(strokes, np.ones((3, 3)))[0]
    numbers, boxes, centres = labels[rows, columns] - 1, ndimage.find_objects(labels), []
    sizes, sharp = np.bincount(numbers), np.bincount(numbers, drops(1).max((0, 1)) >= STEP)
    for number in np.flatnonzero((sizes >= MIN_PIXELS) & (sharp >= MIN_SHARP * sizes)):
        down, across = boxes[number]
        spans = down.stop - down.start, across.stop - across.start
        if MIN_SPAN <= spans[0] <= MAX_SHARE * height and spans[1] > 2:
            centres.append(
                [(down.start + down.stop) / height, (across.start + across.stop) / width]
            )
    return np.reshape(centres, (-1, 2)) / 2
