"""Clinical columns: deciding whether each holds numbers or categories, and reading its cells."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from noctule.cohort.case import Case
from noctule.cohort.patients.columns import is_identifier
from noctule.cohort.values import category_of, is_number, is_unknown, read_numbers, require_valid
from noctule.foundation.errors import InputError

MAX_COLUMNS = 100  # each has a weight of its own that must be searched
MAX_CATEGORIES = 50  # a column with more is free text or an id
FEW_NUMBERS = 6  # up to this many different numbers beside text are stages such as 1, 2a and 2b


def clinical_kinds(cases: Sequence[Case], headings: Sequence[str]) -> list[str]:
    """Return "number" or "category" for each clinical column, or raise InputError."""
    if len(headings) > MAX_COLUMNS:
        raise InputError(f"A model takes up to {MAX_COLUMNS} clinical columns. Name fewer.")
    kinds = []
    for index, heading in enumerate(headings):
        known = [case.clinical[index] for case in cases if not is_unknown(case.clinical[index])]
        categories, numbers = {*map(category_of, known)}, [*filter(is_number, known)]
        if not known:
            raise InputError(f"The clinical column {heading!r} is empty. Fill it, or leave it out.")
        is_bare = numbers == known and all(re.fullmatch(r"[\W\d]+", cell) for cell in known)
        values = [value for value in read_numbers(known, bounds=True)[0] if not math.isnan(value)]
        is_mostly = len({*values}) > FEW_NUMBERS and 2 * len(values) > len(known)
        kinds.append("number" if is_bare or is_mostly else "category")
        if is_identifier(heading) or (kinds[-1] == "category" and len(categories) > MAX_CATEGORIES):
            raise InputError(
                f"The clinical column {heading!r} seems to hold ids, dates or free text, since it "
                f"has {len(categories):,} different values. Leave it out."
            )
    return kinds


def with_clinical_read(
    cases: Sequence[Case], headings: Sequence[str], kinds: Sequence[str]
) -> list[Case]:
    """Rewrite the clinical cells as plain numbers or categories. Unknown ones become blank."""
    columns = []
    for index, (heading, kind) in enumerate(zip(headings, kinds, strict=True)):
        cells = [case.clinical[index] for case in cases]
        if kind == "number":
            numbers, faults = read_numbers(cells, bounds=True)
            require_valid(cases, heading, faults)
            columns.append(["" if math.isnan(number) else repr(number) for number in numbers])
        else:
            columns.append(["" if is_unknown(cell) else category_of(cell) for cell in cells])
    return [
        replace(case, clinical=tuple(c[row] for c in columns)) for row, case in enumerate(cases)
    ]
