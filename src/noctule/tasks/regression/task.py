"""The regression task: a calibrated number, and an interval that covers 90% of new patients."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.cohort import Cohort
from noctule.elm.calibration import fit_line
from noctule.elm.preprocessing import NumberTargets, Targets
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Chart, Metrics, Series
from noctule.reporting.plots import AGREEMENT, bland_altman, scatter
from noctule.tasks.cases.evaluation import CaseEvaluation
from noctule.tasks.cases.task import CaseTask
from noctule.validation.bootstrap import ratio
from noctule.validation.folds import Fold, require_variation
from noctule.validation.splits import quantile_strata

COVERAGE = 0.9


class NumberEvaluation(CaseEvaluation):
    fold_metrics = input_metrics = ("mean_absolute_error", "r2")

    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        truth, total = self.stacked("values")[0, :, 0], weights.sum(1)
        predicted, low, high = (self.stacked(name)[repeat] for name in Regression.exported)

        def mean(values: Array) -> Array:
            return np.asarray(weights @ values / total)

        errors, centred = predicted - truth, truth - truth[0]
        bias, squared = mean(errors), mean(errors**2)
        deviation = np.sqrt(ratio((squared - bias**2).clip(min=0) * total, total - 1))
        variance = mean(centred**2) - mean(centred) ** 2
        moved = predicted - predicted[0]
        spread, shared = (
            mean(moved * each) - mean(moved) * mean(each) for each in (moved, centred)
        )
        return {
            "mean_absolute_error": mean(abs(errors)),
            "root_mean_squared_error": np.sqrt(squared),
            "r2": 1 - ratio(squared, variance * (variance > 1e-12 * mean(centred**2))),
            "bias": bias,
            "calibration_slope": ratio(shared, spread * (spread > 1e-12 * mean(moved**2))),
            "lower_limit": bias - AGREEMENT * deviation,
            "upper_limit": bias + AGREEMENT * deviation,
            "coverage": mean((low <= truth) & (truth <= high)),
            "interval_width": mean(high - low),
        }

    def charts(self, summary: Metrics) -> Iterator[Block]:
        truth, predicted = self.stacked("values")[0, :, 0], self.stacked("predicted")[0]
        ends = [float(min(*truth, *predicted)), float(max(*truth, *predicted))]
        points = [scatter(truth, predicted), Series("", ends, ends, "guide")]
        yield Chart("Predicted against true", "True", "Predicted", points)
        yield bland_altman(truth, predicted)

    def errors(self) -> Array:
        return np.asarray(abs(self.stacked("predicted")[0] - self.stacked("values")[0, :, 0]))

    def caption(self, cells: Row) -> str:
        return f"{cells['label']:.4g}, predicted {cells['predicted']:.4g}"


class Regression(CaseTask):
    evaluation_type = NumberEvaluation
    measure = "mean_absolute_error"
    method = (
        "Out-of-fold scores were calibrated by a straight line. The 90% prediction interval is a "
        "conformal one, from the absolute out-of-fold errors of the training patients."
    )
    exported = ("predicted", "low", "high")

    def strata(self, values: Array) -> Array:
        return quantile_strata(values[:, 0])

    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        require_variation(values, plan, "label")

    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        return NumberTargets.of(torch.from_numpy(values), strata, groups)

    def with_error(self, scores: Tensor, error: Tensor) -> Tensor:
        return torch.cat([scores, error], dim=1)  # a case that lacks an input gets a wider interval

    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        slope, intercept = fit_line(scores[:, 0], values[:, 0])
        errors = abs(slope * scores[:, 0].astype(float) + intercept - values[:, 0])
        errors /= scores[:, 1:].prod(1)
        # Each patient counts once, and the level allows for how few there are.
        _, patient, scans = np.unique(groups, return_inverse=True, return_counts=True)
        level = min(1.0, COVERAGE * (len(scans) + 1) / len(scans))
        reach = np.quantile(errors, level, weights=1 / scans[patient], method="inverted_cdf")
        return {"line": torch.tensor([slope, intercept, float(reach)], dtype=torch.float64)}

    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        slope, intercept, reach = calibration["line"]
        predicted = slope * scores[:, 0].double() + intercept
        reach = reach * scores[:, 1:].prod(1) if scores.shape[1] > 1 else reach
        interval = {"low": predicted - reach, "high": predicted + reach}
        return {"predicted": predicted, **interval, "score": scores[:, 0]}

    def explained(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs["score"] > 0)

    @property
    def columns(self) -> list[str]:
        return list(self.exported)

    def cells(self, outputs: Mapping[str, Array]) -> Row:
        return {name: float(f"{outputs[name]:.9g}") for name in self.columns}

    def with_truth(self, values: Array, cells: Row) -> Row:
        return {"label": float(values[0]), **cells}

    def describe(self, cohort: Cohort) -> Row:
        return {"target": "".join(self.inputs.headings("label")), **super().describe(cohort)}


TASK = Regression
