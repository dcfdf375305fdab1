"""A time and an event as targets."""

import math
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from noctule.cohort.case import spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side
from noctule.cohort.values import read_yes_or_no, require_valid, unit_of
from noctule.foundation.errors import InputError
from noctule.foundation.types import Row
from noctule.tasks.targets import (
    Suits,
    TargetKind,
    known_numbers,
    label_heading,
    target_values,
    with_targets,
)

EVENT_WORDS = {
    **dict.fromkeys(("event", "dead", "died", "death", "deceased", "1:deceased"), "1"),
    **dict.fromkeys(("progressed", "progression", "recurred", "recurrence", "relapse"), "1"),
    **dict.fromkeys(("censored", "no event", "alive", "living", "0:living"), "0"),
}
NO_EVENT_HEADING = re.compile("cens|alive|living|survived|survivor")


class Times(TargetKind):
    needs = "a --time-column, and the event as the label"
    meaning = "the time to an event"

    def suits(self, cohort: Cohort) -> Suits:
        return Suits.YES if "time" in cohort.listed.headings else Suits.NO

    def metadata_of(self, cohort: Cohort) -> Row:
        return {"unit": unit_of([case.target.time for case in cohort.cases])}

    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        cases, headings = cohort.cases, cohort.listed.headings
        if len(headings.get("label", ())) != 1:
            raise InputError("With --time-column, give one --label-column that holds the event.")
        (heading,), cells = headings["time"], [case.target.time for case in cases]
        times = known_numbers(cohort, heading, cells, metadata["unit"])
        negative = (row for row, time in enumerate(times) if time < 0)
        require_valid(
            cases, heading, {row: f"the time {cells[row]} is negative" for row in negative}
        )
        labels = [case.target.label for case in cases]
        is_worded = all(spelling_key(label) in EVENT_WORDS for label in labels)
        if NO_EVENT_HEADING.search(spelling_key(label_heading(cohort))) and not is_worded:
            raise InputError(
                f"In a column called {label_heading(cohort)!r}, 1 may mean that no event occurred. "
                "Call it 'event', and write 1 for an event and 0 for a censored case."
            )
        events = read_yes_or_no(labels, EVENT_WORDS)[0]
        advice = "is not an event. Write 1 for an event, and 0 for a censored case"
        unclear = {
            row: f"{labels[row]!r} {advice}" for row, e in enumerate(events) if math.isnan(e)
        }
        require_valid(cases, label_heading(cohort), unclear)
        if not any(events):
            raise InputError(
                f"The column {label_heading(cohort)!r} has no events: every row is censored. Write "
                "1 for each case whose event occurred."
            )
        classes = ("event" if event else "censored" for event in events)
        return with_targets(cohort, zip(times, events, strict=True), classes)

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        times, events = target_values(cohort).T
        early = float(np.median(times[events > 0]))
        # Of a case that was censored before that time, it is not known whether the event came.
        member = np.where(times > early, 0, np.where(events > 0, 1, np.nan))
        return [Side(f"event by {early:g}", member), Side("event", events)]


TARGETS = Times()
