"""Recognise the columns that identify patients from their headings."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from noctule.cohort.case import Case, spelling_key

Meaning = Literal["person", "visit", "name", "place", ""]

PERSON = (
    "patient|patienten|paciente|paziente|subject|participant|person|proband|individual|volunteer"
    "|donor|animal|mouse|患者|病人"
)
SHORT_PERSON = "pat|subj|sub|pt|p"  # alone, "PT" may be a clotting time or a tumour's stage
RECORD = "mrn|empi|nhs|ptid|rid|eid|pseudonym|medicalrecord|hospital(?=n)|anon"
DEFINITE_ID = "id|identifier|uid|uuid|guid|hash|barcode|mrn"
ID = f"{DEFINITE_ID}|no|n|nr|num|number|nummer|code|key|ref|index|idx"
QUALIFIER = "anon|anonymi[sz]ed|anonymous|deid|pseudo|unique|study|of|de|du|the"
VISIT = "case|record|study|series|exam|examination|accession|encounter|admission|specimen|slide"
NAME = (
    "(full|first|last|given|family|sur|fore|nach|vor)?names?|nom|prénom|nombre|apellidos?|姓名|氏名"
)
ORDERED_NAME = f"({PERSON}|{SHORT_PERSON})?s?name(last|first|middle|given|family|sur|name)+"
PLACE = "site|hospital|cent(?:er|re)|clinic|institution|cohort|source|scanner|vendor|batch"
NOT_PERSON = (
    "site|center|centre|cohort|scanner|device|batch|class|label|category|fold|split|group|rater|rad"
    "|reader|annotator|operator|doctor|protocol|project|dataset|view|lesion|nodule|slice|frame|visit"
)
PERSONAL = re.compile(
    r"^(full |last |first |pt |patient )?name\b|\b(initials|ssn|(tele)?phone|mobile|e ?mail|address"
    r"|post ?code|zip|passport|insurance (no|number))\b"
)


def heading_words(heading: str) -> list[str]:
    """Split a heading such as 'PatientID' or 'patient_id' into words in lower case."""
    spaced = re.sub(r"(?<=[^A-Z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", heading)
    return re.findall(r"[^\W_]+", spaced.casefold())


@lru_cache(maxsize=4096)
def meaning_of(heading: str) -> Meaning:
    """Classify a heading as a person's id, a name, a place or a "visit", which is any other id."""
    words = heading_words(heading)
    joined = "".join(words)

    def has_word(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    def matches(*patterns: str) -> bool:
        return any(re.fullmatch(pattern, joined) for pattern in patterns)

    affixes = f"({ID}|{QUALIFIER})*"
    if matches(f"{affixes}({PERSON}|{RECORD}){affixes}", f"({SHORT_PERSON})({ID})"):
        return "person"
    if has_word(f"{PERSON}|mrn") and has_word(DEFINITE_ID) and not has_word(NOT_PERSON):
        return "person"
    if matches(f"({PERSON}|{SHORT_PERSON})?s?({NAME})(({QUALIFIER})*({PERSON}))?", ORDERED_NAME):
        return "name"
    if matches(f"({PLACE})(name)?"):
        return "place"
    is_other_id = has_word(DEFINITE_ID) and not has_word(NOT_PERSON)
    return "visit" if is_other_id or matches(f"({VISIT})(instance)?({ID})|case|accession") else ""


def is_identifier(heading: str) -> bool:
    """Return whether a column with this heading holds patient ids or names."""
    return meaning_of(heading) in ("person", "name")


def is_patient_column(cases: Sequence[Case], column: str) -> bool:
    """Say whether a column identifies the patients, by its heading or by its cells."""
    return is_identifier(column) or all(
        spelling_key(case.columns[column]) == spelling_key(case.patient) for case in cases
    )


@lru_cache(maxsize=4096)
def is_personal(heading: str) -> bool:
    """Return whether a column holds names, or other details that would identify a person."""
    return meaning_of(heading) == "name" or bool(PERSONAL.search(" ".join(heading_words(heading))))


def without_personal(columns: Mapping[str, str]) -> dict[str, str]:
    """Keep the cells that an output may show."""
    return {heading: cell for heading, cell in columns.items() if not is_personal(heading)}


def without_names(columns: Mapping[str, str]) -> dict[str, str]:
    """Drop the cells that hold people's names."""
    return {heading: cell for heading, cell in columns.items() if meaning_of(heading) != "name"}
