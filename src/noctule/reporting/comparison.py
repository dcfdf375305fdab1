"""The report of a comparison of recipes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from noctule.reporting.blocks import (
    Block,
    Chart,
    Metric,
    Metrics,
    Series,
    Table,
    in_words,
    with_interval,
)
from noctule.reporting.report import Report


@dataclass(frozen=True)
class ComparisonReport(Report):
    """`known` holds the task's metrics. The recipes are compared by one of them."""

    known: Mapping[str, Metric]

    @property
    def metric(self) -> Metric:
        return self.known[self.key]

    @property
    def key(self) -> str:
        """The metric's name in metrics.json."""
        return str(self.metrics["measure"]["key"])

    def headline(self) -> list[str]:
        runs, differences = self.metrics["recipes"], self.metrics["differences"]
        best = (min if self.metric.is_error else max)(
            runs, key=lambda run: run["cross_validation"][self.key]["value"] or 0
        )
        clear = [
            f"{each['recipe']} is {self._verdict(each)} than {each['against']}"
            for each in differences
            if self._verdict(each)
        ]
        verdict = "No difference exceeds the noise."
        if clear:
            rest = " No other difference does." if len(clear) < len(differences) else ""
            verdict = f"These differences exceed the noise: {'; '.join(clear)}.{rest}"
        score = in_words(best["cross_validation"][self.key], self.metric.form)
        is_tie = len({run["cross_validation"][self.key]["value"] for run in runs}) == 1
        leader = "the same with every recipe" if is_tie else f"best with {best['name']}"
        return [f"{self.metric.title} was {leader}: {score}.", verdict]

    def doubts(self) -> Iterator[str]:
        if len(self.metrics["recipes"]) > 2:
            yield (
                "The best of several scores is optimistic. Confirm the recipe that you choose "
                "on other patients."
            )

    def tables(self) -> Iterator[Table]:
        runs, form, rows = self.metrics["recipes"], self.metric.form, []
        differences = {each["recipe"]: each for each in self.metrics["differences"]}
        places = {run["name"]: place for place, run in enumerate(runs, 1)}
        for run in runs:
            against = ["", "", ""]
            if each := differences.get(run["name"]):
                signed = with_interval(each, form.replace(":", ":+"))
                against = [
                    str(places[each["against"]]),
                    signed,
                    self._verdict(each) or "within noise",
                ]
            name = f"{places[run['name']]}. {run['name']}"
            score = with_interval(run["cross_validation"][self.key], form)
            rows.append([name, score, *against, f"{run['seconds']:.0f}"])
        yield Table(
            "Recipes on identical folds",
            ["Recipe", self.metric.title, "Against", "Difference", "Verdict", "Seconds"],
            rows,
            "The intervals of the differences allow for the variation between training sets and "
            "for the number of comparisons. A recipe takes less time if it reuses the features or "
            "networks of an earlier one.",
        )

    def breakdowns(self) -> Iterator[Block]:
        runs, series = self.metrics["recipes"], []
        for run in runs:
            folds = enumerate(run["cross_validation"]["folds"], 1)
            scores = {n: fold[self.key] for n, fold in folds if fold[self.key] is not None}
            series.append(Series(run["name"], [*scores], [*scores.values()], "both"))
        yield Chart("By fold", "Fold", self.metric.title, series)
        yield Table("Other results", ["", *(run["name"] for run in runs)], [*self._others()])
        rows = [[run["name"], f"{run['folder']}/report.html"] for run in runs]
        yield Table("Each recipe's own run", ["Recipe", "Report"], rows)

    def _others(self) -> Iterator[list[str]]:
        """Yield a row for each other metric, and for the main one in each class."""
        parts = [run["cross_validation"] for run in self.metrics["recipes"]]
        for key, metric in self.known.items():
            if key != self.key and all(key in part for part in parts):
                yield [metric.title, *(with_interval(part[key], metric.form) for part in parts)]
        for name, own in parts[0].get("per_class", {}).items():
            if self.key in own:
                estimates = (part["per_class"][name][self.key] for part in parts)
                cells = (with_interval(each, self.metric.form) for each in estimates)
                yield [f"{self.metric.title}: {name}", *cells]

    def _verdict(self, difference: Metrics) -> str:
        if difference["value"] is None or difference["low"] <= 0 <= difference["high"]:
            return ""
        return "better" if (difference["value"] < 0) == self.metric.is_error else "worse"
