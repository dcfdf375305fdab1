"""Search many images for copies, in a time that grows about linearly with their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from noctule.cohort.copies.signatures import Miniature, Signature, agreement
from noctule.cohort.linking import DisjointSets, Link, equal_pairs
from noctule.cohort.profiles import Profile
from noctule.foundation.types import Array

# Measured agreement: different people stay under 0.78, and strongly altered copies above 0.85.
SAME_PICTURE = 0.8
# Neighbouring slices of one person reach 0.96. They are not copies, and already share a fold.
SAME_WITHIN_PATIENT = 0.975
SORT_PASSES = 32  # each pass sorts the codes by different bits, and finds matches the others missed
CLOSE_BITS = 11  # stricter than in `align`, because chance matches are common among many images
MIN_VOTES = 2  # a single shared landmark is often chance
CHUNK = 1000  # images whose matches are counted at a time, to limit the memory
MAX_FAILURES = 6  # limits the comparisons for each image; its likeliest copies are tried first


def find_copies(profiles: Sequence[Profile], patients: Array) -> list[list[int]]:
    """Return the rows of each set of copies. `patients` gives each row's patient number."""
    keys = [None if profile.blank else profile.digest for profile in profiles]
    sets = DisjointSets(len(profiles), equal_pairs(keys))
    rows = [row for row, key in enumerate(keys) if key and sets.root(row) == row]
    pictures = [profiles[row].miniature for row in rows]
    failures = [0] * len(rows)
    for a, b in _likely_pairs([picture.signature for picture in pictures]):
        one, other = rows[a], rows[b]
        if min(failures[a], failures[b]) >= MAX_FAILURES or sets.root(one) == sets.root(other):
            continue
        needed = SAME_WITHIN_PATIENT if patients[one] == patients[other] else SAME_PICTURE
        # Try both directions: a crop's probes all lie inside its original, but not the reverse.
        orders = ((pictures[a], pictures[b]), (pictures[b], pictures[a]))
        if any(agreement(known.signature, new) >= needed for known, new in orders):
            sets.join(one, other)
        else:
            failures[a] += 1
            failures[b] += 1
    members = defaultdict(list)
    for row in range(len(profiles)):
        members[sets.root(row)].append(row)
    return [each for each in members.values() if len(each) > 1]


def find_known(known: Sequence[Signature], new: Sequence[Miniature]) -> Array:
    """Return a boolean mask of the new images that are copies of a known image."""
    found, failures = np.zeros(len(new), bool), [0] * len(new)
    for a, b in _likely_pairs([*known, *(picture.signature for picture in new)]):
        row = b - len(known)
        if a < len(known) <= b and not found[row] and failures[row] < 2 * MAX_FAILURES:
            found[row] = agreement(known[a], new[row]) >= SAME_PICTURE
            failures[row] += 1
    return found


def _likely_pairs(signatures: Sequence[Signature]) -> Iterator[Link]:
    """Return candidate pairs as (lower, higher) indices, those with most shared landmarks first."""
    if (count := len(signatures)) < 2:
        return iter(())
    codes = np.concatenate([each.landmarks.codes for each in signatures])
    owners = np.repeat(np.arange(count), [len(each.landmarks.codes) for each in signatures])
    matches = _close_codes(codes, owners)
    # The matches are sorted, so those of one image stay in the same chunk.
    cuts = np.searchsorted(owners, range(CHUNK, count, CHUNK))
    parts = np.split(matches, np.searchsorted(matches, cuts * len(codes)))
    degrees = np.zeros(len(codes))
    for part in parts:
        ends = np.divmod(part, len(codes))
        degrees += np.bincount(np.concatenate(ends), minlength=len(codes))
    pairs, weights = [], []
    for one, other in (np.divmod(part, len(codes)) for part in parts):
        found, index, votes = np.unique(
            owners[one] * count + owners[other], return_inverse=True, return_counts=True
        )
        # A landmark with many matches, such as one on a scanner's frame, is weak evidence.
        weight = np.bincount(index, 1 / (degrees[one] * degrees[other]))
        pairs.append(found[votes >= MIN_VOTES])
        weights.append(weight[votes >= MIN_VOTES])
    best = np.argsort(-np.concatenate(weights), kind="stable")
    return (divmod(int(pair), count) for pair in np.concatenate(pairs)[best])


def _close_codes(codes: Array, owners: Array) -> Array:
    """Return the pairs of similar codes from different images, as sorted `low * count + high`.

    Codes that differ in few bits often become neighbours when sorted by a random half of the bits.
    """
    random, matches = np.random.default_rng(0), np.empty(0, np.int64)
    for bits in np.linspace(1, 63, SORT_PASSES).astype(np.uint64):
        keys = (codes << bits | codes >> np.uint64(64) - bits) & random.integers(2**64, dtype="u8")
        order = np.argsort(keys, kind="stable")
        ranked = codes[order]
        distances = np.bitwise_count(ranked[:-1] ^ ranked[1:])
        (close,) = np.nonzero(distances <= CLOSE_BITS)
        low, high = np.sort([order[close], order[close + 1]], axis=0)
        matches = np.concatenate([matches, (low * len(codes) + high)[owners[low] != owners[high]]])
        matches.sort(kind="stable")
        matches = np.delete(matches, np.flatnonzero(matches[1:] == matches[:-1]))
    return matches
