"""The survival task: a log hazard ratio, and risk groups whose cut-offs come from training."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor

from noctule.cohort.cohort import Cohort
from noctule.elm.preprocessing import NumberTargets, Targets
from noctule.foundation.checkpoint import State
from noctule.foundation.errors import InputError, count
from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Chart, Metrics, Series
from noctule.reporting.plots import MAX_POINTS
from noctule.tasks.cases.evaluation import CaseEvaluation
from noctule.tasks.cases.task import CaseTask
from noctule.tasks.survival.statistics import (
    concordance,
    cox_slope,
    dynamic_auc,
    kaplan_meier,
    rank_scores,
)
from noctule.validation.bootstrap import bootstrap
from noctule.validation.folds import Fold, require_variation
from noctule.validation.splits import quantile_strata

RISK_GROUPS = ("low", "middle", "high")
HORIZONS = (0.25, 0.5, 0.75)  # quantiles of the times of the events
MIN_EVENTS = 3  # patients; with fewer, a fold's inner folds have none


class TimeEvaluation(CaseEvaluation):
    fold_metrics = input_metrics = ("concordance",)

    def measure_repeat(self, repeat: int, weights: Array) -> Mapping[str, Array]:
        times, events = self.stacked("values")[0].T
        return {"concordance": concordance(times, events, self.stacked("risk")[repeat], weights)}

    def summary(self, seed: int) -> Row:
        (times, events), groups = self.stacked("values")[0].T, self.stacked("risk_group")[0]
        happened = times[events > 0]
        horizons = np.unique(
            np.quantile(happened, HORIZONS, method="lower") if len(happened) else ()
        )

        def measure(weights: Array) -> dict[str, Array]:
            return {
                f"{horizon:g}": np.mean(
                    [dynamic_auc(times, events, r, horizon, weights) for r in self.stacked("risk")],
                    0,
                )
                for horizon in horizons
            }

        by_group = {}
        for place, name in enumerate(RISK_GROUPS):
            distinct, shares = kaplan_meier(times[groups == place], events[groups == place])
            by_group[name] = {
                "count": int((groups == place).sum()),
                "events": int(events[groups == place].sum()),
                "median_time": next(iter(distinct[shares <= 0.5 + 1e-9].tolist()), None),
            }
        return {
            **super().summary(seed),
            "events": int(events.sum()),
            "auc_by_time": bootstrap(measure, self.groups, seed),
            "risk_groups": by_group,
        }

    def charts(self, summary: Metrics) -> Iterator[Block]:
        (times, events), groups = self.stacked("values")[0].T, self.stacked("risk_group")[0]
        series = []
        for place in np.unique(groups):
            distinct, shares = kaplan_meier(times[groups == place], events[groups == place])
            kept = np.unique(np.linspace(0, len(distinct) - 1, MAX_POINTS).round().astype(int))
            x, y = np.r_[0, distinct[kept].repeat(2)], np.r_[1, shares[kept]].repeat(2)[:-1]
            series.append(Series(f"{RISK_GROUPS[place]} risk".capitalize(), x.tolist(), y.tolist()))
        note = "The groups' cut-offs were chosen in training, without these patients."
        yield Chart("Kaplan-Meier", "Time", "Share without the event", series, None, (0, 1), note)

    def errors(self) -> Array:
        expected, risks = rank_scores(*self.stacked("values")[0].T), self.stacked("risk")[0]
        return np.asarray(abs(expected - (2 * risks.argsort().argsort() + 1) / len(risks) + 1))

    def caption(self, cells: Row) -> str:
        outcome = "Event" if cells["label"] else "Censored"
        return f"{outcome} at {cells['time']:.4g}, {cells['risk_group']} risk"


class Survival(CaseTask):
    evaluation_type = TimeEvaluation
    measure = "concordance"
    method = (
        "The model regressed Peto-Prentice rank scores, which allow for censoring. A Cox model of "
        "its out-of-fold scores scaled them to log hazard ratios, and their tertiles set the risk "
        "groups. Time-dependent AUCs were weighted by the inverse probability of censoring."
    )
    exported = ("risk", "risk_group")

    def strata(self, values: Array) -> Array:
        return np.where(values[:, 1] > 0, 1 + quantile_strata(values[:, 0]), 0)

    def check_folds(self, cohort: Cohort, values: Array, plan: list[Fold]) -> None:
        for fold in plan:
            with_event = fold.train[values[fold.train, 1] > 0]
            if (patients := len(np.unique(cohort.groups[with_event]))) < MIN_EVENTS:
                raise InputError(
                    f"Some fold has only {count(patients, 'training patient')} with an event, and "
                    f"needs {MIN_EVENTS}. Add patients whose event occurred."
                )
        require_variation(values[:, 0], plan, "time")

    def encode(self, values: Array, strata: Tensor, groups: Tensor) -> Targets:
        return NumberTargets.of(torch.from_numpy(rank_scores(*values.T))[:, None], strata, groups)

    def calibrate(self, scores: Array, values: Array, groups: Array, training: Array) -> State:
        slope = cox_slope(scores[:, 0], *values.T)
        cuts = np.quantile(scores, np.arange(1, len(RISK_GROUPS)) / len(RISK_GROUPS))
        state = {"line": [slope, -slope * scores.mean()], "cuts": cuts}
        return {name: torch.tensor(each, dtype=torch.float32) for name, each in state.items()}

    def outputs(self, calibration: State, scores: Tensor) -> dict[str, Tensor]:
        slope, intercept = calibration["line"]
        group = (scores > calibration["cuts"]).sum(1)
        return {"risk": slope * scores[:, 0] + intercept, "risk_group": group}

    def explained(self, outputs: Mapping[str, Array]) -> int:
        return int(outputs["risk"] > 0)

    @property
    def columns(self) -> list[str]:
        return list(self.exported)

    def cells(self, outputs: Mapping[str, Array]) -> Row:
        risk, group = float(f"{outputs['risk']:.9g}"), RISK_GROUPS[int(outputs["risk_group"])]
        return {"risk": risk, "risk_group": group}

    def with_truth(self, values: Array, cells: Row) -> Row:
        return {"time": float(values[0]), "label": int(values[1]), **cells}


TASK = Survival
