"""The cues that could predict a target without the disease: a scan's origin, and other columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noctule.cohort.cohort import Cohort
from noctule.cohort.patients.columns import heading_words
from noctule.cohort.variables import TAG_COLUMNS, read_variables
from noctule.foundation.types import Array
from noctule.scans.scan import IDENTIFYING_TAGS

FEW_PATIENTS = 5  # values seen in fewer patients are pooled, since each alone says too little
BINS = 4  # of an amount that is taken as a category; few, so that each has several patients
COMMON_ONE_IN = 20  # a value this frequent is a category of its own, so that no bin hides it
# Such a column describes the disease, so it is no fault of the cohort that it follows the target.
FINDINGS = re.compile(
    r"\b(diagnos|finding|histolog|patholog|biops|sever|predict|surviv|follow|lesion|tumou?r|nodule"
    r"|(dx|grade|stage|label|class|target|outcome|result|status|event|death|score|\w*rads|diameter"
    r"|volume|voxel|count|mask|day|week|month|area mm)(e?s)?\d?\b)"
)


@dataclass(frozen=True, eq=False)
class Cue:
    """Something that is known of each case.

    Attributes:
        codes: its categories, numbered from 0, if it can be read so.
        amounts: one or more ways to read it as a number, with NaN for unknown.
        is_finding: whether it describes the disease itself.
    """

    name: str
    codes: Array | None = None
    amounts: Sequence[Array] = ()
    is_finding: bool = False


def find_cues(cohort: Cohort) -> Iterator[Cue]:
    """Yield the cues of the files, and then those of the sheet's columns that are no inputs."""
    profiles = cohort.profiles

    def coded(values: Sequence[object]) -> Array:
        return _pool_rare(values, cohort.groups)

    shapes = [profile.shape for profile in profiles]
    areas = np.prod([shape[:2] for shape in shapes], 1)
    yield Cue("image size (width and height)", coded(_categories(shapes, areas)), [areas * 1.0])
    spacings = [p.spacing and tuple(round(mm, 2) for mm in p.spacing) for p in profiles]
    finest = np.array([min(each or [np.nan]) for each in spacings])
    yield Cue("pixel spacing", coded(spacings), [finest])
    measures = [quantile_bins(values, BINS) for values in np.array([p.border for p in profiles]).T]
    yield Cue("the look of the border pixels", coded([*zip(*measures, strict=True)]))
    marks = np.array([profile.marks for profile in profiles], float)
    yield Cue("lettering or other marks in the picture", amounts=[marks.sum(1), *marks.T])
    columns = cohort.cases[0].columns
    skipped = {
        *IDENTIFYING_TAGS,
        *(tag for tag, (name, _) in TAG_COLUMNS.items() if name in columns),
    }
    for tag in sorted({tag for profile in profiles for tag in profile.tags} - skipped):
        name = f"the DICOM tag {tag}" if tag[0].isupper() else f"the files' {tag}"
        yield Cue(name, coded([profile.tags.get(tag) for profile in profiles]))
    for variable in read_variables(cohort.cases):
        if variable.name not in cohort.listed.headings.get("clinical", ()):
            values: Sequence[object] = variable.values.tolist()
            values = _categories(values, variable.numbers) if variable.kind == "number" else values
            words = " ".join(heading_words(variable.name))
            is_finding = bool(FINDINGS.search(words)) and not re.search(r"\bage\b", words)
            yield Cue(
                f"the column {variable.name!r}", coded(values), [variable.numbers], is_finding
            )


def quantile_bins(amounts: Array, bins: int) -> Array:
    """Number bins of about equal size from 0. Unknown amounts get the number `bins`."""
    known = np.sort(amounts[np.isfinite(amounts)])
    return np.asarray(np.searchsorted(known, amounts) * bins // max(len(known), 1))


def _categories(values: Sequence[object], amounts: Array) -> Sequence[object]:
    """Keep each common value as a category, and bin the other values by their amount."""
    _, codes, counts = np.unique([str(v) for v in values], return_inverse=True, return_counts=True)
    common = counts[codes] >= max(FEW_PATIENTS, len(values) / COMMON_ONE_IN)
    return list(np.where(common, codes + BINS + 1, quantile_bins(amounts, BINS)))


def _pool_rare(values: Sequence[object], groups: Array) -> Array:
    numbers: dict[object, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers) + 1) for value in values])
    patients = np.bincount(np.unique(codes * len(codes) + groups) // len(codes))
    return np.where(patients[codes] < min(FEW_PATIENTS, (groups.max() + 1) // 4), 0, codes)
