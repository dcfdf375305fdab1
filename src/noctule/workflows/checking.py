"""`check`: audit a data set without training."""

from typing import Unpack

from noctule.cohort.audit import Audit, audit_cohort
from noctule.cohort.case import Layout
from noctule.cohort.cohort import load_cohort
from noctule.foundation.aliases import PathLike
from noctule.foundation.progress import Progress, silent


def check(data: PathLike, *, progress: Progress = silent, **layout: Unpack[Layout]) -> Audit:
    """Count what `data` holds, and find unreadable files, copies and shortcuts.

    Args:
        data: a label sheet, a folder that holds one, or a folder of class folders.
        layout: `path_column`, `label_column`, `mask_column`, `patient_column`, `split_column`,
            `patient_pattern` and a sheet's `encoding`, where the data departs from the usual.
    """
    return audit_cohort(load_cohort(data, layout, progress))
