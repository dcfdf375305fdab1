"""A lesion finder's metrics in sentences and tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

from noctule.foundation.errors import count
from noctule.reporting.blocks import Metric, Table, in_words, with_interval
from noctule.reporting.report import TaskReport

VOLUME = "volume_error_mm3"  # it is undefined unless every voxel's volume is known
FEW_CANDIDATES = 0.8  # a candidate stage that keeps fewer of the lesions does not suit them


class LesionReport(TaskReport):
    METRICS: ClassVar = {
        "sensitivity": Metric("Lesion sensitivity"),
        "precision": Metric("Lesion precision"),
        "f1": Metric("Lesion F1", "{:.2f}"),
        "false_positives_per_scan": Metric("False positives a scan", "{:.1f}"),
        "sensitivity_at_2": Metric("Sensitivity at 2 false positives a scan"),
        "count_error": Metric("Count error, mean absolute", "{:.1f}"),
        "dice": Metric("Mean Dice", "{:.2f}"),
        VOLUME: Metric("Volume error in mm³, mean absolute", "{:,.0f}"),
        "candidate_sensitivity": Metric("Lesions kept by the candidate stage"),
        "patch_sensitivity": Metric("Balanced patches: sensitivity"),
        "patch_specificity": Metric("Balanced patches: specificity"),
        "patch_accuracy": Metric("Balanced patches: accuracy"),
    }

    def headline(self) -> list[str]:
        main, key = self.main, self.metrics["measure"]
        title, form = self.METRICS[key].title, self.METRICS[key].form
        return [
            f"{self.on_whom()}, {title[0].lower()}{title[1:]} was {in_words(main[key], form)}.",
            *self.elsewhere(key),
            f"It found {with_interval(main['sensitivity'])} of {count(main['lesions'], 'lesion')}, "
            f"with {with_interval(main['false_positives_per_scan'], '{:.1f}')} false positives a "
            "scan.",
        ]

    def doubts(self) -> Iterator[str]:
        if self.metrics["in_pixels"]:
            yield (
                "No pixel size is known, so the search took one pixel for 1 mm, and sizes are "
                "given in pixels. Add a column pixel_mm."
            )
        kept = self.main["candidate_sensitivity"]["value"]
        if kept is not None and kept < FEW_CANDIDATES:
            yield (
                f"The candidate stage kept only {kept:.0%} of the lesions. Check the setting "
                "'polarity' and the recipe."
            )
        if self.main["precision"]["value"] is None:
            yield (
                "Nothing was detected. The column 'stages' in predictions.csv says how many "
                "candidates each stage left."
            )

    def tables(self) -> Iterator[Table]:
        keys = [key for key in self.METRICS if key in self.main]
        if self.main[VOLUME]["value"] is None:
            keys.remove(VOLUME)
        table = self.overall(keys, self.sections)
        yield replace(table, note=f"{table.note} Dice is averaged over the scans with lesions.")


REPORT = LesionReport
