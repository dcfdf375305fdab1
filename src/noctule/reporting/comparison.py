"""A comparison of recipes in sentences and tables."""

from collections.abc import Iterable, Iterator

from noctule.reporting.blocks import Block, Chart, Series, Table, in_words, with_interval
from noctule.reporting.metrics import Metrics

FORMS = {"balanced_accuracy": "{:.1%}"}
DIFFERENCE_FORMS = {"balanced_accuracy": "{:+.1%}"}


def headline(metrics: Metrics) -> list[str]:
    """The highest score, and which differences exceed the noise."""
    key, title = metrics["measure"]["key"], metrics["measure"]["title"]
    best = max(metrics["recipes"], key=lambda run: run["cross_validation"][key]["value"] or 0)
    clear = [
        f"{each['recipe']} is {_verdict(each)} than {each['against']}"
        for each in metrics["differences"]
        if _verdict(each)
    ]
    verdict = "No difference exceeds the noise."
    if clear:
        rest = " No other difference does." if len(clear) < len(metrics["differences"]) else ""
        verdict = f"These differences exceed the noise: {'; '.join(clear)}.{rest}"
    return [
        f"{title} was highest with {best['name']}: "
        f"{in_words(best['cross_validation'][key], FORMS.get(key, '{:.2f}'))}.",
        verdict,
    ]


def doubts(metrics: Metrics) -> Iterator[str]:
    """The winner's curse."""
    if len(metrics["recipes"]) > 2:
        yield (
            "The highest of several scores is optimistic. Confirm the recipe you choose on other "
            "patients."
        )


def tables(metrics: Metrics) -> Iterator[Table]:
    """One row for each recipe."""
    key = metrics["measure"]["key"]
    differences = {each["recipe"]: each for each in metrics["differences"]}
    numbers = {run["name"]: number for number, run in enumerate(metrics["recipes"], 1)}
    rows = []
    for run in metrics["recipes"]:
        against = ["", "", ""]
        if each := differences.get(run["name"]):
            against = [
                str(numbers[each["against"]]),
                with_interval(each, DIFFERENCE_FORMS.get(key, "{:+.2f}")),
                _verdict(each) or "within noise",
            ]
        score = with_interval(run["cross_validation"][key], FORMS.get(key, "{:.2f}"))
        rows.append(
            [f"{numbers[run['name']]}. {run['name']}", score, *against, f"{run['seconds']:.0f}"]
        )
    yield Table(
        "Recipes on identical folds",
        ["Recipe", metrics["measure"]["title"], "Against", "Difference", "Verdict", "Seconds"],
        rows,
        "The differences' intervals allow for the variation between training sets and for the "
        "number of comparisons. A recipe that reuses an earlier one's features or networks takes "
        "less time.",
    )


def breakdowns(metrics: Metrics) -> Iterator[Block]:
    """Each recipe's score in each fold, and where its own report lies."""
    key, series = metrics["measure"]["key"], []
    for run in metrics["recipes"]:
        scores = [
            (n, fold[key])
            for n, fold in enumerate(run["cross_validation"]["folds"], 1)
            if fold[key] is not None
        ]
        series.append(
            Series(run["name"], [n for n, _ in scores], [score for _, score in scores], "both")
        )
    yield Chart("By fold", "Fold", metrics["measure"]["title"], series)
    yield Table(
        "Each recipe's own run",
        ["Recipe", "Report"],
        [[run["name"], f"{run['folder']}/report.html"] for run in metrics["recipes"]],
    )


def illustrations(metrics: Metrics, evidence: None) -> Iterable[tuple[str, Iterable[Block]]]:
    """The pictures are in each recipe's own report."""
    return ()


def _verdict(difference: Metrics) -> str:
    if difference["value"] is None or difference["low"] <= 0 <= difference["high"]:
        return ""
    return "better" if difference["value"] > 0 else "worse"
