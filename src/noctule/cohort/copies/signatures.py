"""Compute the signature of an image, and test whether another image is a copy of it."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import ndimage

from noctule.cohort.copies.landmarks import SIDE, Landmarks, align, find_landmarks
from noctule.foundation.types import Array

PROBE_PIXELS = 2.2  # half the length of a probe: a short line along which curvature is measured
SMOOTHING = 0.7  # pixels; reduces the noise from resampling and compression
MIN_CURVATURE = 0.5  # grey levels; a weaker curvature may be rounding
MAX_CURVATURE = 2.0  # stronger ones are clipped, so that a sharp outline cannot decide alone
MIN_PROBES = 150  # with detail in both images; with fewer, any simple shape fits another
CORNER_ALLOWANCE = 0.05  # added to the whole image's score, since a rotated copy's corners differ
MIN_TEXTURE = 0.35  # share of the central probes; with less, only the outlines of flat shapes agree
ENOUGH_PIXELS, MAX_PENALTY = 64, 0.15  # smaller images agree more by chance, so they are penalised
HOT_PIXELS = 8  # this many of the brightest pixels are clipped, since they may be faulty
MARGIN_CONTRAST = 0.2  # a row or column with less than this share of the median range is margin
MIN_CROP = 8  # pixels; margins are kept if too little of the image would remain


def _scatter_probes(count: int) -> Array:
    """Return (3, count, 2) ends and middles of short lines. Stored models depend on them."""
    steps = np.arange(count)[:, None] * np.sqrt([2, 3, 5]) % 1  # spread evenly, but not on a grid
    middle, angle = 0.03 + 0.94 * steps[:, :2], np.pi * steps[:, 2]
    reach = PROBE_PIXELS / SIDE * np.column_stack([np.cos(angle), np.sin(angle)])
    return np.stack([middle - reach, middle, middle + reach])


PROBES = _scatter_probes(1024)


@dataclass(frozen=True, eq=False)
class Signature:
    """Enough information to recognise an image, but too little to reconstruct it.

    `curvatures` says whether the brightness curves up (1), down (-1) or not (0) along each probe.
    """

    landmarks: Landmarks
    curvatures: Array


@dataclass(frozen=True, eq=False)
class Miniature:
    """An image without its plain margins, as a smoothed uint8 square, and its signature.

    `side` is the square root of the number of pixels before resizing.
    """

    pixels: Array
    signature: Signature
    side: float

    @classmethod
    def of(cls, picture: Array) -> Miniature:
        """Return the miniature of a float32 image."""
        picture = _without_margins(picture)
        square = to_grey_levels(shrink(picture, SIDE))
        landmarks = find_landmarks(square, picture.shape[0] / picture.shape[1])
        smoothed = ndimage.gaussian_filter(square, SMOOTHING, output=np.float32)
        pixels = smoothed.round().astype(np.uint8)
        curvatures = _curvatures(pixels, PROBES)
        signs = (np.sign(curvatures) * (abs(curvatures) > MIN_CURVATURE)).astype(np.int8)
        return cls(pixels, Signature(landmarks, signs), picture.size**0.5)


def shrink(picture: Array, side: int) -> Array:
    """Resize a float32 image to a square."""
    image = Image.fromarray(picture)
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, reducing_gap=2))


def to_grey_levels(small: Array) -> Array:
    """Rescale a small image to the range 0 to 255."""
    low, high = small.min(), np.partition(small, -HOT_PIXELS - 1, axis=None)[-HOT_PIXELS - 1]
    return np.asarray(((small - low) * (255 / (high - low or 1))).clip(0, 255))


def agreement(known: Signature, new: Miniature) -> float:
    """Return the share of fine detail that two aligned images have in common. Chance gives 0.5."""
    affine = align(known.landmarks, new.signature.landmarks)
    if affine is None:
        return 0.0
    curvatures = _curvatures(new.pixels, PROBES @ affine[:, :2].T + affine[:, 2])
    weights = np.where(abs(curvatures) > MIN_CURVATURE, curvatures, 0)
    votes = known.curvatures * weights.clip(-MAX_CURVATURE, MAX_CURVATURE)
    shared = votes != 0
    if shared.sum() < MIN_PROBES:
        return 0.0
    # A scanner's text and frame are the same for all patients, so the centre must agree too.
    distances = np.linalg.norm(PROBES[1] - PROBES[1, shared].mean(axis=0), axis=1)
    middle = distances <= np.median(distances[shared])
    if shared[middle].mean() < MIN_TEXTURE:
        return 0.0
    whole, inner = (0.5 + abs(each.sum()) / abs(each).sum() / 2 for each in (votes, votes[middle]))
    penalty = MAX_PENALTY * max(0, 1 - new.side / ENOUGH_PIXELS)
    return float(min(whole + CORNER_ALLOWANCE, inner) - penalty)


def _curvatures(pixels: Array, probes: Array) -> Array:
    """Return the second difference along each probe, or 0 for a probe outside the image."""
    places = np.moveaxis(probes * SIDE - 0.5, 2, 0)
    start, middle, end = ndimage.map_coordinates(pixels, places, np.float32, order=1, cval=np.nan)
    return np.asarray(np.nan_to_num(start + end - 2 * middle))


def _without_margins(picture: Array) -> Array:
    spreads = [np.ptp(picture, axis=axis) for axis in (1, 0)]
    rows, columns = (np.flatnonzero(each > MARGIN_CONTRAST * np.median(each)) for each in spreads)
    if min(len(rows), len(columns)) < MIN_CROP:
        return picture
    return picture[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
