"""What is kept of a picture to recognise it, and the test that another picture is a copy."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from noctule.cohort.copies.landmarks import SIDE, Landmarks, align, find_landmarks
from noctule.foundation.types import Array

PROBE_PIXELS = 2.2
FLAT = 0.5  # grey levels: a weaker bend may be rounding
STRONG = 2.0  # a stronger bend counts no more, or a sharp outline would decide alone
FEWEST_PROBES = 150  # with detail in both pictures; any simple shape fits another with fewer
# Whatever fills the corners of a turned copy disagrees, so the whole picture is allowed this less.
MARGIN_ALLOWANCE = 0.05
LEAST_TEXTURE = 0.35  # of the middle; below it, only the outlines of flat shapes agree
# Pictures of fewer pixels a side have so little detail that up to this much more agrees by chance.
ENOUGH_PIXELS, LUCK = 64, 0.15


def _scatter_probes(count: int) -> Array:
    """(3, count, 2): the ends and middles of short lines. Stored models depend on these places."""
    steps = np.arange(count)[:, None] * np.sqrt([2, 3, 5]) % 1  # even, yet without a visible grid
    middle, angle = 0.03 + 0.94 * steps[:, :2], np.pi * steps[:, 2]
    reach = PROBE_PIXELS / SIDE * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.stack([middle - reach, middle, middle + reach])


PROBES = _scatter_probes(1024)


@dataclass(frozen=True, eq=False)
class Signature:
    """Enough to recognise a picture, and too little to show it.

    `bends` says whether the brightness curves up (1), down (-1) or not at all along each probe.
    """

    landmarks: Landmarks
    bends: Array


@dataclass(frozen=True, eq=False)
class Miniature:
    """A picture without its plain margins, as a smoothed uint8 square, and its signature.

    `side` is the square root of the number of pixels that it had.
    """

    pixels: Array
    signature: Signature
    side: float

    @classmethod
    def of(cls, picture: Array) -> "Miniature":
        """The miniature of a float32 picture."""
        picture = _without_margins(picture)
        square = in_grey_levels(shrink(picture, SIDE))
        landmarks = find_landmarks(square, picture.shape[0] / picture.shape[1])
        pixels = ndimage.gaussian_filter(square, 0.7, output=np.float32).round().astype(np.uint8)
        bends = _bends(pixels, PROBES)
        signs = (np.sign(bends) * (abs(bends) > FLAT)).astype(np.int8)
        return cls(pixels, Signature(landmarks, signs), picture.size**0.5)


def shrink(picture: Array, side: int) -> Array:
    """A float32 picture as a square."""
    return np.asarray(
        Image.fromarray(picture).resize((side, side), Image.Resampling.BILINEAR, reducing_gap=2)
    )


def in_grey_levels(small: Array) -> Array:
    """A small picture over the range 0 to 255."""
    # Not the very brightest, which may be one hot pixel.
    low, high = small.min(), np.partition(small, -9, axis=None)[-9]
    return np.asarray(((small - low) * (255 / (high - low or 1))).clip(0, 255))


def agreement(known: Signature, new: Miniature) -> float:
    """The share of fine detail that two pictures have in common when aligned: 0.5 by chance."""
    affine = align(known.landmarks, new.signature.landmarks)
    if affine is None:
        return 0.0
    bends = _bends(new.pixels, PROBES @ affine[:, :2].T + affine[:, 2])
    votes = known.bends * np.where(abs(bends) > FLAT, bends, 0).clip(-STRONG, STRONG)
    shared = votes != 0
    if shared.sum() < FEWEST_PROBES:
        return 0.0
    # A scanner's lettering and frame are the same for everyone, so the middle must agree by itself.
    distances = np.linalg.norm(PROBES[1] - PROBES[1, shared].mean(axis=0), axis=1)
    middle = distances <= np.median(distances[shared])
    if shared[middle].mean() < LEAST_TEXTURE:
        return 0.0
    whole, inner = (0.5 + abs(each.sum()) / abs(each).sum() / 2 for each in (votes, votes[middle]))
    by_luck = LUCK * max(0, 1 - new.side / ENOUGH_PIXELS)
    return float(min(whole + MARGIN_ALLOWANCE, inner) - by_luck)


def _bends(pixels: Array, probes: Array) -> Array:
    """The second difference along each probe; 0 for one outside the picture."""
    places = np.moveaxis(probes * SIDE - 0.5, 2, 0)
    start, middle, end = ndimage.map_coordinates(pixels, places, np.float32, order=1, cval=np.nan)
    return np.asarray(np.nan_to_num(start + end - 2 * middle))


def _without_margins(picture: Array) -> Array:
    spreads = [np.ptp(picture, axis=axis) for axis in (1, 0)]
    rows, columns = (np.flatnonzero(each > 0.2 * np.median(each)) for each in spreads)
    if min(len(rows), len(columns)) < 8:
        return picture
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
