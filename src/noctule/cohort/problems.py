"""Describe everything in a cohort that needs the user's attention."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from functools import partial

from noctule.cohort.case import OTHER_MASKS, PROPOSED_BY, Case
from noctule.cohort.cohort import Cohort
from noctule.cohort.listing import MASKS_IN_CLASSES, OUTSIDE_CLASSES
from noctule.cohort.patients.clues import is_placeholder
from noctule.cohort.patients.folders import may_be_people
from noctule.cohort.variables import read_variables
from noctule.foundation.errors import count, join_words
from noctule.scans.finding import ARCHIVES, UNKNOWN_FILES

NO_PATIENT = "No patient is known"
MAX_LISTED = 12  # longer lists make a message hard to read
SPACING_TOLERANCE = 0.02  # relative; a pixel size in a sheet is often rounded
TYPO_SIMILARITY = 0.8  # less similar class names are probably different words
NAME_STEM = r"([^/]+)[-_][^-_/]+$"  # a file name up to its last dash or underscore


def find_problems(cohort: Cohort, folds: int | None) -> Iterator[str]:
    """Yield a message for each problem, the most serious first."""
    yield from _about_patients(cohort)
    yield from _about_proposals(cohort)
    yield from cohort.listed.notes
    yield from _about_copies(cohort)
    yield from _about_masks(cohort)
    yield from _about_scans(cohort)
    yield from _about_columns(cohort)
    yield from _about_other_files(cohort)
    yield from _about_small_classes(cohort, folds) if folds else ()


def _about_proposals(cohort: Cohort) -> Iterator[str]:
    targets = [name for role in ("label", "mask") for name in cohort.listed.headings.get(role, ())]
    if any(name.startswith("predicted") for name in targets):
        yield "A model proposed these labels. The figures show agreement with it, not accuracy."
    elif proposers := [*filter(None, (case.columns.get(PROPOSED_BY) for case in cohort.cases))]:
        are_given = all(each.startswith(OTHER_MASKS) for each in proposers)
        yield (
            f"{'Another reader or tool' if are_given else 'A model'} proposed the labels of "
            f"{count(len(proposers), 'scan')}, and a reader reviewed them. They may share the "
            "proposals' mistakes, so the figures may be optimistic."
        )


def conflicting_copies(cohort: Cohort) -> list[Sequence[int]]:
    return [rows for rows in cohort.duplicates if len(_by_target(cohort, rows)) > 1]


def _by_target(cohort: Cohort, rows: Sequence[int]) -> dict[str, int]:
    """Return one row for each different target. Different regions may have different ones."""
    if len({cohort.profiles[row].region for row in rows}) > 1:
        return {}
    targets = (cohort.cases[row].target for row in rows)
    return {repr((each.label, each.values)): row for row, each in zip(rows, targets, strict=True)}


def sides_in_doubt(cohort: Cohort) -> dict[str, list[str]]:
    """Return the scans and masks whose left and right are uncertain, grouped by the reason."""
    files = defaultdict(list)
    for case, profile in zip(cohort.cases, cohort.profiles, strict=True):
        files[profile.sides].append(case.path)
        if profile.mask and case.target.mask:
            files[profile.mask.sides].append(case.target.mask.path.name)
    return {reason: paths for reason, paths in files.items() if reason}


def _such_as(cohort: Cohort, rows: Iterable[int]) -> str:
    return "such as " + " and ".join([cohort.cases[row].path for row in rows][:2])


def _about_patients(cohort: Cohort) -> Iterator[str]:
    if cohort.patients.doubt:
        yield cohort.patients.doubt
    elif unknown := sum(not case.patient for case in cohort.cases):
        yield (
            f"{NO_PATIENT} for {'any' if unknown == len(cohort.cases) else unknown} of the "
            "images, so the estimate is per image: it is too high if a person has several. Add "
            "a patient column, or use --patient-column or --patient-pattern."
            + (f" Perhaps {option} is right." if (option := _suggest_option(cohort.cases)) else "")
        )
    names = (case.patient for case in cohort.cases)
    if placeholders := [name for name in names if name.strip("0") and is_placeholder(name)]:
        yield (
            f"Found {count(len(placeholders), 'scan')} whose patient id is a placeholder such as "
            f"{placeholders[0]!r}. To be safe, scans with the same one count as one patient."
        )
    yield from cohort.patients.notes
    ids: defaultdict[int, dict[str, None]] = defaultdict(dict)
    for case, person in zip(cohort.cases, cohort.patients.people.tolist(), strict=True):
        ids[person][case.patient] = None
    if joined := [list(each) for each in ids.values() if len(each) > 1]:
        yield (
            f"Other evidence shows {count(len(joined), 'patient')} under several ids, such as "
            f"{join_words(joined[0], 3)}. Their scans stay in one fold."
        )


def _suggest_option(cases: Sequence[Case]) -> str:
    """Return an option that may identify the patients, such as `--patient-column Wer`, if any."""
    headings = [name for name in cases[0].columns if not name.endswith("(DICOM)")]
    options = {f"--patient-column {h!r}": [c.columns[h] for c in cases] for h in headings}
    stems = (re.search(NAME_STEM, case.posix_path) for case in cases)
    options[f"--patient-pattern '{NAME_STEM}'"] = [stem[1] if stem else "" for stem in stems]
    labels = [case.target.label for case in cases]
    return next((key for key, values in options.items() if may_be_people(values, labels)), "")


def _about_copies(cohort: Cohort) -> Iterator[str]:
    if copies := cohort.duplicates:
        yield (
            f"Found {count(sum(len(rows) - 1 for rows in copies), 'redundant image')} in "
            f"{count(len(copies), 'set')} of copies, {_such_as(cohort, copies[0])}. "
            "Copies stay in one fold and count as one patient in the intervals."
        )
    if conflicts := conflicting_copies(cohort):
        rows = _by_target(cohort, conflicts[0]).values()
        yield (
            f"Labels conflict within {count(len(conflicts), 'set')} of copies, "
            f"{_such_as(cohort, rows)}. Correct them."
        )
    if len(cohort.leaked):
        yield (
            f"The test score leaves out {count(len(cohort.leaked), 'image')} with a copy or the "
            f"same patient in the training set, {_such_as(cohort, cohort.leaked)}."
        )


def _about_masks(cohort: Cohort) -> Iterator[str]:
    labels = {row: each.mask.labels for row, each in enumerate(cohort.profiles) if each.mask}
    merged = dict.fromkeys(label for each in labels.values() for label in each or ())
    # The values 1 and 255 both mean "marked", so merging them needs no warning.
    if classes := next((case.target.mask_classes for case in cohort.cases), {}):
        named = {str(value) for values in classes.values() for value in values}
        if others := [label for label in merged if label.isdigit() and label not in named]:
            yield f"The masks' values {join_words(others, MAX_LISTED)} count as background."
    elif len(merged) > 1 and merged.keys() != {"1", "255"}:
        names = sorted(merged, key=lambda name: (not name.isdigit(), name.zfill(9)))
        rows = sorted(labels, key=lambda row: -len(labels[row] or ()))[:1]
        yield (
            f"The masks' values or segments {join_words(names, MAX_LISTED)} were merged: each "
            f"marks a lesion, in scans {_such_as(cohort, rows)}. If they are classes, or some mark "
            "other things, add --mask-classes. To use one named segment, write FILE#NAME."
        )
    if blurred := [row for row, each in labels.items() if each is None]:
        yield (
            f"Found {count(len(blurred), 'blurred or compressed mask')}, for scans "
            f"{_such_as(cohort, blurred)}. Each lesion was thresholded at half of its own peak."
        )


def _about_scans(cohort: Cohort) -> Iterator[str]:
    for reason, paths in sides_in_doubt(cohort).items():
        yield (
            f"Left and right are in doubt in {count(len(paths), 'file')} with {reason}: "
            f"{join_words(paths, MAX_LISTED)}. Check them in a viewer, or convert them again."
        )
    is_close = partial(math.isclose, rel_tol=SPACING_TOLERANCE)
    if overruled := [
        row
        for row, (case, profile) in enumerate(zip(cohort.cases, cohort.profiles, strict=True))
        if case.pixel_mm and not any(is_close(case.pixel_mm, mm) for mm in profile.spacing or ())
    ]:
        yield (
            f"The column pixel_mm was not used for {count(len(overruled), 'scan')} whose file "
            f"states another size, {_such_as(cohort, overruled)}."
        )
    if blank := [row for row, profile in enumerate(cohort.profiles) if profile.blank]:
        yield f"Found {count(len(blank), 'blank image')}, {_such_as(cohort, blank)}."
    # Slices may add to the training of a finder for volumes.
    if len({len(each.shape) for each in cohort.profiles if not (each.others or each.mask)}) > 1:
        yield "2D images and volumes are mixed. A classifier takes one kind or the other."


def _about_columns(cohort: Cohort) -> Iterator[str]:
    for variable in read_variables(cohort.cases):
        if variable.faults and variable.name not in cohort.listed.headings.get("clinical", ()):
            yield (
                f"The audit and the report take {count(len(variable.faults), 'cell')} of "
                f"{variable.name!r} as unknown. For one, {variable.faults[0]}."
            )


def _about_other_files(cohort: Cohort) -> Iterator[str]:
    advice = {
        OUTSIDE_CLASSES: "Move them into one",
        MASKS_IN_CLASSES: "To train a lesion finder on them, list them in a sheet",
        ARCHIVES: "Unpack any that hold scans",
        UNKNOWN_FILES: "Convert any that are scans",
    }
    for kind, remedy in advice.items():
        if files := cohort.listed.passed_over.get(kind):
            names = join_words([file.name for file in files], MAX_LISTED)
            yield f"Left out as {kind}: {names}. {remedy}."


def _about_small_classes(cohort: Cohort, folds: int) -> Iterator[str]:
    unit, people = "patient" if cohort.patients.origin else "image", defaultdict(set)
    for case, person in zip(cohort.cases, cohort.patients.people.tolist(), strict=True):
        people[case.target.label].add(person)
    common = [label for label in people if len(people[label]) >= folds]
    for label in (label for label in people if label not in common):
        subject = f"The class {label!r}" if label else "The cohort"
        size = count(len(people[label]), unit)
        similar = get_close_matches(label, common, 1, TYPO_SIMILARITY)
        hint = f" Is it {similar[0]!r}, misspelt?" if similar else ""
        yield f"{subject} has only {size}, too few for {folds} folds.{hint}"
