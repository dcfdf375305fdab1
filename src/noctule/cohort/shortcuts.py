"""Find shortcuts: cues other than the disease that predict the target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from noctule.cohort.cohort import Cohort
from noctule.cohort.cues import Cue, find_cues, quantile_bins
from noctule.foundation.types import Array

MIN_YOUDEN = 0.5  # sensitivity minus false positive rate; weaker cues are not worth a warning
FALSE_ALARMS = 0.03  # the chance of any in a cohort, which is shared among all tests
BINS, BIN_PATIENTS = (4, 10), 20  # of an amount, within each of which it says little more
EXAMPLES = 3


class Side(NamedTuple):
    """Some of the cases, such as one class. `member` is 1 for those, 0 for others, or NaN.

    If the others are a single class, `other` is its name.
    """

    label: str
    member: Array
    other: str = ""


@dataclass(frozen=True)
class Shortcut:
    """A cue that predicts a class, a finding, or the higher values of a target.

    Attributes:
        found: the share of those images that the cue alone finds (sensitivity).
        mistaken: the share of the other images that it takes for them (false positive rate).
        examples: the paths of a few of the first, and of a few of the others.
    """

    cue: str
    label: str
    found: float
    mistaken: float
    explanation: str
    examples: tuple[list[str], list[str]]


class Confound(NamedTuple):
    """A shortcut with what it predicts, and `strata` of cases that are alike in its cue."""

    shortcut: Shortcut
    side: Side
    strata: Array
    is_finding: bool


class _Test(NamedTuple):
    found: float
    mistaken: float
    z: float
    side: Side
    amounts: Array | None = None


def class_sides(cohort: Cohort) -> list[Side]:
    """Set each class against the rest. Of two classes, the rarer one is enough."""
    labels = np.array([case.target.label for case in cohort.cases])
    sides = [Side(name, (labels == name) * 1.0) for name in cohort.classes]
    if len(sides) != 2:
        return sides
    rarer, other = sorted(sides, key=lambda side: side.member.sum())
    return [rarer._replace(other=other.label)]


def upper_side(heading: str, values: Array, names: Sequence[str] = ()) -> list[Side]:
    """Set the higher half of some numbers, or of grades with these names, against the lower."""
    cuts, counts = np.unique(values, return_counts=True)
    if len(cuts) < 2:
        return []
    cut = cuts[1 + abs(counts.cumsum()[:-1] - len(values) / 2).argmin()]
    least = names[int(cut)] if names else f"{cut:g}"
    return [Side(f"{heading} {least} or more".strip(), (values >= cut) * 1.0)]


def find_confounds(cohort: Cohort, sides: Sequence[Side]) -> list[Confound]:
    """Return each predictive cue with the side that it predicts best, the strongest first."""
    sides = [side for side in sides if (side.member == 1).any() and (side.member == 0).any()]
    tests = [
        (cue, [test for side in sides for test in _tests(cue, side, cohort.groups)])
        for cue in (find_cues(cohort) if sides else ())
    ]
    needed = -ndtri(FALSE_ALARMS / 2 / max(1, sum(len(own) for _, own in tests)))
    confounds = []
    for cue, own in tests:
        if clear := [t for t in own if t.z > needed and t.found - t.mistaken >= MIN_YOUDEN]:
            best = max(clear, key=lambda test: test.found - test.mistaken)
            strata = _strata(cue, best, cohort.groups)
            confounds.append(
                Confound(_shortcut(cohort, cue, best), best.side, strata, cue.is_finding)
            )
    return sorted(confounds, key=lambda each: each.shortcut.mistaken - each.shortcut.found)


def _shortcut(cohort: Cohort, cue: Cue, test: _Test) -> Shortcut:
    def examples(member: int) -> list[str]:
        rows = np.flatnonzero(test.side.member == member).tolist()
        return [cohort.cases[row].path for row in rows[:: max(1, len(rows) // EXAMPLES)][:EXAMPLES]]

    label = test.side.label
    explanation = (
        f"{cue.name[0].upper()}{cue.name[1:]} alone finds {test.found:.0%} of the {label!r} images "
        f"and mistakes {test.mistaken:.0%} of the others for them, so a model can score well "
        "without looking at the disease."
    )
    if cue.name.startswith("the column") and test.found - test.mistaken == 1:
        explanation += " If the column only restates the target, remove it from the sheet."
    both = examples(1), examples(0)
    return Shortcut(cue.name, label, test.found, test.mistaken, explanation, both)


def _tests(cue: Cue, side: Side, groups: Array) -> Iterator[_Test]:
    known, is_member = np.isfinite(side.member), side.member == 1
    if cue.codes is not None and np.ptp(cue.codes[known]):
        yield _Test(*_category_rates(cue.codes[known], is_member[known], groups[known]), side)
    for amounts in cue.amounts:
        rows = known & np.isfinite(amounts)
        if len({*is_member[rows].tolist()}) == 2 and np.ptp(amounts[rows]):
            found, mistaken, z = _amount_rates(amounts[rows], is_member[rows], groups[rows])
            if z < 0 and side.other:  # name the class that has the marks, or the higher values
                yield _Test(1 - mistaken, 1 - found, -z, Side(side.other, 1 - side.member), amounts)
            else:
                yield _Test(found, mistaken, abs(z), side, amounts)


def _strata(cue: Cue, test: _Test, groups: Array) -> Array:
    """Number the groups of cases that are alike in a cue, by its categories and by its amount."""
    strata = np.zeros(len(groups), int)
    if cue.codes is not None:
        # Categories that lean the same way are joined, so that few strata lack a side by chance.
        sides = (test.side.member == k for k in (1, 0))
        inside, outside = (np.bincount(cue.codes, rows) / rows.sum() for rows in sides)
        strata += np.select([inside == 0, outside == 0, inside > outside], [1, 2, 3])[cue.codes]
    for amounts in cue.amounts[:1] if test.amounts is None else [test.amounts]:
        bins = int(np.clip((groups.max() + 1) // BIN_PATIENTS, *BINS))
        strata += 4 * quantile_bins(amounts, bins)
    return strata


def _category_rates(codes: Array, member: Array, groups: Array) -> tuple[float, float, float]:
    """Return the sensitivity and false positive rate in held-out patients, and their z."""
    own_cell = np.unique(codes * (groups.max() + 1) + groups, return_inverse=True)[1]

    def share_elsewhere(rows: Array) -> Array:
        alike = np.bincount(codes, rows)[codes] - np.bincount(own_cell, rows)[own_cell]
        return np.asarray(alike / np.maximum(rows.sum() - np.bincount(groups, rows)[groups], 1))

    # Predict the side if, among the other patients, the value is more common inside it.
    predicted = share_elsewhere(member) > share_elsewhere(~member)
    found, mistaken = float(predicted[member].mean()), float(predicted[~member].mean())
    return found, mistaken, _z(predicted, member, groups)


def _amount_rates(amounts: Array, member: Array, groups: Array) -> tuple[float, float, float]:
    """Return the rates at the best threshold, and the z of the ranks, which needs no threshold."""
    _, places, counts = np.unique(amounts, return_inverse=True, return_counts=True)
    z = _z((counts.cumsum() - counts / 2)[places], member, groups)
    places = places if z < 0 else len(counts) - 1 - places
    found, mistaken = (
        np.bincount(places, rows).cumsum() / rows.sum() for rows in (member, ~member)
    )
    best = (found - mistaken).argmax()
    return float(found[best]), float(mistaken[best]), z


def _z(values: Array, member: Array, groups: Array) -> float:
    """Return the difference of two means in standard errors, as if a patient's scans were alike."""
    shares = (np.bincount(groups[rows]) / rows.sum() for rows in (member, ~member))
    error = values.std() * np.sqrt(sum(each @ each for each in shares))
    return float((values[member].mean() - values[~member].mean()) / error) if error else 0.0
