"""Find landmarks: blobs that can be found again after an image is rotated, cropped or zoomed.

Positions are (row, column), from 0 to 1 across the image.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from noctule.foundation.types import Array

SIDE = 112  # side in pixels of the square at which an image is examined
MAX_LANDMARKS = 96  # for each shape of an image; limits the search time and a model's size
WIDTHS = 1.2 * 2 ** (np.arange(11) / 3)  # widths of the Gaussian blurs, in pixels
RADII = np.linspace(1.2, 5.5, 6)  # radii of the rings around a blob, in units of its width
ANGLES = 16  # samples on each ring
RINGS = np.outer(RADII, np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES))
RADIAL_DCT = np.cos(np.pi * np.outer(np.arange(6), np.arange(6) + 0.5) / 6)
NEARLY_SQUARE = 0.12  # log of the aspect ratio; below it, the second shape adds little
MAX_ASPECT = 9  # keeps a very narrow image from shrinking to a few pixels across
MIN_CONTRAST = 0.1  # grey levels; weaker extrema may be rounding noise
MIN_ROUNDNESS = 0.06  # rejects points on an edge, whose position cannot be found again
MAX_HAMMING = 14  # codes that differ in at most this many of 64 bits may show the same blob
MIN_MATCHES = 4  # any three points fit an affine map, so they prove nothing
ROUGH_ERROR, ERROR_GROWTH = 0.01, 0.2  # a map from one match is less exact farther from the match
CENTRE_ERROR = 0.25  # share of a blob's width, because a wide blob's centre is less exact
MIN_DETERMINANT = 1e-3  # three points that are almost on one line do not define a map
RANSAC_DRAWS = np.random.default_rng(0).random((48, 3))  # fixed, so that results are repeatable


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Each blob's 64-bit descriptor, and its frame: a (2, 3) map from its axes to the image."""

    codes: Array
    frames: Array


def find_landmarks(square: Array, aspect: float) -> Landmarks:
    """Find the landmarks of an image that was resized to a square from height / width `aspect`.

    Rotated or cropped copies match in the original shape, and resized copies in the square one.
    """
    found = [_describe_blobs(square.astype(np.float32))]
    if abs(np.log(aspect)) > NEARLY_SQUARE:
        stretch = np.sqrt(np.clip(aspect, 1 / MAX_ASPECT, MAX_ASPECT))
        width, height = (fft.next_fast_len(round(SIDE * n)) for n in (1 / stretch, stretch))
        original = Image.fromarray(square).resize((width, height), Image.Resampling.BICUBIC)
        found.append(_describe_blobs(np.asarray(original, np.float32)))
    codes = np.concatenate([each.codes for each in found])
    return Landmarks(codes, np.concatenate([each.frames for each in found]))


def align(first: Landmarks, second: Landmarks) -> Array | None:
    """Return the best supported (2, 3) affine map from `first` to `second`, or None."""
    distances = np.bitwise_count(first.codes[:, None] ^ second.codes)
    (matched,) = np.nonzero(distances.min(axis=1, initial=64) <= MAX_HAMMING)
    if len(matched) < MIN_MATCHES:
        return None
    source = first.frames[matched].astype(float)
    target = second.frames[distances[matched].argmin(axis=1)].astype(float)
    start, end = source[:, :, 2], target[:, :, 2]
    # Each match proposes a rough map. Keep the one that most other matches support.
    linear = target[:, :, :2] @ np.linalg.inv(source[:, :, :2])
    offsets = start - start[:, None]
    errors = np.linalg.norm(offsets @ linear.swapaxes(1, 2) - (end - end[:, None]), axis=2)
    supported = errors < ROUGH_ERROR + ERROR_GROWTH * np.linalg.norm(offsets, axis=2)
    (rough,) = np.nonzero(supported[supported.sum(axis=1).argmax()])
    if len(rough) < MIN_MATCHES:
        return None
    # Refine it with RANSAC, because a scanner's frame stays in place when the anatomy moves.
    start = np.column_stack([start, np.ones(len(start))])
    triples = rough[(RANSAC_DRAWS * len(rough)).astype(int)]
    triples = triples[abs(np.linalg.det(start[triples])) > MIN_DETERMINANT]
    maps = np.linalg.solve(start[triples], end[triples])
    tolerance = np.maximum(1 / SIDE, CENTRE_ERROR * np.linalg.norm(target[:, :, 0], axis=1))
    for _ in range(2):
        inliers = np.linalg.norm(start @ maps - end, axis=2) < tolerance
        if inliers.sum(axis=1).max(initial=0) < MIN_MATCHES:
            return None
        kept = inliers[inliers.sum(axis=1).argmax()]
        maps = np.linalg.lstsq(start[kept], end[kept])[0][None]
    return np.asarray(maps[0].T)


def _describe_blobs(picture: Array) -> Landmarks:
    down, across = (
        np.exp(-0.5 * np.outer(WIDTHS, np.pi * np.arange(size) / size) ** 2).astype(np.float32)
        for size in picture.shape
    )
    blurred = fft.idctn(fft.dctn(picture) * down[:, :, None] * across[:, None], axes=(1, 2))
    detail = blurred[:-1] - blurred[1:]
    level, centre, width = _strongest_extrema(abs(detail))
    if not len(level):
        return Landmarks(np.empty(0, np.uint64), np.empty((0, 2, 3), np.float16))
    points = centre[:, None, None] + width[:, None, None] * RINGS
    levels = np.broadcast_to(level[:, None, None] - 1, points.shape)
    rings = ndimage.map_coordinates(
        blurred, [levels, points.real, points.imag], order=1, mode="nearest"
    )
    # Dark blobs are described as bright ones, so that a negative gives the same codes.
    sign = np.sign(detail[level, centre.real.round().astype(int), centre.imag.round().astype(int)])
    # Rotation shifts the phase of the harmonics around each ring, and mirroring negates it.
    harmonics = RADIAL_DCT @ fft.rfft(rings * sign[:, None, None])[:, :, :7]
    direction = np.exp(-1j * np.angle(harmonics[:, 0, 1]))
    harmonics *= direction[:, None, None] ** np.arange(7)
    mirror = np.where(harmonics[:, 0, 2].imag < 0, -1, 1)
    signs = np.stack([harmonics.real, harmonics.imag * mirror[:, None, None]], axis=3)[:, :, 1:] > 0
    # The first four signs say nothing: they were fixed above or follow from a round shape.
    bits = signs.reshape(len(signs), -1)[:, 4:68]
    axis = width * direction
    frames = np.stack([axis, 1j * mirror * axis, centre + 0.5 + 0.5j], axis=1)
    frames = np.stack([frames.real / picture.shape[0], frames.imag / picture.shape[1]], axis=1)
    codes = np.ascontiguousarray(np.packbits(bits, axis=1)).view("<u8")[:, 0]
    return Landmarks(codes, frames.astype(np.float16))


def _strongest_extrema(strength: Array) -> tuple[Array, Array, Array]:
    """Return each blob's blur level, its centre as row + column * 1j, and its width."""
    near = reduce(np.maximum, (strength[:-2], strength[2:], strength[1:-1]))
    near = reduce(np.maximum, (near[:, :-2], near[:, 2:], near[:, 1:-1]))
    near = reduce(np.maximum, (near[..., :-2], near[..., 2:], near[..., 1:-1]))
    at = np.argwhere((strength[1:-1, 1:-1, 1:-1] == near) & (near > MIN_CONTRAST)) + 1

    def neighbour(*step: int) -> Array:
        return np.asarray(strength[tuple((at + step).T)])

    peak = neighbour(0, 0, 0)
    steps = np.eye(3, dtype=int)
    before, after = (np.array([neighbour(*step) for step in way]) for way in (-steps, steps))
    curvature = 2 * peak - before - after + 1e-6
    mixed = (
        neighbour(0, 1, 1) + neighbour(0, -1, -1) - neighbour(0, 1, -1) - neighbour(0, -1, 1)
    ) / 4
    roundness = (curvature[1] * curvature[2] - mixed**2) / (curvature[1] + curvature[2]) ** 2
    best = np.argsort(-peak * roundness, kind="stable")[:MAX_LANDMARKS]
    best = best[roundness[best] > MIN_ROUNDNESS]
    level, row, column = (at.T + (after - before) / (2 * curvature))[:, best]
    return at[best, 0], row + 1j * column, WIDTHS[0] * 2 ** (level / 3)
