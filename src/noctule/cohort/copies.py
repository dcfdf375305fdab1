"""Finding copies: the same picture saved again, recompressed, resized or flipped.

Different patients' scans share their coarse anatomy, so only fine detail is compared.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from noctule.cohort.profiles import THUMBNAIL, Profile
from noctule.foundation.aliases import Array
from noctule.scans.smoothing import gaussian_matrix

# Real copies correlate above 0.99, slices 1 mm apart up to 0.982, different patients below 0.92.
SAME_OVERALL = 0.985
# Three quarters of the textured tiles must agree too, or a strong outline would decide alone.
SAME_IN_TILES = 0.9
# In grey levels of detail. More than this at any one spot is a finding that the other lacks.
LARGEST_DIFFERENCE = 27
# One patient's neighbouring slices are that alike too, but a copy of the same size is closer.
LARGEST_WITHIN_SERIES = 6
BLOCK = 512


def find_copies(profiles: Sequence[Profile], patients: Sequence[str]) -> list[list[int]]:
    """The indices of each set of copies. Blank scans are copies of nothing."""
    keys = [None if profile.blank else profile.digest for profile in profiles]
    links = list(equal_pairs(keys))
    repeated = {later for _, later in links}
    distinct = [row for row, key in enumerate(keys) if key and row not in repeated]
    if len(distinct) > 1:
        thumbnails = np.stack([profiles[row].thumbnail for row in distinct])
        for one, other in ((distinct[a], distinct[b]) for a, b in _likely_pairs(thumbnails)):
            first, second = profiles[one], profiles[other]
            series = (
                patients[one] and patients[one] == patients[other] and first.shape == second.shape
            )
            allowed = LARGEST_WITHIN_SERIES if series else LARGEST_DIFFERENCE
            if _same_picture(first.thumbnail, second.thumbnail, allowed):
                links.append((one, other))
    sets = defaultdict(list)
    for row, component in enumerate(components(len(profiles), links).tolist()):
        sets[component].append(row)
    return [rows for rows in sets.values() if len(rows) > 1]


def equal_pairs(keys: Iterable[Hashable]) -> Iterator[tuple[int, int]]:
    """Link each row to the first row with the same key. Empty keys link nothing."""
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key and first.setdefault(key, row) != row:
            yield first[key], row


def components(count: int, links: Iterable[tuple[int, int]]) -> Array:
    """Number the connected sets of `count` rows from 0, in order of first appearance."""
    parent = list(range(count))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = row = parent[parent[row]]
        return row

    for link in links:
        low, high = sorted(map(root, link))
        parent[high] = low
    return np.unique([root(row) for row in range(count)], return_inverse=True)[1]


def _likely_pairs(thumbnails: Array) -> Iterator[tuple[int, int]]:
    """Pair each picture with at most one other: the likest among those before it."""
    signatures = np.concatenate(
        [
            _signatures(thumbnails[start : start + BLOCK])
            for start in range(0, len(thumbnails), BLOCK)
        ]
    )
    for start in range(1, len(thumbnails), BLOCK):
        rows = np.arange(start, min(start + BLOCK, len(thumbnails)))
        likeness = signatures[rows] @ signatures[: rows[-1]].T
        likeness[:, start:][np.triu_indices(len(rows), m=len(rows) - 1)] = 0
        nearest = likeness.argmax(axis=1)
        close = likeness[rows - start, nearest] > SAME_OVERALL
        yield from zip(nearest[close], rows[close], strict=True)


def _signatures(thumbnails: Array) -> Array:
    """Unit vectors of cosine-transform magnitudes, which no flip changes."""
    frequencies = np.arange(1, 19, 2) + np.arange(9) % 2
    basis = np.cos(np.pi * np.outer(frequencies, np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
    basis = basis.astype(np.float32)
    magnitudes = abs(basis @ (thumbnails.astype(np.float32) @ basis.T))
    # Spectra fall with frequency; levelled, every coefficient has its say.
    levelled = (magnitudes * np.add.outer(frequencies**2, frequencies**2)).astype(np.float32)
    flat = levelled.reshape(len(thumbnails), -1)
    return np.asarray(flat / (np.linalg.norm(flat, axis=1, keepdims=True) + 1e-9))


def _same_picture(first: Array, second: Array, allowed: float) -> bool:
    fine = gaussian_matrix(THUMBNAIL, 0.6)
    coarse = gaussian_matrix(THUMBNAIL, 2.0)
    one, other = (fine @ each @ fine.T - coarse @ each @ coarse.T for each in (first, second))
    flips = (other, other[::-1], other[:, ::-1], other[::-1, ::-1])
    other = max(flips, key=lambda flipped: np.vdot(one, flipped))
    other = other * np.linalg.norm(one) / (np.linalg.norm(other) + 1e-9)
    if np.vdot(one, other) < SAME_OVERALL * np.vdot(one, one):
        return False
    shared, energy, other_energy = (
        product.reshape(8, THUMBNAIL // 8, 8, -1).mean(axis=(1, 3))
        for product in (one * other, one * one, other * other)
    )
    textured = np.maximum(energy, other_energy) > 0.25
    agreeing = shared[textured] > SAME_IN_TILES * np.sqrt(energy * other_energy)[textured]
    return bool(
        agreeing.sum() >= max(1, 0.75 * textured.sum()) and abs(one - other).max() < allowed
    )
