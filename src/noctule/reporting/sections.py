"""The sections that every report has: the cohort and its audit, the training, and the methods."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import TYPE_CHECKING

from noctule.foundation.errors import count
from noctule.reporting.blocks import (
    Block,
    Chart,
    Gallery,
    Metrics,
    Page,
    Picture,
    Series,
    Table,
    Text,
    jpeg,
    short_path,
)

if TYPE_CHECKING:
    from noctule.cohort.cohort import Cohort

INTERVALS = (
    "95% intervals are percentile intervals of 2,000 resamples of patients, widened for small "
    "samples; they do not include the variation between training sets."
)
OVERLAP = (
    "For the result without shortcuts, scans were grouped by the shortcuts' values, and given "
    "overlap weights under which the target is spread alike in each group."
)
MAX_LISTED = 4
MAX_PICTURES = 12

MAX_CURVES = 6


def audit_page(audit: Metrics) -> Page:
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
    yield Table(
        "Files", ["", "Found (count)"], facts, f"Read from {audit['read_from']}.", is_text=True
    )


def audit_pictures(cohort: Cohort, audit: Metrics) -> Iterator[Block]:
    """Yield copies side by side, and the images that the strongest shortcut tells apart."""

    def picture(row: int, title: str) -> Picture:
        size = " x ".join(map(str, cohort.profiles[row].shape))
        return Picture(
            jpeg(cohort.profiles[row].thumbnail),
            title,
            f"{short_path(cohort.cases[row].path)}, {size}",
        )

    if cohort.duplicates:
        sets = sorted(
            cohort.duplicates,
            key=lambda rows: -len({cohort.cases[row].target.label for row in rows}),
        )
        pictures = [
            picture(row, f"Set {number}: {cohort.cases[row].target.label}".rstrip(": "))
            for number, rows in enumerate(sets[: MAX_PICTURES // 2], 1)
            for row in (rows[0], rows[-1])
        ]
        yield Gallery("Copies", pictures, "metrics.json lists every set, under audit.duplicates.")
    for shortcut in audit["shortcuts"][:1]:
        places = {case.path: row for row, case in enumerate(cohort.cases)}
        pictures = [
            picture(places[path], cohort.cases[places[path]].target.label or title)
            for title, paths in zip((shortcut["label"], "other"), shortcut["examples"], strict=True)
            for path in paths
        ]
        cues = "; ".join(each["cue"] for each in audit["shortcuts"])
        yield Gallery(f"Shortcuts to {shortcut['label']!r}", pictures, f"Told apart by: {cues}.")


def _commonest(counts: Mapping[str, int]) -> str:
    listed = [f"{name} ({number:,})" for name, number in list(counts.items())[:MAX_LISTED]]
    more = len(counts) - len(listed)
    return "; ".join(listed) + (f"; {more:,} more" if more else "")


def methods_blocks(metrics: Metrics) -> Iterator[Block]:
    """Yield the methods paragraph, its sources, and the command that repeats the run."""
    audit, versions = metrics["audit"], dict(metrics["versions"])
    patients = f" of {count(audit['patients'], 'patient')}" if audit["patients_from"] else ""
    classes = ", ".join(f"{name}: {n:,}" for name, n in audit["classes"].items())
    sentences = [
        "We analysed "
        f"{count(audit['images'], 'scan')}{patients}{f' ({classes})' if classes else ''} with "
        f"Noctule {versions.pop('noctule')}.",
        *metrics["methods"],
        *(() if metrics.get("unlabelled") else (_validation(metrics), INTERVALS)),
        *([OVERLAP] if metrics.get("without_shortcuts", {}).get("count") else ()),
        f"Computation ran on {metrics['hardware']} with seed {metrics['options']['seed']} "
        f"({', '.join(f'{name} {version}' for name, version in versions.items())}).",
    ]
    yield Text(" ".join(sentences))
    if metrics["citations"]:
        yield Text("Sources: " + "; ".join(metrics["citations"]) + ".")
    yield Text(metrics["command"], code=True)


def _validation(metrics: Metrics) -> str:
    options, audit = metrics["options"], metrics["audit"]
    if "scored_column" in metrics:
        return f"The masks in the column {metrics['scored_column']!r} were scored as they were."
    if "external" in metrics:
        fixed = " Its threshold was fixed on the training data." * bool(metrics.get("sensitivity"))
        return (
            f"The saved model was applied unchanged.{fixed} Scans and patients that it was trained "
            f"on were left out ({len(metrics['left_out']):,} scans)."
        )
    unit = "patient" if audit["patients_from"] else "image, because no patients were known"
    design = (
        f"leaving out one value of {options['split_by']!r} at a time"
        if options["split_by"]
        else f"stratified {options['folds']}-fold cross-validation"
    )
    repeats = (
        f", repeated {options['repeats']} times and averaged" if options["repeats"] > 1 else ""
    )
    text = (
        f"Performance was estimated by {design}{repeats}, grouped by {unit}, with copies of an "
        "image kept together. Every step that learns from more than one scan used the training "
        "part of each fold only. The same steps, on all training scans, then gave the final model."
    )
    if extra := audit["splits"].get("extra"):
        text += (
            f" {count(extra, 'extra scan')} joined the training of each fold and were not scored."
        )
    if sites := metrics.get("by_site"):
        text += (
            f" In {sites['fits']} further fits, each of the {len(sites['sites'])} sites in "
            f"{sites['column']!r} was left out once, with all scans of its patients."
        )
    if "test" in metrics:
        text += (
            " Only the final model scored the test set, from which we excluded "
            f"{count(len(audit['test_overlap']), 'scan')} with a copy or a patient in training."
        )
    return text


def training_blocks(metrics: Metrics) -> Iterator[Block]:
    """Yield the course of each search, and the tables that the recipe noted in the final fit."""
    fits = metrics.get("fits", [])
    names = ["Final model", *(f"Fold {fold_name(fit)}" for fit in fits[1:])]
    rows = []
    for searches in zip(*(fit.get("searches", []) for fit in fits), strict=True):
        if len(searches[0]["history"]) < 2:
            continue
        series = [
            Series(name, *zip(*[(1, search["start"]), *search["history"]], strict=True))
            for name, search in list(zip(names, searches, strict=True))[:MAX_CURVES]
        ]
        yield Chart(searches[0]["title"], "Evaluations", searches[0]["cost"], series)
        start, best = (fmean(search[key] for search in searches) for key in ("start", "best"))
        rows.append(
            [searches[0]["title"], f"{start:.4f}", f"{best:.4f}", f"{1 - best / (start or 1):.1%}"]
        )
    if rows:
        yield Table(
            "What the search gained",
            ["Search", "Cost at the start", "At the end", "Gain"],
            rows,
            "These are means of all fits, measured on training patients. On new patients the gain "
            "is smaller, or absent; compare --controls measures it.",
        )
    for table in fits[0].get("tables", []) if fits else []:
        note = f"These values are those of the final model. {table.get('note', '')}".strip()
        yield Table(table["title"], table["header"], table["rows"], note)


def fold_name(fold: Metrics) -> str:
    """Name a fold as '3', or as '3, repeat 2'."""
    return str(fold["fold"]) + (f", repeat {fold['repeat']}" if fold["repeat"] > 1 else "")
