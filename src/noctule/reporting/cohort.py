"""The audit's findings as tables and pictures."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Gallery, Metrics, Page, Picture, Table, jpeg, short_path

if TYPE_CHECKING:
    from noctule.cohort.cohort import Cohort

MOST_LISTED = 4
MOST_PICTURES = 12


def audit_page(audit: Metrics) -> Page:
    """Return the page that `noctule check` prints."""
    doubts = audit_doubts(audit)
    headline = (
        f"Found {count(len(doubts), 'thing')} to look at." if doubts else "No problems found."
    )
    return Page("Audit", [headline], doubts, {"Cohort": list(cohort_tables(audit))})


def audit_doubts(audit: Metrics) -> list[str]:
    """Return every finding that should make a reader doubt a result."""
    return [*(shortcut["explanation"] for shortcut in audit["shortcuts"]), *audit["problems"]]


def cohort_tables(audit: Metrics) -> Iterator[Table]:
    """Yield the counts by class, and the kinds of file."""
    rows = [
        [name, f"{n:,}", f"{audit['patients_by_class'][name]:,}"]
        for name, n in audit["classes"].items()
    ]
    origin = audit["patients_from"]
    yield Table(
        "Classes" if rows else "Scans",
        ["Class", "Images", "Patients"],
        [*rows, ["All", f"{audit['images']:,}", f"{audit['patients']:,}"]],
        f"Patients are taken from {origin}." if origin else "Each image counts as a patient.",
    )
    facts = [
        [name.replace("_", " ").capitalize(), _commonest(audit[name])]
        for name in ("formats", "sizes", "spacings", "splits", "passed_over")
        if audit[name] and list(audit[name]) != ["train"]
    ]
    if lesions := audit["lesions"]:
        marked = count(lesions["marked"], "lesion")
        facts.append(["Masks", f"{marked} in all; {count(lesions['empty'], 'empty mask')}"])
    yield Table("Files", ["", "Found (count)"], facts, f"Read from {audit['read_from']}.")


def audit_pictures(cohort: "Cohort", audit: Metrics) -> Iterator[Block]:
    """Yield copies side by side, and the images that the strongest shortcut tells apart."""

    def picture(row: int, title: str) -> Picture:
        size = " x ".join(map(str, cohort.profiles[row].shape))
        return Picture(
            jpeg(cohort.profiles[row].thumbnail),
            title,
            f"{short_path(cohort.cases[row].path)}, {size}",
        )

    if cohort.copies:
        sets = sorted(
            cohort.copies, key=lambda rows: -len({cohort.cases[row].target.label for row in rows})
        )
        pictures = [
            picture(row, f"Set {number}: {cohort.cases[row].target.label}".rstrip(": "))
            for number, rows in enumerate(sets[: MOST_PICTURES // 2], 1)
            for row in (rows[0], rows[-1])
        ]
        yield Gallery("Copies", pictures, "metrics.json lists every set, under audit.duplicates.")
    for shortcut in audit["shortcuts"][:1]:
        pictures = []
        for wanted in (True, False):
            rows = [
                r
                for r, case in enumerate(cohort.cases)
                if (case.target.label == shortcut["label"]) == wanted
            ]
            chosen = rows[:: max(1, len(rows) // 3)][:3]
            pictures += [picture(row, cohort.cases[row].target.label) for row in chosen]
        cues = "; ".join(each["cue"] for each in audit["shortcuts"])
        yield Gallery(f"Shortcuts to {shortcut['label']!r}", pictures, f"Told apart by: {cues}.")


def _commonest(counts: Mapping[str, int]) -> str:
    listed = [f"{name} ({number:,})" for name, number in list(counts.items())[:MOST_LISTED]]
    more = len(counts) - len(listed)
    return "; ".join(listed) + (f"; {more:,} more" if more else "")
