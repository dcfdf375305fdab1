"""Landmarks: blobs in a picture that can be found again after it is turned, cropped or zoomed.

Positions are (row, column), from 0 to 1 across the picture.
"""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy import fft, ndimage

from noctule.foundation.types import Array

SIDE = 112  # pixels of the square in which a picture is examined
MOST = 96  # landmarks for each shape in which a picture is examined
WIDTHS = 1.2 * 2 ** (np.arange(11) / 3)  # of the blurs, in pixels
RADII = np.linspace(1.2, 5.5, 6)  # of the rings around a blob, in units of its width
ANGLES = 16
RINGS = np.outer(RADII, np.exp(2j * np.pi * np.arange(ANGLES) / ANGLES))
ACROSS_RINGS = np.cos(np.pi * np.outer(np.arange(6), np.arange(6) + 0.5) / 6)
ALIKE_BITS = 14  # of 64: codes that differ in no more may show the same blob
FEWEST_MATCHES = 4  # three points fit any affine map, so they prove nothing
TRIPLES = np.random.default_rng(0).random((48, 3))


@dataclass(frozen=True, eq=False)
class Landmarks:
    """Each blob's 64-bit code, and its frame: the (2, 3) map from its own axes to the picture."""

    codes: Array
    frames: Array


def find_landmarks(square: Array, aspect: float) -> Landmarks:
    """The landmarks of a picture of height / width `aspect`, given stretched to a square.

    A turned or cropped copy keeps the true shape of things, and a resized one the stretched shape.
    """
    found = [_blobs(square.astype(np.float32))]
    if abs(np.log(aspect)) > 0.12:
        stretch = np.sqrt(np.clip(aspect, 1 / 9, 9))
        width, height = (fft.next_fast_len(round(SIDE * n)) for n in (1 / stretch, stretch))
        true = Image.fromarray(square).resize((width, height), Image.Resampling.BICUBIC)
        found.append(_blobs(np.asarray(true, np.float32)))
    return Landmarks(
        np.concatenate([each.codes for each in found]),
        np.concatenate([each.frames for each in found]),
    )


def align(first: Landmarks, second: Landmarks) -> Array | None:
    """The (2, 3) affine map from the first picture to the second that most landmarks support."""
    distances = np.bitwise_count(first.codes[:, None] ^ second.codes)
    (one,) = np.nonzero(distances.min(axis=1, initial=64) <= ALIKE_BITS)
    if len(one) < FEWEST_MATCHES:
        return None
    source = first.frames[one].astype(float)
    target = second.frames[distances[one].argmin(axis=1)].astype(float)
    start, end = source[:, :, 2], target[:, :, 2]
    # Each match proposes a rough map, whose error grows with the distance from that match.
    linear = target[:, :, :2] @ np.linalg.inv(source[:, :, :2])
    away = start - start[:, None]
    errors = np.linalg.norm(away @ linear.swapaxes(1, 2) - (end - end[:, None]), axis=2)
    supported = errors < 0.01 + 0.2 * np.linalg.norm(away, axis=2)
    (rough,) = np.nonzero(supported[supported.sum(axis=1).argmax()])
    if len(rough) < FEWEST_MATCHES:
        return None
    # RANSAC among its supporters, since a scanner's frame stays put where the anatomy moves.
    start = np.column_stack([start, np.ones(len(start))])
    triples = rough[(TRIPLES * len(rough)).astype(int)]
    triples = triples[abs(np.linalg.det(start[triples])) > 1e-3]
    maps = np.linalg.solve(start[triples], end[triples])
    # A wide blob's centre is less exact.
    tolerance = np.maximum(1 / SIDE, 0.25 * np.linalg.norm(target[:, :, 0], axis=1))
    for _ in range(2):
        fitting = np.linalg.norm(start @ maps - end, axis=2) < tolerance
        if fitting.sum(axis=1).max(initial=0) < FEWEST_MATCHES:
            return None
        kept = fitting[fitting.sum(axis=1).argmax()]
        maps = np.linalg.lstsq(start[kept], end[kept])[0][None]
    return np.asarray(maps[0].T)


def _blobs(picture: Array) -> Landmarks:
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
    # Turning a picture shifts the phase of the waves around each ring, and mirroring negates it.
    waves = ACROSS_RINGS @ fft.rfft(rings * sign[:, None, None])[:, :, :7]
    direction = np.exp(-1j * np.angle(waves[:, 0, 1]))
    waves *= direction[:, None, None] ** np.arange(7)
    hand = np.where(waves[:, 0, 2].imag < 0, -1, 1)
    signs = np.stack([waves.real, waves.imag * hand[:, None, None]], axis=3)[:, :, 1:] > 0
    # The first four signs were just fixed, or follow from the blob's being round.
    bits = signs.reshape(len(signs), -1)[:, 4:68]
    axis = width * direction
    frames = np.stack([axis, 1j * hand * axis, centre + 0.5 + 0.5j], axis=1)
    frames = np.stack([frames.real / picture.shape[0], frames.imag / picture.shape[1]], axis=1)
    codes = np.ascontiguousarray(np.packbits(bits, axis=1)).view("<u8")[:, 0]
    return Landmarks(codes, frames.astype(np.float16))


def _strongest_extrema(strength: Array) -> tuple[Array, Array, Array]:
    """Each blob's level of blur, its centre as row + column * 1j, and its width."""
    near = np.maximum(np.maximum(strength[:-2], strength[2:]), strength[1:-1])
    near = np.maximum(np.maximum(near[:, :-2], near[:, 2:]), near[:, 1:-1])
    near = np.maximum(np.maximum(near[..., :-2], near[..., 2:]), near[..., 1:-1])
    at = np.argwhere((strength[1:-1, 1:-1, 1:-1] == near) & (near > 0.1)) + 1

    def beside(*step: int) -> Array:
        return np.asarray(strength[tuple((at + step).T)])

    peak = beside(0, 0, 0)
    steps = np.eye(3, dtype=int)
    before, after = (np.array([beside(*step) for step in way]) for way in (-steps, steps))
    bend = 2 * peak - before - after + 1e-6
    twist = (beside(0, 1, 1) + beside(0, -1, -1) - beside(0, 1, -1) - beside(0, -1, 1)) / 4
    # A place along an edge cannot be found again, so both curvatures must be strong.
    roundness = (bend[1] * bend[2] - twist**2) / (bend[1] + bend[2]) ** 2
    best = np.argsort(-peak * roundness, kind="stable")[:MOST]
    best = best[roundness[best] > 0.06]
    level, row, column = (at.T + (after - before) / (2 * bend))[:, best]
    return at[best, 0], row + 1j * column, WIDTHS[0] * 2 ** (level / 3)
