"""A lesion finder's metrics in sentences and tables."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import ClassVar

from noctule.foundation.errors import count
from noctule.reporting.blocks import Block, Metric, Metrics, Table, with_interval
from noctule.reporting.report import TaskReport

OPTIONAL = ("volume_error_mm3", "left_empty")  # they need known volumes, and scans without lesions
FEW_CANDIDATES = 0.8  # a candidate stage that keeps fewer of the lesions does not suit them


LESION_METRICS = {
    "sensitivity": Metric("Lesion sensitivity"),
    "precision": Metric("Lesion precision"),
    "f1": Metric("Lesion F1", "{:.2f}"),
    "false_positives_per_scan": Metric("False positives a scan", "{:.1f}", is_error=True),
    "sensitivity_at_2": Metric("Sensitivity at 2 false positives a scan"),
    "count_error": Metric("Count error, mean absolute", "{:.1f}", is_error=True),
}


class LesionReport(TaskReport):
    METRICS: ClassVar = {
        **LESION_METRICS,
        "dice": Metric("Mean Dice", "{:.2f}"),
        "surface_distance": Metric("Mean surface distance", "{:.1f}", is_error=True),
        "hausdorff_95": Metric("Hausdorff distance, 95%", "{:.1f}", is_error=True),
        "volume_error_mm3": Metric("Volume error in mm³, mean absolute", "{:,.0f}", is_error=True),
        "volume_bias": Metric("Volume bias", "{:+.0%}"),
        "volume_icc": Metric("Volume ICC", "{:.2f}"),
        "left_empty": Metric("Scans without a reference outline that stayed empty"),
        "candidate_sensitivity": Metric("Lesions kept by the candidate stage"),
        "patch_sensitivity": Metric("Balanced patches: sensitivity"),
        "patch_specificity": Metric("Balanced patches: specificity"),
        "patch_accuracy": Metric("Balanced patches: accuracy"),
    }

    @property
    def shown(self) -> Mapping[str, Metric]:
        is_outline = self.main.get("one_object") and self.metrics["measure"] not in LESION_METRICS
        hidden = LESION_METRICS if is_outline else {}
        return {key: metric for key, metric in self.METRICS.items() if key not in hidden}

    @property
    def unit(self) -> str:
        """The unit of distances."""
        return "pixels" if self.metrics["in_pixels"] else "mm"

    def headline(self) -> list[str]:
        main, key = self.main, self.metrics["measure"]
        title = self.METRICS[key].title
        together = " for all classes together" if main.get("per_class") else ""
        detail = (
            f"It found {with_interval(main['sensitivity'])} of {count(main['lesions'], 'lesion')}, "
            f"with {with_interval(main['false_positives_per_scan'], '{:.1f}')} false positives a "
            "scan."
        )
        if main.get("one_object"):
            distance = self._estimate(main, "surface_distance")
            detail = f"The outline lay {distance} {self.unit} from the reference, on average."
            if main["surface_distance"]["value"] is None:
                detail = "None of the objects got an outline."
        return [
            *self.opening(key, f"{title[0].lower()}{title[1:]}{together}"),
            *self.elsewhere(key),
            detail,
        ]

    def doubts(self) -> Iterator[str]:
        if self.metrics["in_pixels"]:
            yield (
                "No pixel size is known, so sizes are given in pixels, and a pixel counts as 1 mm. "
                "Add a column pixel_mm."
            )
        kept = self.main.get("candidate_sensitivity", {}).get("value")
        if kept is not None and kept < FEW_CANDIDATES:
            yield (
                f"The candidate stage kept only {kept:.0%} of the lesions. Check the setting "
                "'polarity' and the recipe."
            )
        if self.main["precision"]["value"] is None and "scored_column" not in self.metrics:
            yield (
                "Nothing was detected. The column 'stages' in predictions.csv says how many "
                "candidates each stage left."
            )

    def tables(self) -> Iterator[Table]:
        keys = [key for key in self.shown if key in self.main]
        keys = [key for key in keys if key not in OPTIONAL or self.main[key]["value"] is not None]
        table = self.overall(keys, self.sections)
        note = f"Dice is averaged over the scans with an outline. Distances are in {self.unit}."
        yield replace(table, note=f"{table.note} {note}")
        if classes := self.main.get("per_class"):
            yield self._parts("Each class", ["Class", "Scans"], "count", classes)

    def breakdowns(self) -> Iterator[Block]:
        if bands := self.main.get("by_size"):
            things = "Objects" if self.main["one_object"] else "Lesions"
            header = [f"Longest diameter, {self.unit}", things]
            note = (
                f"Dice is averaged over the {things.lower()}, and a missed one has 0. The distance "
                "and the bias are those of the ones that an outline touches."
            )
            yield replace(self._parts("By size", header, "lesions", bands), note=note)
        yield from super().breakdowns()

    def _parts(self, title: str, header: list[str], counted: str, parts: Metrics) -> Table:
        keys = [key for key in self.shown if key in next(iter(parts.values()))]
        rows = [
            [name, f"{part[counted]:,}", *(self._estimate(part, key) for key in keys)]
            for name, part in parts.items()
        ]
        return Table(title, [*header, *(self.METRICS[key].title for key in keys)], rows)


REPORT = LesionReport
