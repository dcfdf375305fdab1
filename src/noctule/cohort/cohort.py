"""Load a data set as a `Cohort`: read each case once, then find its patient and its copies."""

from collections import ChainMap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, chain
from typing import Any

import numpy as np

from noctule.cohort.case import Case, unify_spelling
from noctule.cohort.copies.search import find_copies
from noctule.cohort.linking import DisjointSets, equal_pairs
from noctule.cohort.listing import Listing, list_labelled
from noctule.cohort.patients.columns import without_names
from noctule.cohort.patients.joining import Patients, find_patients
from noctule.cohort.profiles import Profile, profile_case
from noctule.cohort.variables import with_tag_columns
from noctule.foundation.errors import InputError, count, error_list
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.types import Array
from noctule.foundation.workers import in_parallel
from noctule.options import Layout
from noctule.scans.masks.classes import parse_classes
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

    @cached_property
    def duplicates(self) -> list[Sequence[int]]:
        """Return the sets of copies, except those that are different regions of one image."""
        regions = ({self.profiles[row].region for row in rows} for rows in self.copies)
        return [
            rows
            for rows, distinct in zip(self.copies, regions, strict=True)
            if len(distinct) < len(rows) or len({self.cases[row].path for row in rows}) > 1
        ]

    def rows(self, *splits: str) -> Array:
        """Return the indices of the cases in any of these splits."""
        return np.flatnonzero([case.split in splits for case in self.cases])

    @cached_property
    def leaked(self) -> Array:
        """Return the test rows that have a copy or the same patient among the training rows."""
        test = self.rows("test")
        return test[np.isin(self.groups[test], self.groups[self.rows("train", "extra")])]

    def without_test(self) -> Cohort:
        """Return only the cases and profiles that training may see."""
        rows = self.rows("train", "extra").tolist() or range(len(self.cases))
        cases, profiles = [self.cases[r] for r in rows], [self.profiles[r] for r in rows]
        return replace(self, cases=cases, profiles=profiles)

    def require_pixel_sizes(self, reason: str) -> None:
        """Raise InputError if the pixel size of some case's first image is unknown."""
        pairs = zip(self.cases, self.profiles, strict=True)
        if unsized := [case.path for case, profile in pairs if not profile.spacing]:
            raise error_list(
                f"{reason} Give these scans' pixel size in a column pixel_mm:", unsized
            )

    def require_usable(self) -> None:
        """Raise InputError if a file cannot be read or the patients are ambiguous."""
        if self.unreadable:
            heading = f"{count(len(self.unreadable), 'file')} cannot be read. Fix or remove:"
            raise error_list(heading, [*self.unreadable, *self.listed.notes])
        if self.patients.doubt:
            raise InputError(self.patients.doubt)


def load_cohort(data: Any, layout: Layout, progress: Progress = silent) -> Cohort:
    """Read a label sheet, a folder that contains one, or a folder of class folders."""
    return read_cohort(list_labelled(data, layout), layout, progress)


def read_cohort(listed: Listing, layout: Layout, progress: Progress) -> Cohort:
    """Read each listed case, and find the patients and the copies."""
    if classes := parse_classes(layout.mask_classes):
        if not any(case.target.mask for case in listed.cases):
            raise InputError("--mask-classes needs a column of masks. Name it with --mask-column.")
        listed = replace(listed, cases=[c.with_target(mask_classes=classes) for c in listed.cases])
    workers = reading_workers([s for case in listed.cases for s in case.sources])
    total = len(listed.cases)
    work = batched(listed.cases, min(MAX_BATCH, total // MIN_BATCHES + 1))
    read = partial(profile_case, heading="".join(listed.headings.get("roi", ())))
    done = in_parallel(lambda batch: list(map(read, batch)), work, workers)
    results = tracked(chain.from_iterable(done), "Reading", total, progress)
    cases, profiles, unreadable = [], [], []
    for result, case in zip(results, listed.cases, strict=True):
        if isinstance(result, UnreadableError):
            unreadable.append(str(result))
        else:
            cases.append(case)
            profiles.append(result)
    labels = unify_spelling([case.target.label for case in cases])
    cases = [case.with_target(label=label) for case, label in zip(cases, labels, strict=True)]
    column = "".join(listed.headings.get("patient", ())) if listed.sheets else None
    tags = [ChainMap(*(dict(image.tags) for image in profile.images)) for profile in profiles]
    patients = find_patients(cases, tags, layout, column)
    cases = [
        replace(case, patient=name, columns=without_names(case.columns))
        for case, name in zip(cases, patients.names, strict=True)
    ]
    cases = [*with_tag_columns(cases, tags)]
    rows, images = all_images(profiles)
    sets = (sorted({*rows[each].tolist()}) for each in find_copies(images, patients.people[rows]))
    copies = [list(each) for each in dict.fromkeys(map(tuple, sets)) if len(each) > 1]
    return Cohort(cases, profiles, patients, copies, listed, unreadable)


def load_usable_cohort(data: Any, layout: Layout, progress: Progress) -> Cohort:
    """Load a cohort, check that it is usable, and report how its patients were identified."""
    cohort = load_cohort(data, layout, progress)
    cohort.require_usable()
    if origin := cohort.patients.origin:
        progress(f"Patients are taken from {origin}.", 0, 0)
    return cohort


def all_images(profiles: Sequence[Profile]) -> tuple[Array, list[Profile]]:
    """Return the row that each image belongs to, and the image's own profile."""
    rows = np.repeat(np.arange(len(profiles)), [len(each.images) for each in profiles])
    return rows, [image for profile in profiles for image in profile.images]
