"""What a cohort holds, and what in it could mislead."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Shortcut, find_shortcuts
from noctule.foundation.errors import count

DEFAULT_FOLDS = 5


@dataclass(frozen=True)
class Audit:
    """The findings of `noctule check`.

    Attributes:
        patients: those known by name, plus one for each image whose patient is unknown.
        read_from: the sheet and its columns that were used, or "class folders".
        classes: images in each class.
        lesions: for masks, how many lesions are `marked`, and how many masks are `empty`.
        duplicates: the paths of each set of copies.
        conflicting_duplicates: those sets whose labels differ.
        test_overlap: test images with a copy or a patient in training.
        problems: sentences on everything that needs attention, other than `shortcuts`.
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
    unreadable: list[str]
    duplicates: list[list[str]]
    conflicting_duplicates: list[list[str]]
    test_overlap: list[str]
    shortcuts: list[Shortcut]
    problems: list[str]


def audit_cohort(cohort: Cohort) -> Audit:
    """Count and examine a cohort."""
    cases, profiles = cohort.cases, cohort.profiles
    people = {(case.label, case.patient or row) for row, case in enumerate(cases)}
    conflicts = [rows for rows in cohort.copies if len({cases[row].label for row in rows}) > 1]
    lesions = [len(profile.marks.spans) for profile in profiles if profile.marks]
    return Audit(
        images=len(cases),
        patients=len({person for _, person in people}),
        patients_from=cohort.patient_origin,
        read_from=cohort.origin,
        lesions={"marked": sum(lesions), "empty": lesions.count(0)} if lesions else {},
        classes=dict(sorted(Counter(case.label for case in cases if case.label).items())),
        patients_by_class=dict(sorted(Counter(label for label, _ in people if label).items())),
        splits=_tally(case.split for case in cases),
        formats=_tally(f"{p.tags['format']}, {p.tags['bit depth']} bit" for p in profiles),
        sizes=_tally(_by(profile.shape) for profile in profiles),
        spacings=_tally(f"{_by(p.spacing)} mm" if p.spacing else "unknown" for p in profiles),
        passed_over=dict(cohort.passed_over),
        unreadable=list(cohort.unreadable),
        duplicates=[[cases[row].path for row in rows] for rows in cohort.copies],
        conflicting_duplicates=[[cases[row].path for row in rows] for rows in conflicts],
        test_overlap=[cases[row].path for row in cohort.leaked],
        shortcuts=find_shortcuts(cohort),
        problems=[*cohort.unreadable, *_problems(cohort, conflicts)],
    )


def _problems(cohort: Cohort, conflicts: Sequence[Sequence[int]]) -> Iterator[str]:
    cases = cohort.cases

    def such_as(rows: Iterable[int]) -> str:
        return "such as " + " and ".join([cases[row].path for row in rows][:2])

    if unknown := sum(not case.patient for case in cases):
        yield (
            f"No patient is known for {'any' if unknown == len(cases) else unknown} of the images, "
            "so the estimate is per image: it is too high if one person gave several. Add a "
            "patient column or use --patient-pattern."
        )
    subfolders = {
        frozenset(c.subfolder for c in cases if c.label == name) for name in cohort.classes
    }
    if cohort.patient_origin == "subfolders" and len(subfolders) == 1 < len(cohort.classes):
        yield (
            f"Every class has the same subfolders ({', '.join(sorted(*subfolders)[:3])}, ...), "
            "and they were taken as patients. If they are sequences, views or sites, the "
            "estimate is too high: use --patient-pattern."
        )
    if cohort.copies:
        yield (
            f"Found {count(sum(len(rows) - 1 for rows in cohort.copies), 'redundant image')} in "
            f"{count(len(cohort.copies), 'set')} of copies, {such_as(cohort.copies[0])}. "
            "Copies stay in one fold and count as one patient in the intervals."
        )
    if conflicts:
        yield (
            f"Labels conflict within {count(len(conflicts), 'set')} of copies, "
            f"{such_as({cases[row].label: row for row in conflicts[0]}.values())}. Correct them."
        )
    if len(cohort.leaked):
        yield (
            f"Left out of the test figure for having a copy or a patient in training: "
            f"{count(len(cohort.leaked), 'test image')}, {such_as(cohort.leaked)}."
        )
    if blank := [row for row, profile in enumerate(cohort.profiles) if profile.blank]:
        yield f"Found {count(len(blank), 'blank image')}, {such_as(blank)}."
    if len({len(profile.shape) for profile in cohort.profiles}) > 1:
        yield "2D images and volumes are mixed. A classifier takes one kind or the other."
    if loose := cohort.passed_over.get("scans outside any class folder"):
        yield f"Left out for lying outside any class folder: {count(loose, 'scan')}."
    yield from _too_few(cohort)


def _too_few(cohort: Cohort) -> Iterator[str]:
    unit, people = "patient" if cohort.patient_origin else "image", defaultdict(set)
    for case in cohort.cases:
        people[case.label].add(case.patient or case.path)
    common = [label for label in people if len(people[label]) >= DEFAULT_FOLDS]
    for label in (label for label in people if label not in common):
        subject = f"The class {label!r}" if label else "The cohort"
        guesses = (
            f" Is it {name!r}, misspelt?" for name in get_close_matches(label, common, 1, 0.8)
        )
        yield (
            f"{subject} has only {count(len(people[label]), unit)}, too few for {DEFAULT_FOLDS} "
            f"folds.{''.join(guesses)}"
        )


def _tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def _by(numbers: Sequence[float]) -> str:
    return " x ".join(f"{round(number, 2):g}" for number in numbers)
