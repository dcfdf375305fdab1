"""A classifier's metrics in sentences and tables."""

from collections.abc import Iterator
from typing import ClassVar

from noctule.reporting.blocks import THREE_PLACES, Metric, Table, in_words, number, with_interval
from noctule.reporting.report import TaskReport


class ClassReport(TaskReport):
    METRICS: ClassVar = {
        "balanced_accuracy": Metric("Balanced accuracy"),
        "accuracy": Metric("Accuracy"),
        "macro_precision": Metric("Precision, mean of classes"),
        "macro_f1": Metric("F1, mean of classes"),
        "auc": Metric("AUC", THREE_PLACES),
        "kappa": Metric("Cohen's kappa", THREE_PLACES),
    }
    SUBGROUP_NOTE = "Balanced accuracy averages over the classes that occur in each row."

    def headline(self) -> list[str]:
        classes, positive = self.main["per_class"], self.metrics["positive"]
        first = (
            f"{self.on_whom()}, balanced accuracy was {in_words(self.main['balanced_accuracy'])}; "
            f"guessing would give {1 / len(classes):.0%}."
        )
        if elsewhere := self.elsewhere("balanced_accuracy"):
            return [first, *elsewhere]
        name = positive or min(classes, key=lambda name: classes[name]["sensitivity"]["value"])
        return [
            first,
            f"For {name!r}{'' if positive else ', the hardest class'}, sensitivity was "
            f"{with_interval(classes[name]['sensitivity'])} and specificity "
            f"{with_interval(classes[name]['specificity'])}.",
        ]

    def doubts(self) -> Iterator[str]:
        return self.unless_above("balanced_accuracy", 1 / len(self.metrics["classes"]))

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
        keys = ("sensitivity", "specificity", "precision", "f1")
        rows = [
            [
                name,
                *(with_interval(each[k]) for k in keys),
                with_interval(each["auc"], THREE_PLACES),
            ]
            for name, each in main["per_class"].items()
            if self.metrics["positive"] in (None, name)
        ]
        header = ["Class", *map(str.capitalize, keys), "AUC"]
        yield Table("Each class against the rest", header, rows)

    def _confusion(self) -> Table:
        names, confusion = self.metrics["classes"], self.main["confusion"]
        rows = [
            [name, *(f"{round(n, 1):,g}" for n in row)]
            for name, row in zip(names, confusion, strict=True)
        ]
        is_repeated = any(fold["repeat"] > 1 for fold in self.main["folds"])
        note = "The counts are means of the repeats." if is_repeated else ""
        shades = [[n / (sum(row) or 1) for n in row] for row in confusion]
        return Table("Confusion matrix", ["True \\ predicted", *names], rows, note, shades)


REPORT = ClassReport
