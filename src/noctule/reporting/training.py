"""What happened in training: each search's course, and whatever else a recipe noted."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from noctule.reporting.blocks import Block, Chart, Series, Table
from noctule.reporting.metrics import fold_name

MOST_CURVES = 6


def training_blocks(metrics: Mapping[str, Any]) -> Iterator[Block]:
    """`metrics["fits"]` holds the notes of the final fit, and then those of each fold."""
    fits = metrics.get("fits", [])
    names = ["Final model", *(f"Fold {fold_name(fit)}" for fit in fits[1:])]
    rows = []
    for searches in zip(*(fit.get("searches", []) for fit in fits), strict=True):
        if len(searches[0]["history"]) < 2:
            continue
        series = [
            Series(name, *zip(*[(1, search["start"]), *search["history"]], strict=True))
            for name, search in list(zip(names, searches, strict=True))[:MOST_CURVES]
        ]
        yield Chart(searches[0]["title"], "Evaluations", searches[0]["cost"], series)
        start, best = (fmean(search[key] for search in searches) for key in ("start", "best"))
        rows.append(
            [searches[0]["title"], f"{start:.4f}", f"{best:.4f}", f"{1 - best / (start or 1):.1%}"]
        )
    if rows:
        yield Table(
            "What the search gained",
            ["Search", "Cost at the start", "At the end", "Gain"],
            rows,
            "Means of all fits, on training patients: the gain on new ones is smaller, or none. "
            "A comparison with --controls measures that.",
        )
    for table in fits[0].get("tables", []) if fits else []:
        note = f"Of the final model. {table.get('note', '')}".strip()
        yield Table(table["title"], table["header"], table["rows"], note)
