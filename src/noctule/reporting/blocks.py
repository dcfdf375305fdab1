"""The parts that a report is made of. They hold plain text; escaping is the renderer's job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

Span = tuple[float, float]


@dataclass(frozen=True)
class Text:
    """A paragraph, or with `code` a command."""

    text: str
    code: bool = False


@dataclass(frozen=True)
class Table:
    """`shades`, in [0, 1], tints the cells after each row's first."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Sequence[Sequence[float]] = ()


@dataclass(frozen=True)
class Series:
    """Points of a chart. `band` gives a low and a high value for each."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    style: Literal["line", "dots", "both", "guide"] = "line"
    band: Sequence[Span] = ()


@dataclass(frozen=True)
class Chart:
    """An axis without a span fits its data."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_span: Span | None = None
    y_span: Span | None = None
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """A JPEG, a short title and small print."""

    content: bytes
    title: str
    detail: str = ""


@dataclass(frozen=True)
class Gallery:
    """Pictures in a grid."""

    title: str
    pictures: Sequence[Picture]
    note: str = ""


Block = Text | Table | Chart | Gallery


@dataclass(frozen=True)
class Page:
    """A report: the result in plain sentences, reasons for doubt, and sections by title."""

    title: str
    headline: Sequence[str]
    doubts: Sequence[str]
    sections: Mapping[str, Sequence[Block]]


def short_path(path: str) -> str:
    """Enough of a path to find the scan by."""
    parts = path.replace("\\", "/").split("/")
    return path if len(path) <= 48 or len(parts) <= 2 else ".../" + "/".join(parts[-2:])


def percent(value: float | None) -> str:
    """'91.2%'."""
    return figure(value, "{:.1%}")


def figure(value: float | None, form: str) -> str:
    """A number in this format, or 'n/a'."""
    return "n/a" if value is None else form.format(value)


def with_interval(estimate: Mapping[str, Any], form: str = "{:.1%}") -> str:
    """'91.2% (88.0 to 93.9)'."""
    value, low, high = (figure(estimate[key], form) for key in ("value", "low", "high"))
    return (
        value if estimate["low"] is None else f"{value} ({low.rstrip('%')} to {high.rstrip('%')})"
    )


def in_words(estimate: Mapping[str, Any], form: str = "{:.1%}") -> str:
    """'91.2% (95% interval 88.0 to 93.9)'."""
    return with_interval(estimate, form).replace("(", "(95% interval ")
