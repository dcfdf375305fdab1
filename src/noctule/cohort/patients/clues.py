"""Collect clues to each scan's patient from the sheet, the DICOM header and the file name."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

from noctule.cohort.case import Case, heading_key, spelling_key, unify_spelling
from noctule.cohort.patients.columns import Meaning, meaning_of
from noctule.foundation.errors import InputError, error_list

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
MAX_PREFIX = 4  # letters; a longer prefix before a number is a whole word, such as "patient"
ZERO_EXCESS = 3  # id 0 means unknown if it has over this many times the scans of any other id


class Kind(Enum):
    """The kind of a clue, which decides how much it is trusted."""

    GIVEN = auto()  # chosen by the user with an option
    ID = auto()  # an id of a person, or of one of their studies
    HINT = auto()  # often a person, but perhaps a site or a batch
    NAME = auto()  # a person's name, which is trusted like a hint but kept out of the outputs


@dataclass(frozen=True, eq=False)
class Clue:
    """One source of patient ids, with a value for each case. An empty value means unknown.

    Attributes:
        origin: a description of the source, for messages.
        is_per_person: whether different values mean different people, rather than visits or rows.
        is_portable: whether the same value in another cohort is likely to be the same person.
    """

    origin: str
    values: Sequence[str]
    kind: Kind
    is_per_person: bool = True
    is_portable: bool = True

    @cached_property
    def groups_scans(self) -> bool:
        """Return whether any value occurs more than once."""
        known = [value for value in self.values if value]
        return len(set(known)) < len(known)


def pattern_clue(cases: Sequence[Case], pattern: str) -> Clue:
    """Read each patient from the path, as the pattern's first group or else its whole match."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise InputError(
            f"--patient-pattern {pattern!r} is not a valid regular expression: {error}."
        ) from None
    matches = [expression.search(case.posix_path) for case in cases]
    names = [(match[min(1, expression.groups)] or "") if match else "" for match in matches]
    if unmatched := [case.path for case, name in zip(cases, names, strict=True) if not name]:
        raise error_list(
            f"--patient-pattern {pattern!r} finds no patient in these paths:", unmatched
        )
    return Clue("the pattern", unify_spelling(names), Kind.GIVEN)


def sheet_clue(cases: Sequence[Case], heading: str, *, given: bool) -> Clue:
    """Return the clue from the sheet's main patient column."""
    origin, values = f"the column {heading!r}", unify_spelling([case.patient for case in cases])
    if all(re.fullmatch(r"\D+[ ,^]\D+", value) for value in values) and not given:
        return Clue(origin, _sort_name_parts(values), Kind.NAME)
    kind = Kind.HINT if meaning_of(heading) == "visit" else Kind.ID  # a "case" may be a visit
    return Clue(origin, values, Kind.GIVEN if given else kind)


def id_clues(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], used_column: str
) -> Iterator[Clue]:
    """Yield the clues from ids, starting with those that are best for naming a patient."""
    for heading in _headings(cases, "person", used_column):
        yield Clue(f"the column {heading!r}", _clean([c.columns[heading] for c in cases]), Kind.ID)
    for tag in ("PatientID", "OtherPatientIDs"):
        yield Clue(f"DICOM {tag}", _clean([each.get(tag, "") for each in tags]), Kind.ID)
    names = [match[1] if (match := BIDS.search(case.posix_path)) else "" for case in cases]
    yield Clue("BIDS names", unify_spelling(names), Kind.ID)
    for level, tag in {"studies": "StudyInstanceUID", "series": "SeriesInstanceUID"}.items():
        values = _clean([each.get(tag, "") for each in tags])
        yield Clue(f"DICOM {level}", values, Kind.ID, is_per_person=False)


def hint_clues(cases: Sequence[Case], used_column: str) -> Iterator[Clue]:
    """Yield weaker clues: other id columns, and numbers such as P012 in file names."""
    for heading in _headings(cases, "visit", used_column):
        origin, values = f"the column {heading!r}", _clean([c.columns[heading] for c in cases])
        yield Clue(origin, values, Kind.HINT, is_per_person=False, is_portable=False)
    found = [NUMBERED.search(case.posix_path.rpartition("/")[2]) for case in cases]
    numbers = unify_numbering([match[0] if match else "" for match in found])
    # A camera's P1010001.JPG is not a patient id, but "patient12" is.
    is_word = all(len(re.sub(r"[\W\d_]", "", number)) > MAX_PREFIX for number in numbers if number)
    clue = Clue("the files' names", numbers, Kind.HINT)
    yield replace(clue, is_per_person=is_word or clue.groups_scans)


def name_clues(cases: Sequence[Case], tags: Sequence[Mapping[str, str]]) -> Iterator[Clue]:
    """Yield the clues from people's names, ignoring the order of their parts."""
    if not all(map(ONLY_A_FIRST_NAME.search, headings := _headings(cases, "name", ""))):
        typed = [" ".join(case.columns[heading] for heading in headings) for case in cases]
        yield Clue("the names in the sheet", _clean(_sort_name_parts(typed)), Kind.NAME)
    # Use only the family name and the given name, because middle names are often omitted.
    stored = [" ".join(each.get("PatientName", "").split("^")[:2]) for each in tags]
    yield Clue("DICOM PatientName", _clean(_sort_name_parts(stored)), Kind.NAME)


def unify_numbering(names: Sequence[str]) -> list[str]:
    """Replace variants such as `patient7`, `patient_7` and `Patient 007` with the first one."""
    first: dict[str, str] = {}
    keys = (re.sub(r"(?<=[^\W\d_])[-_ ]?0*(?=\d)", "", spelling_key(name)) for name in names)
    return [first.setdefault(key, name) for key, name in zip(keys, names, strict=True)]


def is_placeholder(value: str) -> bool:
    """Return whether a value such as 'Anonymous' or 'n/a' was entered instead of a real id."""
    return bool(PLACEHOLDER.fullmatch(heading_key(value)))


def _clean(values: Sequence[str]) -> list[str]:
    """Replace placeholders with empty text, and unify the spelling of the other values."""
    counts = Counter(filter(None, values))
    placeholders = set(filter(is_placeholder, counts))
    # Zero is the first patient in some data sets, and means unknown in others.
    zeros = {value for value in counts if not value.strip("0")}
    most = max((number for value, number in counts.items() if value not in zeros), default=0)
    placeholders = placeholders - zeros | {
        value for value in zeros if counts[value] > ZERO_EXCESS * most
    }
    return unify_spelling(["" if value in placeholders else value for value in values])


def _sort_name_parts(names: Sequence[str]) -> list[str]:
    return [" ".join(sorted(re.findall(r"[^\W_]+", spelling_key(name)))) for name in names]


def _headings(cases: Sequence[Case], meaning: Meaning, exclude: str) -> list[str]:
    return [name for name in cases[0].columns if meaning_of(name) == meaning and name != exclude]
