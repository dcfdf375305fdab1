"""Everything in a sheet, a DICOM header or a file's name that may say who a scan belongs to."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from noctule.cohort.case import Case, heading_key, one_spelling, spelling_key
from noctule.cohort.patients.columns import Meaning, meaning_of
from noctule.foundation.errors import InputError, listing

BIDS = re.compile(r"(?:^|[/_])(sub-[A-Za-z0-9]+)")
NUMBERED = re.compile(
    r"(?:(?<![a-z])(?:patient|subject|participant|person)|^(?:p|pt|pat|sub|subj|case|id)"
    r"|(?<=[-_ ])(?:p|pt|pat)(?=\d{3}))[-_ ]?\d+",
    re.IGNORECASE,
)
PLACEHOLDER = re.compile(
    r"(anon(ymous|ymi[sz]ed?)?|unknown|none|null|nan?|no|not|available|missing|removed|redacted"
    r"|deidentified|patient|name|id)*|0+|x{3,}|(john|jane)doe|doe(john|jane)"
)
ONLY_A_FIRST_NAME = re.compile("first|given|fore|vor|prénom", re.IGNORECASE)


class Kind(Enum):
    """How far a clue can be believed."""

    GIVEN = auto()  # named by an option
    ID = auto()  # made to identify a person, or a study of one
    HINT = auto()  # often a person, but perhaps a site or a batch
    NAME = auto()  # as a hint, and not to be shown


@dataclass(frozen=True, eq=False)
class Clue:
    """A value for each case, empty where it has none.

    Attributes:
        origin: where it is from, in words.
        tells_apart: whether different values mean different people, rather than visits or rows.
        recurs_elsewhere: whether an equal value in another cohort may well be the same person.
    """

    origin: str
    values: Sequence[str]
    kind: Kind
    tells_apart: bool = True
    recurs_elsewhere: bool = True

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


def sheet_clue(cases: Sequence[Case], heading: str, *, given: bool) -> Clue:
    """The column that the sheet's reader took for the patient."""
    values = one_spelling([case.patient for case in cases])
    if all(re.fullmatch(r"\D+[ ,^]\D+", value) for value in values) and not given:
        return Clue(f"the column {heading!r}", _in_one_order(values), Kind.NAME)
    kind = Kind.HINT if meaning_of(heading) == "visit" else Kind.ID  # a "case" may be a visit
    return Clue(f"the column {heading!r}", values, Kind.GIVEN if given else kind)


def id_clues(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], used_column: str
) -> Iterator[Clue]:
    """The ids, from those that make the best name for a person down."""
    for heading in _headings(cases, "person", used_column):
        yield Clue(f"the column {heading!r}", _known([c.columns[heading] for c in cases]), Kind.ID)
    for tag in ("PatientID", "OtherPatientIDs"):
        yield Clue(f"DICOM {tag}", _known([each.get(tag, "") for each in tags]), Kind.ID)
    names = [match[1] if (match := BIDS.search(case.posix_path)) else "" for case in cases]
    yield Clue("BIDS names", one_spelling(names), Kind.ID)
    for level, tag in {"studies": "StudyInstanceUID", "series": "SeriesInstanceUID"}.items():
        values = _known([each.get(tag, "") for each in tags])
        yield Clue(f"DICOM {level}", values, Kind.ID, tells_apart=False)


def hint_clues(cases: Sequence[Case], used_column: str) -> Iterator[Clue]:
    """Other columns of ids, and numbers such as P012 in the files' names."""
    for heading in _headings(cases, "visit", used_column):
        values = _known([case.columns[heading] for case in cases])
        yield Clue(
            f"the column {heading!r}", values, Kind.HINT, tells_apart=False, recurs_elsewhere=False
        )
    found = [NUMBERED.search(case.posix_path.rpartition("/")[2]) for case in cases]
    numbers = one_numbering([match[0] if match else "" for match in found])
    # A camera's P1010001.JPG is nobody's id, but "patient12" is.
    spelt_out = all(len(re.sub(r"[\W\d_]", "", number)) > 4 for number in numbers if number)
    clue = Clue("the files' names", numbers, Kind.HINT)
    yield replace(clue, tells_apart=spelt_out or clue.groups_scans)


def name_clues(cases: Sequence[Case], tags: Sequence[Mapping[str, str]]) -> Iterator[Clue]:
    """People's names, in whatever order their parts were typed."""
    if not all(map(ONLY_A_FIRST_NAME.search, headings := _headings(cases, "name", ""))):
        typed = [" ".join(case.columns[heading] for heading in headings) for case in cases]
        yield Clue("the names in the sheet", _known(_in_one_order(typed)), Kind.NAME)
    # The family name and the given one: middle names come and go.
    stored = [" ".join(each.get("PatientName", "").split("^")[:2]) for each in tags]
    yield Clue("DICOM PatientName", _known(_in_one_order(stored)), Kind.NAME)


def one_numbering(names: Sequence[str]) -> list[str]:
    """`patient7`, `patient_7` and `Patient 007` in the first of these spellings."""
    first: dict[str, str] = {}
    keys = (re.sub(r"(?<=[^\W\d_])[-_ ]?0*(?=\d)", "", spelling_key(name)) for name in names)
    return [first.setdefault(key, name) for key, name in zip(keys, names, strict=True)]


def is_placeholder(value: str) -> bool:
    """Whether it is what an anonymiser or a typist leaves in place of an id."""
    return bool(PLACEHOLDER.fullmatch(heading_key(value)))


def _known(values: Sequence[str]) -> list[str]:
    """The values in one spelling, with stand-ins left empty."""
    counts = Counter(filter(None, values))
    stand_ins = set(filter(is_placeholder, counts))
    # Zero is the first patient in some sets, and every unknown one in others.
    zeros = {value for value in counts if not value.strip("0")}
    most = max((number for value, number in counts.items() if value not in zeros), default=0)
    stand_ins = stand_ins - zeros | {value for value in zeros if counts[value] > 3 * most}
    return one_spelling(["" if value in stand_ins else value for value in values])


def _in_one_order(names: Sequence[str]) -> list[str]:
    return [" ".join(sorted(re.findall(r"[^\W_]+", spelling_key(name)))) for name in names]


def _headings(cases: Sequence[Case], meaning: Meaning, but: str) -> list[str]:
    return [name for name in cases[0].columns if meaning_of(name) == meaning and name != but]
