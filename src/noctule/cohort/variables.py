"""The other columns of a sheet as numbers, categories or dates, which describe the cases."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from noctule.cohort.case import PROPOSED_BY, Case, heading_key
from noctule.cohort.patients.columns import (
    heading_words,
    is_patient_column,
    is_personal,
    meaning_of,
)
from noctule.cohort.values import category_of, is_number, is_unknown, read_numbers, unit_of
from noctule.foundation.types import Array

UNKNOWN = "(unknown)"
FEW_NUMBERS = 6  # up to this many different numbers are categories
MAX_CATEGORIES = 12  # a column with more is free text, and describes no groups
BANDS, BAND_CASES = 4, 15  # numbers are cut into up to so many bands, of at least about this size
COUNTERS = re.compile(r"id|index|unnamed\d+|no|nr|row|serial|split")
DATE_HEADING = re.compile(r"\b(date|datum|fecha|dob|timestamp)\b|date$", re.IGNORECASE)
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?([-/.]\d\d?)|\d{4}[-/]\d\d|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d[01]\d"
    r"[0-3]\d|(\d\d?\.?[ -])?[a-z]{3,9}\.?[ -](\d\d?,? )?(19|20)\d\d)([ t]\d\d?:.*)?",
    re.IGNORECASE,
)
# The clearest come first, since a site may also be a place in the body.
SITE_WORDS = ("hospital|cent(er|re)|clinic|institution|institute", "site", "source|cohort")
AGE_UNITS = {"Y": 1, "M": 12, "W": 52.2, "D": 365.25}
# The column that each DICOM tag becomes, unless the sheet has such a heading.
TAG_COLUMNS = {
    "PatientAge": ("age (DICOM)", "(patient)?age.*"),
    "PatientSex": ("sex (DICOM)", "(patient)?(sex|gender)"),
    "InstitutionName": ("site (DICOM)", "|".join(SITE_WORDS[:2])),
}


@dataclass(frozen=True, eq=False)
class Variable:
    """A column.

    Attributes:
        values: each case's category in its commonest spelling, or `UNKNOWN`.
        numbers: each case's number, or the year of its date. NaN means unknown.
        faults: why each cell that holds something else could not be read as a number.
    """

    name: str
    kind: Literal["number", "category", "date"]
    values: Array
    numbers: Array
    faults: Sequence[str] = ()

    @cached_property
    def subgroups(self) -> dict[str, Array]:
        """A mark on the cases of each category or band, if the column divides them into a few."""
        if self.kind == "number":
            found = {**_bands(self.numbers), UNKNOWN: np.isnan(self.numbers)}
        else:
            names = sorted(
                {*self.values.tolist()}, key=lambda name: (name == UNKNOWN, _order(name))
            )
            is_few = len(names) <= min(MAX_CATEGORIES, len(self.values) / 2)
            found = {n: self.values == n for n in names} if is_few and self.kind != "date" else {}
        return {name: rows for name, rows in found.items() if rows.any()}


def read_variables(cases: Sequence[Case]) -> Iterator[Variable]:
    """Yield every column but those that only identify or count."""
    for name in cases[0].columns if cases else ():
        is_id = meaning_of(name) == "visit" or COUNTERS.fullmatch(heading_key(name))
        if not (
            is_id or is_personal(name) or name == PROPOSED_BY or is_patient_column(cases, name)
        ):
            variable = read_variable(name, [case.columns[name] for case in cases])
            if variable.kind == "date" or not _only_count(name, variable.numbers):
                yield variable


def read_variable(name: str, cells: Sequence[str]) -> Variable:
    """Read a column. A cell that does not suit most of the others counts as unknown."""
    times = Counter(cells)
    known = [cell for cell in times if not is_unknown(cell) or (cell == "-" and "+" in times)]
    spelling: dict[str, str] = {}
    for cell in sorted(known, key=lambda cell: -times[cell]):
        spelling.setdefault(category_of(cell), cell)
    names = {cell: spelling[category_of(cell)] for cell in known}
    values = np.array([names.get(cell, UNKNOWN) for cell in cells])
    total, numbers = sum(times[cell] for cell in known), np.full(len(cells), np.nan)
    dated = sum(times[cell] for cell in known if DATE.fullmatch(cell))
    if 2 * dated > total or DATE_HEADING.search(name.replace("_", " ")):
        return Variable(name, "date", values, _years_of(cells))
    numeric = [cell for cell in known if is_number(cell)]
    if len(numeric) > FEW_NUMBERS and 2 * sum(times[cell] for cell in numeric) > total:
        read, faults = read_numbers(cells, bounds=True, unit=unit_of(cells), heading=name)
        return Variable(name, "number", values, np.array(read), [*faults.values()])
    return Variable(name, "category", values, numbers)


def site_column(cases: Sequence[Case]) -> str | None:
    """Return the heading of the column that names several sites, if there is one."""
    patients = len({case.patient or case.id for case in cases})
    for words in SITE_WORDS:
        pattern = f"(study|imaging|scan|data)?({words})(name|id|code|number|no|nr|dicom)?"
        for name in (n for n in cases[0].columns if re.fullmatch(pattern, heading_key(n))):
            sites = {*read_sites(cases, name).tolist()} - {UNKNOWN}
            # With almost as many values as patients, it holds their hospital numbers.
            if 1 < len(sites) <= patients / 2 and not is_patient_column(cases, name):
                return name
    return None


def read_sites(cases: Sequence[Case], column: str) -> Array:
    """Return each case's site, spelt alike whatever its case and punctuation, or `UNKNOWN`."""
    values = read_variable(column, [case.columns[column] for case in cases]).values.tolist()
    spelling = {heading_key(name): name for name, _ in Counter(values).most_common()[::-1]}
    return np.array([spelling[heading_key(name)] for name in values])


def with_tag_columns(cases: Sequence[Case], tags: Sequence[Mapping[str, str]]) -> Sequence[Case]:
    """Add a column for the age, the sex and the site, if only the DICOM files give them."""
    added = {}
    for tag, (name, pattern) in TAG_COLUMNS.items():
        cells = [_years(each.get(tag, "")) for each in tags]
        if any(cells) and not any(re.fullmatch(pattern, heading_key(h)) for h in cases[0].columns):
            added[name] = cells
    return [
        replace(case, columns={**case.columns, **{name: added[name][row] for name in added}})
        for row, case in enumerate(cases)
    ]


def _years(tag: str) -> str:
    age = re.fullmatch(r"(\d{3})([YMWD])", tag)
    return f"{round(int(age[1]) / AGE_UNITS[age[2]], 2):g}" if age else tag


def _order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name.casefold())


def _only_count(heading: str, numbers: Array) -> bool:
    """Return whether numbers are serial ones: whole, and rising by row or headed as such."""
    if not (numbers == numbers.round()).all() or "age" in heading_words(heading):
        return False
    is_headed = bool({"no", "nr", "num", "number"} & {*heading_words(heading)[1:]})
    return bool((np.diff(numbers) > 0).all()) or (is_headed and 2 * len({*numbers}) > len(numbers))


def _years_of(dates: Sequence[str]) -> Array:
    """Return dates as years with a fraction, which is 0 where the month is in words."""
    parts = np.full((len(dates), 3), np.nan)
    for row, date in enumerate(dates):
        if found := re.match(r"(\d{4})[-/.]?(\d\d?)[-/.]?(\d\d?)?", date):
            parts[row] = found[1], found[2], found[3] or 0
        elif found := re.match(r"(\d\d?)[-/.](\d\d?)[-/.](\d{2,4})", date):
            year = int(found[3])
            parts[row] = year + (2000 if year < 50 else 1900) * (year < 100), found[2], found[1]
        elif found := re.search(r"(19|20)\d\d", date):
            parts[row] = found[0], 0, 0
    months = parts[:, 2] if (parts[:, 1] > 12).any() else parts[:, 1]
    return np.asarray(parts[:, 0] + months / 13)


def _bands(numbers: Array) -> dict[str, Array]:
    """Cut numbers near their quantiles, at values with as few digits as their spread allows."""
    known = numbers[np.isfinite(numbers)]
    if len(known) < 2 or not np.ptp(known):
        return {}
    bands = int(np.clip(len(known) // BAND_CASES, 2, BANDS))
    spread = np.ptp(np.quantile(known, [0.1, 0.9])) or np.ptp(known)
    power = 10 ** np.floor(np.log10(spread / 5))
    step = 5 * power if 25 * power <= spread else power
    near = np.quantile(known, np.arange(1, bands) / bands)
    cuts = np.unique([float(f"{cut:.10g}") for cut in (near / step).round() * step])
    edges, found = [-np.inf, *cuts[(cuts > known.min()) & (cuts <= known.max())], np.inf], {}
    for low, high in pairwise(edges):
        name = f"{low:g} to under {high:g}" if high < np.inf else f"{low:g} or more"
        name = name if low > -np.inf else f"under {high:g}" if high < np.inf else "known"
        found[name] = (low <= numbers) & (numbers < high)
    return found
