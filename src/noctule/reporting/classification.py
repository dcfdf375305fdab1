"""A classifier's metrics in sentences and tables."""

from collections.abc import Iterable, Iterator

from noctule.reporting.blocks import Block, Table, figure, in_words, percent, with_interval
from noctule.reporting.class_figures import ClassPictures, curves
from noctule.reporting.metrics import (
    Metrics,
    fold_name,
    leading,
    on_whom,
    other_section,
    side_by_side,
)
from noctule.studies.labels.study import ClassEvidence

OVERALL = {
    "balanced_accuracy": ("Balanced accuracy", "{:.1%}"),
    "accuracy": ("Accuracy", "{:.1%}"),
    "macro_precision": ("Precision, mean of classes", "{:.1%}"),
    "macro_f1": ("F1, mean of classes", "{:.1%}"),
    "auc": ("AUC", "{:.3f}"),
    "kappa": ("Cohen's kappa", "{:.3f}"),
}


def headline(metrics: Metrics) -> list[str]:
    """The result in two sentences."""
    section = leading(metrics)
    first = (
        f"{on_whom(metrics)}, balanced accuracy was {in_words(section['balanced_accuracy'])}; "
        f"guessing would give {1 / len(metrics['classes']):.0%}."
    )
    if other := other_section(metrics, "balanced_accuracy", "{:.1%}"):
        return [first, other]
    classes = section["per_class"]
    name = metrics["positive"] or min(
        classes, key=lambda name: classes[name]["sensitivity"]["value"]
    )
    return [
        first,
        f"For {name!r}{'' if metrics['positive'] else ', the hardest class'}, sensitivity was "
        f"{with_interval(classes[name]['sensitivity'])} and specificity "
        f"{with_interval(classes[name]['specificity'])}.",
    ]


def doubts(metrics: Metrics) -> Iterator[str]:
    """What the figures themselves warn of."""
    section = leading(metrics)
    if (section["balanced_accuracy"]["low"] or 0) <= 1 / len(metrics["classes"]):
        yield "The result is not clearly above guessing, so it does not show that the model works."
    if unfamiliar := section.get("unfamiliar"):
        yield f"{unfamiliar:,} of the {section['count']:,} scans are unlike anything in training."


def tables(metrics: Metrics) -> Iterator[Table]:
    """Overall figures, those of each class, and the confusion matrix."""
    section, columns = leading(metrics), side_by_side(metrics)
    if section["per_patient"] and section["per_patient"]["count"] < section["count"]:
        first, *others = columns.items()
        columns = dict([first, ("The same, per patient", section["per_patient"]), *others])
    rows = [
        [title, *(with_interval(each[key], form) for each in columns.values())]
        for key, (title, form) in OVERALL.items()
    ]
    rows.append(
        [
            "Calibration error",
            *(figure(each["calibration_error"], "{:.3f}") for each in columns.values()),
        ]
    )
    rows.append(["Scored", *(f"{each['count']:,}" for each in columns.values())])
    yield Table(
        "Overall", ["", *columns], rows, "Brackets give 95% intervals from resampling patients."
    )
    names, confusion = metrics["classes"], section["confusion"]
    yield Table(
        "Confusion matrix",
        ["True \\ predicted", *names],
        [
            [name, *(f"{round(n, 1):,g}" for n in row)]
            for name, row in zip(names, confusion, strict=True)
        ],
        "The mean of the repeats." if any(fold["repeat"] > 1 for fold in section["folds"]) else "",
        shades=[[n / (sum(row) or 1) for n in row] for row in confusion],
    )
    keys = ("sensitivity", "specificity", "precision", "f1")
    yield Table(
        "Each class against the rest",
        ["Class", "Sensitivity", "Specificity", "Precision", "F1", "AUC"],
        [
            [
                name,
                *(with_interval(each[key]) for key in keys),
                with_interval(each["auc"], "{:.3f}"),
            ]
            for name, each in section["per_class"].items()
            if metrics["positive"] in (None, name)
        ],
    )


def breakdowns(metrics: Metrics) -> Iterator[Table]:
    """Results by fold, and by each sheet column that has a few values."""
    section = leading(metrics)
    if len(section["folds"]) > 1:
        yield Table(
            "By fold",
            ["Fold", "Scans", "Balanced accuracy", "Accuracy"],
            [
                [
                    fold_name(fold),
                    str(fold["count"]),
                    percent(fold["balanced_accuracy"]),
                    percent(fold["accuracy"]),
                ]
                for fold in section["folds"]
            ],
        )
    for column, values in section["by_column"].items():
        yield Table(
            f"By {column}",
            [column, "Scans", "Balanced accuracy", "Accuracy"],
            [
                [
                    value,
                    str(each["count"]),
                    with_interval(each["balanced_accuracy"]),
                    with_interval(each["accuracy"]),
                ]
                for value, each in values.items()
            ],
            "Balanced accuracy averages over the classes that occur in each row.",
        )


def illustrations(
    metrics: Metrics, evidence: ClassEvidence
) -> Iterator[tuple[str, Iterable[Block]]]:
    """Curves and pictures, by section."""
    pictures = ClassPictures(evidence)
    yield "Results", curves(evidence.held, metrics["positive"])
    yield "Mistakes", pictures.mistakes()
    yield "Where the model looked", pictures.heat_maps()
    yield "Cohort", pictures.examples()
