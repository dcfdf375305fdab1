"""A classifier's metrics in sentences and tables."""

from collections.abc import Iterator, Mapping
from typing import ClassVar

from noctule.foundation.errors import join_words
from noctule.reporting.blocks import THREE_PLACES, Metric, Metrics, Table, number, with_interval
from noctule.reporting.report import TaskReport

MAX_CLASS_COLUMNS = 4
RATES = {
    "sensitivity": Metric("Sensitivity"),
    "specificity": Metric("Specificity"),
    "precision": Metric("Positive predictive value"),
    "npv": Metric("Negative predictive value"),
    "f1": Metric("F1"),
    "auc": Metric("AUC", THREE_PLACES),
}
PROBABILITIES = {
    "brier": Metric("Brier score", THREE_PLACES),
    "calibration_slope": Metric("Slope", "{:.2f}"),
    "calibration_intercept": Metric("Intercept", "{:.2f}"),
}


class ClassReport(TaskReport):
    METRICS: ClassVar = {
        "balanced_accuracy": Metric("Balanced accuracy"),
        "accuracy": Metric("Accuracy"),
        "macro_precision": Metric("Precision, mean of classes"),
        "macro_f1": Metric("F1, mean of classes"),
        "auc": Metric("AUC", THREE_PLACES),
        "kappa": Metric("Cohen's kappa", THREE_PLACES),
        "brier": Metric("Brier score", THREE_PLACES, is_error=True),
    }
    SUBGROUP_NOTE = "Balanced accuracy averages over the classes that occur in each row."

    @property
    def focus(self) -> str | None:
        """The one class that is described, if there is no need for all."""
        return self.metrics.get("focus", self.metrics["positive"])  # type: ignore[no-any-return]

    def headline(self) -> list[str]:
        main, classes = self.main, self.main["per_class"]
        guess = f"{self.chance():.0%}"
        opening = self.opening("balanced_accuracy", "balanced accuracy", guess)
        if (elsewhere := self.elsewhere("balanced_accuracy")) and "threshold" not in main:
            return [*opening, *elsewhere]
        known = [name for name in classes if classes[name]["count"]]
        name = self.focus or min(known, key=lambda name: classes[name]["sensitivity"]["value"])
        about = "" if self.focus else ", the hardest class"
        if "threshold" in main:
            about = (
                f", at the threshold of {main['threshold']:.3g} that was set in training for a "
                f"sensitivity of {self.metrics['sensitivity']:.1%}"
            )
        elif len(classes) == 2 and "shares" in main:
            about = f", called from a probability of {main['shares'][name]:.0%}"
        return [
            *opening,
            f"For {name!r}{about}, sensitivity was {with_interval(classes[name]['sensitivity'])} "
            f"and specificity {with_interval(classes[name]['specificity'])}.",
        ]

    def guess_without_shortcuts(self, guess: str) -> str:
        return f"{self.chance(self._inseparable):.0%}"

    @property
    def _inseparable(self) -> int:
        return len(self.metrics.get("without_shortcuts", {}).get("inseparable", ()))

    def chance(self, left_out: int = 0) -> float:
        """Return the best balanced accuracy of a model that is blind, on the classes present."""
        present = sum(each["count"] > 0 for each in self.main["per_class"].values())
        return float(1 / max(1, present - left_out))

    def subgroup_cells(self, part: Metrics) -> dict[str, str]:
        cells = super().subgroup_cells(part)
        cells.pop("Accuracy", None)
        cells["AUC"] = with_interval(part["auc"], THREE_PLACES)
        classes = part["per_class"]
        if self.focus:
            own = classes[self.focus]
            cells[f"Sensitivity for {self.focus}"] = with_interval(own["sensitivity"])
            cells["Specificity"] = with_interval(own["specificity"])
        elif len(classes) <= MAX_CLASS_COLUMNS:
            cells |= {
                f"Sensitivity for {n}": with_interval(classes[n]["sensitivity"]) for n in classes
            }
        return cells

    def doubts(self) -> Iterator[str]:
        return self.unless_above("balanced_accuracy", self.chance(), self.chance(self._inseparable))

    def tables(self) -> Iterator[Table]:
        main, columns = self.main, self.sections
        if main["per_patient"] and main["per_patient"]["count"] < main["count"]:
            first, *others = columns.items()
            columns = dict([first, ("The same, per patient", main["per_patient"]), *others])
        errors = [number(each["calibration_error"], THREE_PLACES) for each in columns.values()]
        counts = [f"{each['count']:,}" for each in columns.values()]
        yield self.overall(
            self.METRICS, columns, ["Calibration error", *errors], ["Scored", *counts]
        )
        yield self._confusion()
        shown = {n: each for n, each in main["per_class"].items() if self.focus in (None, n)}
        rows = [[name, *estimate_cells(each, RATES)] for name, each in shown.items()]
        note = "Predictive values hold only where the classes are as common as in this cohort."
        yield Table("Each class against the rest", ["Class", *titles(RATES)], rows, note)

    def details(self) -> Iterator[Table]:
        classes = self.main["per_class"]
        return calibration_table(
            "Class", {n: classes[n] for n in classes if self.focus in (None, n)}
        )

    def _confusion(self) -> Table:
        names, confusion = self.metrics["classes"], self.main["confusion"]
        rows = [
            [name, *(f"{round(n, 1):,g}" for n in row)]
            for name, row in zip(names, confusion, strict=True)
        ]
        is_repeated = any(fold["repeat"] > 1 for fold in self.main["folds"])
        note = "The counts are means of the repeats." if is_repeated else ""
        if "threshold" in self.main:
            note = f"{threshold_words(self.metrics['positive'], self.main['threshold'])}."
        elif "shares" in self.main:
            note = f"{shares_words(self.main['shares'], self.focus)} {note}".strip()
        shades = [[n / (sum(row) or 1) for n in row] for row in confusion]
        return Table("Confusion matrix", ["True \\ predicted", *names], rows, note, shades)


def estimate_cells(part: Metrics, shown: Mapping[str, Metric]) -> list[str]:
    return [with_interval(part.get(key), metric.form) for key, metric in shown.items()]


def titles(shown: Mapping[str, Metric]) -> list[str]:
    return [metric.title for metric in shown.values()]


def calibration_table(heading: str, parts: Metrics) -> Iterator[Table]:
    """Yield the table of these classes or findings, unless the run is too old to have it."""
    if all("calibration_slope" in each for each in parts.values()):
        yield Table(
            "Calibration of the probabilities",
            [heading, *titles(PROBABILITIES)],
            [[name, *estimate_cells(each, PROBABILITIES)] for name, each in parts.items()],
            "A slope under 1 means that they are too extreme, and an intercept under 0 that they "
            "are too high. There is no slope if a threshold separates the cases perfectly. With "
            "more than two classes, the overall Brier score is the sum of theirs.",
        )


def threshold_words(name: str, threshold: float) -> str:
    return f"A scan is called {name!r} from a probability of {threshold:.3g}"


def shares_words(shares: Mapping[str, float], focus: str | None) -> str:
    """Say why the predicted class is not always the most probable one."""
    if focus and len(shares) == 2:
        rule = f"{threshold_words(focus, shares[focus])}, which is its share in training"
    else:
        listed = join_words([f"{name} {share:.0%}" for name, share in shares.items()], 8)
        rule = f"A scan gets the class that is likeliest for its share in training ({listed})"
    return f"{rule}, so that a rare class counts as much as a common one."


REPORT = ClassReport
