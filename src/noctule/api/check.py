"""`check`: audit a data set without training."""

from noctule.cohort.audit import Audit, audit_cohort
from noctule.cohort.cohort import load_cohort
from noctule.options import CheckOptions, command


@command(CheckOptions)
def check(options: CheckOptions) -> Audit:
    """Count what the data holds, and find unreadable files, copies and shortcuts."""
    return audit_cohort(load_cohort(options.data, options, options.progress))
