"""Find shortcuts: cues other than anatomy that predict the label of held-out patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from noctule.cohort.case import heading_key, spelling_key
from noctule.cohort.cohort import Cohort
from noctule.cohort.patients.columns import is_patient_column
from noctule.foundation.types import Array
from noctule.scans.scan import IDENTIFYING_TAGS

MIN_YOUDEN = 0.5  # sensitivity minus false positive rate; weaker cues are not worth a warning
MIN_Z = 3.5  # standard errors, counted in patients; high because many cues and classes are tried
FEW_PATIENTS = 5  # values seen in fewer patients are pooled, since each alone says too little
BINS = 4  # for a numeric cue; few, so that each bin contains several patients
COMMON_ONE_IN = 20  # a value this frequent is a category of its own, so that no bin hides it


@dataclass(frozen=True)
class Shortcut:
    """A cue that predicts a class.

    Attributes:
        found: the share of the class's images that the cue alone finds (sensitivity).
        mistaken: the share of the other images that it assigns to the class (false positive rate).
    """

    cue: str
    label: str
    found: float
    mistaken: float
    explanation: str


def find_shortcuts(cohort: Cohort) -> list[Shortcut]:
    """Return each predictive cue with the class that it predicts best, the strongest first."""
    if len(cohort.classes) < 2:
        return []
    shortcuts, members = [], [cohort.labels == k for k in range(len(cohort.classes))]
    for cue, values in _cues(cohort):
        codes = _pool_rare(values, cohort.groups)
        if codes.min() == codes.max():
            continue
        rates = [_held_out_rates(codes, rows, cohort.groups) for rows in members]
        best = max(range(len(rates)), key=lambda k: rates[k][0] - rates[k][1])
        (found, mistaken), label = rates[best], cohort.classes[best]
        if found - mistaken >= MIN_YOUDEN:
            explanation = (
                f"{cue[0].upper()}{cue[1:]} alone finds {found:.0%} of the {label!r} images of "
                f"held-out patients and mistakes {mistaken:.0%} of the others for them, so a "
                "model can score well without looking at the disease."
            )
            shortcuts.append(Shortcut(cue, label, found, mistaken, explanation))
    return sorted(shortcuts, key=lambda shortcut: shortcut.mistaken - shortcut.found)


def _cues(cohort: Cohort) -> Iterator[tuple[str, Sequence[object]]]:
    """Yield each cue's name and its value for each case, as one of a few categories."""
    profiles = cohort.profiles
    shapes = [profile.shape for profile in profiles]
    yield "image size (width and height)", _categories(shapes, np.prod([s[:2] for s in shapes], 1))
    yield "pixel spacing", [p.spacing and tuple(round(mm, 2) for mm in p.spacing) for p in profiles]
    measures = [_quantile_bins(values) for values in np.array([p.border for p in profiles]).T]
    yield "the look of the border pixels", list(zip(*measures, strict=True))
    for tag in sorted({tag for profile in profiles for tag in profile.tags} - {*IDENTIFYING_TAGS}):
        name = f"the DICOM tag {tag}" if tag[0].isupper() else f"the files' {tag}"
        yield name, [profile.tags.get(tag) for profile in profiles]
    for column in cohort.cases[0].columns:
        cells = [spelling_key(case.columns[column]) for case in cohort.cases]
        is_input = column in cohort.listed.headings.get("clinical", ())
        if is_input or is_patient_column(cohort.cases, column):
            continue
        try:
            numbers = np.array([float(cell.replace(",", ".") or "nan") for cell in cells])
        except ValueError:
            yield f"the column {column!r}", cells
        else:
            if heading_key(column) not in ("id", "index", "unnamed0", "no", "nr"):
                yield f"the column {column!r}", _categories(cells, numbers)


def _categories(values: Sequence[object], amounts: Array) -> Sequence[object]:
    """Keep each common value as a category, and bin the other values by their amount."""
    _, codes, counts = np.unique([str(v) for v in values], return_inverse=True, return_counts=True)
    common = counts[codes] >= max(FEW_PATIENTS, len(values) / COMMON_ONE_IN)
    return list(np.where(common, codes + BINS, _quantile_bins(amounts)))


def _quantile_bins(amounts: Array) -> Array:
    ranks = np.searchsorted(np.sort(amounts), amounts)
    return ranks * BINS // len(amounts)


def _pool_rare(values: Sequence[object], groups: Array) -> Array:
    numbers: dict[object, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers) + 1) for value in values])
    patients = np.bincount(np.unique(codes * len(codes) + groups) // len(codes))
    return np.where(patients[codes] < min(FEW_PATIENTS, (groups.max() + 1) // 4), 0, codes)


def _held_out_rates(codes: Array, member: Array, groups: Array) -> tuple[float, float]:
    """Return the sensitivity and false positive rate of a cue, or zeros if it may be chance."""
    own_cell = np.unique(codes * len(codes) + groups, return_inverse=True)[1]

    def share_elsewhere(rows: Array) -> Array:
        alike = np.bincount(codes, rows)[codes] - np.bincount(own_cell, rows)[own_cell]
        return np.asarray(alike / np.maximum(rows.sum() - np.bincount(groups, rows)[groups], 1))

    # Predict the class if, among the other patients, the value is more common inside it.
    predicted = share_elsewhere(member) > share_elsewhere(~member)
    found, mistaken = predicted[member].mean(), predicted[~member].mean()
    patients = np.array([len(np.unique(groups[rows])) for rows in (member, ~member)])
    error = np.sqrt(predicted.mean() * (1 - predicted.mean()) * (1 / patients).sum())
    return (float(found), float(mistaken)) if found - mistaken > MIN_Z * error else (0.0, 0.0)
