"""Masks as targets. They are read together with their scans."""

from collections.abc import Mapping
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.foundation.errors import InputError, error_list, join_words
from noctule.foundation.types import Row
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

    def metadata_of(self, cohort: Cohort) -> Row:
        classes = cohort.cases[0].target.mask_classes
        return {"mask_classes": classes} if classes else {}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        if unmarked := [case.path for case in cohort.cases if not case.target.mask]:
            raise error_list("This model finds lesions. These scans have no mask:", unmarked[:10])
        known, given = metadata.get("mask_classes", {}), cohort.cases[0].target.mask_classes
        if known and [*known] != [*given]:
            raise InputError(
                f"The model's classes are {join_words([*known])}. Give --mask-classes those names "
                "in that order, or leave it out."
            )
        masks = [profile.mask for profile in cohort.profiles if profile.mask]
        found = sorted({label for mask in masks for label in mask.labels or ()})
        if given and found and not any(mask.classes for mask in masks):
            raise InputError(
                f"No mask has any of the classes {join_words([*given])}. The masks hold "
                f"{join_words(found, 20)}. Give their values with --mask-classes."
            )
        return cohort


TARGETS = Masks()
