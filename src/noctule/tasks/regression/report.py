"""A regression's metrics in sentences and tables."""

from collections.abc import Iterator
from typing import ClassVar

from noctule.reporting.blocks import THREE_PLACES, Metric, Table
from noctule.reporting.report import TaskReport

FOUR_DIGITS = "{:,.4g}"


class NumberReport(TaskReport):
    METRICS: ClassVar = {
        "mean_absolute_error": Metric("Mean absolute error", FOUR_DIGITS, is_error=True),
        "root_mean_squared_error": Metric("Root mean squared error", FOUR_DIGITS, is_error=True),
        "r2": Metric("R²", THREE_PLACES),
        "bias": Metric("Bias, predicted minus true", FOUR_DIGITS),
        "calibration_slope": Metric("Calibration slope, true on predicted", "{:.2f}"),
        "lower_limit": Metric("Lower limit of agreement", FOUR_DIGITS),
        "upper_limit": Metric("Upper limit of agreement", FOUR_DIGITS),
        "coverage": Metric("Covered by the 90% prediction interval"),
        "interval_width": Metric("Width of that interval", FOUR_DIGITS),
    }
    SUBGROUP_NOTE = "R² is lower where the true values vary less, even if the errors are the same."

    def headline(self) -> list[str]:
        target = self.metrics["target"] or "label"
        return [
            *self.opening("mean_absolute_error", f"the mean absolute error of {target!r}"),
            *self.elsewhere("mean_absolute_error"),
            f"R² was {self.words('r2')}; always predicting the mean would give 0.",
        ]

    def doubts(self) -> Iterator[str]:
        yield from self.unless_above("r2", 0)
        if (self.main["coverage"]["high"] or 1) < 0.9:
            yield f"The 90% prediction intervals covered only {self.words('coverage')}."

    def tables(self) -> Iterator[Table]:
        yield self.overall(self.METRICS, self.sections)


REPORT = NumberReport
