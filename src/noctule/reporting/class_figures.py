"""A classifier's curves, and pictures of its successes and mistakes."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from noctule.foundation.types import Array
from noctule.reporting.blocks import Block, Chart, Gallery, Picture, Series, short_path
from noctule.scans.drawing import as_rgb, encode_picture, with_heat
from noctule.scans.views import Views
from noctule.studies.labels.held_out import HeldOut
from noctule.studies.labels.study import ClassEvidence
from noctule.studies.metrics import CALIBRATION_BINS

MOST_POINTS = 200
MOST_PICTURES = 12
UNIT = (0.0, 1.0)
DIAGONAL = Series("", UNIT, UNIT, "guide")


def curves(held: HeldOut, positive: str | None) -> Iterator[Chart]:
    """ROC, precision-recall and calibration, of all repeats together."""
    scored, rocs, precisions, calibrations = held.scored, [], [], []
    for label, name in enumerate(held.classes):
        member = np.tile(scored.labels == label, len(scored.predicted))
        if positive not in (None, name) or member.all() or not member.any():
            continue
        chances = scored.probabilities[:, :, label].ravel()
        order = np.argsort(-chances)
        ends = np.flatnonzero(np.diff(chances[order], append=-1))  # ties cross a threshold together
        ends = ends[np.unique(np.linspace(0, len(ends) - 1, MOST_POINTS).round().astype(int))]
        hits = member[order].cumsum()[ends]
        recall = hits / member.sum()
        false_alarms = (ends + 1 - hits) / (~member).sum()
        rocs.append(Series(name, [0, *false_alarms], [0, *recall]))
        precisions.append(Series(name, recall.tolist(), (hits / (ends + 1)).tolist()))
        bins = np.minimum(chances * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
        filled = [bins == each for each in np.flatnonzero(np.bincount(bins) >= 5)]
        calibrations.append(
            Series(
                name,
                [chances[b].mean() for b in filled],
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
            "Ten bins; those with fewer than five scans are left out.",
        )


class ClassPictures:
    """Galleries of held-out scans. However large the cohort, a few dozen are read."""

    def __init__(self, evidence: ClassEvidence) -> None:
        self.held, self.recipe = evidence.held, evidence.recipe
        self.labels, self.first = self.held.scored.labels, self.held.repeats[0]
        self.predicted = self.held.scored.predicted[0]
        self.chances = self.held.scored.probabilities[0]
        self.confidence = self.chances[np.arange(len(self.labels)), self.predicted]
        self.views = cache(evidence.extractor.views)

    def examples(self) -> Iterator[Block]:
        """Scans of each class as the model gets them, and the recipe's stages on one."""
        chosen = self._of_each_class(np.arange(len(self.labels)), spread=True)
        yield Gallery("As the model sees them", self._pictures(chosen, heat=False, verdict=False))
        view = self._view(chosen[-1])
        if view is not None and (stages := self.recipe.stages(view)):
            yield Gallery(
                "Stages", [Picture(encode_picture(image), title) for title, image in stages.items()]
            )

    def mistakes(self) -> Iterator[Block]:
        """The likely label errors, and the most confident of the other mistakes."""
        suspects = self.held.likely_label_errors()
        if len(suspects):
            yield Gallery(
                "Likely label errors",
                self._pictures(suspects[:MOST_PICTURES], heat=False),
                "The model gave these scans' labels under 5%. Check them; metrics.json lists all "
                f"{len(suspects)}. Removing them without an independent check would inflate the "
                "result.",
            )
        wrong = np.setdiff1d(
            np.flatnonzero(self.predicted != self.labels), suspects[:MOST_PICTURES]
        )
        if len(wrong):
            title = "Other confident mistakes" if len(suspects) else "Most confident mistakes"
            yield Gallery(title, self._pictures(self._surest(wrong)[:MOST_PICTURES], heat=False))

    def heat_maps(self) -> Iterator[Block]:
        """Where the model looked, in right and wrong predictions."""
        if not self.first.heat.numel():
            return
        right = self.predicted == self.labels
        if right.any():
            yield Gallery(
                "Right, and most confident",
                self._pictures(self._of_each_class(self._surest(np.flatnonzero(right))), heat=True),
                "Each map comes from a model that had not seen the patient. It shows evidence for "
                'the predicted class, so for a class that means "no finding" it says little.',
            )
        if not right.all():
            yield Gallery(
                "Wrong", self._pictures(self._surest(np.flatnonzero(~right))[:6], heat=True)
            )

    def _surest(self, places: Array) -> Array:
        return places[np.argsort(-self.confidence[places], kind="stable")]

    def _of_each_class(self, places: Array, *, spread: bool = False) -> list[int]:
        each = max(1, MOST_PICTURES // len(self.held.classes) // (1 + spread))
        chosen: list[int] = []
        for label in np.unique(self.labels[places]):
            own = places[self.labels[places] == label]
            own = own[np.sort(np.unique(self.held.scored.groups[own], return_index=True)[1])]
            chosen += own[:: max(1, len(own) // each) if spread else 1][:each].tolist()
        return chosen[: 2 * MOST_PICTURES]

    def _view(self, at: int) -> Array | None:
        views = self.views(self.held.cases[at].source)
        return views.images[int(self.first.views[at, 0])] if isinstance(views, Views) else None

    def _pictures(
        self, places: Sequence[int] | Array, *, heat: bool, verdict: bool = True
    ) -> list[Picture]:
        pictures = []
        for at in places:
            if (view := self._view(at)) is None:
                continue
            case = self.held.cases[at]
            called = self.held.classes[self.predicted[at]]
            title = case.target.label
            if verdict:
                title += "" if called == case.target.label else f", called {called}"
                title += f" ({self.confidence[at]:.0%})"
            pixels = with_heat(view, self.first.heat[at].numpy()) if heat else as_rgb(view)
            pictures.append(Picture(encode_picture(pixels), title, short_path(case.path)))
        return pictures
