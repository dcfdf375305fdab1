"""Which rows each fit learns from, and which it is scored on."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from noctule.cohort.case import heading_key, one_spelling
from noctule.cohort.cohort import Cohort
from noctule.cohort.patients.joining import SETTLE
from noctule.foundation.errors import InputError, count, listing, unknown
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed
from noctule.validation.splits import grouped_folds

FINAL = 0  # the `repeat` of the fit on everything; the others count from 1


@dataclass(frozen=True, eq=False)
class Fold:
    """One fit. No group has rows in both `train` and `held`."""

    repeat: int
    name: str
    train: Array
    held: Array
    seed: int


def plan_folds(
    cohort: Cohort, strata: Array, *, folds: int, repeats: int, split_by: str | None, seed: int
) -> list[Fold]:
    """The final fit, whose held-out rows are the test rows, and then each repeat's folds."""
    scored, usable = cohort.rows("train"), cohort.rows("train", "extra")
    if not len(scored):
        raise InputError("Every row is marked test or extra. Mark some rows as train.")
    test = np.setdiff1d(cohort.rows("test"), cohort.leaked)
    plan = [Fold(FINAL, "test", usable, test, child_seed(seed, FINAL))]
    for repeat in range(1, repeats + 1):
        if split_by:
            parts = _by_column(cohort, scored, split_by)
        else:
            parts = _dealt(cohort, scored, strata, folds, child_seed(seed, "folds", repeat))
        for name, held in parts:
            # Also drops a held-out patient's extra rows, and their scans from other sites.
            train = usable[~np.isin(cohort.groups[usable], cohort.groups[held])]
            if not len(train):
                raise InputError(
                    f"Leaving out {name!r} and its patients leaves nothing to train on."
                )
            plan.append(Fold(repeat, name, train, held, child_seed(seed, repeat, name)))
    return plan


def require_enough_patients(cohort: Cohort, folds: int | None) -> None:
    """Stop unless there are two classes, each with patients enough to validate."""
    scored = cohort.rows("train")
    if len(cohort.classes) < 2:
        raise InputError(
            f"Every scan has the label {cohort.classes[0]!r}. A classifier needs at least two "
            "classes: add scans of another, such as healthy controls."
        )
    patients = {
        name: len(np.unique(cohort.groups[scored[cohort.labels[scored] == label]]))
        for label, name in enumerate(cohort.classes)
    }
    fewest = min(patients.values())
    if fewest < (folds or 2):
        needed = folds or 2
        short = [
            f"{name!r} has {count(n, 'patient')}" for name, n in patients.items() if n < needed
        ]
        remedy = f"use --folds {fewest}" if fewest >= 2 else "merge, respell or remove the class"
        raise InputError(
            f"Each class needs {needed} training patients, one for each fold, but "
            f"{', '.join(short[:10])} (copies count as one patient). Add patients, or {remedy}."
            f"{_whence(cohort)}"
        )


def require_every_class(cohort: Cohort, plan: list[Fold]) -> None:
    """Stop if some fold would have to predict a class that it never saw."""
    faults = [
        f"without {fold.name!r}, no scan of {cohort.classes[label]!r} is left"
        for fold in plan
        for label in np.setdiff1d(cohort.labels, cohort.labels[fold.train])
    ]
    if faults:
        heading = "Each class must remain in training. Split another way, or add patients:"
        raise listing(heading, dict.fromkeys(faults))


def _whence(cohort: Cohort) -> str:
    """Too few patients may mean that something else was taken for them."""
    origin = cohort.patients.origin
    return f" Patients were taken from {origin}. If that is wrong, {SETTLE}" if origin else ""


def _dealt(
    cohort: Cohort, scored: Array, strata: Array, folds: int, seed: int
) -> Iterator[tuple[str, Array]]:
    if (patients := len(np.unique(cohort.groups[scored]))) < folds:
        remedy = f"Use --folds {patients}, or add patients" if patients > 1 else "Add patients"
        raise InputError(
            f"{folds} folds need {folds} patients; found {patients}. {remedy}.{_whence(cohort)}"
        )
    numbers = grouped_folds(strata[scored], cohort.groups[scored], folds, seed)
    return ((str(number + 1), scored[numbers == number]) for number in range(folds))


def _by_column(cohort: Cohort, scored: Array, wanted: str) -> Iterator[tuple[str, Array]]:
    cases = [cohort.cases[row] for row in scored]
    headings = {heading_key(name): name for name in cases[0].columns}
    if (column := headings.get(heading_key(wanted))) is not None:
        cells = [case.columns[column] for case in cases]
    elif heading_key(wanted) == "patient":
        cells = [case.patient for case in cases]
    else:
        raise unknown("column to split by named", wanted, {"patient", *headings.values()})
    if blank := [case.path for case, cell in zip(cases, cells, strict=True) if not cell]:
        raise listing(f"The column {wanted!r} is blank for these scans. Fill it in:", blank)
    values = np.array(one_spelling(cells))
    if len(set(values)) < 2:
        raise InputError(f"The column {wanted!r} is {cells[0]!r} throughout; it needs two values.")
    return ((str(value), scored[values == value]) for value in np.unique(values))
