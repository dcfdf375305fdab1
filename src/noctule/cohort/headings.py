"""Which column of a sheet holds what."""

import re
from collections.abc import Sequence
from pathlib import Path

from noctule.cohort.case import heading_key
from noctule.foundation.errors import InputError, unknown
from noctule.options import Layout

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
        "patientid",
        "patient",
        "(patient|subject|participant|person|subj)(id|no|nr|num|number|code)?|pid|mrn"
        "|(pat|sub|pt)(id|no|nr|num|number|code)",
        "case(id|no|number)?",
        "pat|sub|pt",
    ),
    "split": ("split", "(data|traintest)split|partition"),
    "pixel_mm": ("pixelmm", "pixel(size|spacing)(mm)?"),
}


def has_path_heading(cells: Sequence[str], layout: Layout) -> bool:
    """Whether a row can be the header."""
    return any(_matches(cells, pattern) for pattern in _patterns("path", layout))


def find_columns(
    header: Sequence[str], layout: Layout, sheet: Path, *, labelled: bool
) -> dict[str, int]:
    """The column index of each role that the header has. Only if `labelled` do labels matter."""
    columns: dict[str, int] = {}
    # Columns named by the user come first, so that no other role claims them.
    for role in sorted(SYNONYMS, key=lambda role: not layout.heading(role)):
        free = ["" if index in columns.values() else name for index, name in enumerate(header)]
        found = next(filter(None, (_matches(free, p) for p in _patterns(role, layout))), [])
        # Further columns of ids are no rivals: all are joined.
        if len(found) > 1 and role != "patient" and (labelled or role != "label"):
            names = " and ".join(repr(header[index]) for index in found)
            raise InputError(
                f"{sheet}: columns {names} could each hold the {role}. "
                f"Rename one, or choose with --{role}-column."
            )
        if found:
            columns[role] = found[0]
        elif wanted := layout.heading(role):
            raise unknown(f"column in {sheet} named", str(wanted), filter(None, header))
    return columns


def _patterns(role: str, layout: Layout) -> Sequence[str]:
    named = layout.heading(role)
    return [re.escape(heading_key(str(named)))] if named else SYNONYMS[role]


def _matches(cells: Sequence[str], pattern: str) -> list[int]:
    return [index for index, cell in enumerate(cells) if re.fullmatch(pattern, heading_key(cell))]
