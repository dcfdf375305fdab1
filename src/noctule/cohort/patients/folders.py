"""Find which of the folders above a scan names its patient, at any depth."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from noctule.cohort.case import SPLIT_NAMES, Case, heading_key
from noctule.cohort.patients.clues import NUMBERED, unify_numbering
from noctule.cohort.patients.columns import PLACE, meaning_of

MIN_PEOPLE = 5  # fewer groups than this could be sites rather than patients
MAX_VISITS = 12  # more folders than this inside one could be a site's patients rather than visits
MIN_PURITY = 0.9  # share of groups with a single label; a few patients may have several labels

SEP = r"[-_ .]"
YEAR = r"(?:19[5-9]|20[0-3])\d"
MONTH, DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
DATE = (
    rf"{YEAR}{SEP}?{MONTH}{SEP}?{DAY}(?:[-_T]?\d{{4,6}})?|\d\d?{SEP}\d\d?{SEP}{YEAR}|{YEAR}-{MONTH}"
    rf"|(?:\d\d?{SEP}?)?(?:{MONTHS}){SEP}?{YEAR}"
)
TIME_WORDS = (
    r"visit|v|ses|session|tp|time ?point|time|scan|study|exam|acq|run|baseline|bl|follow[-_ ]?up"
    r"|fu|pre|post|(?:pre|post)[-_ ]?(?:op|treatment)|before|after|day|week|month|year"
)
SCAN_WORDS = (
    r"t[12](?:w|c|ce|gd|star)?|pd|flair|swi|dwi|adc|dti|mprage|ct|mri?|pet|us|x-?rays?|cxr|anat|se"
    r"|ax(?:ial)?|cor(?:onal)?|sag(?:ittal)?|left|right|ap|pa|lateral|frontal|cc|mlo|series|echo"
)
STORAGE_WORDS = (
    r"images?(?:tr|ts)?|imgs?|scans|pictures|photos|slices|volumes|dicoms?|dcm|nifti|nii|png|jpe?g"
    r"|tiff?|data|dataset|files|raw|originals?|processed|augmented|aug|cropped|resized|new|old"
)
VISIT_NAME = re.compile(rf"(?:(?:{TIME_WORDS}|{SCAN_WORDS}){SEP}?\d*(?:{SEP}+|$))+", re.IGNORECASE)
NOT_PERSON = re.compile(
    rf"(?:(?:{STORAGE_WORDS}){SEP}?\d*(?:{SEP}+|$))+|{DATE}"
    rf"|(?:{PLACE}|fold|part|set|group|dis[ck])(?:{SEP}?\d+|{SEP}?(?-i:[A-Z])|{SEP}[a-z]+)?",
    re.IGNORECASE,
)
# The part of a name that identifies a visit, as in `pre_Smith`, `OAS30001_MR_d0129` or `MS04V1`.
VISIT_PART = re.compile(
    rf"(?:^|{SEP}+|(?<=\d)(?=[a-z]))"
    rf"(?:{DATE}|(?:{TIME_WORDS})(?:{SEP}\d\d?|\d*)|(?:{SCAN_WORDS})\d?|(?<=.)(?:[dwmy]\d+|\d\d{MONTH}{DAY}))"
    rf"(?={SEP}|$)",
    re.IGNORECASE,
)
SHORT_ENDING = re.compile(
    rf"(.+?)(?:{SEP}+\(?(\d\d?[a-z]*|{YEAR}|[a-z]\w*)\)?|(?<=\d)([a-z]))", re.IGNORECASE
)


def person_folders(cases: Sequence[Case]) -> tuple[list[list[str]], bool]:
    """Return the folder levels that may name the patient, and whether the result is certain.

    Folders that name a time, an image type or a place are ignored. So is a level whose few names
    repeat in many of the folders above it. The level that remains names the patient.
    """
    labels = [case.target.label for case in cases]
    paths = _without_visits([_candidate_folders(case) for case in cases])
    # A level with one folder per class, such as `yes` for the label 1, does not name patients.
    levels = [
        _without_visit_parts(unify_numbering(names))
        for names in zip_longest(*paths, fillvalue="")
        if len(set(zip(labels, names, strict=True))) > len(set(labels))
    ]
    # Prefer the deepest level, since archives sort patients into folders such as p10/p10023.
    for names in reversed(levels):
        if all(map(NUMBERED.search, names)) and len(set(names)) >= len(set(levels[0])):
            return [names], True
    if not levels:
        return [], True
    upper, *lower = levels
    if alternatives := [names for names in lower if not _are_visits(names, upper)]:
        return [upper, *alternatives], False
    # Words that are the same in every class may be sequences or sites.
    in_each = Counter(name for _, name in set(zip(labels, upper, strict=True)))
    is_shared = min(in_each.values()) == len(set(labels)) > 1
    are_words = all(re.fullmatch(rf"\D+|{YEAR}", name) for name in upper)
    return [upper], not ((is_shared and are_words) or _may_be_visits(upper, labels))


def _candidate_folders(case: Case) -> list[str]:
    """Return the case's folders, except those that are known not to name a patient."""
    places = (cell for heading, cell in case.columns.items() if meaning_of(heading) == "place")
    known = {*map(heading_key, (case.target.label, *places)), *SPLIT_NAMES, ""}
    return [n for n in case.folders if heading_key(n) not in known and not NOT_PERSON.fullmatch(n)]


def _without_visits(paths: list[list[str]]) -> list[list[str]]:
    """Drop years and names such as `visit 2` and `T1`, unless they seem to be patient ids."""
    by_form = defaultdict(set)
    for depth, name in {place for path in paths for place in enumerate(path)}:
        by_form[depth, re.sub(r"\d+", "0", name.casefold())].add(name)
    visits = set()
    for (depth, _), names in by_form.items():
        # CT001 to CT040 are ids, and so is 2010 among other numbers.
        is_padded = all(re.search(r"0\d$|\d{3}$", name) for name in sorted(names)[:MIN_PEOPLE])
        are_ids = len(names) > MAX_VISITS or (len(names) >= MIN_PEOPLE and is_padded)
        if all(re.fullmatch(YEAR, n) or (VISIT_NAME.fullmatch(n) and not are_ids) for n in names):
            visits |= {(depth, name) for name in names}
    kept = [[n for depth, n in enumerate(path) if (depth, n) not in visits] for path in paths]
    # Among surnames, "Day" is a surname too. A year that is the only folder may be an id.
    are_named = sum(map(bool, kept)) > len(kept) / 2
    return [
        names or [name for name in path[:1] if are_named or name.isdigit()]
        for names, path in zip(kept, paths, strict=True)
    ]


def _without_visit_parts(names: list[str]) -> list[str]:
    """Reduce `P1_visit2` and `2019-03-01_P1` to `P1`, and drop endings that repeat like visits."""
    stems = {name: VISIT_PART.sub("", name).strip("-_ .") or name for name in set(names)}
    if len(stems) / MAX_VISITS <= len(set(stems.values())) < len(stems):
        names = [stems[name] for name in names]
    split = {name: SHORT_ENDING.fullmatch(name) for name in set(names)}
    stems = {name: match[1] if match else name for name, match in split.items()}
    endings, people = {m[2] or m[3] for m in split.values() if m}, len(set(stems.values()))
    if MIN_PEOPLE <= people < len(stems) and len(endings) <= min(people, MAX_VISITS):
        return [stems[name] for name in names]
    return names


def _may_be_visits(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the names may be a patient id followed by an unrecognised visit name."""
    folders = dict(zip(names, labels, strict=True))
    parts = [re.split(f"{SEP}+", name) for name in folders]
    for length in range(1, max(map(len, parts))):
        # A long number after the shared part is the patient's own id, as in TCGA-02-0047.
        is_last = not any(re.search(r"\d{3}", "".join(each[length:])) for each in parts)
        if is_last and may_be_people([" ".join(p[:length]) for p in parts], list(folders.values())):
            return True
    return False


def may_be_people(values: Sequence[str], labels: Sequence[str]) -> bool:
    """Return whether the values form many groups, nearly all of them within a single class."""
    members = defaultdict(list)
    for value, label in zip(values, labels, strict=True):
        members[value].append(label)
    pure = [len(set(each)) == 1 for each in members.values() if len(each) > 1]
    return all(values) and len(pure) >= MIN_PEOPLE and sum(pure) >= MIN_PURITY * len(pure)


def _are_visits(lower: Sequence[str], upper: Sequence[str]) -> bool:
    """Return whether the lower folders must be visits, sequences or views of the upper ones."""
    people, names = len(set(upper)), len(set(lower) - {""})
    pairs = len({pair for pair in zip(upper, lower, strict=True) if pair[1]})
    do_repeat = names <= people and pairs >= 2 * names
    are_nested = pairs == names <= MAX_VISITS * people
    return pairs <= people or (people >= MIN_PEOPLE and (do_repeat or are_nested))
