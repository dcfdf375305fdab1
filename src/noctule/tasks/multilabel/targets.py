"""Several yes-or-no columns as targets."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side
from noctule.cohort.values import read_yes_or_no, require_valid
from noctule.foundation.errors import InputError, join_words
from noctule.foundation.types import Row
from noctule.tasks.targets import Suits, TargetKind, target_values, with_targets

MAX_FINDINGS = 100


class Findings(TargetKind):
    needs = "a --label-column for each finding"
    meaning = "several findings"

    def suits(self, cohort: Cohort) -> Suits:
        headings = cohort.listed.headings
        if "time" in headings or "label" not in headings:
            return Suits.NO
        return Suits.YES if len(headings["label"]) > 1 else Suits.IF_ASKED

    def metadata_of(self, cohort: Cohort) -> Row:
        if len(findings := cohort.listed.headings["label"]) > MAX_FINDINGS:
            raise InputError(f"A model takes up to {MAX_FINDINGS} findings. Name fewer columns.")
        return {"findings": list(findings)}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        columns, headings = [], cohort.listed.headings.get("label", ())
        if len(headings) != len(metadata["findings"]):
            raise InputError(f"Give a sheet with the columns {join_words(metadata['findings'])}.")
        for index, heading in enumerate(headings):
            values, faults = read_yes_or_no(
                [case.target.labels[index] for case in cohort.cases], {}
            )
            require_valid(cohort.cases, heading, faults)
            columns.append(values)
        return with_targets(cohort, zip(*columns, strict=True), repeat(""))

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        return [*map(Side, metadata["findings"], target_values(cohort).T, strict=True)]


TARGETS = Findings()
