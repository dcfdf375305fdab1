"""Reading a cohort's targets, and choosing its task. This loads no torch, so `check` can use it."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from typing import Any, Literal

import numpy as np

from noctule.cohort.case import heading_key, spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.shortcuts import Side
from noctule.cohort.values import is_number, is_unknown, read_numbers, require_valid, unit_of
from noctule.foundation.errors import InputError, error_list, unknown
from noctule.foundation.types import Array, Row
from noctule.tasks import NAMES, target_kind

MAX_CODES = 10  # up to this many whole numbers under a heading such as "class" are class codes
MAX_GRADES = 20  # more different numbers than this are measurements
CLASS_HEADING = re.compile("labels?|class(name|label)?|category|diagnosis|dx")


class Suits(IntEnum):
    """How well a kind of target suits a cohort."""

    NO = 0
    IF_ASKED = 1  # with --task
    MAYBE = 2  # it is one of the readings between which the user must choose
    YES = 3


class TargetKind(ABC):
    """How a task recognises and reads its targets.

    Attributes:
        family: the family of recipes that can serve the task.
        needs: what a sheet must have, to end the sentence "It needs ...".
        meaning: what the targets are, in a few words.
    """

    family = "classifier"
    needs = "one column of labels"
    meaning: str

    @abstractmethod
    def suits(self, cohort: Cohort) -> Suits:
        """Say whether the cohort has targets of this kind."""

    def metadata_of(self, cohort: Cohort) -> Row:
        """Return names that the model keeps, such as its classes.

        This sees the folds' held-out cases, so it must return no statistic of the targets.
        """
        return {}

    @abstractmethod
    def read(self, cohort: Cohort, metadata: Mapping[str, Any]) -> Cohort:
        """Fill in each target's `values` and its class, or raise InputError."""

    def sides(self, cohort: Cohort, metadata: Mapping[str, Any]) -> list[Side]:
        """Return the divisions of the read targets that a shortcut could predict."""
        return []

    def notices(self, cohort: Cohort) -> list[str]:
        """Return what to tell a user who did not name this task."""
        return []


def choose_task(cohort: Cohort, asked: str | None, family: str | None) -> str:
    """Return the task that the user asked for, or the one that the cohort plainly has.

    `family` is that of the recipe, if the user named one.
    """
    if asked is not None and asked not in NAMES:
        raise unknown("task", asked, NAMES)
    kinds = {name: target_kind(name) for name in ([asked] if asked else NAMES)}
    suits = {n: kind.suits(cohort) for n, kind in kinds.items() if family in (None, kind.family)}
    if not suits:
        raise InputError(f"The recipe that you named cannot do {asked}. Leave out --recipe.")
    likely = [name for name in suits if suits[name] >= (Suits.IF_ASKED if asked else Suits.MAYBE)]
    if not likely:
        name = next(iter(suits))
        raise InputError(f"The data does not suit {name}, which needs {kinds[name].needs}.")
    if asked or (len(likely) == 1 and suits[likely[0]] == Suits.YES):
        return likely[0]
    choices = [f"--task {name} for {kinds[name].meaning}" for name in likely]
    found = f"The numbers in {label_heading(cohort)!r} could mean several things"
    if len({kinds[name].family for name in likely}) > 1:
        found = "The sheet has both labels and masks"
        choices += [f"--roi-column {cohort.listed.headings['mask'][0]} to predict for each region"]
    raise error_list(f"{found}. Add one of these:", choices)


def label_heading(cohort: Cohort) -> str:
    """Return the heading of the first label column. Class folders have none."""
    return next(iter(cohort.listed.headings.get("label", ())), "")


def label_scale(cohort: Cohort) -> Literal["none", "names", "codes", "unclear", "measurements"]:
    """Say what a single column of labels holds, judging by its heading and its values."""
    labels, heading = cohort.classes, label_heading(cohort)
    if not labels or "time" in cohort.listed.headings:
        return "none"
    numbers = [label for label in labels if is_number(label)]
    if heading and len(numbers) > MAX_GRADES and 2 * len(numbers) > len(labels):
        return "measurements"
    known = [spelling_key(label) for label in labels if not is_unknown(label)]
    # In "1 glioma" and "2 meningioma", the words are names and not one unit.
    units = ("", unit_of(numbers))
    numbers = [key for key in numbers if unit_of([key]) in units]
    if not heading or len(numbers) <= 2 or 2 * len(numbers) <= len(known):
        return "names"
    is_coded = len(known) <= MAX_CODES and all(key.lstrip("-").isdigit() for key in known)
    return "codes" if is_coded and CLASS_HEADING.fullmatch(heading_key(heading)) else "unclear"


def target_values(cohort: Cohort) -> Array:
    """Return the targets that a task has read, as (cases, values)."""
    return np.array([case.target.values for case in cohort.cases], float)


def with_targets(
    cohort: Cohort, values: Iterable[Sequence[float]], labels: Iterable[str]
) -> Cohort:
    """Return the cohort with each case's `values` and class."""
    targets = zip(cohort.cases, values, labels, strict=False)
    cases = [case.with_target(values=tuple(own), label=label) for case, own, label in targets]
    return replace(cohort, cases=cases)


def find_class(name: str, classes: Sequence[str]) -> str:
    """Return the class that a label means, as the model spells it."""
    for known in classes:
        if spelling_key(known) == spelling_key(name):
            return known
    raise unknown("class", name, classes)


def with_classes(cohort: Cohort, classes: Sequence[str]) -> Cohort:
    """Read each label as one of these classes, with its index as the value."""
    if unlabelled := [case.path for case in cohort.cases if not case.target.label]:
        raise error_list("These scans have no label:", unlabelled[:10])
    spelling = {spelling_key(name): name for name in classes}
    labels = [spelling.get(spelling_key(case.target.label), "") for case in cohort.cases]
    if "" in labels:
        case = cohort.cases[labels.index("")]
        error = unknown("class", case.target.label, classes)
        raise InputError(f"{case.place(label_heading(cohort))}: {error}")
    return with_targets(cohort, ([classes.index(label)] for label in labels), labels)


def known_numbers(cohort: Cohort, heading: str, cells: Sequence[str], unit: str) -> list[float]:
    """Read a column in which every cell must be a number."""
    numbers, faults = read_numbers(cells, bounds=False, unit=unit, heading=heading)
    unknowns = (row for row, number in enumerate(numbers) if math.isnan(number))
    blanks = {
        row: f"{cells[row]!r} is not a number. Fill it in or remove the row" for row in unknowns
    }
    require_valid(cohort.cases, heading, blanks | faults)
    return numbers
