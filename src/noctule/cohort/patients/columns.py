"""What a column's heading says about people."""

import re
from functools import lru_cache
from typing import Literal

Meaning = Literal["person", "visit", "name", "place", ""]

PERSON = (
    "patient|patienten|paciente|paziente|subject|participant|person|proband|individual|volunteer"
    "|donor|animal|mouse|患者|病人"
)
SHORT_PERSON = "pat|subj|sub|pt|p"  # alone, "PT" may be a clotting time or a tumour's stage
RECORD = "mrn|empi|nhs|ptid|rid|eid|pseudonym|medicalrecord|hospital(?=n)|anon"
SURE_ID = "id|identifier|uid|uuid|guid|hash|barcode|mrn"
ID = f"{SURE_ID}|no|n|nr|num|number|nummer|code|key|ref|index|idx"
QUALIFIER = "anon|anonymi[sz]ed|anonymous|deid|pseudo|unique|study|of|de|du|the"
VISIT = "case|record|study|series|exam|examination|accession|encounter|admission|specimen|slide"
NAME = (
    "(full|first|last|given|family|sur|fore|nach|vor)?names?|nom|prénom|nombre|apellidos?|姓名|氏名"
)
PLACE = "site|hospital|cent(?:er|re)|clinic|institution|cohort|source|scanner|vendor|batch"
OTHER_THINGS = (
    "site|center|centre|cohort|scanner|device|batch|class|label|category|fold|split|group|rater|rad"
    "|reader|annotator|operator|doctor|protocol|project|dataset|view|lesion|nodule|slice|frame|visit"
)


@lru_cache(maxsize=4096)
def meaning_of(heading: str) -> Meaning:
    """Whether a column holds a person's id or name, a site, or another id that may be a visit's."""
    spaced = re.sub(r"(?<=[^A-Z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", heading)
    words = re.findall(r"[^\W_]+", spaced.casefold())
    joined = "".join(words)

    def has(pattern: str) -> bool:
        return any(re.fullmatch(pattern, word) for word in words)

    def made_of(*patterns: str) -> bool:
        return any(re.fullmatch(pattern, joined) for pattern in patterns)

    more = f"({ID}|{QUALIFIER})*"
    if made_of(f"{more}({PERSON}|{RECORD}){more}", f"({SHORT_PERSON})({ID})"):
        return "person"
    if has(f"{PERSON}|mrn") and has(SURE_ID) and not has(OTHER_THINGS):
        return "person"
    if made_of(f"({PERSON}|{SHORT_PERSON})?s?({NAME})(({QUALIFIER})*({PERSON}))?"):
        return "name"
    if made_of(f"({PLACE})(name)?"):
        return "place"
    is_other_id = has(SURE_ID) and not has(OTHER_THINGS)
    return "visit" if is_other_id or made_of(f"({VISIT})(instance)?({ID})|case|accession") else ""


def is_identifier(heading: str) -> bool:
    """Whether a column of this name tells people apart."""
    return meaning_of(heading) in ("person", "name")
