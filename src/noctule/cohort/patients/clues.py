"""Everything in a sheet, a DICOM header or a path that may say who a scan belongs to."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from noctule.cohort.case import Case, heading_key, one_spelling, spelling_key
from noctule.cohort.headings import NAME_HEADINGS, PERSON_HEADINGS, VISIT_HEADINGS
from noctule.foundation.errors import InputError, listing

BIDS = re.compile(r"(?:^|[/_])(sub-[A-Za-z0-9]+)")
NUMBERED = re.compile(r"(?<![a-z])(?:patient|subject|participant|person)[-_ ]?\d+", re.IGNORECASE)
ABBREVIATED = re.compile(r"(?:^|/)((?:p|pt|pat|sub|subj|case|id)[-_ ]?\d+)", re.IGNORECASE)
PLACEHOLDER = re.compile(
    r"(anon(ymous|ymi[sz]ed?)?|unknown|none|null|nan?|removed|deidentified|redacted|patient"
    r"|name|id)*"
)


class Kind(Enum):
    """How far a clue can be believed."""

    GIVEN = auto()  # named by an option
    ID = auto()  # made to identify a person, or a study of one
    HINT = auto()  # often a person, but perhaps a site or a batch
    NAME = auto()  # as a hint, and not to be shown


@dataclass(frozen=True, eq=False)
class Clue:
    """A value for each case, empty where it has none. `origin` says in words where it is from."""

    origin: str
    values: Sequence[str]
    kind: Kind

    @cached_property
    def groups_scans(self) -> bool:
        """Whether any value occurs twice."""
        known = [value for value in self.values if value]
        return len(set(known)) < len(known)


def pattern_clue(cases: Sequence[Case], pattern: str) -> Clue:
    """The first group of a regular expression, or its whole match, in every path."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--patient-pattern {pattern!r} is no regular expression: {error}."
        ) from None
    matches = [expression.search(case.posix_path) for case in cases]
    names = [(match[min(1, expression.groups)] or "") if match else "" for match in matches]
    if unmatched := [case.path for case, name in zip(cases, names, strict=True) if not name]:
        raise listing(f"--patient-pattern {pattern!r} finds no patient in these paths:", unmatched)
    return Clue("the pattern", one_spelling(names), Kind.GIVEN)


def id_clues(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], used_column: str
) -> Iterator[Clue]:
    """The ids, from those that make the best name for a person down."""
    for heading in _headings(cases, PERSON_HEADINGS):
        if heading != used_column:
            yield _column_clue(cases, heading, Kind.ID)
    yield _clue("DICOM PatientID", [each.get("PatientID", "") for each in tags], Kind.ID)
    yield _clue("BIDS names", [_first(BIDS, case.posix_path) for case in cases], Kind.ID)
    numbered = [_first(NUMBERED, case.posix_path) for case in cases]
    yield _clue("patient numbers in the paths", numbered, Kind.ID)
    for level, tag in {"studies": "StudyInstanceUID", "series": "SeriesInstanceUID"}.items():
        yield _clue(f"DICOM {level}", [each.get(tag, "") for each in tags], Kind.ID)


def hint_clues(cases: Sequence[Case]) -> Iterator[Clue]:
    """Ids of visits, and names such as P012 that recur in the paths."""
    for heading in _headings(cases, VISIT_HEADINGS):
        yield _column_clue(cases, heading, Kind.HINT)
    # The deepest folder's, since archives sort patients into folders such as p10/p10023.
    parts = (case.posix_path.rpartition("/") for case in cases)
    found = [
        (ABBREVIATED.findall(up) or ABBREVIATED.findall(name) or [""]) for up, _, name in parts
    ]
    clue = _clue("ids in the paths", [each[-1] for each in found], Kind.HINT)
    if clue.groups_scans:
        yield clue


def name_clues(cases: Sequence[Case], tags: Sequence[Mapping[str, str]]) -> Iterator[Clue]:
    """People's names, in whatever order their parts were typed."""
    headings = _headings(cases, NAME_HEADINGS)
    typed = [" ".join(case.columns[heading] for heading in headings) for case in cases]
    stored = [each.get("PatientName", "") for each in tags]
    for origin, names in {"the names in the sheet": typed, "DICOM PatientName": stored}.items():
        words = (sorted(re.findall(r"[^\W_]+", spelling_key(name))) for name in names)
        yield _clue(origin, [" ".join(each) for each in words], Kind.NAME)


def is_placeholder(value: str) -> bool:
    """Whether it is what an anonymiser or a typist leaves in place of an id."""
    return bool(PLACEHOLDER.fullmatch(heading_key(value)))


def _clue(origin: str, values: Sequence[str], kind: Kind) -> Clue:
    counts = Counter(filter(None, values))
    stand_ins = set(filter(is_placeholder, counts))
    # "0" is the first patient in some sets, and every unknown one in others.
    if counts["0"] > 3 * max((n for value, n in counts.items() if value != "0"), default=0):
        stand_ins.add("0")
    return Clue(origin, one_spelling(["" if v in stand_ins else v for v in values]), kind)


def _column_clue(cases: Sequence[Case], heading: str, kind: Kind) -> Clue:
    return _clue(f"the column {heading!r}", [case.columns[heading] for case in cases], kind)


def _headings(cases: Sequence[Case], pattern: str) -> list[str]:
    return [name for name in cases[0].columns if re.fullmatch(pattern, heading_key(name))]


def _first(expression: re.Pattern[str], path: str) -> str:
    match = expression.search(path)
    return match[match.lastindex or 0] if match else ""
