"""The outline that every report follows. A task adds its own sentences and tables."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from noctule.foundation.errors import count, join_words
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
from noctule.reporting.checklist import checklist
from noctule.reporting.participants import characteristics_tables, flow_table
from noctule.reporting.sections import (
    audit_doubts,
    cohort_tables,
    fold_name,
    methods_blocks,
    training_blocks,
)

FEW_PATIENTS = 30  # with fewer, an interval of balanced accuracy is often 30 points wide
MAX_DOUBTS = 12
FLAGS = {
    "unfamiliar": "the model finds {:,} unlike those in training",
    "other_kind": "predict would have withheld {:,} as scans of another kind. All are scored here",
}
SECTIONS = {
    "external": "This cohort",
    "cross_validation": "Cross-validated",
    "by_site": "Sites left out",
    "test": "Test set",
}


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

    def details(self) -> Iterator[Table]:
        """Yield the tables of results that only the whole report has."""
        return iter(())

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
        summary, audit = self.summary(), self.metrics["audit"]
        sections = {
            "Results": [*summary.sections["Results"], *self.details(), *figures.get("Results", ())],
            "Folds and subgroups": [*self.breakdowns()],
            **{title: figures[title] for title in figures if title not in ("Results", "Cohort")},
            "Cohort": [
                *characteristics_tables(audit),
                *cohort_tables(audit),
                *figures.get("Cohort", ()),
            ],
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

    def opening(self, key: str, name: str, guess: str = "") -> list[str]:
        """State the main metric, with the figures to expect elsewhere in the first sentence."""
        whom, sites, guessing = self.on_whom(), self._by_site(key), "; guessing would give {}"
        result = f"{whom}, {name} was {self.words(key)}{f', and {sites}' * bool(sites)}"
        if not (fair := self.metrics.get("without_shortcuts")):
            return [f"{result}{guessing.format(guess) * bool(guess)}."]
        cues = join_words(fair["cues"], 2)
        among = f"On the {count(fair['count'], 'scan')} for which {cues} cannot help"
        if labels := join_words([*map(repr, fair["inseparable"])]):
            first = f"The {labels} scans cannot be told apart from their source ({cues})"
            if not fair["count"]:
                return [f"{first}, so nothing shows that the model sees the disease.", f"{result}."]
            among = f"{first}; on the {count(fair['count'], 'scan')} of the other classes"
        tail = guessing.format(self.guess_without_shortcuts(guess)) * bool(guess)
        tail += f", and with the shortcut it was {sites}" * bool(sites)
        return [
            f"{among}, {name} was {in_words(fair[key], self.METRICS[key].form)}{tail}.",
            f"{whom}, where the shortcut may help, it was {self.words(key)}.",
        ]

    def _by_site(self, key: str) -> str:
        if not (part := self.metrics.get("by_site")):
            return ""
        some = f" on {count(part['count'], 'scan')}" * (part["count"] < self.main["count"])
        column = f" (column {part['column']!r})" * (part["column"].lower() != "site")
        return (
            f"{in_words(part[key], self.METRICS[key].form)}{some} with each of "
            f"{len(part['sites'])} sites{column} left out of training"
        )

    def guess_without_shortcuts(self, guess: str) -> str:
        """Return what guessing gives on the scans that remain."""
        return guess

    def subgroup_cells(self, part: Metrics) -> dict[str, str]:
        """Return a subgroup's or a site's figures, by their titles."""
        keys = (key for key in self.shown if key in self.main["folds"][0])
        return {self.METRICS[key].title: self._estimate(part, key) for key in keys}

    def page(self, figures: Figures) -> Page:
        page = super().page(figures)
        sections = {**page.sections, "Cohort": [flow_table(self.metrics), *page.sections["Cohort"]]}
        if "scored_column" not in self.metrics:
            sections["Checklist"] = [checklist(sections, is_external="external" in self.metrics)]
        return replace(page, sections=sections)

    def words(self, key: str) -> str:
        """Return a metric of the main part, with its interval, for a sentence."""
        return in_words(self.main[key], self.METRICS[key].form)

    def unless_above(self, key: str, chance: float, fair_chance: float = 0) -> Iterator[str]:
        """Yield a warning if an interval of the headline includes what guessing would give."""
        for subject, part, least in (
            ("The result", self.main, chance),
            (
                "Without the shortcut, the result",
                self.metrics.get("without_shortcuts"),
                fair_chance,
            ),
            ("At other sites, the result", self.metrics.get("by_site"), chance),
        ):
            low = part[key]["low"] if part and key in part else math.inf
            if low is None or low <= (least or chance):
                yield f"{subject} is not clearly above guessing, so the model may not work."
                return

    def elsewhere(self, key: str) -> list[str]:
        """Return a sentence on this metric in the test set, or in the model's cross-validation."""
        form = self.METRICS[key].form
        if "external" in self.metrics and "cross_validation" in self.metrics:
            earlier = in_words(self.metrics["cross_validation"][key], form)
            helped = ", where a shortcut could help" * self.metrics["cross_validation"].get(
                "had_shortcut", False
            )
            return [f"Cross-validation in training had given {earlier}{helped}."]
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
        final = self.metrics.get("test", main)  # the part that the final model scored
        for key, words in FLAGS.items():
            if flagged := final.get(key):
                scans = "test scans" if "test" in self.metrics else "scans"
                doubts.insert(0, f"Of the {final['count']:,} {scans}, {words.format(flagged)}.")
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
        if sites := self.metrics.get("by_site"):
            yield self._subgroups(
                "Each site, left out of training", sites["column"], sites["sites"]
            )
        for column, subgroups in self.main["by_column"].items():
            yield self._subgroups(f"By {column}", column, subgroups)

    def _subgroups(self, title: str, column: str, parts: Metrics) -> Table:
        cells = {name: self.subgroup_cells(part) for name, part in parts.items()}
        rows = [[name, f"{parts[name]['count']:,}", *own.values()] for name, own in cells.items()]
        header = [column, "Scans", *next(iter(cells.values()))]
        return Table(title, header, rows, self.SUBGROUP_NOTE)

    def _estimate(self, section: Metrics, key: str) -> str:
        return with_interval(section.get(key), self.METRICS[key].form)
