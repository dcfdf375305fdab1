"""Finding one's way in metrics.json, for classifiers and lesion finders alike."""

from collections.abc import Mapping
from typing import Any

from noctule.foundation.errors import count
from noctule.reporting.blocks import in_words

Metrics = Mapping[str, Any]

TITLES = {"external": "This cohort", "cross_validation": "Cross-validated", "test": "Test set"}


def side_by_side(metrics: Metrics) -> dict[str, Metrics]:
    """The scored sections by title, the leading one first."""
    return {title: metrics[name] for name, title in TITLES.items() if name in metrics}


def leading(metrics: Metrics) -> Metrics:
    """The section that the report is about."""
    return next(iter(side_by_side(metrics).values()))


def on_whom(metrics: Metrics) -> str:
    """'On 953 scans of 209 held-out patients'."""
    section = leading(metrics)
    kind = "new" if "external" in metrics else "held-out"
    if not metrics["audit"]["patients_from"]:
        return f"On {count(section['count'], f'{kind} image')} (patients unknown)"
    return (
        f"On {count(section['count'], 'scan')} of {count(section['patients'], f'{kind} patient')}"
    )


def other_section(metrics: Metrics, key: str, form: str) -> str | None:
    """A sentence on the same figure in the test set, or in the model's own cross-validation."""
    if "external" in metrics:
        return (
            "Cross-validation in training had given "
            f"{in_words(metrics['cross_validation'][key], form)}."
        )
    if test := metrics.get("test"):
        return (
            f"On the separate test set ({count(test['count'], 'scan')}) it was "
            f"{in_words(test[key], form)}."
        )
    return None


def fold_name(fold: Metrics) -> str:
    """'3', or '3, repeat 2'."""
    return str(fold["fold"]) + (f", repeat {fold['repeat']}" if fold["repeat"] > 1 else "")
