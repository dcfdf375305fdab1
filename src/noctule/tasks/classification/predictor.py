"""Predicting classes: a recipe's scores, calibrated, with heat maps and a flag for odd scans."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import torch
from torch.nn.functional import interpolate

from noctule.cohort.case import Case
from noctule.elm.calibration import calibrate
from noctule.features.extraction import SLICES, Features
from noctule.foundation.checkpoint import State, unnest
from noctule.foundation.errors import InputError, count
from noctule.foundation.types import Array, Row
from noctule.options import OutputOptions
from noctule.recipes.classifiers.base import SCORED_TOGETHER, stacked
from noctule.scans.drawing import encode_picture, with_heat
from noctule.scans.reading import UnreadableError
from noctule.scans.views import Views
from noctule.tasks.base import Predictor
from noctule.tasks.prediction import Prediction
from noctule.validation.novelty import novelty

if TYPE_CHECKING:
    from noctule.tasks.classification.task import Classification

DECIDING_VIEWS = 3
DECIDING_SHARE = 1 / 4  # a view with less of the strongest view's evidence decided nothing
HEAT_SIDE = 32  # all maps get one size, since searched networks differ from fold to fold


class ClassPredictor(Predictor):
    """Classifies scans.

    A prediction's arrays are `probabilities`, `balanced` (the same if all classes were equally
    common), `views` (those with most evidence for the predicted class, or -1) and `heat` (that
    evidence within the first of them).
    """

    takes = ("explain", "sensitivity")

    def __init__(
        self, task: "Classification", state: State, options: OutputOptions, *, scored: bool
    ) -> None:
        super().__init__(task, state, options, scored=scored)
        if options.explain and not task.recipe.has_heat_maps:
            raise InputError(
                f"The recipe {task.recipe.recipe!r} has no network, so it draws no heat maps."
            )
        self.task, self.device = task, task.runtime.hardware.device
        self.loader, self.is_flat = task.loader(), task.metadata["dimensions"] == 2
        self.batch_size = max(SCORED_TOGETHER, task.batch_size) if self.is_flat else 1
        self.scorer = task.recipe.scorer(
            unnest(state, "recipe", self.device),
            task.runtime,
            explain=scored or options.explain or not self.is_flat,
        )
        self.calibration, self.familiar = unnest(state, "calibration"), unnest(state, "novelty")
        wanted = options.sensitivity
        self.threshold = None if wanted is None else _threshold(task, state, wanted)

    @property
    def columns(self) -> list[str]:
        optional = {
            "deciding_slices": not self.is_flat,
            "unfamiliar": bool(self.familiar),
            "threshold": self.threshold is not None,
            "heat_map": self.options.explain,
        }
        probabilities = (f"p_{name}" for name in self.task.classes)
        return ["predicted", *probabilities, *(name for name in optional if optional[name])]

    def predict(
        self, cases: Sequence[Case], features: Sequence[Features] | None
    ) -> list[Prediction | UnreadableError]:
        loaded = features or self.loader.load([case.source for case in cases])
        readable = [each for each in loaded if not isinstance(each, UnreadableError)]
        outputs = chain.from_iterable(map(self._outputs, stacked(readable, self.device)))
        return [
            each if isinstance(each, UnreadableError) else self._predict(case, each, next(outputs))
            for case, each in zip(cases, loaded, strict=True)
        ]

    def notes(self, cases: Sequence[Case], rows: Sequence[Row]) -> Iterator[str]:
        if unfamiliar := sum(row["unfamiliar"] == 1 for row in rows):
            yield (
                f"Do not trust the result of {count(unfamiliar, 'scan')} unlike anything in "
                "training (column `unfamiliar`)."
            )

    def _outputs(self, batch: Features) -> list[dict[str, Array]]:
        """Score a batch, and return each scan's arrays."""
        scores = self.scorer(batch)
        balanced, probabilities = calibrate(self.calibration, scores.values.cpu())
        scans = torch.arange(len(balanced))
        views, heat = torch.full((len(scans), DECIDING_VIEWS), -1), torch.empty(len(scans), 0, 0)
        if scores.maps is not None:
            maps = scores.maps.cpu()[scans, balanced.argmax(1)]
            evidence, strongest = maps.sum((2, 3)).topk(min(DECIDING_VIEWS, maps.shape[1]))
            decided = evidence >= evidence[:, :1] * DECIDING_SHARE
            views[:, : strongest.shape[1]] = strongest.where(decided, -1)
            heat = interpolate(maps[scans, strongest[:, 0], None], HEAT_SIDE, mode="bilinear")[:, 0]
        outputs = {"balanced": balanced, "probabilities": probabilities, "views": views}
        outputs["heat"] = heat
        if self.familiar:
            outputs["novelty"] = novelty(self.familiar, scores.embedding.cpu())
        arrays = {name: tensor.numpy() for name, tensor in outputs.items()}
        return [{name: arrays[name][scan] for name in arrays} for scan in range(len(scans))]

    def _predict(self, case: Case, features: Features, arrays: dict[str, Array]) -> Prediction:
        classes, positive = self.task.classes, self.task.metadata["positive"]
        cells: Row = {"predicted": classes[arrays["balanced"].argmax()]}
        for name, probability in zip(classes, arrays["probabilities"].tolist(), strict=True):
            cells[f"p_{name}"] = round(probability, 6)
        if not self.is_flat:
            slices = features[SLICES].tolist()
            cells["deciding_slices"] = " ".join(str(slices[v]) for v in arrays["views"] if v >= 0)
        if self.familiar:
            cells["unfamiliar"] = int(arrays["novelty"] > 1)
        if self.threshold is not None:
            other = next(name for name in classes if name != positive)
            cells["predicted"] = positive if cells[f"p_{positive}"] >= self.threshold else other
            cells["threshold"] = self.threshold
        files = {}
        if self.options.explain and isinstance(views := self.loader.views(case.source), Views):
            cells["heat_map"] = f"heat_maps/{case.id}.png"
            picture = with_heat(views.images[arrays["views"][0]], arrays["heat"])
            files[cells["heat_map"]] = encode_picture(picture, "PNG")
        return Prediction(cells, arrays, files=files)


def _threshold(task: "Classification", state: State, sensitivity: float) -> float:
    """Return the probability from which out-of-fold scans reached this sensitivity."""
    classes, positive = task.classes, task.metadata["positive"]
    if not 0 < sensitivity < 1:
        raise InputError(
            f"--sensitivity is {sensitivity}. Give a share between 0 and 1, such as 0.95."
        )
    if len(classes) != 2:
        raise InputError(f"--sensitivity needs two classes, and the model has {len(classes)}.")
    if positive is None:
        raise InputError(f"--sensitivity needs --positive: {' or '.join(classes)}.")
    ordered = state[f"out_of_fold/{classes.index(positive)}"]
    # A new scan falls below the k-th lowest of n with a chance of k / (n + 1).
    rank = math.floor((1 - sensitivity) * (len(ordered) + 1) + 1e-9)
    if rank < 1:
        most = math.floor(1000 * len(ordered) / (len(ordered) + 1)) / 1000
        raise InputError(
            f"Training had {len(ordered)} {positive!r} scans, too few to promise a sensitivity of "
            f"{sensitivity}. Ask for at most {most}."
        )
    return round(float(ordered[rank - 1]), 6)
