"""An ordinal model's metrics in sentences and tables."""

from collections.abc import Iterator
from typing import ClassVar

from noctule.reporting.blocks import THREE_PLACES, Metric
from noctule.tasks.classification.report import ClassReport


class GradeReport(ClassReport):
    METRICS: ClassVar = {
        "quadratic_kappa": Metric("Quadratic kappa", THREE_PLACES),
        "mean_absolute_error": Metric("Mean absolute error, grades", "{:.2f}", is_error=True),
        "within_one": Metric("Within one grade"),
        **{key: ClassReport.METRICS[key] for key in ("accuracy", "balanced_accuracy", "auc")},
    }
    SUBGROUP_NOTE = "Kappa is lower where the grades vary less, even if the errors are the same."

    def headline(self) -> list[str]:
        error = self.words("mean_absolute_error")
        return [
            *self.opening("quadratic_kappa", "quadratic kappa", "0"),
            *self.elsewhere("quadratic_kappa"),
            f"The mean error was {error} steps, in the order {', '.join(self.metrics['classes'])}.",
        ]

    def guess_without_shortcuts(self, guess: str) -> str:
        return guess

    def doubts(self) -> Iterator[str]:
        return self.unless_above("quadratic_kappa", 0)


REPORT = GradeReport
