"""Masks as targets. They are read together with their scans."""

from collections.abc import Mapping
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.foundation.errors import error_list
from noctule.tasks.targets import Suits, TargetKind


class Masks(TargetKind):
    family = "finder"
    needs = "a column of masks, and the data has no masks"
    meaning = "finding and outlining what the masks mark"

    def suits(self, cohort: Cohort) -> Suits:
        headings = cohort.listed.headings
        if not any(case.target.mask for case in cohort.cases) or "time" in headings:
            return Suits.NO
        is_other = {"roi", "clinical"} & headings.keys() or len(headings.get("label", ())) > 1
        return Suits.IF_ASKED if is_other and "label" in headings else Suits.YES

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        if unmarked := [case.path for case in cohort.cases if not case.target.mask]:
            raise error_list("This model finds lesions. These scans have no mask:", unmarked[:10])
        return cohort


TARGETS = Masks()
