"""Joining the clues: two scans are one person's if any credible clue says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noctule.cohort.case import Case
from noctule.cohort.linking import Sets, equal_pairs
from noctule.cohort.patients.clues import (
    Clue,
    Kind,
    hint_clues,
    id_clues,
    name_clues,
    pattern_clue,
    sheet_clue,
)
from noctule.cohort.patients.folders import FEWEST_PEOPLE, MOST_VISITS, person_folders
from noctule.foundation.errors import count, in_a_list
from noctule.foundation.types import Array
from noctule.options import Layout

MOST_IDS = 3  # of one person on average, where ids already group scans; more means a site
MOSTLY_SINGLE = 0.9  # values for each scan; a few repeats may be slips in a column of row numbers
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


def find_patients(
    cases: Sequence[Case], tags: Sequence[Mapping[str, str]], layout: Layout, column: str | None
) -> Patients:
    """Join all clues. `column` is the heading of the cases' `patient`; None without a sheet."""
    evidence = _Evidence(Sets(len(cases)), from_sheet=column is not None)
    if cases:
        evidence.gather(cases, tags, layout, column or "")
    people, clues = evidence.sets.numbers(), evidence.clues
    names, naming = _names(clues, people, own=bool(column) or evidence.is_given)
    ids = [clue for clue in clues if clue.kind is not Kind.NAME and clue.recurs_elsewhere]
    return Patients(
        people,
        names,
        [{name, *(clue.values[row] for clue in ids)} - {""} for row, name in enumerate(names)],
        in_a_list([clue.origin for clue in clues if clue.groups_scans or clue in naming]),
        evidence.notes,
        f"{evidence.doubts[0]} Please {SETTLE}" if evidence.doubts else "",
    )


@dataclass
class _Evidence:
    """The clues that have been believed so far, and the people that they make."""

    sets: Sets
    from_sheet: bool
    clues: list[Clue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def is_given(self) -> bool:
        return any(clue.kind is Kind.GIVEN for clue in self.clues)

    @property
    def complete(self) -> list[Clue]:
        """The clues that say of every scan whose it is."""
        return [c for c in self.clues if all(c.values) and (c.tells_apart or c.groups_scans)]

    @property
    def knows_people(self) -> bool:
        """Whether ids of people, rather than of visits or rows, already group the scans."""
        return any(
            clue.kind in (Kind.GIVEN, Kind.ID)
            and clue.tells_apart
            and len(set(clue.values)) < MOSTLY_SINGLE * len(clue.values)
            for clue in self.complete
        )

    def gather(
        self, cases: Sequence[Case], tags: Sequence[Mapping[str, str]], layout: Layout, column: str
    ) -> None:
        """Weigh every clue, the surest first. The user's option switches off mere hints."""
        if pattern := layout.patient_pattern:
            self.accept(pattern_clue(cases, pattern))
        if any(case.patient for case in cases):
            own = sheet_clue(cases, column, given=bool(layout.patient_column))
            if pattern and own.kind is not Kind.GIVEN:
                self.weigh(own)
            else:
                self.accept(own)
        for clue in id_clues(cases, tags, column):
            self.weigh(clue)
        if not self.is_given:
            for clue in hint_clues(cases, column):
                self.weigh(clue)
            self.weigh_folders(cases)
            for clue in name_clues(cases, tags):
                self.weigh(clue)

    def accept(self, clue: Clue) -> None:
        self.sets = self.sets.joined(equal_pairs(clue.values))
        self.clues.append(clue)

    def weigh(self, clue: Clue) -> None:
        """Accept a clue, unless it joins so many people that it must stand for something else."""
        # An anonymiser may give all files one id.
        if not any(clue.values) or len(set(clue.values)) == 1 < len(clue.values):
            return
        before, after = self.sets.count(), self.sets.joined(equal_pairs(clue.values)).count()
        is_id, is_first = clue.kind is Kind.ID, not self.complete
        too_few = after < FEWEST_PEOPLE and before > 2 * after
        if self.knows_people:
            too_large = before > (MOST_VISITS if is_id else MOST_IDS) * after
        else:  # one person may have any number of scans, if that is all that is known
            is_trusted = is_id or (is_first and clue.tells_apart)
            too_large = before > MOST_VISITS * after and not is_trusted
        found = f"Going by {clue.origin}, the scans are of only {count(after, 'patient')}."
        if not (too_few or too_large) or (is_first and (is_id or not self.from_sheet)):
            self.accept(clue)
        elif is_id and (self.is_given or (too_few and self.knows_people)):
            self.notes.append(f"{found} That was not believed.")
        elif is_id or not (self.knows_people or (too_few and self.from_sheet)):
            self.doubts.append(f"{found} That may stand for something else, such as a site.")

    def weigh_folders(self, cases: Sequence[Case]) -> None:
        """Where it is unclear which folder is the person, that matters unless others settle it."""
        levels, is_sure = person_folders(cases)
        clues = [Clue("the folders", names, Kind.HINT) for names in levels]
        if is_sure:
            for clue in clues:
                self.weigh(clue)
            return
        # A sheet's paths often have a few folders that mean nothing.
        live = [c for c in clues if len(set(c.values)) >= FEWEST_PEOPLE or not self.from_sheet]
        live = [clue for clue in live if clue.groups_scans or not self.complete]
        if live and not any(clue.groups_scans and clue.tells_apart for clue in self.complete):
            examples = in_a_list([repr(max(clue.values)) for clue in clues])
            self.doubts.append(
                f"Folders such as {examples} may be patients, or sites, visits or sequences."
            )


def _names(clues: Sequence[Clue], people: Array, *, own: bool) -> tuple[list[str], list[Clue]]:
    """What to call each case's patient, and the clues that gave those names.

    The user's `own` ids come first, then ids that group scans. People's names come last.
    """
    ranked = sorted(
        clues,
        key=lambda c: (c.kind is Kind.NAME, not (own and c is clues[0]), not c.groups_scans),
    )
    # A row's number may stand in for a person's name, but does not make the person known.
    sure = [clue for clue in clues if clue.tells_apart or clue.groups_scans]
    is_known = [any(clue.values[row] for clue in sure) for row in range(len(people))]
    names, naming = [""] * len(people), []
    by_person: dict[int, str] = {}
    for clue in ranked:
        rows = [r for r, name in enumerate(names) if not name and clue.values[r] and is_known[r]]
        for row in rows:
            first = by_person.setdefault(people[row], clue.values[row])
            # Ids that only number the rows would hide which rows are one person.
            names[row] = clue.values[row] if clue.groups_scans else first
        names = [name or by_person.get(p, "") for name, p in zip(names, people, strict=True)]
        naming += [clue] if rows else []
    return names, naming
