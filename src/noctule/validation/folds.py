"""Planning which rows each fit learns from, and which rows it is scored on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noctule.cohort.case import heading_key, unify_spelling
from noctule.cohort.cohort import Cohort
from noctule.cohort.patients.joining import PATIENT_OPTIONS_HELP
from noctule.foundation.errors import InputError, error_list, unknown
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed
from noctule.options import FoldOptions
from noctule.validation.splits import grouped_folds

FINAL = 0  # the `repeat` of the fit on everything; the others count from 1
BY_SITE = -1  # that of a fit which leaves out a site, beside the cross-validation


@dataclass(frozen=True, eq=False)
class Fold:
    """One fit. No group has rows in both `train` and `held_out`."""

    repeat: int
    name: str
    train: Array
    held_out: Array
    seed: int


def plan_folds(cohort: Cohort, strata: Array, options: FoldOptions) -> list[Fold]:
    """Return the final fit, which holds out the test rows, followed by each repeat's folds."""
    scored, usable, seed = cohort.rows("train"), cohort.rows("train", "extra"), options.seed
    if not len(scored):
        raise InputError("Every row is marked test or extra. Mark some rows as train.")
    test = np.setdiff1d(cohort.rows("test"), cohort.leaked)
    plan = [Fold(FINAL, "test", usable, test, child_seed(seed, FINAL))]
    for repeat in range(1, options.repeats + 1):
        if options.split_by:
            parts = _by_column(cohort, scored, options.split_by)
        else:
            folds_seed = child_seed(seed, "folds", repeat)
            parts = _random_folds(cohort, scored, strata, options.folds, folds_seed)
        for name, held_out in parts:
            train = without_patients(cohort, usable, held_out)
            if not len(train):
                raise InputError(
                    f"Leaving out {name!r} and its patients leaves nothing to train on."
                )
            plan.append(Fold(repeat, name, train, held_out, child_seed(seed, repeat, name)))
    return plan


def without_patients(cohort: Cohort, rows: Array, held_out: Array) -> Array:
    """Drop the held-out patients' rows, also their extra ones and those from other sites."""
    return np.asarray(rows[~np.isin(cohort.groups[rows], cohort.groups[held_out])])


def patients_origin(cohort: Cohort) -> str:
    """Say where the patients came from, since too few may mean a wrong source."""
    origin = cohort.patients.origin
    return (
        f" Patients were taken from {origin}. If that is wrong, {PATIENT_OPTIONS_HELP}"
        if origin
        else ""
    )


def _random_folds(
    cohort: Cohort, scored: Array, strata: Array, folds: int, seed: int
) -> Iterator[tuple[str, Array]]:
    if (patients := len(np.unique(cohort.groups[scored]))) < folds:
        remedy = f"Use --folds {patients}, or add patients" if patients > 1 else "Add patients"
        raise InputError(
            f"{folds} folds need {folds} patients; found {patients}. {remedy}."
            f"{patients_origin(cohort)}"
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
        raise error_list(f"The column {wanted!r} is blank for these scans. Fill it in:", blank)
    values = np.array(unify_spelling(cells))
    if len(set(values)) < 2:
        raise InputError(f"The column {wanted!r} is {cells[0]!r} throughout; it needs two values.")
    return ((str(value), scored[values == value]) for value in np.unique(values))


def require_variation(values: Array, plan: Sequence[Fold], what: str) -> None:
    """Raise InputError if all the known training values of some fold are the same."""
    for fold in plan:
        if len(np.unique((own := values[fold.train])[np.isfinite(own)])) < 2:
            where = f"Without the fold {fold.name!r}, all" if fold.repeat else "All"
            raise InputError(
                f"{where} training cases have the same {what}, so there is nothing to learn. Add "
                "patients who differ, or leave it out."
            )
