"""Searching many pictures for copies, in time that grows about linearly with their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from noctule.cohort.copies.signatures import Miniature, Signature, agreement
from noctule.cohort.linking import Link, Sets, equal_pairs
from noctule.cohort.profiles import Profile
from noctule.foundation.types import Array

# Measured agreement: different people stay under 0.78, and strongly altered copies above 0.85.
SAME_PICTURE = 0.8
# One person's neighbouring slices reach 0.96. They share a fold already, and are no copies.
SAME_WITHIN_PATIENT = 0.975
ORDERS = 32  # in which the codes are sorted, each by other bits
CLOSE_BITS = 11
FEWEST_VOTES = 2
PICTURES_AT_ONCE = 1000
MOST_FAILURES = 6  # for each picture; its likeliest partners are tried first


def find_copies(profiles: Sequence[Profile], patients: Array) -> list[list[int]]:
    """The rows of each set of copies. `patients` numbers the people who are known so far."""
    keys = [None if profile.blank else profile.digest for profile in profiles]
    sets = Sets(len(profiles), equal_pairs(keys))
    rows = [row for row, key in enumerate(keys) if key and sets.root(row) == row]
    pictures = [profiles[row].miniature for row in rows]
    failures = [0] * len(rows)
    for a, b in _likely_pairs([picture.signature for picture in pictures]):
        one, other = rows[a], rows[b]
        if min(failures[a], failures[b]) >= MOST_FAILURES or sets.root(one) == sets.root(other):
            continue
        needed = SAME_WITHIN_PATIENT if patients[one] == patients[other] else SAME_PICTURE
        # A crop's probes all lie inside its original, but not the other way round.
        ways = ((pictures[a], pictures[b]), (pictures[b], pictures[a]))
        if any(agreement(known.signature, new) >= needed for known, new in ways):
            sets.join(one, other)
        else:
            failures[a] += 1
            failures[b] += 1
    members = defaultdict(list)
    for row in range(len(profiles)):
        members[sets.root(row)].append(row)
    return [each for each in members.values() if len(each) > 1]


def find_known(known: Sequence[Signature], new: Sequence[Miniature]) -> Array:
    """Marks the new pictures that are copies of a known one."""
    found, failures = np.zeros(len(new), bool), [0] * len(new)
    for a, b in _likely_pairs([*known, *(picture.signature for picture in new)]):
        row = b - len(known)
        if a < len(known) <= b and not found[row] and failures[row] < 2 * MOST_FAILURES:
            found[row] = agreement(known[a], new[row]) >= SAME_PICTURE
            failures[row] += 1
    return found


def _likely_pairs(signatures: Sequence[Signature]) -> Iterator[Link]:
    """Pairs of pictures, the lower index first, from those that share most landmarks down."""
    if (count := len(signatures)) < 2:
        return iter(())
    codes = np.concatenate([each.landmarks.codes for each in signatures])
    owners = np.repeat(np.arange(count), [len(each.landmarks.codes) for each in signatures])
    matches = _close_codes(codes, owners)
    # In parts, to bound the memory. They are sorted, so a picture's matches stay together.
    cuts = np.searchsorted(owners, range(PICTURES_AT_ONCE, count, PICTURES_AT_ONCE))
    parts = np.split(matches, np.searchsorted(matches, cuts * len(codes)))
    degrees = np.zeros(len(codes))
    for part in parts:
        degrees += np.bincount(np.concatenate(np.divmod(part, len(codes))), minlength=len(codes))
    pairs, weights = [], []
    for one, other in (np.divmod(part, len(codes)) for part in parts):
        found, index, votes = np.unique(
            owners[one] * count + owners[other], return_inverse=True, return_counts=True
        )
        # A landmark that matches many, as on a scanner's frame, says little about any of them.
        weight = np.bincount(index, 1 / (degrees[one] * degrees[other]))
        pairs.append(found[votes >= FEWEST_VOTES])
        weights.append(weight[votes >= FEWEST_VOTES])
    best = np.argsort(-np.concatenate(weights), kind="stable")
    return (divmod(int(pair), count) for pair in np.concatenate(pairs)[best])


def _close_codes(codes: Array, owners: Array) -> Array:
    """Pairs of different pictures' codes that differ in few bits, as sorted `low * count + high`.

    Such codes often become neighbours when all are sorted by a random half of their bits.
    """
    random, matches = np.random.default_rng(0), np.empty(0, np.int64)
    for turn in np.linspace(1, 63, ORDERS).astype(np.uint64):
        keys = (codes << turn | codes >> np.uint64(64) - turn) & random.integers(2**64, dtype="u8")
        order = np.argsort(keys, kind="stable")
        (close,) = np.nonzero(np.bitwise_count(codes[order[:-1]] ^ codes[order[1:]]) <= CLOSE_BITS)
        low, high = np.sort([order[close], order[close + 1]], axis=0)
        matches = np.concatenate([matches, (low * len(codes) + high)[owners[low] != owners[high]]])
        matches.sort(kind="stable")
        matches = np.delete(matches, np.flatnonzero(matches[1:] == matches[:-1]))
    return matches
