"""The multilabel task: one model for all findings, and a calibration and threshold for each."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.cohort import Cohort
from noctule.elm.calibration import fit_calibration
from noctule.elm.preprocessing import NumberTargets, Targets, as_numbers
from noctule.foundation.checkpoint import State
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Metrics
from noctule.tasks.cases.evaluation import CaseEvaluation
from noctule.tasks.cases.task import CaseTask
from noctule.tasks.classification.figures import curves
from noctule.tasks.classification.metrics import ClassResults, add_calibration, summarise
from noctule.validation.bootstrap import auc
from noctule.validation.folds import Fold, require_variation


class FindingEvaluation(CaseEvaluation):
    """Each finding is scored as two classes, on the cases for which it is known."""

    fold_metrics = input_metrics = ("auc",)

    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        truth, probabilities = self.stacked("values")[0].T, self.stacked("probabilities")[repeat].T
        aucs = [
            auc(values[known] == 1, own[known], weights[:, known])
            for values, own, known in zip(truth, probabilities, np.isfinite(truth), strict=True)
            if len(np.unique(values[known])) == 2
        ]
        # A resample that lacks a rare finding has no mean, or it would be that of the easier ones.
        return {"auc": np.mean(aucs, 0) if aucs else np.full(len(weights), np.nan)}

    def summary(self, seed: int) -> Row:
        per_finding = {}
        for index, name in enumerate(self.task.findings):
            if len((results := self._results(index)).labels):
                summary = summarise(results, ("absent", "present"), seed)
                add_calibration(summary, results)
                threshold = float(self.stacked("thresholds")[..., index].mean())
                known = {"known": summary["count"], "threshold": threshold}
                per_finding[name] = {**known, **summary["per_class"]["present"]}
        return {**super().summary(seed), "per_finding": per_finding}

    def charts(self, summary: Metrics) -> Iterator[Block]:
        shown = [(name, self._results(index), 1) for index, name in enumerate(self.task.findings)]
        return curves(shown, summary["per_finding"])

    def errors(self) -> Array:
        truth = self.stacked("values")[0]
        is_wrong = np.isfinite(truth) & (truth != self.stacked("predicted")[0])
        return np.asarray((is_wrong * abs(self.stacked("balanced")[0] - 0.5)).max(1))

    def caption(self, cells: Row) -> str:
        true, called = (
            " + ".join(name for name in self.task.findings if cells[f"{kind}_{name}"] == 1)
            or "none"
            for kind in ("label", "predicted")
        )
        return true if true == called else f"{true}, called {called}"

    def _results(self, index: int) -> ClassResults:
        truth = self.stacked("values")[0, :, index]
        known = np.isfinite(truth)
        present = self.stacked("probabilities")[:, known, index]
        predicted = self.stacked("predicted")[:, known, index]
        both = np.stack([1 - present, present], -1)
        return ClassResults(truth[known].astype(int), self.groups[known], predicted, both)


class Multilabel(CaseTask):
    evaluation_type = FindingEvaluation
    measure = "auc"
    method = (
        "All findings shared one model, and unknown ones were left out of its loss. Each was "
        "calibrated on out-of-fold scores, with the threshold that weights its presence and its "
        "absence equally."
    )
    exported = ("probabilities", "predicted")

    @property
    def findings(self) -> list[str]:
        return list(self.metadata["findings"])

    def strata(self, values: Array) -> Array:
        """Return each case's rarest finding, counted from 1, or 0 if it has none."""
        present = values == 1
        rarest = np.where(present, present.sum(0), np.inf).argmin(1)
        return np.asarray(np.where(present.any(1), rarest + 1, 0))

    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        for name, column in zip(self.findings, values.T, strict=True):
            require_variation(column, plan, f"value of {name!r}")

    @property
    def width(self) -> int:
        return max(2, len(self.findings))

    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        return NumberTargets.of(torch.from_numpy(values), strata, groups, binary=True)

    def decode(self, scores: Tensor) -> Tensor:
        return as_numbers(scores, len(self.findings))[..., None]

    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        lines, shares = [], np.nanmean(training, axis=0)
        for own, truth, share in zip(scores.T, values.T, shares, strict=True):
            known = np.isfinite(truth)
            own, labels = own[known], truth[known].astype(int)
            # The offset is pulled to zero, so zero must lie between the two sides.
            sides = [own[labels == side].mean() for side in np.unique(labels)]
            middle = float(np.mean(sides)) if len(sides) == 2 else 0.0
            both = np.outer(own - middle, [-0.5, 0.5])
            fitted = fit_calibration(both, labels, groups[known], np.array([1 - share, share]))
            gain = float(fitted["gain"])
            lines.append([gain, float(fitted["offsets"].diff()) - gain * middle, share])
        return {"lines": torch.tensor(lines, dtype=torch.float32).T}

    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        gains, offsets, shares = calibration["lines"]
        logits = scores * gains + offsets
        return {
            "balanced": logits.sigmoid(),
            "probabilities": (logits + (shares / (1 - shares)).log()).sigmoid(),
            "predicted": (logits > 0).long(),
            "thresholds": shares.expand_as(logits),
        }

    def explained(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs["balanced"].argmax()) if len(self.findings) > 1 else 1

    @property
    def columns(self) -> list[str]:
        return [f"{kind}_{name}" for name in self.findings for kind in ("predicted", "p")]

    def cells(self, outputs: Mapping[str, Array]) -> Row:
        pairs = zip(outputs["predicted"].tolist(), outputs["probabilities"].tolist(), strict=True)
        return dict(zip(self.columns, (round(v, 6) for pair in pairs for v in pair), strict=True))

    def with_truth(self, values: Array, cells: Row) -> Row:
        ordered: Row = {}
        for name, value in zip(self.findings, values.tolist(), strict=True):
            ordered[f"label_{name}"] = "" if math.isnan(value) else int(value)
            ordered |= dict.fromkeys((f"predicted_{name}", f"p_{name}"))
        return ordered | cells

    def describe(self, cohort: Cohort) -> Row:
        return {"findings": self.findings, **super().describe(cohort)}


TASK = Multilabel
