"""Which of the folders above a scan is its person, at whatever depth that lies."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest

from noctule.cohort.case import SPLIT_NAMES, Case, heading_key
from noctule.cohort.patients.clues import NUMBERED, one_numbering
from noctule.cohort.patients.columns import PLACE, meaning_of

FEWEST_PEOPLE = 5  # fewer folders than this may as well be sites
MOST_VISITS = 12  # more folders inside one than this may as well be a site's patients

GAP = r"[-_ .]"
YEAR = r"(?:19[5-9]|20[0-3])\d"
MONTH, DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
MONTHS = (
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:tember)?"
    "|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
DATE = (
    rf"{YEAR}{GAP}?{MONTH}{GAP}?{DAY}(?:[-_T]?\d{{4,6}})?|\d\d?{GAP}\d\d?{GAP}{YEAR}|{YEAR}-{MONTH}"
    rf"|(?:\d\d?{GAP}?)?(?:{MONTHS}){GAP}?{YEAR}"
)
WHEN = (
    r"visit|v|ses|session|tp|time ?point|time|scan|study|exam|acq|run|baseline|bl|follow[-_ ]?up"
    r"|fu|pre|post|(?:pre|post)[-_ ]?(?:op|treatment)|before|after|day|week|month|year"
)
WHAT = (
    r"t[12](?:w|c|ce|gd|star)?|pd|flair|swi|dwi|adc|dti|mprage|ct|mri?|pet|us|x-?rays?|cxr|anat|se"
    r"|ax(?:ial)?|cor(?:onal)?|sag(?:ittal)?|left|right|ap|pa|lateral|frontal|cc|mlo|series|echo"
)
STORAGE = (
    r"images?(?:tr|ts)?|imgs?|scans|pictures|photos|slices|volumes|dicoms?|dcm|nifti|nii|png|jpe?g"
    r"|tiff?|data|dataset|files|raw|originals?|processed|augmented|aug|cropped|resized|new|old"
)
VISIT_NAME = re.compile(rf"(?:(?:{WHEN}|{WHAT}){GAP}?\d*(?:{GAP}+|$))+", re.IGNORECASE)
NO_PERSON = re.compile(
    rf"(?:(?:{STORAGE}){GAP}?\d*(?:{GAP}+|$))+|{DATE}"
    rf"|(?:{PLACE}|fold|part|set|group|dis[ck])(?:{GAP}?\d+|{GAP}?(?-i:[A-Z])|{GAP}[a-z]+)?",
    re.IGNORECASE,
)
# A part of a name that tells one person's visits apart: `pre_Smith`, `OAS30001_MR_d0129`, `MS04V1`.
VISIT_PART = re.compile(
    rf"(?:^|{GAP}+|(?<=\d)(?=[a-z]))"
    rf"(?:{DATE}|(?:{WHEN})(?:{GAP}\d\d?|\d*)|(?:{WHAT})\d?|(?<=.)(?:[dwmy]\d+|\d\d{MONTH}{DAY}))"
    rf"(?={GAP}|$)",
    re.IGNORECASE,
)
SHORT_ENDING = re.compile(
    rf"(.+?)(?:{GAP}+\(?(\d\d?[a-z]*|{YEAR}|[a-z]\w*)\)?|(?<=\d)([a-z]))", re.IGNORECASE
)


def person_folders(cases: Sequence[Case]) -> tuple[list[list[str]], bool]:
    """Each level of folders that may be the person, and whether the one level surely is.

    Folders that say when, what or where are set aside, and so is a level whose few names recur in
    many of the folders above. What is left is the person.
    """
    labels = [case.target.label for case in cases]
    paths = _without_visits([_unexplained(case) for case in cases])
    # One folder in each class, such as `yes` for the label 1, is no person.
    levels = [
        _without_visit_parts(one_numbering(names))
        for names in zip_longest(*paths, fillvalue="")
        if len(set(zip(labels, names, strict=True))) > len(set(labels))
    ]
    # The deepest, since archives sort patients into folders such as p10/p10023.
    for names in reversed(levels):
        if all(map(NUMBERED.search, names)) and len(set(names)) >= len(set(levels[0])):
            return [names], True
    if not levels:
        return [], True
    upper, *lower = levels
    if rivals := [names for names in lower if not _are_visits(names, upper)]:
        return [upper, *rivals], False
    # Words that are the same in every class may be sequences or sites.
    in_each = Counter(name for _, name in set(zip(labels, upper, strict=True)))
    is_shared = min(in_each.values()) == len(set(labels)) > 1
    are_words = all(re.fullmatch(rf"\D+|{YEAR}", name) for name in upper)
    return [upper], not ((is_shared and are_words) or _may_be_visits(upper, labels))


def _unexplained(case: Case) -> list[str]:
    """The case's folders, without those that are known to stand for something else."""
    places = (cell for heading, cell in case.columns.items() if meaning_of(heading) == "place")
    known = {*map(heading_key, (case.target.label, *places)), *SPLIT_NAMES, ""}
    return [n for n in case.folders if heading_key(n) not in known and not NO_PERSON.fullmatch(n)]


def _without_visits(paths: list[list[str]]) -> list[list[str]]:
    """Drop years and names such as `visit 2` and `T1`, except where they are people after all."""
    by_form = defaultdict(set)
    for depth, name in {place for path in paths for place in enumerate(path)}:
        by_form[depth, re.sub(r"\d+", "0", name.casefold())].add(name)
    visits = set()
    for (depth, _), names in by_form.items():
        # CT001 to CT040 are ids, and so is 2010 among other numbers.
        is_padded = all(re.search(r"0\d$|\d{3}$", name) for name in sorted(names)[:FEWEST_PEOPLE])
        are_ids = len(names) > MOST_VISITS or (len(names) >= FEWEST_PEOPLE and is_padded)
        if all(re.fullmatch(YEAR, n) or (VISIT_NAME.fullmatch(n) and not are_ids) for n in names):
            visits |= {(depth, name) for name in names}
    kept = [[n for depth, n in enumerate(path) if (depth, n) not in visits] for path in paths]
    # Among other surnames Day is one too, and a year with no folder beside it may be an id.
    are_named = sum(map(bool, kept)) > len(kept) / 2
    return [
        names or [name for name in path[:1] if are_named or name.isdigit()]
        for names, path in zip(kept, paths, strict=True)
    ]


def _without_visit_parts(names: list[str]) -> list[str]:
    """`P1_visit2` and `2019-03-01_P1` as `P1`, and so for any ending that recurs as visits do."""
    stems = {name: VISIT_PART.sub("", name).strip("-_ .") or name for name in set(names)}
    if len(stems) / MOST_VISITS <= len(set(stems.values())) < len(stems):
        names = [stems[name] for name in names]
    split = {name: SHORT_ENDING.fullmatch(name) for name in set(names)}
    stems = {name: match[1] if match else name for name, match in split.items()}
    endings, people = {m[2] or m[3] for m in split.values() if m}, len(set(stems.values()))
    if FEWEST_PEOPLE <= people < len(stems) and len(endings) <= min(people, MOST_VISITS):
        return [stems[name] for name in names]
    return names


def _may_be_visits(names: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the names begin alike as one person's would, and go on in a way that is not known."""
    folders = dict(zip(names, labels, strict=True))
    parts = [re.split(f"{GAP}+", name) for name in folders]
    for length in range(1, max(map(len, parts))):
        # A long number after the shared part is the person's own, as in TCGA-02-0047.
        is_last = not any(re.search(r"\d{3}", "".join(each[length:])) for each in parts)
        if is_last and may_be_people([" ".join(p[:length]) for p in parts], list(folders.values())):
            return True
    return False


def may_be_people(values: Sequence[str], labels: Sequence[str]) -> bool:
    """Whether the values make many groups, nearly all of them within one class."""
    members = defaultdict(list)
    for value, label in zip(values, labels, strict=True):
        members[value].append(label)
    pure = [len(set(each)) == 1 for each in members.values() if len(each) > 1]
    return all(values) and len(pure) >= FEWEST_PEOPLE and sum(pure) >= 0.9 * len(pure)


def _are_visits(lower: Sequence[str], upper: Sequence[str]) -> bool:
    """Whether the lower folders can only be the upper ones' visits, sequences or views."""
    people, names = len(set(upper)), len(set(lower) - {""})
    pairs = len({pair for pair in zip(upper, lower, strict=True) if pair[1]})
    recur = names <= people and pairs >= 2 * names
    are_nested = pairs == names <= MOST_VISITS * people
    return pairs <= people or (people >= FEWEST_PEOPLE and (recur or are_nested))
