"""Which column of a sheet holds what."""

import re
from collections.abc import Sequence
from pathlib import Path

from noctule.cohort.case import Layout, heading_key
from noctule.foundation.errors import InputError, unknown

ID = "(id|identifier|no|nr|num|number|code|key|uid|index|idx)"
PERSON = (
    "(anon(ymi[sz]ed|ymous)?|pseudo|unique|study)?(patient(en)?|paciente|paziente|subject|participant"
    "|person|proband|individual|volunteer|donor|animal|mouse|pat|subj|sub|pt)"
)
OTHER_IDS = "pid|ptid|rid|eid|mrn|medicalrecordnumber|(hospital|nhs)(no|number)|anonid|pseudonym"
PERSON_HEADINGS = f"{PERSON}{ID}?|id{PERSON}|{OTHER_IDS}"
# One person may have several of these, and a column so named may also hold a trial or a counter.
VISIT_HEADINGS = (
    f"(case|record|study|studyinstance|series|seriesinstance|exam|examination|accession|encounter"
    f"|admission|lesion|nodule|specimen|sample|slide){ID}|case|accession|id|uid"
)
NAME_HEADINGS = f"{PERSON}?(full|first|last|given|family|sur|fore|s)?name"
PLACE_HEADINGS = "site|hospital|cent(?:er|re)|clinic|institution|cohort|source|scanner|vendor|batch"

# For each role, patterns of headings from the surest to the least sure.
SYNONYMS = {
    "path": (
        "path",
        "(file|image|img|scan|relative|dicom|nifti)(file)?path",
        "(image|img|scan|dicom)?file(name)?|fname",
        "(image|img|scan)(name|id|index)?|folder|volume",
    ),
    "label": (
        "label",
        "labels|class(name|label)?|diagnosis|dx|category|target|finding(labels)?|groundtruth",
    ),
    "mask": ("mask", "(mask|seg|segmentation|lesionmask)(path|file|filename)?"),
    "patient": (
        "patient(id)?",
        PERSON_HEADINGS,
        "case(id|no|number)?",
    ),
    "split": ("split", "(data|traintest)split|partition"),
    "pixel_mm": ("pixelmm", "pixel(size|spacing)(mm)?"),
}


def is_identifier(heading: str) -> bool:
    """Whether a column of this name tells people apart."""
    return bool(re.fullmatch(f"{PERSON_HEADINGS}|{NAME_HEADINGS}", heading_key(heading)))


def has_path_heading(cells: Sequence[str], layout: Layout) -> bool:
    """Whether a row can be the header."""
    return any(_matches(cells, pattern) for pattern in _patterns("path", layout))


def find_columns(header: Sequence[str], layout: Layout, sheet: Path) -> dict[str, int]:
    """The column index of each role that the header has."""
    columns: dict[str, int] = {}
    # Columns named by the user come first, so that no other role claims them.
    for role in sorted(SYNONYMS, key=lambda role: not layout.get(f"{role}_column")):
        free = ["" if index in columns.values() else name for index, name in enumerate(header)]
        found = next(filter(None, (_matches(free, p) for p in _patterns(role, layout))), [])
        # Further columns of ids are no rivals: all are joined.
        if len(found) > 1 and role != "patient":
            names = " and ".join(repr(header[index]) for index in found)
            raise InputError(
                f"{sheet}: columns {names} could each hold the {role}. "
                f"Rename one, or choose with --{role}-column."
            )
        if found:
            columns[role] = found[0]
        elif wanted := layout.get(f"{role}_column"):
            raise unknown(f"column in {sheet} named", str(wanted), filter(None, header))
    return columns


def _patterns(role: str, layout: Layout) -> Sequence[str]:
    named = layout.get(f"{role}_column")
    return [re.escape(heading_key(str(named)))] if named else SYNONYMS[role]


def _matches(cells: Sequence[str], pattern: str) -> list[int]:
    return [index for index, cell in enumerate(cells) if re.fullmatch(pattern, heading_key(cell))]
