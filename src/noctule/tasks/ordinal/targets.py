"""Grades as targets, and finding their order."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from noctule.cohort.case import heading_key, spelling_key
from noctule.cohort.cohort import Cohort
from noctule.foundation.errors import InputError, count, join_words
from noctule.foundation.types import Row
from noctule.tasks.targets import MAX_GRADES, Suits, TargetKind, label_scale, with_classes

# Words and numerals whose order is known. Those joined by "|" rank the same.
SCALES = (
    "none|no|normal|absent|healthy trace|minimal|doubtful mild moderate marked severe "
    "proliferative",
    "none|no|normal verylow low intermediate|medium|moderate|mid high veryhigh",
    "normal|healthy benign atypical|borderline|indeterminate|intermediate malignant",
    "0 i ii iii iv v vi vii viii ix x",
    "a b c d e f g h",
)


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


def _ranks(labels: Sequence[str]) -> Sequence[Any] | None:
    keys = [spelling_key(label) for label in labels]
    numbered = [re.search(r"((?:^-)?\d+(?:[.,]\d+)?)(.*)", key) for key in keys]
    if all(numbered):  # such as "2", "G2" or "stage 2b"
        return [(float(each[1].replace(",", ".")), each[2]) for each in numbered if each]
    words = [heading_key(re.sub(r"\b(who|grade|stage|type|class|risk)\b", "", k)) for k in keys]
    for scale in SCALES:
        ranks = {word: rank for rank, same in enumerate(scale.split()) for word in same.split("|")}
        if ranks.keys() >= {*words}:
            return [ranks[word] for word in words]
    return None


TARGETS = Grades()
