"""Deciding which columns of a sheet hold the paths, the labels, the patients and so on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from noctule.cohort.case import heading_key, spelling_key
from noctule.foundation.errors import InputError, count, join_words, unknown
from noctule.options import Layout, option_of

# For each role of a column, the patterns of its heading, from most to least reliable.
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
ROLES = (*SYNONYMS, "roi", "time", "clinical")
MODEL_ROLES = ("path", "label", "roi", "time", "clinical")  # a model remembers their headings
MAX_IMAGES = 8  # for each case; each one costs as much as a whole run

Headings = Mapping[str, Sequence[str]]
"""The headings of each role's columns."""


@dataclass(eq=False, kw_only=True)
class ModelLayout(Layout):
    """A layout that falls back on the headings that a model was trained with."""

    remembered: Headings = field(default_factory=dict)

    def headings(self, role: str) -> tuple[str, ...]:
        given, known = super().headings(role), tuple(self.remembered.get(role, ()))
        is_single = role in SYNONYMS and len(known) <= 1
        if given and len(given) != (1 if is_single else len(known)) and role in MODEL_ROLES:
            found = f"the columns {join_words([*map(repr, known)])}" if known else "no such column"
            raise InputError(
                f"{_flag(role)} is given {count(len(given), 'time')}, but the model was trained "
                f"with {found}. Leave it out, or give it once for each."
            )
        # A single path or label may have any usual heading, or come from a folder.
        return given or (() if is_single else known)


def is_header(cells: Sequence[str], layout: Layout) -> bool:
    """Return whether a row names a column of paths."""
    patterns = [*map(_exactly, layout.headings("path"))] or _usual_patterns("path", layout)
    return any(_matching(cells, pattern) for pattern in patterns)


def find_columns(
    header: Sequence[str], layout: Layout, sheet: Path, *, labelled: bool
) -> dict[str, list[int]]:
    """Return the column indices of each role. Targets must be found only if `labelled`."""
    columns: dict[str, list[int]] = {}
    # Columns named by the user come first, so that no other role claims them.
    for role in sorted(ROLES, key=lambda role: not layout.headings(role)):
        is_needed = labelled or role not in ("label", "time")
        for name in layout.headings(role) or (None,):
            taken = {index: other for other, indices in columns.items() for index in indices}
            free = ["" if index in taken else heading for index, heading in enumerate(header)]
            patterns = [_exactly(name)] if name else _usual_patterns(role, layout)
            found = next(filter(None, (_matching(free, pattern) for pattern in patterns)), [])
            if name and len(found) > 1:  # such as CD4 and CD4%
                found = [i for i in found if spelling_key(header[i]) == spelling_key(name)] or found
            # Several patient columns do not conflict, because all of them are used.
            if len(found) > 1 and role != "patient" and is_needed:
                names = " and ".join(repr(header[index]) for index in found)
                option = (
                    f", or choose with {_flag(role)}" if hasattr(layout, option_of(role)) else ""
                )
                raise InputError(
                    f"{sheet}: columns {names} could each hold the {role}. Rename one{option}."
                )
            if found and role == "label" and labelled and not name:
                _require_same_target(header[found[0]], layout, sheet)
            if found:
                columns.setdefault(role, []).append(found[0])
            elif name and is_needed:
                for index in _matching(header, _exactly(name)):
                    raise InputError(
                        f"{_flag(role)} names the column {name!r}, which {_flag(taken[index])} "
                        "names already. Name each column once."
                    )
                raise unknown(f"column in {sheet} named", name, filter(None, header))
    if len(columns["path"]) > MAX_IMAGES:
        raise InputError(f"A case may have up to {MAX_IMAGES} images. Name fewer path columns.")
    return columns


def replaced_heading(role: str, found: str, layout: Layout) -> str | None:
    """Return the heading that a model was trained with, if another kind of column stands for it."""
    for known in () if layout.headings(role) else _remembered(role, layout):
        if not any(_matching([known], each) for each in (_exactly(found), *SYNONYMS[role])):
            return known
    return None


def _require_same_target(found: str, layout: Layout, sheet: Path) -> None:
    if known := replaced_heading("label", found, layout):
        raise InputError(
            f"The model predicts {known!r}, and {sheet} has no such column. If {found!r} holds "
            "the same thing, name it with --label-column."
        )


def _remembered(role: str, layout: Layout) -> Sequence[str]:
    return layout.remembered.get(role, ()) if isinstance(layout, ModelLayout) else ()


def _usual_patterns(role: str, layout: Layout) -> list[str]:
    return [*map(_exactly, _remembered(role, layout)), *SYNONYMS.get(role, ())]


def _exactly(name: str) -> str:
    return re.escape(heading_key(name))


def _matching(cells: Sequence[str], pattern: str) -> list[int]:
    return [i for i, cell in enumerate(cells) if cell and re.fullmatch(pattern, heading_key(cell))]


def _flag(role: str) -> str:
    return f"--{option_of(role).replace('_', '-')}"
