"""Unordered classes as targets."""

from collections.abc import Mapping
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side, class_sides
from noctule.foundation.errors import join_words
from noctule.foundation.types import Row
from noctule.tasks.targets import Suits, TargetKind, label_scale, with_classes


class Classes(TargetKind):
    needs = "one column of labels, and the data has no label"
    meaning = "classes without an order"

    def suits(self, cohort: Cohort) -> Suits:
        scale = label_scale(cohort)
        unsure = {"none": Suits.NO, "measurements": Suits.IF_ASKED, "unclear": Suits.MAYBE}
        return unsure.get(scale, Suits.YES)

    def metadata_of(self, cohort: Cohort) -> Row:
        return {"classes": list(cohort.classes), "positive": None}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        return with_classes(cohort, metadata["classes"])

    def notices(self, cohort: Cohort) -> list[str]:
        if label_scale(cohort) != "codes":
            return []
        return [
            f"The labels {join_words(cohort.classes)} were taken as classes without an order. If "
            "they are grades, add --task ordinal."
        ]

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        return class_sides(cohort)


TARGETS = Classes()
