"""What `predict` returns."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from noctule.foundation.errors import in_a_list
from noctule.foundation.types import Row
from noctule.reporting.blocks import Page, Table
from noctule.reporting.html import render_summary

SHOWN_ROWS = 20


@dataclass(frozen=True, eq=False)
class Predicted:
    """A finished `predict`. It iterates over the rows of predictions.csv."""

    folder: Path
    predictions: Sequence[Row]
    notes: Sequence[str] = ()

    @property
    def failed(self) -> list[Row]:
        """The rows of the scans for which something failed; `error` says what."""
        return [row for row in self.predictions if row["error"]]

    def page(self) -> Page:
        """The first rows, and anything that needs attention."""
        done = [row for row in self.predictions if not row["error"] or row.get("stages")]
        filled = {name for row in done for name, cell in row.items() if cell} | {"lesion_count"}
        columns = [name for name in self.predictions[0] if name in filled]
        rows = [
            [f"{row[c]:.3f}" if isinstance(row[c], float) else str(row[c]) for c in columns]
            for row in done[:SHOWN_ROWS]
        ]
        note = f"The first {SHOWN_ROWS} of {len(done):,}." if len(done) > SHOWN_ROWS else ""
        paths = defaultdict(list)
        for row in self.failed:
            paths[row["error"]].append(row["path"])
        doubts = [f"{in_a_list(each, 1)}: {reason}" for reason, each in paths.items()]
        if unfamiliar := sum(row.get("unfamiliar", 0) for row in done):
            doubts.append(
                f"Unlike anything in training, so not to be trusted: {unfamiliar:,} of the scans "
                "(column `unfamiliar`)."
            )
        headline = (
            f"Predicted {len(done):,} of {len(self.predictions):,} scans: "
            f"{self.folder / 'predictions.csv'}"
        )
        return Page(
            "Predictions",
            [headline],
            [*doubts, *self.notes],
            {"": [Table("Predictions", columns, rows, note)] if done else []},
        )

    def __iter__(self) -> Iterator[Row]:
        return iter(self.predictions)

    def __len__(self) -> int:
        return len(self.predictions)

    def __repr__(self) -> str:
        page = self.page()
        return "\n".join([*page.headline, *page.doubts])

    def _repr_html_(self) -> str:
        return render_summary(self.page())
