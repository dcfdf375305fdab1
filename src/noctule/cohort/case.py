"""The `Case` class, which describes one scan, and functions that normalise spellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from noctule.foundation.errors import count
from noctule.scans.masks.classes import MaskClasses
from noctule.scans.masks.files import Mask, read_mask
from noctule.scans.scan import Scan, Source

Split = Literal["train", "test", "extra"]

PROPOSED_BY = "proposed_by"  # the column that a review fills with the model's recipe
OTHER_MASKS = "the column "  # the start of such a cell if the masks were only scored
IMAGE = "image"  # the name of a case's first input; the others are "image2" and so on

# Validation scans are used for training, because cross-validation replaces a validation set.
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), "train"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    "extra": "extra",
}


@dataclass(frozen=True)
class Target:
    """The ground truth of a case. Each task reads the parts that it needs.

    Attributes:
        label: the cell of the only label column. Once a task has read it, it is the case's class,
            or empty if the task has no classes.
        mask_classes: the values of the mask that are classes. If there are none, all count.
        labels: the cell of each label column.
        time: the cell that holds the time to an event.
        values: the target as numbers, once a task has read it. NaN means unknown.
    """

    label: str = ""
    mask: Source | None = None
    labels: tuple[str, ...] = ()
    time: str = ""
    values: tuple[float, ...] = ()
    mask_classes: MaskClasses = field(default_factory=dict, hash=False)

    def read_mask(self, scan: Scan) -> Mask:
        """Read the mask onto the grid of the case's first scan."""
        assert self.mask is not None
        return read_mask(self.mask.path, scan, self.mask.scan, self.mask_classes)


@dataclass(frozen=True)
class Case:
    """A row of a sheet, or a scan in a class folder. Empty text means "not given".

    Attributes:
        path: the path of the first input, as the user wrote it.
        inputs: the scans that a model is given, by name. A missing image has no entry.
        region: a mask that says which thing in the first image is meant.
        clinical: the cells of the clinical columns, in the order that the user named them.
        line: the number of its row, as an editor shows it. It is 0 if there is no sheet.
        id: a name that is unique in the data set and safe as a file name.
        folders: the names of the folders above the scan, which may identify its patient.
        columns: the other cells of its row, by heading.
    """

    path: str
    inputs: Mapping[str, Source]
    target: Target = Target()
    region: Source | None = None
    clinical: tuple[str, ...] = ()
    line: int = 0
    id: str = ""
    patient: str = ""
    split: Split = "train"
    pixel_mm: float | None = None
    folders: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        """Return the first input."""
        return next(iter(self.inputs.values()))

    @property
    def sources(self) -> list[Source]:
        """Return every input, and the region if there is one."""
        return [*self.inputs.values(), *filter(None, [self.region])]

    @property
    def posix_path(self) -> str:
        return self.path.replace("\\", "/")

    def with_target(self, **changes: Any) -> Case:
        return replace(self, target=replace(self.target, **changes))

    def place(self, heading: str) -> str:
        """Name one of its cells in a message."""
        return f"row {self.line}, {heading}" if self.line else self.path


def input_name(index: int) -> str:
    """Return the name of the image in the path column of this index, counted from 0."""
    return f"{IMAGE}{index + 1}" if index else IMAGE


def missing_images(cases: Sequence[Case], headings: Sequence[str]) -> Iterator[str]:
    """Yield a sentence on each path column that is blank for some cases."""
    for index, heading in enumerate(headings):
        if lacking := sum(input_name(index) not in case.inputs for case in cases):
            yield f"{heading!r} is blank for {count(lacking, 'case')}. Expect less accuracy."


def with_ids(cases: Sequence[Case]) -> list[Case]:
    """Give each case an id such as "0007-scan", made of its position and its file name."""
    names = (re.sub(r"[^\w-]", "_", Path(c.posix_path).name.split(".")[0])[:60] for c in cases)
    return [
        replace(case, id=f"{number:04}-{name}")
        for number, (case, name) in enumerate(zip(cases, names, strict=True), 1)
    ]


@lru_cache(maxsize=4096)
def spelling_key(text: str) -> str:
    """Return a key that ignores letter case, extra spaces, Unicode form and a final '.' or '.0'."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", folded)


@lru_cache(maxsize=4096)
def heading_key(text: str) -> str:
    """Return a key that is the same for 'Patient ID', 'patient_id' and 'PatientID'."""
    return re.sub(r"[\W_]", "", spelling_key(text))


def unify_spelling(texts: Sequence[str]) -> list[str]:
    """Replace each text with its most common spelling in `texts`."""
    keys = {text: spelling_key(text) for text in set(texts)}
    most_common: dict[str, str] = {}
    for text, _ in Counter(texts).most_common():
        most_common.setdefault(keys[text], unicodedata.normalize("NFC", text))
    return [most_common[keys[text]] for text in texts]
