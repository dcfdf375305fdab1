"""Clinical columns: deciding whether each holds numbers or categories, and reading its cells."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from noctule.cohort.case import Case
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.values import (
    STAGE,
    category_of,
    is_number,
    is_unknown,
    read_numbers,
    require_valid,
    unit_of,
)
from noctule.foundation.errors import InputError
from noctule.foundation.types import Row

MAX_COLUMNS = 100  # each has a weight of its own that must be searched
MAX_CATEGORIES = 50  # a column with more is free text or an id
FEW_NUMBERS = 6  # up to this many different numbers beside text are categories too
MAX_STAGES = 12  # and so are up to this many values if one is a stage such as 4a


def describe_clinical(cases: Sequence[Case], headings: Sequence[str]) -> Row:
    """Return each column's kind, "number" or "category", and its unit, or raise InputError."""
    if len(headings) > MAX_COLUMNS:
        raise InputError(f"A model takes up to {MAX_COLUMNS} clinical columns. Name fewer.")
    columns = [[case.clinical[index] for case in cases] for index in range(len(headings))]
    kinds = [_kind(heading, cells) for heading, cells in zip(headings, columns, strict=True)]
    return {"clinical_kinds": kinds, "clinical_units": [*map(unit_of, columns)]}


def with_clinical_read(
    cases: Sequence[Case], headings: Sequence[str], described: Mapping[str, Any]
) -> list[Case]:
    """Rewrite the clinical cells as plain numbers or categories. Unknown ones become blank."""
    columns = []
    for index, heading in enumerate(headings):
        cells = [case.clinical[index] for case in cases]
        if described["clinical_kinds"][index] == "number":
            unit = described["clinical_units"][index]
            numbers, faults = read_numbers(cells, bounds=True, unit=unit, heading=heading)
            require_valid(cases, heading, faults)
            columns.append(["" if math.isnan(number) else repr(number) for number in numbers])
        else:
            # A dash stays a category of its own, which is right whether it means no or unknown.
            keys = map(category_of, cells)
            columns.append(["" if is_unknown(key) and key != "-" else key for key in keys])
    return [
        replace(case, clinical=tuple(c[row] for c in columns)) for row, case in enumerate(cases)
    ]


def _kind(heading: str, cells: Sequence[str]) -> str:
    known = [cell for cell in cells if not is_unknown(cell)]
    if not known:
        raise InputError(f"The clinical column {heading!r} is empty. Fill it, or leave it out.")
    categories, numbers = {*map(category_of, known)}, [*filter(is_number, known)]
    has_stages = any(map(STAGE.fullmatch, known)) and len(categories) <= MAX_STAGES
    is_mostly = len({*numbers}) > FEW_NUMBERS and 2 * len(numbers) > len(known) and not has_stages
    is_bare = numbers == known and not any(unit_of([cell]) for cell in {*known})
    kind = "number" if is_bare or is_mostly else "category"
    if is_identifier(heading) or (kind == "category" and len(categories) > MAX_CATEGORIES):
        raise InputError(
            f"The clinical column {heading!r} seems to hold ids, dates or free text, since it "
            f"has {len(categories):,} different values. Leave it out."
        )
    return kind
