"""Searching many pictures for copies, in time that grows about linearly with their number."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from noctule.cohort.copies.signatures import Miniature, Signature, agreement
from noctule.cohort.linking import Link, Sets, equal_pairs
from noctule.cohort.profiles import Profile
from noctule.foundation.aliases import Array

# Measured agreement: different people stay under 0.78, and strongly altered copies above 0.85.
SAME_PICTURE = 0.8
# One person's neighbouring slices reach 0.95. They share a fold already, and are no copies.
SAME_WITHIN_PATIENT = 0.96
ORDERS = 24  # in which the codes are sorted, each by other bits
CLOSE_BITS = 11
FEWEST_VOTES = 3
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
    """Pairs of pictures, the lower index first, from those that share most landmarks down.

    Codes that differ in few bits often become neighbours when sorted by a random half of the bits.
    """
    if (count := len(signatures)) < 2:
        return iter(())
    codes = np.concatenate([each.landmarks.codes for each in signatures])
    owners = np.repeat(np.arange(count), [len(each.landmarks.codes) for each in signatures])
    random, matches = np.random.default_rng(0), []
    for turn in np.linspace(1, 63, ORDERS).astype(np.uint64):
        keys = (codes << turn | codes >> np.uint64(64) - turn) & random.integers(2**64, dtype="u8")
        order = np.argsort(keys, kind="stable")
        ordered = codes[order]
        for step in (1, 2):
            (close,) = np.nonzero(np.bitwise_count(ordered[:-step] ^ ordered[step:]) <= CLOSE_BITS)
            one, other = np.sort([order[close], order[close + step]], axis=0)
            matches.append((one * count + owners[other])[owners[one] != owners[other]])
    # A landmark votes once for each other picture, however often it met that picture's.
    met = np.sort(np.concatenate(matches))
    landmark, partner = np.divmod(met[np.diff(met, prepend=-1) > 0], count)
    pairs, index, votes = np.unique(
        owners[landmark] * count + partner, return_inverse=True, return_counts=True
    )
    # One that meets many pictures, as on a scanner's frame, says little about any of them.
    weights = np.bincount(index, 1 / np.bincount(landmark)[landmark])
    best = np.argsort(-weights, kind="stable")
    return (divmod(pair, count) for pair in pairs[best[votes[best] >= FEWEST_VOTES]].tolist())
