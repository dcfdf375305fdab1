"""What a cohort's masks say before any training: how many lesions, and of what size."""

from collections.abc import Sequence

import numpy as np

from noctule.cohort.cohort import Cohort
from noctule.foundation.types import Array

SMALL_MM = 10.0  # the usual upper size of a microbleed


def are_small(cohort: Cohort, rows: Sequence[int] | Array) -> bool:
    """Whether nearly all of these rows' lesions are of a microbleed's size."""
    spans = [span for row in rows if (marks := cohort.profiles[row].marks) for span in marks.spans]
    return bool(spans) and bool(np.quantile(spans, 0.9) <= SMALL_MM)


def are_dark(cohort: Cohort, rows: Array) -> bool:
    """Whether most of these rows' lesions are darker than their surroundings."""
    dark = [each for row in rows if (marks := cohort.profiles[row].marks) for each in marks.dark]
    return bool(np.mean(dark) > 0.5)


def lesion_strata(cohort: Cohort) -> Array:
    """0 for a scan without lesions, 1 for one with few, and 2 for one with many."""
    counts = np.array(
        [len(profile.marks.spans) if profile.marks else 0 for profile in cohort.profiles]
    )
    usual = np.median(counts[counts > 0]) if counts.any() else 0
    return np.asarray((counts > 0).astype(int) + (counts > usual))
