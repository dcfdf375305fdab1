"""Weighting the cases so that a shortcut no longer predicts their target."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from noctule.cohort.shortcuts import Confound
from noctule.foundation.types import Array
from noctule.validation.bootstrap import ratio

MIN_PATIENTS = 5  # on each side, counted by their weights; fewer give no figure worth stating


@dataclass(frozen=True, eq=False)
class Overlap:
    """Weights under which the cues do not help. They are all 0 if no cases are left.

    The `inseparable` sides have almost no cases that share their cues with the others. Their cases
    are left out.
    """

    weights: Array
    inseparable: list[str]


def find_overlap(
    confounds: Sequence[Confound], rows: Array, groups: Array, classes: int
) -> Overlap:
    """Weight these rows of the cohort, which have these `groups`. Other targets have 0 classes."""
    kept = np.ones(len(rows), bool)
    inseparable: list[str] = []
    while confounds:
        members = np.array([each.side.member[rows] for each in confounds])
        levels = _joined(np.nan_to_num(members if classes else members[:1], nan=-1))
        strata = _joined(np.array([each.strata[rows] for each in confounds]))
        usable = kept & np.isfinite(members[0])
        weights = np.zeros(len(rows))
        weights[usable] = overlap_weights(strata[usable], levels[usable])
        sides = (weights * (levels == level) for level in np.unique(levels[usable]))
        if all(_patients(side, groups) >= MIN_PATIENTS for side in sides):
            return Overlap(weights, inseparable)
        inseparable.append(label := confounds[0].side.label)
        kept &= (members[0] == 0) & (classes - len(inseparable) > 1)
        confounds = [each for each in confounds if each.side.label != label and kept.any()]
    return Overlap(kept * 1.0, inseparable)


def overlap_weights(strata: Array, levels: Array) -> Array:
    """Return Li and Li's (2019) overlap weights, with which each stratum has all levels alike."""
    strata, levels = (np.unique(each, return_inverse=True)[1] for each in (strata, levels))
    counts = np.zeros((strata.max(initial=0) + 1, levels.max(initial=0) + 1))
    np.add.at(counts, (strata, levels), 1)
    inverse = ratio(np.ones(1), counts)
    return np.asarray(np.nan_to_num(inverse / inverse.sum(1, keepdims=True))[strata, levels])


def _joined(codes: Array) -> Array:
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel()


def _patients(weights: Array, groups: Array) -> float:
    """Return Kish's effective number of patients."""
    totals = np.bincount(groups, weights)
    return float(totals.sum() ** 2 / (totals @ totals)) + 1e-9 if totals.any() else 0.0
