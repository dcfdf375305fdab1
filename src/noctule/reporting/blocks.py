"""The parts that a report is made of. They hold plain text, which the renderer escapes."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from noctule.foundation.types import Array

Span = tuple[float, float]
Metrics = Mapping[str, Any]
"""The content of metrics.json, or a part of it."""

HALF_PAGE = 72  # letters
PERCENT, THREE_PLACES = "{:.1%}", "{:.3f}"


@dataclass(frozen=True)
class Text:
    """A paragraph, or a command if `code` is set."""

    text: str
    code: bool = False


@dataclass(frozen=True)
class Table:
    """A table. `shades`, from 0 to 1, tints the cells after each row's first.

    With `is_text`, the cells are sentences rather than figures.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Sequence[Sequence[float]] = ()
    is_text: bool = False

    @property
    def is_wide(self) -> bool:
        """Whether it needs more than half of the page."""
        widths = (max(map(len, cells)) for cells in zip(*self.rows, strict=True))
        return len(self.header) > 4 or sum(widths) + 3 * len(self.header) > HALF_PAGE


@dataclass(frozen=True)
class Series:
    """The points of one curve. `band` gives a low and a high value for each."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "both", "guide"] = "line"
    band: Sequence[Span] = ()


@dataclass(frozen=True)
class Chart:
    """Curves on shared axes. An axis without a span is fitted to its data."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_span: Span | None = None
    y_span: Span | None = None
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """A JPEG in base64, with a short title and a line of small print."""

    jpeg: str
    title: str
    detail: str = ""


@dataclass(frozen=True)
class Metric:
    """How a metric is shown: its title, the format of its values, and which way is better."""

    title: str
    form: str = PERCENT
    is_error: bool = False


@dataclass(frozen=True)
class Gallery:
    title: str
    pictures: Sequence[Picture]
    note: str = ""


Block = Text | Table | Chart | Gallery
Figures = Mapping[str, Sequence[Block]]
"""Blocks by the title of their section."""


@dataclass(frozen=True)
class Page:
    """A report: the result in plain sentences, reasons for doubt, and sections by title."""

    title: str
    headline: Sequence[str]
    doubts: Sequence[str]
    sections: Figures

    def __str__(self) -> str:
        return "\n".join([*self.headline, *self.doubts])


def short_path(path: str) -> str:
    """Shorten a path, keeping enough of it to find the scan."""
    parts = path.replace("\\", "/").split("/")
    short = path if len(path) <= 48 or len(parts) <= 2 else ".../" + "/".join(parts[-2:])
    return short if len(short) <= 64 else f"{short[:20]}...{short[-41:]}"


def number(value: float | None, form: str) -> str:
    """Format a number, or give 'n/a' for None."""
    text = "n/a" if value is None else form.format(value)
    # Readers expect 34,910 rather than 3.491e+04, and no sign before a zero.
    text = re.sub(r"[\d.]+e\+\d+", lambda large: f"{float(large[0]):,.0f}", text)
    return re.sub(r"^-(?=[0.]+%?$)", "", text)


def with_interval(estimate: Mapping[str, Any] | None, form: str = PERCENT) -> str:
    """Format an estimate as '91.2% (88.0 to 93.9)'. A run may be too old to have it."""
    if estimate is None:
        return number(None, form)
    value, low, high = (number(estimate[key], form) for key in ("value", "low", "high"))
    return (
        value if estimate["low"] is None else f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"
    )


def in_words(estimate: Mapping[str, Any], form: str = PERCENT) -> str:
    """Format an estimate as '91.2% (95% interval 88.0 to 93.9)'."""
    return with_interval(estimate, form).replace("(", "(95% interval ")


def jpeg(pixels: Array) -> str:
    """Encode a uint8 picture for a `Picture`."""
    from noctule.scans.drawing import encode_picture  # pages without pictures need no SciPy

    return base64.b64encode(encode_picture(pixels)).decode()
