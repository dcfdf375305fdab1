"""Combine the clues: two scans belong to one patient if any credible clue says so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from noctule.cohort.case import Case
from noctule.cohort.linking import DisjointSets, equal_pairs
from noctule.cohort.patients.clues import (
    Clue,
    Kind,
    hint_clues,
    id_clues,
    name_clues,
    pattern_clue,
    sheet_clue,
)
from noctule.cohort.patients.folders import MAX_VISITS, MIN_PEOPLE, person_folders
from noctule.foundation.errors import count, join_words
from noctule.foundation.types import Array
from noctule.options import Layout

MAX_IDS = 3  # a hint that merges more known patients into one, on average, probably names a site
MAX_SHRINK = 2  # a clue is suspect if it cuts the patients by more than this factor, to very few
MOSTLY_UNIQUE = 0.9  # distinct values per scan; a few repeats may be typing errors in row numbers
PATIENT_OPTIONS_HELP = (
    "identify the patients with --patient-column NAME, or with --patient-pattern REGEX, whose "
    "first group is the id in each path. If no person has two scans, give --patient-pattern '.+'."
)


@dataclass(frozen=True, eq=False)
class Patients:
    """The patient of each case.

    Attributes:
        people: a number for each case, which is shared by all scans of one person.
        names: each case's patient as the outputs show it, or empty text if it is unknown.
        ids: each case's ids from all clues, by which a model can recognise the person.
        origin: a description of the clues that were used.
        notes: a message for each source of ids that was ignored.
        doubt: a message that asks the user to identify the patients, if they are ambiguous.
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
    """Combine all clues. `column` is the sheet's patient heading, or None if there is no sheet."""
    evidence = _Evidence(DisjointSets(len(cases)), from_sheet=column is not None)
    if cases:
        evidence.gather(cases, tags, layout, column or "")
    people, clues = evidence.sets.numbers(), evidence.clues
    names, used = _output_names(clues, people, own=bool(column) or evidence.is_given)
    ids = [clue for clue in clues if clue.kind is not Kind.NAME and clue.is_portable]
    return Patients(
        people,
        names,
        [{name, *(clue.values[row] for clue in ids)} - {""} for row, name in enumerate(names)],
        join_words([clue.origin for clue in clues if clue.groups_scans or clue in used]),
        evidence.notes,
        f"{evidence.doubts[0]} Please {PATIENT_OPTIONS_HELP}" if evidence.doubts else "",
    )


@dataclass
class _Evidence:
    """The clues that have been accepted so far, and the patients that they define."""

    sets: DisjointSets
    from_sheet: bool
    clues: list[Clue] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)

    @property
    def is_given(self) -> bool:
        return any(clue.kind is Kind.GIVEN for clue in self.clues)

    @property
    def complete(self) -> list[Clue]:
        """Return the clues that identify the patient of every scan."""
        return [c for c in self.clues if all(c.values) and (c.is_per_person or c.groups_scans)]

    @property
    def has_patient_ids(self) -> bool:
        """Return whether ids of people, rather than of visits or rows, already group the scans."""
        return any(
            clue.kind in (Kind.GIVEN, Kind.ID)
            and clue.is_per_person
            and len(set(clue.values)) < MOSTLY_UNIQUE * len(clue.values)
            for clue in self.complete
        )

    def gather(
        self, cases: Sequence[Case], tags: Sequence[Mapping[str, str]], layout: Layout, column: str
    ) -> None:
        """Consider each clue, the most reliable first. An option disables hints and names."""
        if pattern := layout.patient_pattern:
            self.accept(pattern_clue(cases, pattern))
        if any(case.patient for case in cases):
            own = sheet_clue(cases, column, given=bool(layout.patient_column))
            if pattern and own.kind is not Kind.GIVEN:
                self.consider(own)
            else:
                self.accept(own)
        for clue in id_clues(cases, tags, column):
            self.consider(clue)
        if not self.is_given:
            for clue in hint_clues(cases, column):
                self.consider(clue)
            self.consider_folders(cases)
            for clue in name_clues(cases, tags):
                self.consider(clue)

    def accept(self, clue: Clue) -> None:
        self.sets = self.sets.with_links(equal_pairs(clue.values))
        self.clues.append(clue)

    def consider(self, clue: Clue) -> None:
        """Accept a clue, unless it merges so many people that it must mean something else."""
        # An anonymiser may give all files one id.
        if not any(clue.values) or len(set(clue.values)) == 1 < len(clue.values):
            return
        before, after = self.sets.count(), self.sets.with_links(equal_pairs(clue.values)).count()
        is_id, is_first = clue.kind is Kind.ID, not self.complete
        too_few = after < MIN_PEOPLE and before > MAX_SHRINK * after
        if self.has_patient_ids:
            too_large = before > (MAX_VISITS if is_id else MAX_IDS) * after
        else:  # without other patient ids, one person may have any number of scans
            is_trusted = is_id or (is_first and clue.is_per_person)
            too_large = before > MAX_VISITS * after and not is_trusted
        found = f"According to {clue.origin}, the scans belong to only {count(after, 'patient')}."
        if not (too_few or too_large) or (is_first and (is_id or not self.from_sheet)):
            self.accept(clue)
        elif is_id and (self.is_given or (too_few and self.has_patient_ids)):
            self.notes.append(f"{found} This is unlikely, so these ids were ignored.")
        elif is_id or not (self.has_patient_ids or (too_few and self.from_sheet)):
            self.doubts.append(f"{found} These values may mean something else, such as a site.")

    def consider_folders(self, cases: Sequence[Case]) -> None:
        """Consider the folders. If they are ambiguous, ask the user unless other clues decide."""
        levels, is_sure = person_folders(cases)
        clues = [Clue("the folders", names, Kind.HINT) for names in levels]
        if is_sure:
            for clue in clues:
                self.consider(clue)
            return
        # A sheet's paths often have a few folders that mean nothing.
        plausible = [c for c in clues if len(set(c.values)) >= MIN_PEOPLE or not self.from_sheet]
        plausible = [clue for clue in plausible if clue.groups_scans or not self.complete]
        is_decided = any(clue.groups_scans and clue.is_per_person for clue in self.complete)
        if plausible and not is_decided:
            examples = join_words([repr(max(clue.values)) for clue in clues])
            self.doubts.append(
                f"Folders such as {examples} may be patients, or sites, visits or sequences."
            )


def _output_names(
    clues: Sequence[Clue], people: Array, *, own: bool
) -> tuple[list[str], list[Clue]]:
    """Return the name to show for each case's patient, and the clues that gave those names.

    The user's `own` ids are preferred, then ids that group scans. People's names come last.
    """
    ranked = sorted(
        clues,
        key=lambda c: (c.kind is Kind.NAME, not (own and c is clues[0]), not c.groups_scans),
    )
    # A row number may be shown instead of a person's name, but it does not identify a patient.
    reliable = [clue for clue in clues if clue.is_per_person or clue.groups_scans]
    is_known = [any(clue.values[row] for clue in reliable) for row in range(len(people))]
    names, used = [""] * len(people), []
    by_person: dict[int, str] = {}
    for clue in ranked:
        rows = [r for r, name in enumerate(names) if not name and clue.values[r] and is_known[r]]
        for row in rows:
            first = by_person.setdefault(people[row], clue.values[row])
            # Ids that only number the rows would hide which rows belong to one person.
            names[row] = clue.values[row] if clue.groups_scans else first
        names = [name or by_person.get(p, "") for name, p in zip(names, people, strict=True)]
        used += [clue] if rows else []
    return names, used
