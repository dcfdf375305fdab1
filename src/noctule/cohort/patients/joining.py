"""Joining the clues: two scans are one person's if any credible clue says so."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noctule.cohort.case import Case, Layout, heading_key, one_spelling
from noctule.cohort.headings import NAME_HEADINGS
from noctule.cohort.linking import Sets, equal_pairs
from noctule.cohort.patients.clues import (
    Clue,
    Kind,
    hint_clues,
    id_clues,
    name_clues,
    pattern_clue,
)
from noctule.cohort.patients.folders import FEWEST_PEOPLE, MOST_VISITS, person_folders
from noctule.foundation.aliases import Array
from noctule.foundation.errors import count, in_a_list

MOST_IDS = 3  # of one person on average, where ids already group scans; more means a site
SETTLE = (
    "say who is who with --patient-column NAME, or with --patient-pattern REGEX, whose first group "
    "is the patient in each path. If every scan is another person's, give --patient-pattern '.+'."
)


@dataclass(frozen=True, eq=False)
class Patients:
    """Who is who.

    Attributes:
        people: a number for each case, shared by one person's scans.
        names: each case's patient as outputs show it; empty if unknown.
        ids: each case's ids from all clues, by which a model can recognise the person.
        origin: the clues that were used, in words.
        notes: sentences on ids that were not believed.
        doubt: why the user must say who is who, if they must.
    """

    people: Array
    names: Sequence[str]
    ids: Sequence[set[str]]
    origin: str
    notes: Sequence[str]
    doubt: str


@dataclass
class _Evidence:
    """The clues that have been believed so far. The surest come first."""

    sets: Sets
    from_sheet: bool
    clues: list[Clue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def is_given(self) -> bool:
        return any(clue.kind is Kind.GIVEN for clue in self.clues)

    @property
    def is_grouped(self) -> bool:
        """Whether ids cover every scan, and show some people to have several."""
        return any(c.groups_scans and all(c.values) for c in self.clues if c.kind is not Kind.HINT)

    def accept(self, clue: Clue) -> None:
        for link in equal_pairs(clue.values):
            self.sets.join(*link)
        self.clues.append(clue)

    def weigh(self, clue: Clue) -> None:
        """Accept a clue, unless it joins so many people that it must stand for something else."""
        # An anonymiser may give all files one id.
        if not any(clue.values) or len(set(clue.values)) == 1 < len(clue.values):
            return
        if not clue.groups_scans:
            self.clues.append(clue)
            return
        before = self.sets.count()
        after = Sets(
            len(clue.values), [*enumerate(self.sets.parent), *equal_pairs(clue.values)]
        ).count()
        is_id = clue.kind is Kind.ID
        most = MOST_VISITS if is_id or not self.is_grouped else MOST_IDS
        too_few = after < FEWEST_PEOPLE and before > 2 * after
        # One person may have any number of scans, so an id may join any number of single ones.
        too_large = before > most * after and (self.is_grouped or (bool(self.clues) and not is_id))
        is_alone = not self.clues and (is_id or not self.from_sheet)
        if is_alone or not (too_few or too_large):
            self.accept(clue)
            return
        found = (
            f"Going by {clue.origin}, the scans are of only {count(after, 'patient')}, where "
            f"other evidence shows {before:,}."
        )
        if self.is_given or self.is_grouped or (too_few and self.from_sheet and not is_id):
            self.notes += [f"{found} That was not believed."] if is_id else []
        else:
            self.doubts.append(found)


def find_patients(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], layout: Layout, column: str | None
) -> Patients:
    """Join all clues. `column` is the heading of the cases' `patient`; None without a sheet."""
    evidence = _Evidence(Sets(len(cases)), from_sheet=column is not None)
    if cases:
        _gather(evidence, cases, tags, layout, column or "")
    people = evidence.sets.numbers()
    names, naming = _names(evidence.clues, people, own=bool(column) or evidence.is_given)
    known = [
        c
        for c in evidence.clues
        if c.kind is not Kind.NAME and (c.kind is not Kind.HINT or c in naming)
    ]
    used = [clue.origin for clue in evidence.clues if clue.groups_scans or clue in naming]
    return Patients(
        people,
        names,
        [{names[row], *(clue.values[row] for clue in known)} - {""} for row in range(len(cases))],
        in_a_list(used),
        evidence.notes,
        f"{evidence.doubts[0]} Please {SETTLE}" if evidence.doubts else "",
    )


def without_names(columns: Mapping[str, str]) -> dict[str, str]:
    """A case's further columns, less those that name the person."""
    return {
        h: cell for h, cell in columns.items() if not re.fullmatch(NAME_HEADINGS, heading_key(h))
    }


def _gather(
    evidence: _Evidence,
    cases: Sequence[Case],
    tags: Sequence[Mapping[str, str]],
    layout: Layout,
    column: str,
) -> None:
    if pattern := layout.get("patient_pattern"):
        evidence.accept(pattern_clue(cases, pattern))
    if any(case.patient for case in cases):
        kind = Kind.GIVEN if layout.get("patient_column") else Kind.ID
        clue = Clue(f"the column {column!r}", one_spelling([c.patient for c in cases]), kind)
        (evidence.weigh if pattern and kind is Kind.ID else evidence.accept)(clue)
    for clue in (*id_clues(cases, tags, column), *hint_clues(cases)):
        evidence.weigh(clue)
    folders, unsure = person_folders(cases)
    is_settled = evidence.is_given or any(c.groups_scans and all(c.values) for c in evidence.clues)
    if not unsure:
        evidence.weigh(Clue("the folders", folders, Kind.HINT))
    elif not is_settled and not (
        evidence.from_sheet and (evidence.clues or len(set(folders)) < FEWEST_PEOPLE)
    ):
        examples = in_a_list([repr(name) for name in unsure])
        evidence.doubts.append(
            f"Folders such as {examples} may be patients, or sites, visits or sequences."
        )
    for clue in name_clues(cases, tags):
        evidence.weigh(clue)


def _names(clues: Sequence[Clue], people: Array, *, own: bool) -> tuple[list[str], list[Clue]]:
    """What to call each case's patient, and the clues that gave those names.

    The user's `own` ids come first, then ids that group scans. People's names come last.
    """
    ranked = sorted(
        clues,
        key=lambda c: (c.kind is Kind.NAME, not (own and c is clues[0]), not c.groups_scans),
    )
    names, naming = [""] * len(people), []
    by_person: dict[int, str] = {}
    for clue in ranked:
        unnamed = [row for row, name in enumerate(names) if not name and clue.values[row]]
        for row in unnamed:
            first = by_person.setdefault(people[row], clue.values[row])
            # Ids that only number the rows would hide which rows are one person.
            names[row] = clue.values[row] if clue.groups_scans else first
        names = [
            name or by_person.get(person, "") for name, person in zip(names, people, strict=True)
        ]
        naming += [clue] if unnamed else []
    return names, naming
