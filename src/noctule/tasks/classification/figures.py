"""A classifier's curves, and pictures of its successes and mistakes."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from noctule.features.extraction import FeatureLoader
from noctule.foundation.types import Array
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.reporting.blocks import Block, Chart, Gallery, Picture, Series, jpeg, short_path
from noctule.scans.drawing import as_rgb, with_heat
from noctule.scans.views import Views
from noctule.tasks.classification.metrics import CALIBRATION_BINS, ClassResults
from noctule.tasks.evaluation import HeldOutCase

MAX_POINTS = 200
MAX_PICTURES = 12
MIN_IN_BIN = 5  # the observed share of fewer scans is mostly noise
UNIT = (0.0, 1.0)
DIAGONAL = Series("", UNIT, UNIT, "guide")


def curves(results: ClassResults, classes: Sequence[str], positive: str | None) -> Iterator[Chart]:
    """Yield the ROC, precision-recall and calibration curves, of all repeats together."""
    rocs, precisions, calibrations = [], [], []
    for label, name in enumerate(classes):
        member = np.tile(results.labels == label, len(results.predicted))
        if positive not in (None, name) or member.all() or not member.any():
            continue
        probabilities = results.probabilities[:, :, label].ravel()
        order = np.argsort(-probabilities)
        ends = np.flatnonzero(
            np.diff(probabilities[order], append=-1)
        )  # ties cross a threshold together
        ends = ends[np.unique(np.linspace(0, len(ends) - 1, MAX_POINTS).round().astype(int))]
        hits = member[order].cumsum()[ends]
        recall = hits / member.sum()
        false_alarms = (ends + 1 - hits) / (~member).sum()
        rocs.append(Series(name, [0, *false_alarms], [0, *recall]))
        precisions.append(Series(name, recall.tolist(), (hits / (ends + 1)).tolist()))
        bins = np.minimum(probabilities * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        filled = [bins == each for each in np.flatnonzero(np.bincount(bins) >= MIN_IN_BIN)]
        calibrations.append(
            Series(
                name,
                [probabilities[b].mean() for b in filled],
                [member[b].mean() for b in filled],
                "both",
            )
        )
    if rocs:
        yield Chart("ROC", "1 - specificity", "Sensitivity", [*rocs, DIAGONAL], UNIT, UNIT)
        yield Chart(
            "Precision and recall", "Recall (sensitivity)", "Precision", precisions, UNIT, UNIT
        )
        yield Chart(
            "Calibration",
            "Predicted probability",
            "Observed share",
            [*calibrations, DIAGONAL],
            UNIT,
            UNIT,
            "There are ten bins. Those with fewer than five scans are left out.",
        )


class ClassPictures:
    """Galleries of the first repeat's scans. However large the cohort, a few dozen are read."""

    def __init__(
        self,
        held_out: Sequence[HeldOutCase],
        results: ClassResults,
        classes: Sequence[str],
        loader: FeatureLoader,
    ) -> None:
        self.held_out, self.classes, self.views = held_out, classes, cache(loader.views)
        self.labels, self.groups = results.labels, results.groups
        self.predicted = results.predicted[0]
        self.confidence = results.probabilities[0][np.arange(len(self.labels)), self.predicted]

    def examples(self, recipe: ClassifierRecipe) -> Iterator[Block]:
        """Yield scans of each class as the model gets them, and the recipe's stages on one."""
        chosen = self._of_each_class(np.arange(len(self.labels)), spread=True)
        yield Gallery("As the model sees them", self._pictures(chosen, verdict=False))
        view = self._view(chosen[-1])
        if view is not None and (stages := recipe.stages(view)):
            yield Gallery("Stages", [Picture(jpeg(image), name) for name, image in stages.items()])

    def mistakes(self, suspects: Array) -> Iterator[Block]:
        """Yield the likely label errors, and the most confident of the other mistakes."""
        if len(suspects):
            yield Gallery(
                "Likely label errors",
                self._pictures(suspects[:MAX_PICTURES]),
                "The model gave these scans' labels a probability under 5%, so check them. "
                f"metrics.json lists all {len(suspects)}. Removing them without an independent "
                "check would inflate the result.",
            )
        wrong = np.flatnonzero(self.predicted != self.labels)
        if len(others := np.setdiff1d(wrong, suspects[:MAX_PICTURES])):
            title = "Other confident mistakes" if len(suspects) else "Most confident mistakes"
            yield Gallery(title, self._pictures(self._by_confidence(others)[:MAX_PICTURES]))

    def heat_maps(self) -> Iterator[Block]:
        """Yield where the model looked, in right and in wrong predictions."""
        if not self.held_out[0].prediction.arrays["heat"].size:
            return
        is_right = self.predicted == self.labels
        right, wrong = (self._by_confidence(np.flatnonzero(m)) for m in (is_right, ~is_right))
        if len(right):
            yield Gallery(
                "Right, and most confident",
                self._pictures(self._of_each_class(right), heat=True),
                "Each map comes from a model that had not seen the patient. It shows evidence for "
                'the predicted class, so for a class that means "no finding" it says little.',
            )
        if len(wrong):
            yield Gallery("Wrong", self._pictures(wrong[: MAX_PICTURES // 2], heat=True))

    def _by_confidence(self, rows: Array) -> Array:
        return rows[np.argsort(-self.confidence[rows], kind="stable")]

    def _of_each_class(self, rows: Array, *, spread: bool = False) -> list[int]:
        """Choose a few patients of each class: the first ones, or fewer spread over all."""
        each = max(1, MAX_PICTURES // len(self.classes) // (2 if spread else 1))
        chosen: list[int] = []
        for label in np.unique(self.labels[rows]):
            own = rows[self.labels[rows] == label]
            own = own[np.sort(np.unique(self.groups[own], return_index=True)[1])]
            chosen += own[:: max(1, len(own) // each) if spread else 1][:each].tolist()
        return chosen[: 2 * MAX_PICTURES]

    def _view(self, row: int) -> Array | None:
        held_out = self.held_out[row]
        views, strongest = self.views(held_out.case.source), held_out.prediction.arrays["views"][0]
        return views.images[strongest] if isinstance(views, Views) else None

    def _pictures(
        self, rows: Sequence[int] | Array, *, heat: bool = False, verdict: bool = True
    ) -> list[Picture]:
        pictures = []
        for row in rows:
            if (view := self._view(row)) is None:
                continue
            case, prediction = self.held_out[row].case, self.held_out[row].prediction
            title, called = case.target.label, self.classes[self.predicted[row]]
            if verdict:
                title += "" if called == title else f", called {called}"
                title += f" ({self.confidence[row]:.0%})"
            pixels = with_heat(view, prediction.arrays["heat"]) if heat else as_rgb(view)
            pictures.append(Picture(jpeg(pixels), title, short_path(case.path)))
        return pictures
