"""Drawing a `Chart` as SVG, with matplotlib."""

import io
import math
import os
import re
import warnings
from contextlib import suppress
from typing import Any

from noctule.foundation.errors import printable
from noctule.reporting.blocks import Chart

# matplotlib cannot be imported if this variable names a backend that is not installed, as it may
# under a notebook. We need no backend, and the user's own plots still get theirs.
_backend = os.environ.pop("MPLBACKEND", None)
import matplotlib.figure  # noqa: E402

if _backend:
    os.environ["MPLBACKEND"] = _backend
    with suppress(ValueError):
        if matplotlib.get_backend(auto_select=False) is None:
            matplotlib.rcParams["backend"] = _backend

COLOURS = ("#0b6fa4", "#d4620b", "#0a8f6a", "#b0508f", "#8a6d00", "#4d9fd1", "#5b4bb0", "#444444")
GREY, INK = "#8a94a1", "#39424e"
MARKS = {"line": "-", "dots": "o", "both": "o-", "guide": "--"}
MAX_NAMED = 30
LONGEST_NAME = 48
WIDTH, HEIGHT, LEGEND_LINE = 3.75, 2.95, 0.165  # inches
LONG_TICK = 10_000  # only a few labels of this length fit side by side
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text, so that the browser finds a font for any alphabet
    "svg.hashsalt": "noctule",  # the same chart always gives the same file
    "text.parse_math": False,  # a label may hold a dollar sign
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8ebef",
    "lines.markersize": 4,
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
}


def draw_chart(chart: Chart) -> str:
    """Return the chart as an SVG document. The user's own matplotlib settings do not affect it."""
    defaults = {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"}
    # It warns of letters that its own font lacks, but the browser draws the text.
    with matplotlib.rc_context(defaults | STYLE), warnings.catch_warnings(action="ignore"):
        svg = io.StringIO()
        _figure(chart).savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return svg.getvalue()


def _figure(chart: Chart) -> matplotlib.figure.Figure:
    named = [index for index, series in enumerate(chart.series) if series.name][:MAX_NAMED]
    legend = LEGEND_LINE * len(named)
    figure, height = matplotlib.figure.Figure((WIDTH, HEIGHT + legend)), HEIGHT + legend
    axes = figure.add_axes((0.17, (legend + 0.5) / height, 0.79, (HEIGHT - 0.6) / height))
    for index, series in enumerate(chart.series):
        colour = GREY if series.style == "guide" else COLOURS[index % len(COLOURS)]
        low, high = chart.y_span or (-math.inf, math.inf)
        is_cut = not all(low <= y <= high for y in series.y)  # or a point on the edge is halved
        axes.plot(series.x, series.y, MARKS[series.style], color=colour, clip_on=is_cut)
        if index >= len(COLOURS) and series.style != "guide":  # the colours have run out
            axes.lines[-1].set_dashes((index // len(COLOURS) * 2, 1.5))
        if series.band:
            lows, highs = zip(*series.band, strict=True)
            axes.fill_between(series.x, lows, highs, color=colour, alpha=0.15, linewidth=0)
    axes.set(xlabel=_plain(chart.x_label), ylabel=_plain(chart.y_label))
    axes.set(xlim=chart.x_span, ylim=chart.y_span)
    if all(float(x).is_integer() for s in chart.series for x in s.x) and not chart.x_span:
        axes.locator_params("x", integer=True)
    if max(map(abs, axes.get_xlim())) >= LONG_TICK:
        axes.locator_params("x", nbins=3)
    if named:
        names = [_plain(chart.series[index].name) for index in named]
        lines = [axes.lines[index] for index in named]
        figure.legend(lines, names, loc="lower left", frameon=False, labelspacing=0.35, borderpad=0)
    return figure


def _plain(text: str) -> str:
    """Shorten a label, and replace the characters that XML forbids."""
    line = re.sub("[\n\ufffe\uffff]", " ", printable(text))
    return line if len(line) <= LONGEST_NAME else f"{line[:15]}...{line[-30:]}"
