"""One labelled scan, and how a user says where to find its facts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from noctule.scans.source import Source

Split = Literal["train", "test", "extra"]

IMAGE = "image"  # the name of the input of a case that has only one

# A validation set is one more set of training patients: the folds do its job.
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), "train"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    "extra": "extra",
}


@dataclass(frozen=True)
class Target:
    """The truth about a case, as the user gave it. Each task reads the parts that it needs."""

    label: str = ""
    mask: Path | None = None


@dataclass(frozen=True)
class Case:
    """A row of a sheet, or a scan in a class folder. Empty text means "not given".

    Attributes:
        path: the path of the first input, as the user wrote it.
        inputs: the scans that a model is given, by name.
        id: a name that is unique in the data set and safe as a file name.
        folders: the names of the folders above the scan, which may identify its patient.
        columns: the other cells of its row, by heading.
    """

    path: str
    inputs: Mapping[str, Source]
    target: Target = Target()
    id: str = ""
    patient: str = ""
    split: Split = "train"
    pixel_mm: float | None = None
    folders: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def source(self) -> Source:
        """The first input."""
        return next(iter(self.inputs.values()))

    @property
    def posix_path(self) -> str:
        """`path` with forward slashes."""
        return self.path.replace("\\", "/")

    def with_label(self, label: str) -> "Case":
        """This case with another spelling of its label."""
        return replace(self, target=replace(self.target, label=label))


def with_ids(cases: Sequence[Case]) -> list[Case]:
    """Give each case an id such as "0007-scan", from its place in the list and its file's name."""
    names = (re.sub(r"[^\w-]", "_", Path(c.posix_path).name.split(".")[0])[:60] for c in cases)
    return [
        replace(case, id=f"{number:04}-{name}")
        for number, (case, name) in enumerate(zip(cases, names, strict=True), 1)
    ]


@lru_cache(maxsize=4096)
def spelling_key(text: str) -> str:
    """Equal for texts that differ only in case, spaces, Unicode form, a full stop or a '.0'."""
    folded = " ".join(unicodedata.normalize("NFKC", text).casefold().split()).removesuffix(".")
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", folded)


@lru_cache(maxsize=4096)
def heading_key(text: str) -> str:
    """Equal for 'Patient ID', 'patient_id' and 'PatientID'."""
    return re.sub(r"[\W_]", "", spelling_key(text))


def one_spelling(texts: Sequence[str]) -> list[str]:
    """Each text in the commonest of its spellings."""
    keys = {text: spelling_key(text) for text in set(texts)}
    commonest: dict[str, str] = {}
    for text, _ in Counter(texts).most_common():
        commonest.setdefault(keys[text], unicodedata.normalize("NFC", text))
    return [commonest[keys[text]] for text in texts]
