"""Who each scan belongs to."""

import re
from collections.abc import Mapping, Sequence

from noctule.cohort.case import Case, one_spelling
from noctule.foundation.errors import InputError, listing

BIDS = re.compile(r"(?:^|[/_])(sub-[A-Za-z0-9]+)")
PLACEHOLDER = re.compile(r"anon(ymous|ymi[sz]ed)?|unknown|none|removed|0", re.IGNORECASE)


def find_patients(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], pattern: str | None = None
) -> tuple[list[str], str]:
    """Each case's patient ("" if unknown), and in words where the names came from."""
    paths = [case.path.replace("\\", "/") for case in cases]
    if pattern:
        return one_spelling(_by_pattern(paths, pattern)), "the pattern"
    if any(case.patient for case in cases):
        return one_spelling([case.patient for case in cases]), "the sheet"
    subfolders = [case.subfolder for case in cases]
    # One subfolder in each class, such as `images`, is no patient.
    nested = len({(case.label, case.subfolder) for case in cases}) > len({c.label for c in cases})
    clues = {
        "DICOM PatientID": dicom_ids(tags),
        "BIDS names": [match[1] if (match := BIDS.search(path)) else "" for path in paths],
        "subfolders": subfolders if nested else [""] * len(cases),
        "DICOM studies": [each.get("StudyInstanceUID", "") for each in tags],
    }
    # Anonymisers may give all files one id, or each file its own: neither tells who is who.
    usable = [name for name, values in clues.items() if len(set(values)) > 1 or len(cases) == 1]
    usable.sort(key=lambda name: not groups_scans(clues[name]))
    origins = [next((n for n in usable if clues[n][row]), None) for row in range(len(cases))]
    patients = [clues[origin][row] if origin else "" for row, origin in enumerate(origins)]
    return one_spelling(patients), " and ".join(name for name in clues if name in origins)


def dicom_ids(tags: Sequence[Mapping[str, str]]) -> list[str]:
    """Each scan's PatientID; empty where it has none, or an anonymiser's stand-in."""
    ids = (each.get("PatientID", "") for each in tags)
    return ["" if PLACEHOLDER.fullmatch(name) else name for name in ids]


def groups_scans(names: Sequence[str]) -> bool:
    """Whether any name occurs twice."""
    known = [name for name in names if name]
    return len(set(known)) < len(known)


def _by_pattern(paths: Sequence[str], pattern: str) -> list[str]:
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--patient-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    matches = [expression.search(path) for path in paths]
    names = [(match[min(1, expression.groups)] or "") if match else "" for match in matches]
    if unmatched := [path for path, name in zip(paths, names, strict=True) if not name]:
        raise listing(f"--patient-pattern {pattern!r} finds no patient in these paths:", unmatched)
    return names
