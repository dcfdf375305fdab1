"""Summarise a cohort, and report anything in it that could make a result misleading."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from noctule.cohort.characteristics import characteristics
from noctule.cohort.cohort import Cohort
from noctule.cohort.listing import MASKS_IN_CLASSES, OUTSIDE_CLASSES, UNLISTED
from noctule.cohort.problems import conflicting_copies, find_problems, sides_in_doubt
from noctule.cohort.shortcuts import Confound, Shortcut
from noctule.foundation.types import Row
from noctule.scans.finding import DOUBTFUL


@dataclass(frozen=True)
class Audit:
    """The findings of `noctule check`.

    Attributes:
        patients: the number of known patients, plus one for each image whose patient is unknown.
        patients_from: the sources that were used to identify the patients.
        read_from: the sheet and the columns that were used, or "class folders".
        classes: the number of images in each class.
        lesions: for masks, how many lesions are `marked`, and how many masks are `empty`.
        passed_over: how many files of each kind were skipped.
        passed_over_files: the paths of the skipped files that may be scans or contain scans.
        sides_in_doubt: the files whose left and right are uncertain, grouped by the reason.
        duplicates: the paths in each set of copies.
        conflicting_duplicates: the sets of copies whose labels differ.
        test_overlap: the test images that have a copy or the same patient in the training set.
        characteristics: the values of the other columns, by class, site and split.
        problems: a message for everything that needs attention, other than `shortcuts`.
    """

    images: int
    patients: int
    patients_from: str
    read_from: str
    classes: dict[str, int]
    lesions: dict[str, int]
    patients_by_class: dict[str, int]
    splits: dict[str, int]
    formats: dict[str, int]
    sizes: dict[str, int]
    spacings: dict[str, int]
    passed_over: dict[str, int]
    passed_over_files: dict[str, list[str]]
    sides_in_doubt: dict[str, list[str]]
    unreadable: list[str]
    duplicates: list[list[str]]
    conflicting_duplicates: list[list[str]]
    test_overlap: list[str]
    characteristics: dict[str, Row]
    shortcuts: list[Shortcut]
    problems: list[str]


def audit_cohort(cohort: Cohort, folds: int | None, confounds: Sequence[Confound] = ()) -> Audit:
    """Count and examine a cohort. `folds` is None if there will be no cross-validation."""
    cases, profiles = cohort.cases, cohort.profiles
    labels = [case.target.label for case in cases]
    people = set(zip(labels, cohort.patients.people.tolist(), strict=True))
    passed_over = {kind: files for kind, files in cohort.listed.passed_over.items() if files}
    conflicts = conflicting_copies(cohort)
    lesions = [len(profile.mask.spans) for profile in profiles if profile.mask]
    return Audit(
        images=len(cases),
        patients=len({person for _, person in people}),
        patients_from=cohort.patients.origin,
        read_from=next((sheet.summary() for sheet in cohort.listed.sheets), "class folders"),
        lesions={"marked": sum(lesions), "empty": lesions.count(0)} if lesions else {},
        classes=dict(sorted(Counter(filter(None, labels)).items())),
        patients_by_class=dict(sorted(Counter(label for label, _ in people if label).items())),
        splits=_tally(case.split for case in cases),
        formats=_tally(f"{p.tags['format']}, {p.tags['bit depth']} bit" for p in profiles),
        sizes=_tally(_format_size(profile.shape) for profile in profiles),
        spacings=_tally(
            f"{_format_size(p.spacing)} mm" if p.spacing else "unknown" for p in profiles
        ),
        passed_over={kind: len(files) for kind, files in passed_over.items()},
        passed_over_files={
            kind: [file.as_posix() for file in files]
            for kind, files in passed_over.items()
            if kind in (*DOUBTFUL, OUTSIDE_CLASSES, MASKS_IN_CLASSES, UNLISTED)
        },
        sides_in_doubt=sides_in_doubt(cohort),
        unreadable=list(cohort.unreadable),
        duplicates=[[cases[row].path for row in rows] for rows in cohort.duplicates],
        conflicting_duplicates=[[cases[row].path for row in rows] for rows in conflicts],
        test_overlap=[cases[row].path for row in cohort.leaked],
        characteristics=characteristics(cohort),
        shortcuts=[each.shortcut for each in confounds],
        problems=[*cohort.unreadable, *find_problems(cohort, folds)],
    )


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _format_size(numbers: Sequence[float]) -> str:
    return " x ".join(f"{round(number, 2):g}" for number in numbers)
