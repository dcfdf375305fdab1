"""A fitted recipe with its calibration: features in, probabilities out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from noctule.elm.calibration import calibrate, fit_calibration
from noctule.features.extraction import Features
from noctule.foundation.checkpoint import Checkpoint, State, nest, unnest
from noctule.networks.runtime import Runtime
from noctule.recipes.base import Training, stacked
from noctule.recipes.classifiers.base import ClassifierRecipe
from noctule.studies.novelty import MOST_REFERENCES, fit_novelty, novelty

DECIDING_VIEWS = 3
HEAT_SIDE = 32


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each tensor has a row for each scan.

    Attributes:
        balanced: (scans, classes), the probabilities if all classes were equally common.
        probabilities: (scans, classes), at the training cohort's class shares.
        novelty: above 1 for a scan unlike any in training; 0 where that was not assessed.
        views: (scans, 3), the views with most evidence for the predicted class; -1 for none.
        heat: (scans, rows, columns), that evidence within the first of them; empty without maps.
    """

    balanced: Tensor
    probabilities: Tensor
    novelty: Tensor
    views: Tensor
    heat: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Predictions"]) -> "Predictions":
        """The rows of several, in order."""
        return cls(
            **{name: torch.cat([vars(each)[name] for each in parts]) for name in vars(parts[0])}
        )

    def each(self) -> list["Predictions"]:
        """Each scan's own, without the first axis."""
        return [Predictions(*row) for row in zip(*vars(self).values(), strict=True)]


class Classifier:
    """Predicts with the state that `fit_classifier` returned."""

    def __init__(
        self, recipe: ClassifierRecipe, state: State, runtime: Runtime, *, explain: bool
    ) -> None:
        self.device = runtime.hardware.device
        self.scorer = recipe.scorer(unnest(state, "recipe", self.device), runtime, explain=explain)
        self.calibration = unnest(state, "calibration")
        self.familiar = unnest(state, "novelty")

    def predict(self, scans: Sequence[Features]) -> Predictions:
        """One row for each scan."""
        return Predictions.joined([self._predict(batch) for batch in stacked(scans, self.device)])

    def embed(self, scans: Sequence[Features]) -> Tensor:
        """(scans, width)."""
        return torch.cat(
            [self.scorer(batch).embedding.cpu() for batch in stacked(scans, self.device)]
        )

    def _predict(self, batch: Features) -> Predictions:
        scores = self.scorer(batch)
        balanced, probabilities = calibrate(self.calibration, scores.values.cpu())
        each = torch.arange(len(balanced))
        strange = novelty(self.familiar, scores.embedding.cpu()) if self.familiar else 0.0 * each
        views = torch.full((len(each), DECIDING_VIEWS), -1)
        heat = torch.empty(len(each), 0, 0)
        if scores.maps is not None:
            maps = scores.maps.cpu()[each, balanced.argmax(1)]
            evidence, strongest = maps.sum((2, 3)).topk(min(DECIDING_VIEWS, maps.shape[1]))
            # A view with under a quarter of the first one's evidence decided nothing.
            views[:, : strongest.shape[1]] = strongest.where(evidence >= evidence[:, :1] / 4, -1)
            # One size, since searched networks differ from fold to fold.
            heat = interpolate(maps[each, strongest[:, 0], None], HEAT_SIDE, mode="bilinear")[:, 0]
        return Predictions(balanced, probabilities, strange, views, heat)


def fit_classifier(recipe: ClassifierRecipe, training: Training, *, final: bool) -> Checkpoint:
    """Fit and calibrate. The `final` model also learns what familiar scans look like."""
    fit = recipe.fit(training)
    judged = training if fit.rows is None else training.take(fit.rows)
    shares = torch.bincount(training.labels, minlength=training.classes) / len(training.labels)
    calibration = fit_calibration(
        *(each.cpu().numpy() for each in (fit.out_of_fold, judged.labels, judged.groups, shares))
    )
    state = nest(recipe=fit.state, calibration=calibration)
    if final:
        step = math.ceil(len(training.scans) / MOST_REFERENCES)
        classifier = Classifier(recipe, state, training.runtime, explain=False)
        familiar = fit_novelty(classifier.embed(training.scans[::step]), training.groups[::step])
        state |= nest(novelty=familiar)
    return Checkpoint(state, fit.notes)
