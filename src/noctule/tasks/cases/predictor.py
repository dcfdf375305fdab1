"""Predicting for whole cases: each branch's scores, stacked and calibrated, with heat maps."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from noctule.cohort.case import Case
from noctule.features.extraction import SLICES, Features
from noctule.foundation.checkpoint import State, unnest
from noctule.foundation.errors import InputError
from noctule.foundation.types import Array, Row
from noctule.options import OutputOptions
from noctule.recipes.classifiers.base import SCORED_TOGETHER, stacked
from noctule.scans.drawing import as_rgb, encode_picture, with_heat
from noctule.scans.reading import UnreadableError
from noctule.tasks.base import OtherKindError, Predictor
from noctule.tasks.prediction import Prediction
from noctule.validation.kinds import OTHER_KIND
from noctule.validation.novelty import novelty

if TYPE_CHECKING:
    from noctule.tasks.cases.task import CaseTask

DECIDING_VIEWS = 3
DECIDING_SHARE = 1 / 4  # a view with less of the strongest view's evidence decided nothing
MAX_WORDS = 6  # of the columns in a caption
HEAT_SIDE = 32  # all maps get one size, since searched networks differ from fold to fold


class CasePredictor(Predictor):
    """Predicts one target for each case.

    A prediction's arrays are the task's outputs, the `branch` of its heat map, the `views` with
    most evidence for the result (or -1), and `heat`, the evidence within the first of them. A
    scored prediction also has the outputs of each subset of the inputs, as "1/NAME" and so on.
    """

    takes: ClassVar[tuple[str, ...]] = ("explain",)

    def __init__(
        self, task: CaseTask, state: State, options: OutputOptions, *, scored: bool
    ) -> None:
        super().__init__(task, state, options, scored=scored)
        if options.explain and not task.recipe.has_heat_maps:
            raise InputError(
                f"The recipe {task.recipe.recipe!r} has no network, so it draws no heat maps."
            )
        self.task, self.inputs, self.device = task, task.inputs, task.runtime.hardware.device
        branches = self.inputs.branches
        self.names_slices = self.inputs.dimensions == [3] and branches[0].kind == "whole"
        self.batch_size = 1 if task.batch_size == 1 else max(SCORED_TOGETHER, task.batch_size)
        explain, self.scorers = scored or options.explain or self.names_slices, {}
        for place, branch in enumerate(branches):
            if own := unnest(state, f"{branch.prefix}recipe", self.device):
                maps = explain and branch.is_main
                self.scorers[place] = branch.model.scorer(own, task.runtime, explain=maps)
        self.familiar = [unnest(state, f"{branch.prefix}novelty") for branch in branches]
        self.stacking = unnest(state, "stacking")
        subsets = len(self.inputs.subsets) if scored else 0
        names = (f"calibration{place or ''}" for place in range(1 + subsets))
        self.calibrations = [unnest(state, name) for name in names]
        task.recipe.extractor(task.runtime)  # so that wrong weights stop the run at once

    @property
    def columns(self) -> list[str]:
        optional = {
            "deciding_slices": self.names_slices,
            "unfamiliar": any(self.familiar),
            "heat_map": self.options.explain,
            OTHER_KIND: self.options.answer_all,
        }
        return [*self.task.columns, *filter(optional.get, optional)]

    def predict(
        self, cases: Sequence[Case], features: Sequence[Features] | None
    ) -> list[Prediction | UnreadableError]:
        opened = [] if features else list(map(self.inputs.open, cases))
        loaded = [*(features or map(self._usable, cases, self.inputs.extract(opened), strict=True))]
        readable = [each for each in loaded if not isinstance(each, UnreadableError)]
        outputs = iter(self._outputs(readable) if readable else ())
        results: list[Prediction | UnreadableError] = []
        for row, (case, each) in enumerate(zip(cases, loaded, strict=True)):
            if isinstance(each, UnreadableError):
                results.append(each)
                continue
            arrays = next(outputs)
            if opened and (view := self.inputs.main_view(opened[row], arrays)) is not None:
                arrays["picture"] = view
            try:
                cells = self.kind_cells(self.judged(each))
            except OtherKindError as error:
                pictures = {"picture": as_rgb(arrays["picture"])} if "picture" in arrays else {}
                results.append(replace(error.prediction(), arrays=pictures))
            else:
                prediction = self._predict(case, each, arrays)
                results.append(replace(prediction, cells=prediction.cells | cells))
        return results

    def caption(self, cells: Row) -> str:
        if (chance := cells.get(f"p_{cells.get('predicted')}")) is not None:
            words = f"{cells['predicted']} ({chance:.0%})"
        else:
            shown = (name for name in self.task.columns if not name.startswith("predicted_"))
            words = ", ".join(f"{name} {_short(cells[name])}" for name in islice(shown, MAX_WORDS))
        return words

    def _usable(self, case: Case, own: Features | UnreadableError) -> Features | UnreadableError:
        branches = (self.inputs.branches[place] for place in self.scorers)
        if isinstance(own, UnreadableError) or any(branch.own(own) for branch in branches):
            return own
        reason = "too few training patients had this image, and the case has no other input"
        return UnreadableError(case.source.path, reason)

    def _outputs(self, cases: Sequence[Features]) -> list[dict[str, Array]]:
        """Score a batch, and return each case's arrays."""
        branches, found = self.inputs.branches, []
        for place, scorer in self.scorers.items():
            own = {row: branches[place].own(case) for row, case in enumerate(cases)}
            rows = iter([row for row in own if own[row]])
            for batch in stacked([each for each in own.values() if each], self.device):
                scores = scorer(batch)
                found.append((place, list(islice(rows, len(scores.values))), scores))
        values = torch.full((len(cases), len(branches), self.task.width), torch.nan)
        for place, having, scores in found:
            values[having, place] = scores.values.cpu()
        combined = self.task.stack(self.stacking, self.task.decode(values), subsets=self.scored)
        outputs = {
            f"{place}/{name}" if place else name: tensor.numpy()
            for place, (state, each) in enumerate(zip(self.calibrations, combined, strict=True))
            for name, tensor in self.task.outputs(state, each).items()
        }
        arrays = [{name: outputs[name][row] for name in outputs} for row in range(len(cases))]
        for case, each in zip(cases, arrays, strict=True):
            main = next(
                p for p, branch in enumerate(branches) if branch.is_main and branch.own(case)
            )
            each |= {"branch": np.array(main), "novelty": np.float32(0), **_evidence(None)}
        for place, having, scores in found:
            if self.familiar[place]:
                distances = novelty(self.familiar[place], scores.embedding.cpu()).numpy()
                for row, distance in zip(having, distances, strict=True):
                    arrays[row]["novelty"] = max(arrays[row]["novelty"], distance)
            for maps, row in (
                zip(scores.maps.cpu(), having, strict=True) if scores.maps is not None else ()
            ):
                if arrays[row]["branch"] == place:
                    arrays[row] |= _evidence(maps[self.task.explained(arrays[row])])
        return arrays

    def _predict(self, case: Case, features: Features, arrays: dict[str, Array]) -> Prediction:
        cells, files = self.task.cells(arrays), {}
        if self.names_slices:
            slices = features[SLICES].tolist()
            cells["deciding_slices"] = " ".join(str(slices[v]) for v in arrays["views"] if v >= 0)
        if any(self.familiar):
            cells["unfamiliar"] = int(arrays["novelty"] > 1)
        if (view := arrays.get("picture")) is not None:
            has_heat = self.options.explain and arrays["heat"].size
            arrays["picture"] = with_heat(view, arrays["heat"]) if has_heat else as_rgb(view)
            if has_heat:
                cells["heat_map"] = f"heat_maps/{case.id}.png"
                files[cells["heat_map"]] = encode_picture(arrays["picture"], "PNG")
        return Prediction(cells, arrays, files=files)


def _short(cell: object) -> str:
    return f"{cell:.3g}" if isinstance(cell, float) and abs(cell) < 1000 else str(cell)


def _evidence(maps: Tensor | None) -> dict[str, Array]:
    """Return the strongest views of one case's (views, rows, columns) maps, and the first's map."""
    views, heat = np.full(DECIDING_VIEWS, -1), np.empty((0, 0), np.float32)
    if maps is not None:
        evidence, strongest = maps.sum((1, 2)).topk(min(DECIDING_VIEWS, len(maps)))
        views[: len(strongest)] = strongest.where(
            evidence >= evidence[0] * DECIDING_SHARE, -1
        ).numpy()
        heat = interpolate(maps[None, strongest[:1]], HEAT_SIDE, mode="bilinear")[0, 0].numpy()
    return {"views": views, "heat": heat}
