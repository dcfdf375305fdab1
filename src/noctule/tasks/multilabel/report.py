"""The metrics of several findings in sentences and tables."""

from collections.abc import Iterator
from typing import ClassVar

from noctule.foundation.errors import count
from noctule.reporting.blocks import THREE_PLACES, Metric, Table, number, with_interval
from noctule.reporting.report import TaskReport
from noctule.tasks.classification.report import RATES, calibration_table, estimate_cells, titles


class FindingReport(TaskReport):
    METRICS: ClassVar = {"auc": Metric("Mean AUC", THREE_PLACES)}
    SUBGROUP_NOTE = "The mean is over the findings that are both present and absent in each row."

    def headline(self) -> list[str]:
        aucs = {name: each["auc"] for name, each in self.main["per_finding"].items()}
        scored = [name for name in aucs if aucs[name]["value"] is not None]
        findings = count(len(scored), "finding")
        sentences = [
            *self.opening("auc", f"the mean AUC of {findings}", "0.5"),
            *self.elsewhere("auc"),
        ]
        if len(scored) > 1:
            name = min(scored, key=lambda name: aucs[name]["value"])
            sentences.append(
                f"The hardest was {name!r}: {with_interval(aucs[name], THREE_PLACES)}."
            )
        return sentences

    def doubts(self) -> Iterator[str]:
        return self.unless_above("auc", 0.5)

    def tables(self) -> Iterator[Table]:
        yield self.overall(self.METRICS, self.sections)
        shown = {key: RATES[key] for key in ("sensitivity", "specificity", "precision", "npv")}
        rows = [
            [
                name,
                f"{each['count']:,} of {each['known']:,}",
                with_interval(each["auc"], THREE_PLACES),
                number(each["threshold"], THREE_PLACES),
                *estimate_cells(each, shown),
            ]
            for name, each in self.main["per_finding"].items()
        ]
        yield Table(
            "Each finding",
            ["Finding", "Present", "AUC", "Threshold", *titles(shown)],
            rows,
            "A finding is called present from its threshold, which is its share in training. Cases "
            "for which it is unknown are left out.",
        )

    def details(self) -> Iterator[Table]:
        return calibration_table("Finding", self.main["per_finding"])


REPORT = FindingReport
