"""The report of a run without labels. It claims no accuracy."""

from collections.abc import Iterator

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Table, short_path
from noctule.reporting.report import Report

MAX_LISTED = 30


class ProposalsReport(Report):
    def headline(self) -> list[str]:
        counts = [number for _, number in self.metrics["proposals"]]
        return [
            f"The model proposes {count(sum(counts), 'candidate')} in "
            f"{count(len(counts), 'scan')}. It learnt without masks, so its accuracy is unknown.",
            "Open this folder with noctule review, and then train on what you confirmed.",
        ]

    def doubts(self) -> Iterator[str]:
        yield "Most candidates will not be lesions. Report only counts that a reader confirmed."

    def tables(self) -> Iterator[Table]:
        most = sorted(self.metrics["proposals"], key=lambda each: -each[1])[:MAX_LISTED]
        rows = [[short_path(path), f"{number:,}"] for path, number in most]
        yield Table("Scans with the most candidates", ["Scan", "Candidates"], rows)

    def breakdowns(self) -> Iterator[Block]:
        return iter(())
