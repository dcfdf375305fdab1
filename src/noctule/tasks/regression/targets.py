"""Measurements as targets."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side, upper_side
from noctule.cohort.values import unit_of
from noctule.foundation.types import Row
from noctule.tasks.targets import (
    Suits,
    TargetKind,
    known_numbers,
    label_heading,
    label_scale,
    target_values,
    with_targets,
)


class Numbers(TargetKind):
    meaning = "measurements"

    def suits(self, cohort: Cohort) -> Suits:
        suits = {"none": Suits.NO, "measurements": Suits.YES, "unclear": Suits.MAYBE}
        return suits.get(label_scale(cohort), Suits.IF_ASKED)

    def metadata_of(self, cohort: Cohort) -> Row:
        return {"unit": unit_of([case.target.label for case in cohort.cases])}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        cells = [case.target.label for case in cohort.cases]
        numbers = known_numbers(cohort, label_heading(cohort), cells, metadata["unit"])
        return with_targets(cohort, zip(numbers), repeat(""))

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        return upper_side(label_heading(cohort), target_values(cohort)[:, 0])


TARGETS = Numbers()
