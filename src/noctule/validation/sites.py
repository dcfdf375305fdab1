"""Planning the fits that leave out whole sites."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np

from noctule.cohort.case import heading_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.variables import UNKNOWN, read_sites, site_column
from noctule.foundation.errors import InputError, count, join_words, unknown
from noctule.foundation.types import Array
from noctule.foundation.workers import child_seed
from noctule.options import TrainOptions
from noctule.validation.folds import BY_SITE, Fold, without_patients
from noctule.validation.splits import grouped_folds

MAX_FITS = 6  # more sites are left out several at a time
MAX_COMPARED, TYPO_SIMILARITY = 100, 0.87
MIN_PATIENTS, MIN_SHARE = 2, 0.1  # that must remain for training


@dataclass(frozen=True, eq=False)
class SitePlan:
    """The `folds` that leave out the sites of a `column`, and what to tell the user."""

    column: str = ""
    folds: list[Fold] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def plan_sites(cohort: Cohort, options: TrainOptions, check: Callable[[Fold], None]) -> SitePlan:
    """Leave out each site that can be scored. `check` raises InputError if a fold cannot learn."""
    column = _column(cohort, options)
    if not column or heading_key(column) == heading_key(options.split_by or ""):
        return SitePlan()
    sites = read_sites(cohort.cases, column)
    scored = cohort.rows("train")
    scored = scored[sites[scored] != UNKNOWN]
    if len(names := np.unique(sites[scored])) < 2:
        only = [f"The column {column!r} names fewer than two sites, so none was left out."]
        return SitePlan(notices=only if options.site_column else [])
    parts = np.searchsorted(names, sites[scored])
    if len(names) > MAX_FITS:
        parts = grouped_folds(0 * parts, parts, MAX_FITS, options.seed)
    folds, skipped = [], []
    for held_out in (scored[parts == part] for part in np.unique(parts)):
        own = np.unique(sites[held_out]).tolist()
        usable = cohort.rows("train", "extra")
        # A scan of an unknown site may come from this one.
        train = without_patients(cohort, usable[~np.isin(sites[usable], [*own, UNKNOWN])], held_out)
        name = ", ".join(own)
        fold = Fold(BY_SITE, name, train, held_out, child_seed(options.seed, 1, name))
        if _can_learn(cohort, fold, check):
            folds.append(fold)
        else:
            skipped += own
    if len(folds) < 2 or 2 * sum(len(fold.held_out) for fold in folds) < len(scored):
        return SitePlan(notices=[no_site_result(column)])
    notices = [*_alike(names.tolist())][:1]
    if skipped:
        notices.append(
            f"The result by site lacks {join_words([*map(repr, skipped)], 5)}, without which too "
            "little is left to learn from."
        )
    if blank := len(cohort.rows("train")) - len(scored):
        notices.append(f"The result by site lacks {count(blank, 'scan')} whose site is unknown.")
    return SitePlan(column, folds, notices)


def no_site_result(column: str) -> str:
    return (
        f"There is no result by {column!r}, since too little is left to learn from if its values "
        "are left out in turn. So nothing shows that the model works at another site."
    )


def _alike(names: list[str]) -> Iterator[str]:
    """Yield a warning for names that differ by a slip, and not by a last letter or a number."""
    stems = {
        name: re.sub(r"\d+|(?<=[\W_])\w$|(?<=[a-z])[A-Z]$", "", name).lower() for name in names
    }
    for one, other in combinations(names[:MAX_COMPARED], 2):
        if TYPO_SIMILARITY < SequenceMatcher(None, stems[one], stems[other]).ratio() < 1:
            yield (
                f"If {one!r} and {other!r} are one site, spell them alike. Until then, the result "
                "by site is too high."
            )


def _column(cohort: Cohort, options: TrainOptions) -> str | None:
    if options.no_sites or not options.site_column:
        return None if options.no_sites else site_column(cohort.cases)
    headings = {heading_key(name): name for name in cohort.cases[0].columns}
    if heading_key(options.site_column) not in headings:
        raise unknown("column of sites named", options.site_column, headings.values())
    return headings[heading_key(options.site_column)]


def _can_learn(cohort: Cohort, fold: Fold, check: Callable[[Fold], None]) -> bool:
    def patients(rows: Array) -> int:
        return len(np.unique(cohort.groups[rows]))

    if patients(fold.train) < max(MIN_PATIENTS, MIN_SHARE * patients(fold.held_out)):
        return False
    try:
        check(fold)
    except InputError:
        return False
    return True
