"""DATA to `Cohort`: every case read once, with its patient and its copies known."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np

from noctule.cohort.case import Case, Layout, heading_key, one_spelling, require_layout
from noctule.cohort.copies import components, equal_pairs, find_copies
from noctule.cohort.folders import folder_cases
from noctule.cohort.patients import dicom_ids, find_patients, groups_scans
from noctule.cohort.profiles import Profile, profile_case
from noctule.cohort.sheets import Sheet, open_sheet, require_sheet, sheet_cases
from noctule.cohort.tables import SHEET_SUFFIXES
from noctule.foundation.aliases import Array, PathLike
from noctule.foundation.errors import InputError, count, listing
from noctule.foundation.progress import Progress, silent, tracked
from noctule.foundation.workers import batches, in_parallel
from noctule.scans.finding import is_hidden
from noctule.scans.reading import UnreadableError, reading_workers

NOT_CLASSES = {"images", "imgs", "scans", "masks", "labels", "data"}


@dataclass(frozen=True, eq=False)
class Cohort:
    """The readable cases of a data set.

    Attributes:
        profiles: one for each case.
        copies: the rows of each set of copies.
        origin: the sheet and its columns that were used, or "class folders".
        patient_origin: where the patients' names came from, in words; empty if from nowhere.
        unreadable: a message for each case that is left out because it cannot be read.
        passed_over: how many files of each kind were not taken as cases.
    """

    cases: Sequence[Case]
    profiles: Sequence[Profile]
    copies: Sequence[Sequence[int]]
    origin: str
    patient_origin: str
    unreadable: Sequence[str]
    passed_over: Mapping[str, int]

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The class names, sorted."""
        return tuple(sorted({case.label for case in self.cases} - {""}))

    @cached_property
    def labels(self) -> Array:
        """Each case's index into `classes`."""
        index = {name: number for number, name in enumerate(self.classes)}
        return np.array([index[case.label] for case in self.cases])

    @cached_property
    def groups(self) -> Array:
        """A number shared by cases that must stay together: a patient's scans, and copies."""
        links = [(rows[0], row) for rows in self.copies for row in rows[1:]]
        links += equal_pairs(case.patient for case in self.cases)
        ids = dicom_ids([profile.tags for profile in self.profiles])
        # A "patient" column that differs in every row may only number the rows.
        if len(set(ids)) > 1 and not groups_scans([case.patient for case in self.cases]):
            links += equal_pairs(ids)
        return components(len(self.cases), links)

    def rows(self, *splits: str) -> Array:
        """The indices of the cases in any of these splits."""
        return np.flatnonzero([case.split in splits for case in self.cases])

    @cached_property
    def leaked(self) -> Array:
        """The test rows that have a copy or a patient among the rows trained on."""
        test = self.rows("test")
        return test[np.isin(self.groups[test], self.groups[self.rows("train", "extra")])]

    def require_readable(self) -> None:
        """Stop, listing every file that could not be read."""
        if self.unreadable:
            heading = f"{count(len(self.unreadable), 'file')} cannot be read. Mend or remove:"
            raise listing(heading, self.unreadable)


def load_cohort(data: PathLike, layout: Layout, progress: Progress = silent) -> Cohort:
    """Read a label sheet, a folder that holds one, or a folder of class folders."""
    require_layout(layout)
    found = _find_cases(Path(data).expanduser(), layout)
    listed, passed_over = (sheet_cases(found), Counter()) if isinstance(found, Sheet) else found
    origin = found.summary() if isinstance(found, Sheet) else "class folders"
    workers = reading_workers([case.source for case in listed])
    # Small files go in batches: handing each to a thread would cost as much as reading it.
    work = batches(listed, min(32, len(listed) // 64 + 1))
    results = chain.from_iterable(
        in_parallel(lambda batch: list(map(profile_case, batch)), work, workers)
    )
    cases, profiles, unreadable = [], [], []
    for result, case in zip(
        tracked(results, "Reading", len(listed), progress), listed, strict=True
    ):
        if isinstance(result, UnreadableError):
            unreadable.append(str(result))
        else:
            cases.append(case)
            profiles.append(result)
    tags = [profile.tags for profile in profiles]
    patients, patient_origin = find_patients(cases, tags, layout.get("patient_pattern"))
    labels = one_spelling([case.label for case in cases])
    cases = [
        replace(case, label=label, patient=patient)
        for case, label, patient in zip(cases, labels, patients, strict=True)
    ]
    copies = find_copies(profiles, patients)
    return Cohort(cases, profiles, copies, origin, patient_origin, unreadable, passed_over)


def _find_cases(data: Path, layout: Layout) -> Sheet | tuple[list[Case], Counter[str]]:
    """The sheet that is meant, or else what `folder_cases` gives."""
    if data.is_file():
        return require_sheet(data, layout)
    if not data.is_dir():
        raise InputError(f"{data} does not exist. Give a label sheet or a folder of scans.")
    files = [
        file
        for file in sorted(data.iterdir())
        if file.suffix.lower() in SHEET_SUFFIXES and not is_hidden(file.name)
    ]
    if named := [file for file in files if file.stem.lower() == "labels"]:
        sheets = [require_sheet(file, layout) for file in named]
    else:
        sheets = [sheet for file in files if (sheet := open_sheet(file, layout))]
        sheets = [sheet for sheet in sheets if "predicted" not in sheet.header]  # our own output
    labelled = [sheet for sheet in sheets if sheet.is_labelled]
    if len(labelled) > 1:
        names = ", ".join(sheet.path.name for sheet in labelled)
        raise InputError(f"{data} holds several sheets: {names}. Give the path of the one to use.")
    # A sheet that knows the patients must not be passed over, even if it lacks labels.
    if meant := labelled or [sheet for sheet in sheets if named or "patient" in sheet.columns]:
        return meant[0]
    try:
        cases, passed_over = folder_cases(data)
    except InputError:
        if not files:
            raise
        cases, passed_over = [], Counter()
    labels = {heading_key(case.label) for case in cases}
    if files and (len(labels) < 2 or labels & NOT_CLASSES):
        return require_sheet(files[0], layout)  # reading it will say what it lacks
    return cases, passed_over
