"""A lesion finder's held-out scans, summarised: overall, by fold and by column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from noctule.cohort.cohort import Cohort
from noctule.foundation.types import Row
from noctule.studies.lesion_metrics import ScoredScans
from noctule.studies.masks.held_scan import HeldScan
from noctule.studies.study import subgroups
from noctule.validation.folds import Fold


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The scans of the cross-validation or of the test, by repeat and then by row."""

    cohort: Cohort
    scans: Sequence[HeldScan]
    in_pixels: bool

    @cached_property
    def scored(self) -> ScoredScans:
        """All repeats beside the truth."""
        groups = self.cohort.groups[[scan.row for scan in self.scans]]
        return ScoredScans([scan.score for scan in self.scans], groups)

    def summary(self, seed: int) -> Row:
        """A section of metrics.json."""
        folds = sorted({s.fold for s in self.scans}, key=lambda f: (f.repeat, len(f.name), f.name))
        repeats = len({fold.repeat for fold in folds})
        section = self.scored.summarise(repeats, seed)
        section["folds"] = [self._of_fold(fold) for fold in folds]
        section["by_column"] = {
            column: {v: self.scored.take(at).summarise(repeats, seed) for v, at in values.items()}
            for column, values in subgroups([scan.case for scan in self.scans])
        }
        return section

    def _of_fold(self, fold: Fold) -> Row:
        values = self.scored.measure(np.array([[float(scan.fold is fold) for scan in self.scans]]))
        figures = {
            name: None if np.isnan(values[name][0]) else float(values[name][0])
            for name in ("f1", "dice")
        }
        return {"repeat": fold.repeat, "fold": fold.name, "count": len(fold.held), **figures}
