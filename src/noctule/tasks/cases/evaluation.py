"""Evaluating predictions for whole cases, with what each input contributes, and their pictures."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Gallery, Metrics, Picture, jpeg, short_path
from noctule.scans.drawing import as_rgb, with_heat
from noctule.tasks.evaluation import Evaluation
from noctule.tasks.prediction import Prediction
from noctule.validation.bootstrap import bootstrap, mean_defined

MAX_PICTURES = 12
HEAT_NOTE = "Each map comes from a model that had not seen the patient."


class CaseEvaluation(Evaluation, ABC):
    """Metrics are computed in each repeat and then averaged, so each case is one row."""

    input_metrics: ClassVar[tuple[str, ...]]  # those by which subsets of the inputs are compared

    @abstractmethod
    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        """Compute each metric of one repeat, counted from 0, for each row of `weights`."""

    @abstractmethod
    def charts(self, summary: Metrics) -> Iterator[Block]:
        """Yield the charts of the section "Results"."""

    @abstractmethod
    def errors(self) -> Array:
        """Return how wrong each case of the first repeat is. The worst above 0 are shown."""

    @abstractmethod
    def caption(self, cells: Row) -> str:
        """Describe a case's truth and prediction in a few words."""

    @cached_property
    def groups(self) -> Array:
        return np.array([each.group for each in self.first_repeat])

    @cached_property
    def stacked(self) -> Callable[[str], Array]:
        """A function that returns one array of all predictions as (repeats, rows, ...)."""
        held_out, repeats = self.held_out, self.repeats

        @cache
        def stacked(name: str) -> Array:
            values = np.array([each.prediction.arrays[name] for each in held_out])
            return values.reshape(repeats, -1, *values.shape[1:])

        return stacked

    def measure(self, weights: Array) -> Mapping[str, Array]:
        repeats = [self.measure_repeat(repeat, weights) for repeat in range(self.repeats)]
        return {k: mean_defined(np.stack([each[k] for each in repeats]), 0) for k in repeats[0]}

    def estimates(self, seed: int) -> Row:
        counts = {"count": len(self.groups), "patients": len(np.unique(self.groups))}
        return {**counts, **bootstrap(self.measure, self.groups, seed)}

    def summary(self, seed: int) -> Row:
        summary = super().summary(seed)
        if subsets := self.task.inputs.subsets:
            folds = len(summary["folds"]) // self.repeats
            summary["inputs"] = {
                title: self._subset(place, folds if folds > 1 else None, seed)
                for place, title in enumerate(subsets, 1)
            }
        return summary

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        errors = self.errors()
        order = np.argsort(-errors, kind="stable")
        worst = order[errors[order] > 0][:MAX_PICTURES]
        # They run from low to high targets, so that the whole range is seen.
        by_target = np.argsort(self.stacked("values")[0, :, 0], kind="stable")
        spread = by_target[np.unique(np.linspace(0, len(order) - 1, MAX_PICTURES).astype(int))]
        return {
            "Results": [*self.charts(summary)],
            "Mistakes": self.gallery("Largest errors", worst),
            "Where the model looked": self.gallery(
                "Across the cohort", spread, HEAT_NOTE, heat=True
            ),
            "Cohort": self.gallery("As the model sees them", spread[::2]),
        }

    def gallery(
        self, title: str, rows: Iterable[int], note: str = "", *, heat: bool = False
    ) -> list[Block]:
        """Return a gallery of these rows of the first repeat, unless it would be empty."""
        pictures = []
        for row in rows:
            case, prediction = self.first_repeat[row].case, self.first_repeat[row].prediction
            evidence = prediction.arrays["heat"]
            if (evidence.size or not heat) and (view := self.view(row)) is not None:
                pixels = jpeg(with_heat(view, evidence) if heat else as_rgb(view))
                pictures.append(
                    Picture(pixels, self.caption(prediction.cells), short_path(case.path))
                )
        return [Gallery(title, pictures, note)] if pictures else []

    @cached_property
    def view(self) -> Callable[[int], Array | None]:
        """A function that returns a row's picture. However large the cohort, few are read."""
        inputs, cases = self.task.inputs, self.first_repeat
        return cache(lambda row: inputs.main_view(cases[row].case, cases[row].prediction.arrays))

    def _subset(self, place: int, folds: int | None, seed: int) -> Row:
        """Score a subset of the inputs, and the gain of all inputs over it."""
        prefix, held_out = f"{place}/", []
        for each in self.held_out:
            arrays = each.prediction.arrays
            own = {k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)}
            held_out.append(replace(each, prediction=Prediction({}, {**arrays, **own})))
        other = replace(self, held_out=held_out)
        estimates = other.estimates(seed)
        gains = {key: self.difference(other, key, folds, 1, seed) for key in self.input_metrics}
        return {key: {**estimates[key], "gain": gains[key]} for key in self.input_metrics}
