"""A `Page` to one HTML file that needs no network and runs no script."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import jinja2

from noctule.foundation.writing import csv_line
from noctule.reporting.blocks import Chart, Page, Span, Table


def render_page(page: Page) -> str:
    """The whole document."""
    return _templates().get_template("page.html").render(page=page)


def render_summary(page: Page) -> str:
    """A fragment without styles of its own, for a notebook."""
    return _templates().get_template("summary.html").render(page=page)


@dataclass(frozen=True)
class _Axis:
    ticks: Sequence[float]
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])
        return round(self.start + min(max(share, 0), 1) * (self.end - self.start), 1)


def _axis(values: Sequence[float], span: Span | None, start: float, end: float) -> _Axis:
    """Round ticks that cover the span."""
    low, high = span or (min(values, default=0), max(values, default=1))
    rough = (high - low) / 5 if high - low > 1e-6 else 0.01
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    first = math.floor(low / step + 1e-9)
    last = max(math.ceil(high / step - 1e-9), first + 1)
    return _Axis([round(index * step, 10) for index in range(first, last + 1)], start, end)


def _svg(chart: Chart) -> str:
    x = _axis([value for series in chart.series for value in series.x], chart.x_span, 52, 346)
    y = _axis([value for series in chart.series for value in series.y], chart.y_span, 236, 10)
    return _templates().get_template("chart.svg").render(chart=chart, x=x, y=y)


def _csv(table: Table) -> str:
    return "".join(map(csv_line, (table.header, *table.rows)))


def _data_uri(content: str | bytes, kind: str) -> str:
    encoded = content.encode(errors="replace") if isinstance(content, str) else content
    return f"data:{kind};base64,{base64.b64encode(encoded).decode()}"


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("noctule.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "svg": _svg,
        "csv": _csv,
        "data_uri": _data_uri,
        "kind": lambda block: type(block).__name__,
        "slug": lambda text: "".join(c if c.isalnum() else "-" for c in text.lower())[:60],
    }
    environment.globals["zip"] = zip
    return environment
