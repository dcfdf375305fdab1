"""One labelled scan, and how a user says where to find its facts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Literal, TypedDict

from noctule.scans.source import Source

Split = Literal["train", "test", "extra"]

# A validation set is one more set of training patients: the folds do its job.
SPLIT_NAMES: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "val", "valid", "validation", "dev"), "train"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
    "extra": "extra",
}


class Layout(TypedDict, total=False):
    """Where a user's data departs from the usual headings."""

    path_column: str | None
    label_column: str | None
    mask_column: str | None
    patient_column: str | None
    split_column: str | None
    patient_pattern: str | None
    encoding: str | None


@dataclass(frozen=True)
class Case:
    """A row of a sheet, or a scan in a class folder. Empty text stands for "not given".

    `folders` are the names of the folders above it, which may tell its patient.
    """

    path: str
    source: Source
    label: str = ""
    patient: str = ""
    split: Split = "train"
    mask: Path | None = None
    pixel_mm: float | None = None
    folders: tuple[str, ...] = ()
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def posix_path(self) -> str:
        """`path` with forward slashes."""
        return self.path.replace("\\", "/")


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


def require_layout(layout: Layout) -> None:
    """Refuse a misspelt keyword, which would otherwise pass unnoticed."""
    for name in layout.keys() - Layout.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {name!r}")
