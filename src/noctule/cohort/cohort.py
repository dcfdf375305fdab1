"""DATA to `Cohort`: every case read once, with its patient and its copies known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from noctule.cohort.case import Case, one_spelling
from noctule.cohort.copies.search import find_copies
from noctule.cohort.linking import Sets, equal_pairs
from noctule.cohort.listing import Listing, list_labelled
from noctule.cohort.patients.columns import meaning_of
from noctule.cohort.patients.joining import Patients, find_patients
from noctule.cohort.profiles import Profile, profile_case
from noctule.foundation.errors import InputError, count, listing
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.types import Array, PathLike
from noctule.foundation.workers import batches, in_parallel
from noctule.options import Layout
from noctule.scans.reading import UnreadableError, reading_workers


@dataclass(frozen=True, eq=False)
class Cohort:
    """The readable cases of a data set.

    Attributes:
        profiles: one for each case.
        copies: the rows of each set of copies.
        listed: where the cases were found, and what else was there.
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
        """The class names, sorted."""
        return tuple(sorted({case.target.label for case in self.cases} - {""}))

    @cached_property
    def labels(self) -> Array:
        """Each case's index into `classes`."""
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[case.target.label] for case in self.cases])

    @cached_property
    def groups(self) -> Array:
        """A number shared by cases that must stay together: a patient's scans, and copies."""
        links = [(rows[0], row) for rows in self.copies for row in rows[1:]]
        return Sets(len(self.cases), [*links, *equal_pairs(self.patients.people + 1)]).numbers()

    def rows(self, *splits: str) -> Array:
        """The indices of the cases in any of these splits."""
        return np.flatnonzero([case.split in splits for case in self.cases])

    @cached_property
    def leaked(self) -> Array:
        """The test rows that have a copy or a patient among the rows trained on."""
        test = self.rows("test")
        return test[np.isin(self.groups[test], self.groups[self.rows("train", "extra")])]

    def require_usable(self) -> None:
        """Stop if any file could not be read, or if it is in doubt who is who."""
        if self.unreadable:
            heading = f"{count(len(self.unreadable), 'file')} cannot be read. Fix or remove:"
            raise listing(heading, [*self.unreadable, *self.listed.notes])
        if self.patients.doubt:
            raise InputError(self.patients.doubt)


def load_cohort(data: PathLike, layout: Layout, progress: Progress = silent) -> Cohort:
    """Read a label sheet, a folder that holds one, or a folder of class folders."""
    listed = list_labelled(Path(data).expanduser(), layout)
    workers, total = reading_workers([case.source for case in listed.cases]), len(listed.cases)
    # Small files go in batches: handing each to a thread would cost as much as reading it.
    work = batches(listed.cases, min(32, total // 64 + 1))
    results = chain.from_iterable(
        in_parallel(lambda batch: list(map(profile_case, batch)), work, workers)
    )
    cases, profiles, unreadable = [], [], []
    for result, case in zip(
        tracked(results, "Reading", total, progress), listed.cases, strict=True
    ):
        if isinstance(result, UnreadableError):
            unreadable.append(str(result))
        else:
            cases.append(case)
            profiles.append(result)
    labels = one_spelling([case.target.label for case in cases])
    cases = [case.with_label(label) for case, label in zip(cases, labels, strict=True)]
    column = listed.sheets[0].heading("patient") if listed.sheets else None
    patients = find_patients(cases, [profile.tags for profile in profiles], layout, column)
    cases = [
        replace(case, patient=name, columns=_without_names(case))
        for case, name in zip(cases, patients.names, strict=True)
    ]
    copies = find_copies(profiles, patients.people)
    return Cohort(cases, profiles, patients, copies, listed, unreadable)


def load_usable_cohort(data: PathLike, layout: Layout, progress: Progress) -> Cohort:
    """As `load_cohort`, for a command that goes on to score it. It says where patients are from."""
    cohort = load_cohort(data, layout, progress)
    cohort.require_usable()
    if origin := cohort.patients.origin:
        progress(f"Patients are taken from {origin}.", 0, 0)
    return cohort


def _without_names(case: Case) -> dict[str, str]:
    return {
        heading: cell for heading, cell in case.columns.items() if meaning_of(heading) != "name"
    }
