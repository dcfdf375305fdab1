"""A survival model's metrics in sentences and tables."""

from collections.abc import Iterator
from typing import ClassVar

from noctule.foundation.errors import count
from noctule.reporting.blocks import THREE_PLACES, Metric, Table, number, with_interval
from noctule.reporting.report import TaskReport

FEW_EVENTS = 20  # with fewer, an interval of the concordance is often 0.3 wide


class TimeReport(TaskReport):
    METRICS: ClassVar = {"concordance": Metric("Concordance", THREE_PLACES)}

    def headline(self) -> list[str]:
        name = f"the concordance of {count(self.main['events'], 'event')}"
        return [*self.opening("concordance", name, "0.5"), *self.elsewhere("concordance")]

    def doubts(self) -> Iterator[str]:
        yield from self.unless_above("concordance", 0.5)
        if (events := self.main["events"]) < FEW_EVENTS:
            yield f"With only {count(events, 'event')}, read the intervals rather than the figures."

    def tables(self) -> Iterator[Table]:
        yield self.overall(self.METRICS, self.sections)
        aucs = self.main["auc_by_time"]
        yield Table(
            "Time-dependent AUC",
            ["Event by the time", "AUC"],
            [[time, with_interval(each, THREE_PLACES)] for time, each in aucs.items()],
            "The times are the quartiles of the times of the events.",
        )
        rows = [
            [
                name.capitalize(),
                f"{each['count']:,}",
                f"{each['events']:,}",
                number(each["median_time"], "{:,.4g}"),
            ]
            for name, each in self.main["risk_groups"].items()
        ]
        note = "There is no median time if more than half of a group stayed without the event."
        yield Table("Risk groups", ["Risk", "Scans", "Events", "Median time"], rows, note)


REPORT = TimeReport
