"""Load a data set as a `Cohort`: read each case once, then find its patient and its copies."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from noctule.cohort.case import Case, unify_spelling
from noctule.cohort.copies.search import find_copies
from noctule.cohort.linking import DisjointSets, equal_pairs
from noctule.cohort.listing import Listing, list_labelled
from noctule.cohort.patients.columns import meaning_of
from noctule.cohort.patients.joining import Patients, find_patients
from noctule.cohort.profiles import Profile, profile_case
from noctule.foundation.errors import InputError, count, error_list
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.types import Array, PathLike
from noctule.foundation.workers import batches, in_parallel
from noctule.options import Layout
from noctule.scans.reading import UnreadableError, reading_workers

MAX_BATCH = 32  # cases; giving a thread a single small file costs as much as reading it
MIN_BATCHES = 64  # roughly, so that a small data set still keeps all threads busy


@dataclass(frozen=True, eq=False)
class Cohort:
    """The readable cases of a data set.

    Attributes:
        profiles: a summary of each case's scan.
        copies: the rows of each set of copies.
        listed: where the cases were found, and which other files were there.
        unreadable: a message for each case that is left out because it cannot be read.
    """

    cases: Sequence[Case]
    profiles: Sequence[Profile]
    patients: Patients
    copies: Sequence[Sequence[int]]
    listed: Listing
    unreadable: Sequence[str]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """Return the sorted class names."""
        return tuple(sorted({case.target.label for case in self.cases} - {""}))

    @cached_property
    def labels(self) -> Array:
        """Return each case's index into `classes`."""
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[case.target.label] for case in self.cases])

    @cached_property
    def groups(self) -> Array:
        """Return a group number for each case. Copies and scans of one patient share a group."""
        links = [(rows[0], row) for rows in self.copies for row in rows[1:]]
        return DisjointSets(
            len(self.cases), [*links, *equal_pairs(self.patients.people + 1)]
        ).numbers()

    def rows(self, *splits: str) -> Array:
        """Return the indices of the cases in any of these splits."""
        return np.flatnonzero([case.split in splits for case in self.cases])

    @cached_property
    def leaked(self) -> Array:
        """Return the test rows that have a copy or the same patient among the training rows."""
        test = self.rows("test")
        return test[np.isin(self.groups[test], self.groups[self.rows("train", "extra")])]

    def require_usable(self) -> None:
        """Raise InputError if a file cannot be read or the patients are ambiguous."""
        if self.unreadable:
            heading = f"{count(len(self.unreadable), 'file')} cannot be read. Fix or remove:"
            raise error_list(heading, [*self.unreadable, *self.listed.notes])
        if self.patients.doubt:
            raise InputError(self.patients.doubt)


def load_cohort(data: PathLike, layout: Layout, progress: Progress = silent) -> Cohort:
    """Read a label sheet, a folder that contains one, or a folder of class folders."""
    listed = list_labelled(Path(data).expanduser(), layout)
    workers, total = reading_workers([case.source for case in listed.cases]), len(listed.cases)
    work = batches(listed.cases, min(MAX_BATCH, total // MIN_BATCHES + 1))
    done = in_parallel(lambda batch: list(map(profile_case, batch)), work, workers)
    results = tracked(chain.from_iterable(done), "Reading", total, progress)
    cases, profiles, unreadable = [], [], []
    for result, case in zip(results, listed.cases, strict=True):
        if isinstance(result, UnreadableError):
            unreadable.append(str(result))
        else:
            cases.append(case)
            profiles.append(result)
    labels = unify_spelling([case.target.label for case in cases])
    cases = [case.with_label(label) for case, label in zip(cases, labels, strict=True)]
    column = listed.sheets[0].heading("patient") if listed.sheets else None
    patients = find_patients(cases, [profile.tags for profile in profiles], layout, column)
    cases = [
        replace(case, patient=name, columns=_drop_name_columns(case))
        for case, name in zip(cases, patients.names, strict=True)
    ]
    copies = find_copies(profiles, patients.people)
    return Cohort(cases, profiles, patients, copies, listed, unreadable)


def load_usable_cohort(data: PathLike, layout: Layout, progress: Progress) -> Cohort:
    """Load a cohort, check that it is usable, and report how its patients were identified."""
    cohort = load_cohort(data, layout, progress)
    cohort.require_usable()
    if origin := cohort.patients.origin:
        progress(f"Patients are taken from {origin}.", 0, 0)
    return cohort


def _drop_name_columns(case: Case) -> dict[str, str]:
    return {name: cell for name, cell in case.columns.items() if meaning_of(name) != "name"}
