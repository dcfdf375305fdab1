"""Evaluating a lesion finder's held-out predictions."""

from functools import cached_property

import numpy as np

from noctule.foundation.types import Array, Row
from noctule.reporting.blocks import Block, Metrics
from noctule.tasks.evaluation import Evaluation
from noctule.tasks.segmentation.figures import froc_chart, galleries, scan_table
from noctule.tasks.segmentation.metrics import LesionResults, ScanScore


class LesionEvaluation(Evaluation):
    """Lesions are pooled over the repeats, so each case is one row in each repeat."""

    fold_metrics = ("f1", "dice")

    @cached_property
    def groups(self) -> Array:
        return np.array([each.group for each in self.held_out])

    @cached_property
    def results(self) -> LesionResults:
        """The detections of all repeats, matched to the truth."""
        scores = [ScanScore.of(each.prediction.arrays) for each in self.held_out]
        return LesionResults(scores, self.groups)

    def measure(self, weights: Array) -> dict[str, Array]:
        return self.results.measure(weights)

    def estimates(self, seed: int) -> Row:
        return self.results.summarise(self.repeats, seed)

    def figures(self, summary: Metrics) -> dict[str, list[Block]]:
        first_repeat = zip(self.first_repeat, self.results.scans, strict=False)
        worst_first = sorted(first_repeat, key=lambda scan: -scan[1].errors)
        return {
            "Results": [froc_chart(summary, self.results)] if summary["lesions"] else [],
            "Review": [scan_table(worst_first), *galleries(worst_first, self.task.open_marked)],
        }
