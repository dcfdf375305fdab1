"""Which of the folders above a scan is its person, at whatever depth that lies."""

import re
from collections.abc import Sequence

from noctule.cohort.case import SPLIT_NAMES, Case, heading_key, one_spelling
from noctule.cohort.headings import PLACE_HEADINGS

FEWEST_PEOPLE = 5  # fewer folders than this may as well be sites
MOST_VISITS = 12  # more folders inside one than this may as well be a site's patients
YEAR = r"(?:19[5-9]|20[0-3])\d"
DATE = rf"{YEAR}[-_.]?[01]\d[-_.]?[0-3]\d(?:[-_T]?\d{{4,6}})?|[0-3]?\d[-_.][0-3]?\d[-_.]{YEAR}"
WHEN = (
    r"visit|v|ses|session|tp|time ?point|time|scan|study|exam|acq|run|baseline|bl|follow[-_ ]?up"
    r"|fu|pre|post|(?:pre|post)[-_ ]?(?:op|treatment)|before|after|day|week|month|year"
)
WHAT = (
    r"t[12](?:w|c|ce|gd|star)?|pd|flair|swi|dwi|adc|dti|mprage|ct|mri?|pet|us|x-?rays?|cxr|ax(?:ial)?"
    r"|cor(?:onal)?|sag(?:ittal)?|left|right|ap|pa|lateral|frontal|cc|mlo|anat|se|series|echo"
    r"|images?(?:tr|ts)?|imgs?|scans|pictures|photos|slices|volumes|dicoms?|dcm|nifti|nii|png|jpe?g"
    r"|tiff?|data|dataset|files|raw|originals?|processed|augmented|aug|cropped|resized|new|old"
)
WHERE = rf"{PLACE_HEADINGS}|fold|part|set|group|disc|disk"
GAP = r"[-_ .]"
GENERIC = re.compile(
    rf"(?:(?:{WHEN}|{WHAT}){GAP}?\d*(?:{GAP}+|$))+|(?:{WHERE})(?:{GAP}?\d+|{GAP}?[a-z]|{GAP}[a-z]+)?",
    re.IGNORECASE,
)
VISIT_ENDING = re.compile(rf"(?<=.){GAP}+(?:{DATE}|(?:{WHEN}|{WHAT}){GAP}?\d*)$", re.IGNORECASE)
SHORT_ENDING = re.compile(rf"(.+?)(?:{GAP}+([^-_ .]+)|(?<=\d)([a-z]))", re.IGNORECASE)


def person_folders(cases: Sequence[Case]) -> tuple[list[str], list[str]]:
    """Each case's person by its folders, and, where that is in doubt, some names that may be one.

    Folders that say when, what or where are set aside, and so is a level whose few names recur in
    many of the folders above. What is left is the person.
    """
    paths = _without_times([_unexplained(case) for case in cases])
    columns = [
        [path[d] if d < len(path) else "" for path in paths] for d in range(max(map(len, paths)))
    ]
    labels = [case.label for case in cases]
    # One folder in each class, such as `yes` for the label 1, is no person.
    levels = [
        _without_endings(one_spelling(names))
        for names in columns
        if len(set(zip(labels, names, strict=True))) > len(set(labels))
    ]
    if not levels:
        return [""] * len(cases), []
    upper, *lower = levels
    rivals = [names for names in lower if not _lies_within_a_person(names, upper)]
    if rivals:
        return upper, [max(upper), max(rivals[0])]
    by_class = {
        frozenset(n for n, own in zip(upper, labels, strict=True) if own == label)
        for label in set(labels)
    }
    are_words = all(re.fullmatch(rf"\D+|{YEAR}", name) for name in upper)
    # Every class has the same folders: they may be sequences or sites.
    return upper, sorted(set(upper))[:2] if are_words and len(by_class) == 1 < len(
        set(labels)
    ) else []


def _unexplained(case: Case) -> list[str]:
    """The case's folders, without those that are known to stand for something else."""
    places = (c for h, c in case.columns.items() if re.fullmatch(PLACE_HEADINGS, heading_key(h)))
    known = {*map(heading_key, (case.label, *places)), *SPLIT_NAMES, ""}
    return [
        name
        for name in case.folders
        if heading_key(name) not in known and not GENERIC.fullmatch(name)
    ]


def _without_times(paths: list[list[str]]) -> list[list[str]]:
    """Drop years and dates where another folder is left. Among other numbers, 2010 is an id."""
    places = {(depth, name) for path in paths for depth, name in enumerate(path)}
    times = {place for place in places if re.fullmatch(f"{YEAR}|{DATE}", place[1])}
    numbered = {(depth, len(name)) for depth, name in places - times if name.isdigit()}
    times = {(depth, name) for depth, name in times if (depth, len(name)) not in numbered}
    return [[n for d, n in enumerate(path) if (d, n) not in times] or path[:1] for path in paths]


def _without_endings(names: list[str]) -> list[str]:
    """`P1_visit2` and `P1_2019-03-01` as `P1`, and any other ending that recurs as visits do."""
    for _ in range(2):
        names = [VISIT_ENDING.sub("", name) for name in names]
    split = {name: SHORT_ENDING.fullmatch(name) for name in set(names)}
    stems = {name: match[1] if match else name for name, match in split.items()}
    endings = {match[2] or match[3] for match in split.values() if match}
    people = len(set(stems.values()))
    if FEWEST_PEOPLE <= people < len(stems) and len(endings) <= min(people, MOST_VISITS):
        return [stems[name] for name in names]
    return names


def _lies_within_a_person(lower: Sequence[str], upper: Sequence[str]) -> bool:
    """Whether the lower folders can only be the upper ones' visits, sequences or views."""
    people, names, pairs = (
        len(set(upper)),
        len(set(lower)),
        len(set(zip(upper, lower, strict=True))),
    )
    if pairs == people:  # one in each
        return True
    recur = names <= people and pairs >= 2 * names
    are_nested = pairs - len({up for up, low in zip(upper, lower, strict=True) if not low}) <= names
    return people >= FEWEST_PEOPLE and (recur or (are_nested and pairs <= MOST_VISITS * people))
