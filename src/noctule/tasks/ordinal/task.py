"""The ordinal task: regression on the grades' ranks, with cut-offs from training."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.cohort import Cohort
from noctule.elm.calibration import calibrate, fit_calibration, fit_line
from noctule.elm.preprocessing import NumberTargets, Targets
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Metrics
from noctule.tasks.classification.evaluation import ClassEvaluation
from noctule.tasks.classification.task import LabelTask
from noctule.validation.bootstrap import bootstrap, ratio
from noctule.validation.folds import Fold, require_variation


class GradeEvaluation(ClassEvaluation):
    """The metrics of classes, with those that count how far off a grade is."""

    fold_metrics = input_metrics = ("quadratic_kappa", "mean_absolute_error")

    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        labels, predicted = self.results.labels, self.results.predicted[repeat]
        total, errors = weights.sum(1), abs(predicted - labels)
        true, called = (weights @ ranks / total for ranks in (labels, predicted))
        by_chance = weights @ (labels**2 + predicted**2) / total - 2 * true * called
        return {
            "quadratic_kappa": 1 - ratio(weights @ errors**2 / total, by_chance.round(12)),
            "mean_absolute_error": weights @ errors / total,
            "within_one": weights @ (errors <= 1) / total,
        }

    def estimates(self, seed: int) -> Row:
        return {**super().estimates(seed), **bootstrap(self.measure, self.groups, seed)}

    def errors(self) -> Array:
        return np.asarray(abs(self.results.predicted[0] - self.results.labels))

    def model_state(self) -> State:
        return {}

    @property
    def separate_classes(self) -> int:
        return 0

    def is_above_chance(self, summary: Metrics) -> bool:
        return bool((summary["quadratic_kappa"]["low"] or 0) > 0)

    def _decision(self) -> Row:
        return {}

    def _per_patient(self, seed: int) -> None:
        return None


class Ordinal(LabelTask):
    evaluation_type = GradeEvaluation
    measure = "quadratic_kappa"
    method = (
        "The model regressed the grades' ranks. Its out-of-fold scores were cut at the quantiles "
        "that make each grade as common as in training, and were calibrated into probabilities."
    )

    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        # A rare grade may be missing from a fold, since its neighbours say where it lies.
        require_variation(values, plan, "grade")

    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        # A grade that only held-out patients have must not leave a gap between the others.
        ranks = np.unique(values[:, 0], return_inverse=True)[1]
        return NumberTargets.of(torch.from_numpy(ranks).double()[:, None], strata, groups)

    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        grades = np.arange(len(self.classes))
        cuts = np.quantile(scores, (values[:, 0] <= grades[:-1, None]).mean(1))
        occurs = np.isin(grades, training)
        # A grade beyond those of training is known only from held-out rows.
        cuts[grades[:-1] < training.min()] = -np.inf
        cuts[grades[:-1] >= training.max()] = np.inf
        ranks = occurs.cumsum() - 1
        labels, shares = ranks[self.strata(values)], (training == grades).mean(0)
        line = fit_line(scores[:, 0], labels, match_spread=True)
        arrays = {"cuts": cuts, "line": line, "ranks": ranks, "shares": shares}
        state = {name: torch.tensor(each, dtype=torch.float32) for name, each in arrays.items()}
        logits = self._logits(state, torch.from_numpy(scores)).numpy()
        fitted = fit_calibration(logits[:, occurs], labels, groups, shares[occurs])
        return {**state, "gain": fitted["gain"], "offsets": fitted["offsets"][ranks.tolist()]}

    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        probabilities = calibrate(calibration, self._logits(calibration, scores))[1]
        predicted = (scores > calibration["cuts"]).sum(1)
        return {"probabilities": probabilities, "predicted": predicted, "score": scores[:, 0]}

    def explained(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs["score"] > 0)

    def _logits(self, state: State, scores: Tensor) -> Tensor:
        """Give each grade a bell curve around its rank."""
        slope, intercept = state["line"]
        return -torch.square(slope * scores + intercept - state["ranks"]) / 2


TASK = Ordinal
