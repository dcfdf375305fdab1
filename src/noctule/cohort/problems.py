"""Sentences on everything in a cohort that needs attention."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from noctule.cohort.cohort import Cohort
from noctule.cohort.folders import LOOSE, MASKS
from noctule.cohort.patients.clues import is_placeholder
from noctule.cohort.patients.suggesting import suggest_option
from noctule.foundation.errors import count, in_a_list
from noctule.scans.finding import ARCHIVES, UNKNOWN_FILES

MOST_NAMED = 12


def find_problems(cohort: Cohort, folds: int | None) -> Iterator[str]:
    """The gravest come first."""
    yield from _about_patients(cohort)
    yield from cohort.listed.notes
    yield from _about_copies(cohort)
    yield from _about_masks(cohort)
    yield from _about_scans(cohort)
    yield from _about_other_files(cohort)
    yield from _too_few(cohort, folds) if folds else ()


def conflicting_copies(cohort: Cohort) -> list[Sequence[int]]:
    """The sets of copies whose labels differ."""
    return [
        rows for rows in cohort.copies if len({cohort.cases[row].target.label for row in rows}) > 1
    ]


def sides_in_doubt(cohort: Cohort) -> dict[str, list[str]]:
    """The scans and masks whose left and right are in doubt, by the reason."""
    files = defaultdict(list)
    for case, profile in zip(cohort.cases, cohort.profiles, strict=True):
        files[profile.sides].append(case.path)
        if profile.marks and case.target.mask:
            files[profile.marks.sides].append(case.target.mask.name)
    return {reason: paths for reason, paths in files.items() if reason}


def _such_as(cohort: Cohort, rows: Iterable[int]) -> str:
    return "such as " + " and ".join([cohort.cases[row].path for row in rows][:2])


def _about_patients(cohort: Cohort) -> Iterator[str]:
    if cohort.patients.doubt:
        yield cohort.patients.doubt
    elif unknown := sum(not case.patient for case in cohort.cases):
        yield (
            f"No patient is known for {'any' if unknown == len(cohort.cases) else unknown} of the "
            "images, so the estimate is per image: it is too high if one person gave several. Add "
            "a patient column, or use --patient-column or --patient-pattern."
            + (f" Perhaps {option} is right." if (option := suggest_option(cohort.cases)) else "")
        )
    if stand_ins := [
        case.patient
        for case in cohort.cases
        if case.patient.strip("0") and is_placeholder(case.patient)
    ]:
        yield (
            f"The patient is a stand-in such as {stand_ins[0]!r} for "
            f"{count(len(stand_ins), 'scan')}. To be safe, scans with the same stand-in count as "
            "one patient."
        )
    yield from cohort.patients.notes
    ids: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for case, person in zip(cohort.cases, cohort.patients.people.tolist(), strict=True):
        ids[person][case.patient] = None
    if joined := [list(each) for each in ids.values() if len(each) > 1]:
        yield (
            f"Other evidence shows {count(len(joined), 'patient')} under several ids, such as "
            f"{in_a_list(joined[0], 3)}. Their scans stay in one fold."
        )


def _about_copies(cohort: Cohort) -> Iterator[str]:
    if copies := cohort.copies:
        yield (
            f"Found {count(sum(len(rows) - 1 for rows in copies), 'redundant image')} in "
            f"{count(len(copies), 'set')} of copies, {_such_as(cohort, copies[0])}. "
            "Copies stay in one fold and count as one patient in the intervals."
        )
    if conflicts := conflicting_copies(cohort):
        rows = {cohort.cases[row].target.label: row for row in conflicts[0]}.values()
        yield (
            f"Labels conflict within {count(len(conflicts), 'set')} of copies, "
            f"{_such_as(cohort, rows)}. Correct them."
        )
    if len(cohort.leaked):
        yield (
            f"Left out of the test figure for having a copy or a patient in training: "
            f"{count(len(cohort.leaked), 'test image')}, {_such_as(cohort, cohort.leaked)}."
        )


def _about_masks(cohort: Cohort) -> Iterator[str]:
    labels = {row: each.marks.labels for row, each in enumerate(cohort.profiles) if each.marks}
    merged = dict.fromkeys(label for each in labels.values() for label in each or ())
    # One mask's 1 and another's 255 both just mean "marked".
    if len(merged) > 1 and merged.keys() != {"1", "255"}:
        names = sorted(merged, key=lambda name: (not name.isdigit(), name.zfill(9)))
        rows = sorted(labels, key=lambda row: -len(labels[row] or ()))[:1]
        yield (
            f"The masks' values or segments {in_a_list(names, MOST_NAMED)} were merged: each "
            f"marks a lesion, in scans {_such_as(cohort, rows)}. If some mark other things, "
            "remove them from the masks. Of named segments, FILE#NAME takes just one."
        )
    if blurred := [row for row, each in labels.items() if each is None]:
        yield (
            f"Found {count(len(blurred), 'blurred or compressed mask')}, for scans "
            f"{_such_as(cohort, blurred)}. Each lesion was cut at half of its own peak."
        )


def _about_scans(cohort: Cohort) -> Iterator[str]:
    for reason, paths in sides_in_doubt(cohort).items():
        yield (
            f"Left and right are in doubt in {count(len(paths), 'file')} with {reason}: "
            f"{in_a_list(paths, MOST_NAMED)}. Check them in a viewer, or convert them again."
        )
    if overruled := [
        row
        for row, (case, profile) in enumerate(zip(cohort.cases, cohort.profiles, strict=True))
        if case.pixel_mm
        and not any(math.isclose(case.pixel_mm, mm, rel_tol=0.02) for mm in profile.spacing or ())
    ]:
        yield (
            f"The column pixel_mm was not used for {count(len(overruled), 'scan')} whose file "
            f"states another size, {_such_as(cohort, overruled)}."
        )
    if blank := [row for row, profile in enumerate(cohort.profiles) if profile.blank]:
        yield f"Found {count(len(blank), 'blank image')}, {_such_as(cohort, blank)}."
    if len({len(profile.shape) for profile in cohort.profiles}) > 1:
        yield "2D images and volumes are mixed. A classifier takes one kind or the other."


def _about_other_files(cohort: Cohort) -> Iterator[str]:
    advice = {
        LOOSE: "Move them into one",
        MASKS: "To train a lesion finder on them, list them in a sheet",
        ARCHIVES: "Unpack any that hold scans",
        UNKNOWN_FILES: "Convert any that are scans",
    }
    for kind, remedy in advice.items():
        if files := cohort.listed.passed_over.get(kind):
            names = in_a_list([file.name for file in files], MOST_NAMED)
            yield f"Left out as {kind}: {names}. {remedy}."


def _too_few(cohort: Cohort, folds: int) -> Iterator[str]:
    unit, people = "patient" if cohort.patients.origin else "image", defaultdict(set)
    for case, person in zip(cohort.cases, cohort.patients.people.tolist(), strict=True):
        people[case.target.label].add(person)
    common = [label for label in people if len(people[label]) >= folds]
    for label in (label for label in people if label not in common):
        subject = f"The class {label!r}" if label else "The cohort"
        guesses = (
            f" Is it {name!r}, misspelt?" for name in get_close_matches(label, common, 1, 0.8)
        )
        yield (
            f"{subject} has only {count(len(people[label]), unit)}, too few for {folds} "
            f"folds.{''.join(guesses)}"
        )
