"""Grades as targets, and finding their order."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from noctule.cohort.case import heading_key, spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side, upper_side
from noctule.foundation.errors import InputError, count, join_words
from noctule.foundation.types import Row
from noctule.tasks.targets import (
    MAX_GRADES,
    Suits,
    TargetKind,
    label_heading,
    label_scale,
    target_values,
    with_classes,
)

# Words and numerals whose order is known. Those joined by "|" rank the same.
SCALES = (
    "none|no|normal|absent|healthy trace|minimal|doubtful mild moderate marked severe "
    "proliferative",
    "none|no|normal verylow low intermediate|medium|moderate|mid high veryhigh",
    "normal|healthy benign atypical|borderline|indeterminate|intermediate malignant",
    "0 i ii iii iv v vi vii viii ix x",
    "a b c d e f g h",
)
NUMBERED = re.compile(  # such as "2", "G2", "<10 mm" or "stage 2b"
    r"(?:(?P<bound>[<>≤≥])=? ?)?(?P<number>(?:^-)?\d+(?:[.,]\d+)?|^[.,]\d+)(?P<rest>.*)"
)
SIGNS = {"<": -1, "≤": -1, "-": -1, "+": 1, ">": 1, "≥": 1}  # they order grades of one number
UNITS = re.compile(r"(?<![a-z])(mm|cm|hour|day|week|month|year)s?\b")  # they must not be mixed


class Grades(TargetKind):
    meaning = "grades that have an order"

    def suits(self, cohort: Cohort) -> Suits:
        return {"none": Suits.NO, "unclear": Suits.MAYBE}.get(label_scale(cohort), Suits.IF_ASKED)

    def metadata_of(self, cohort: Cohort) -> Row:
        labels = cohort.classes
        if not 2 <= len(labels) <= MAX_GRADES:
            raise InputError(
                f"The labels have {count(len(labels), 'different value')}, and grades must have "
                f"from 2 to {MAX_GRADES}. For measurements, use --task regression."
            )
        if (ranks := _ranks(labels)) is None or len({*ranks}) < len(labels):
            raise InputError(
                f"The order of the grades {join_words([*map(repr, labels)])} is not clear. Start "
                "each with a number, as in '1 mild', and remove any rows without a grade."
            )
        return {"classes": [label for _, label in sorted(zip(ranks, labels, strict=True))]}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        return with_classes(cohort, metadata["classes"])

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        return upper_side(label_heading(cohort), target_values(cohort)[:, 0], metadata["classes"])


def _ranks(labels: Sequence[str]) -> Sequence[Any] | None:
    keys = [spelling_key(label) for label in labels]
    numbered = [match for key in keys if (match := NUMBERED.search(key))]
    if len(numbered) == len(keys):
        units = {match[1] for each in numbered if (match := UNITS.search(each["rest"]))}
        return [*map(_numbered_rank, numbered)] if len(units) < 2 else None
    words = [heading_key(re.sub(r"\b(who|grade|stage|type|class|risk)\b", "", k)) for k in keys]
    for scale in SCALES:
        ranks = {word: rank for rank, same in enumerate(scale.split()) for word in same.split("|")}
        # Without a IX before it, X means "cannot be assessed".
        if ranks.keys() >= {*words} and ("x" not in words or "ix" in words):
            return [ranks[word] for word in words]
    return None


def _numbered_rank(match: re.Match[str]) -> tuple[float, float, str]:
    number, rest = float(match["number"].replace(",", ".")), match["rest"].strip()
    if second := re.fullmatch(r"\+ ?(\d)\b.*", rest):  # Gleason's "3+4"
        return number + int(second[1]), number, ""
    return number, SIGNS.get(match["bound"] or rest, 0), rest


TARGETS = Grades()
