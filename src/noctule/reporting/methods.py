"""The sections on training and methods, written from what actually ran."""

from collections.abc import Iterator
from statistics import fmean

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Chart, Metrics, Series, Table, Text

MOST_CURVES = 6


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
        _validation(metrics),
        "95% intervals are percentile intervals of 2,000 resamples of patients, widened for small "
        "samples; they do not include the variation between training sets.",
        f"Computation ran on {metrics['hardware']} with seed {metrics['options']['seed']} "
        f"({', '.join(f'{name} {version}' for name, version in versions.items())}).",
    ]
    yield Text(" ".join(sentences))
    if metrics["citations"]:
        yield Text("Sources: " + "; ".join(metrics["citations"]) + ".")
    yield Text(metrics["command"], code=True)


def _validation(metrics: Metrics) -> str:
    options, audit = metrics["options"], metrics["audit"]
    if "external" in metrics:
        return (
            "The saved model was applied unchanged. Scans and patients that it was trained on "
            f"were left out ({len(metrics['left_out']):,} scans)."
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
        "part of each fold only. The final model was then trained on all training scans."
    )
    if extra := audit["splits"].get("extra"):
        text += (
            f" {count(extra, 'extra scan')} joined the training of each fold and were not scored."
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
            for name, search in list(zip(names, searches, strict=True))[:MOST_CURVES]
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
            "is smaller, or absent; `compare --controls` measures it.",
        )
    for table in fits[0].get("tables", []) if fits else []:
        note = f"These values are those of the final model. {table.get('note', '')}".strip()
        yield Table(table["title"], table["header"], table["rows"], note)


def fold_name(fold: Metrics) -> str:
    """Name a fold as '3', or as '3, repeat 2'."""
    return str(fold["fold"]) + (f", repeat {fold['repeat']}" if fold["repeat"] > 1 else "")
