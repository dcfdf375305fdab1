"""Rendering a `Page` as one HTML file that needs no network and runs no script."""

import base64
from functools import cache

import jinja2

from noctule.foundation.files import csv_line
from noctule.reporting.blocks import Chart, Page, Table


def render_page(page: Page) -> str:
    return _templates().get_template("page.html").render(page=page)


def render_summary(page: Page) -> str:
    """Return a fragment without styles of its own, for a notebook."""
    return _templates().get_template("summary.html").render(page=page)


def _csv(table: Table) -> str:
    return "".join(map(csv_line, (table.header, *table.rows)))


def _data_uri(content: str, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.encode(errors='replace')).decode()}"


def _svg(chart: Chart) -> str:
    from noctule.reporting.charts import draw_chart  # only whole reports need matplotlib

    return draw_chart(chart)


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
    return environment
