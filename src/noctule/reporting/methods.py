"""A methods paragraph, written from what ran."""

from collections.abc import Iterator, Mapping
from typing import Any

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Text


def methods_blocks(metrics: Mapping[str, Any]) -> Iterator[Block]:
    """The paragraph, its sources, and the command that repeats the run."""
    audit, versions = metrics["audit"], dict(metrics["versions"])
    patients = f" of {count(audit['patients'], 'patient')}" if audit["patients_from"] else ""
    classes = ", ".join(f"{name}: {number:,}" for name, number in audit["classes"].items())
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


def _validation(metrics: Mapping[str, Any]) -> str:
    options, audit = metrics["options"], metrics["audit"]
    if "external" in metrics:
        return (
            "The saved model was applied unchanged. Scans and patients that it was trained on "
            f"were left out ({len(metrics['left_out']):,} scans)."
        )
    unit = "patient" if audit["patients_from"] else "image, as no patients were known"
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
            f" It alone scored the test set, less {count(len(audit['test_overlap']), 'scan')} "
            "with a copy or a patient in training."
        )
    return text
