"""The outline that every report follows. A task adds its own sentences and tables."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from noctule.foundation.errors import count
from noctule.reporting.blocks import (
    Block,
    Figures,
    Metric,
    Metrics,
    Page,
    Table,
    in_words,
    number,
    with_interval,
)
from noctule.reporting.sections import (
    audit_doubts,
    cohort_tables,
    fold_name,
    methods_blocks,
    training_blocks,
)

FEW_PATIENTS = 30  # with fewer, an interval of balanced accuracy is often 30 points wide
MAX_DOUBTS = 12
SECTIONS = {"external": "This cohort", "cross_validation": "Cross-validated", "test": "Test set"}


@dataclass(frozen=True)
class Report(ABC):
    """Writes the text and tables of a report from metrics.json alone."""

    metrics: Metrics

    @abstractmethod
    def headline(self) -> list[str]:
        """State the result in two or three sentences."""

    @abstractmethod
    def doubts(self) -> Iterator[str]:
        """Yield the warnings that follow from the figures themselves."""

    @abstractmethod
    def tables(self) -> Iterator[Table]:
        """Yield the main tables."""

    @abstractmethod
    def breakdowns(self) -> Iterator[Block]:
        """Yield the results by fold and by subgroup."""

    def summary(self) -> Page:
        """Return the short form, for a terminal or a notebook."""
        audit = self.metrics["audit"]
        doubts = [*self.metrics["notices"], *self.doubts(), *audit_doubts(audit)]
        scored = self.metrics.get("external") or self.metrics.get("cross_validation") or audit
        patients = scored["patients"]
        if patients < FEW_PATIENTS and not self.metrics.get("unlabelled"):
            few = count(patients, "patient" if audit["patients_from"] else "image")
            doubts.append(f"With only {few}, read the intervals rather than the figures.")
        if (more := len(doubts) - MAX_DOUBTS) > 0:
            doubts[MAX_DOUBTS:] = [f"metrics.json lists {more} more, under audit."]
        return Page(self.metrics["title"], self.headline(), doubts, {"Results": [*self.tables()]})

    def page(self, figures: Figures) -> Page:
        """Return the whole report, with the curves and pictures in their sections."""
        summary = self.summary()
        sections = {
            "Results": [*summary.sections["Results"], *figures.get("Results", ())],
            "Folds and subgroups": [*self.breakdowns()],
            **{title: figures[title] for title in figures if title not in ("Results", "Cohort")},
            "Cohort": [*cohort_tables(self.metrics["audit"]), *figures.get("Cohort", ())],
            "Training": [*training_blocks(self.metrics)],
            "Methods": [*methods_blocks(self.metrics)],
        }
        return replace(summary, sections=sections)


class TaskReport(Report, ABC):
    """The report of one model. `METRICS` says how each metric is shown, in the order of rows."""

    METRICS: ClassVar[Mapping[str, Metric]]
    SUBGROUP_NOTE: ClassVar[str] = ""

    @property
    def sections(self) -> dict[str, Metrics]:
        """The scored parts of metrics.json by their titles, with the main one first."""
        return {title: self.metrics[key] for key, title in SECTIONS.items() if key in self.metrics}

    @property
    def main(self) -> Metrics:
        """The part that the report is about."""
        return next(iter(self.sections.values()))

    @property
    def shown(self) -> Mapping[str, Metric]:
        """The metrics that suit this run."""
        return self.METRICS

    def on_whom(self) -> str:
        """Start a sentence with words such as 'On 953 scans of 209 held-out patients'."""
        scans, kind = self.main["count"], "new " if "external" in self.metrics else "held-out "
        kind = "" if "scored_column" in self.metrics else kind
        if not self.metrics["audit"]["patients_from"]:
            return f"On {count(scans, f'{kind}image')} (patients unknown)"
        return f"On {count(scans, 'scan')} of {count(self.main['patients'], f'{kind}patient')}"

    def words(self, key: str) -> str:
        """Return a metric of the main part, with its interval, for a sentence."""
        return in_words(self.main[key], self.METRICS[key].form)

    def unless_above(self, key: str, chance: float) -> Iterator[str]:
        """Yield a warning if a metric's interval includes what guessing would give."""
        if (low := self.main[key]["low"]) is None or low <= chance:
            yield "The result is not clearly above guessing. It does not show that the model works."

    def elsewhere(self, key: str) -> list[str]:
        """Return a sentence on this metric in the test set, or in the model's cross-validation."""
        form = self.METRICS[key].form
        if "external" in self.metrics and "cross_validation" in self.metrics:
            earlier = in_words(self.metrics["cross_validation"][key], form)
            return [f"Cross-validation in training had given {earlier}."]
        if test := self.metrics.get("test"):
            scans = count(test["count"], "scan")
            return [f"On the separate test set ({scans}) it was {in_words(test[key], form)}."]
        return []

    def overall(
        self, keys: Iterable[str], columns: Mapping[str, Metrics], *more_rows: list[str]
    ) -> Table:
        """Return a table with a row for each metric and a column for each part."""
        rows = [
            [self.METRICS[key].title, *(self._estimate(each, key) for each in columns.values())]
            for key in keys
        ]
        note = "Brackets give 95% intervals from resampling patients."
        return Table("Overall", ["", *columns], [*rows, *more_rows], note)

    def summary(self) -> Page:
        page, main = super().summary(), self.main
        doubts, tables = list(page.doubts), [*page.sections["Results"]]
        if unfamiliar := main.get("unfamiliar"):
            scans = f"{unfamiliar:,} of the {main['count']:,} scans"
            doubts.insert(0, f"{scans} are unlike anything in training.")
        if "inputs" in main:
            tables.insert(1, self._inputs_table())
        return replace(page, doubts=doubts, sections={"Results": tables})

    def _inputs_table(self) -> Table:
        subsets = self.main["inputs"]
        shown = {key: self.METRICS[key] for key in next(iter(subsets.values()))}
        header = [cell for metric in shown.values() for cell in (metric.title, "All minus this")]
        rows = [["All inputs", *(c for key in shown for c in (self._estimate(self.main, key), ""))]]
        for title, subset in subsets.items():
            rows.append([title])
            for key, metric in shown.items():
                gain = with_interval(subset[key]["gain"], metric.form.replace(":", ":+"))
                rows[-1] += [self._estimate(subset, key), gain]
        return Table(
            "What each input contributes",
            ["", *header],
            rows,
            "All rows are scored on the same cases and folds, and the differences are paired. A "
            "case that lacks every image of a row gets the average prediction there.",
        )

    def breakdowns(self) -> Iterator[Block]:
        folds = self.main["folds"]
        shown = {key: metric for key, metric in self.shown.items() if key in folds[0]}
        header = ["Scans", *(metric.title for metric in shown.values())]
        if len(folds) > 1:
            rows = [
                [fold_name(f), str(f["count"]), *(number(f[k], m.form) for k, m in shown.items())]
                for f in folds
            ]
            yield Table("By fold", ["Fold", *header], rows)
        for column, subgroups in self.main["by_column"].items():
            rows = [
                [value, str(each["count"]), *(self._estimate(each, key) for key in shown)]
                for value, each in subgroups.items()
            ]
            yield Table(f"By {column}", [column, *header], rows, self.SUBGROUP_NOTE)

    def _estimate(self, section: Metrics, key: str) -> str:
        return with_interval(section[key], self.METRICS[key].form)
