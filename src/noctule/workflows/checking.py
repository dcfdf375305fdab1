"""`check`: audit a data set without training."""

from typing import Any

from noctule.cohort.audit import Audit, audit_cohort
from noctule.cohort.cohort import load_cohort
from noctule.foundation.progress import Progress, silent
from noctule.foundation.types import PathLike
from noctule.options import Layout


def check(data: PathLike, *, progress: Progress = silent, **layout: Any) -> Audit:
    """Count what `data` holds, and find unreadable files, copies and shortcuts.

    Args:
        data: a label sheet, a folder that holds one, or a folder of class folders.
        layout: `path_column`, `label_column`, `mask_column`, `patient_column`, `split_column`,
            `patient_pattern` and a sheet's `encoding`, where the data departs from the usual.
    """
    return audit_cohort(load_cohort(data, Layout(**layout), progress))
