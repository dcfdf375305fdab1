"""Whole pages: the short form for a terminal or notebook, and the full report."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from noctule.cohort.cohort import Cohort
from noctule.foundation.errors import count
from noctule.reporting import classification, comparison, lesions
from noctule.reporting.blocks import Block, Page
from noctule.reporting.cohort import audit_doubts, audit_pictures, cohort_tables
from noctule.reporting.methods import methods_blocks
from noctule.reporting.training import training_blocks

FEW_PATIENTS = 30
MOST_DOUBTS = 12
WRITERS: dict[str, Any] = {
    "classification": classification,
    "lesions": lesions,
    "comparison": comparison,
}


def summary_page(metrics: Mapping[str, Any]) -> Page:
    """The sentences and main tables. It needs nothing but metrics.json."""
    writer, audit = WRITERS[metrics["task"]], metrics["audit"]
    doubts = [*metrics["notices"], *writer.doubts(metrics), *audit_doubts(audit)]
    if audit["patients"] < FEW_PATIENTS:
        few = count(audit["patients"], "patient" if audit["patients_from"] else "image")
        doubts.append(f"With only {few}, read the intervals rather than the figures.")
    if len(doubts) > MOST_DOUBTS:
        doubts[MOST_DOUBTS:] = [
            f"metrics.json lists {len(doubts) - MOST_DOUBTS} more, under audit."
        ]
    return Page(
        metrics["title"],
        writer.headline(metrics),
        doubts,
        {"Results": list(writer.tables(metrics))},
    )


def full_page(metrics: Mapping[str, Any], cohort: Cohort, evidence: Any) -> Page:
    """The summary, followed by curves, pictures, the cohort, the training and the methods."""
    page, writer = summary_page(metrics), WRITERS[metrics["task"]]
    sections: dict[str, list[Block]] = {
        "Results": [*page.sections["Results"]],
        "Folds and subgroups": list(writer.breakdowns(metrics)),
    }
    illustrated = dict(writer.illustrations(metrics, evidence))
    examples = illustrated.pop("Cohort", [])
    for title, blocks in illustrated.items():
        sections.setdefault(title, []).extend(blocks)
    sections["Cohort"] = [
        *cohort_tables(metrics["audit"]),
        *examples,
        *audit_pictures(cohort, metrics["audit"]),
    ]
    sections["Training"] = list(training_blocks(metrics))
    sections["Methods"] = list(methods_blocks(metrics))
    return replace(page, sections=sections)
