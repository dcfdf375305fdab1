"""`check`: audit a data set without training."""

from dataclasses import replace
from itertools import repeat

from noctule.cohort.audit import Audit, audit_cohort
from noctule.cohort.clinical import describe_clinical, with_clinical_read
from noctule.cohort.cohort import load_cohort
from noctule.cohort.shortcuts import class_sides, find_confounds
from noctule.foundation.errors import InputError
from noctule.options import DEFAULT_FOLDS, CheckOptions, command
from noctule.tasks import target_kind
from noctule.tasks.targets import choose_task, label_scale, with_targets


@command(CheckOptions)
def check(options: CheckOptions) -> Audit:
    """Count what the data holds, and find unreadable files, bad cells, copies and shortcuts."""
    cohort, problems = load_cohort(options.data, options, options.progress), []
    sides = class_sides(cohort)
    try:
        if cohort.cases:
            kind = target_kind(choose_task(cohort, options.task, None))
            problems += [] if options.task else kind.notices(cohort)
            cohort = kind.read(cohort, metadata := kind.metadata_of(cohort))
            sides = kind.sides(cohort, metadata)
            headings = cohort.listed.headings.get("clinical", ())
            with_clinical_read(cohort.cases, headings, describe_clinical(cohort.cases, headings))
    except InputError as error:  # it would stop `train`, but the rest of the audit is still useful
        problems.append(str(error))
        if label_scale(cohort) == "measurements":  # so that they are not audited as classes
            cohort, sides = with_targets(cohort, repeat(()), repeat("")), []
    audit = audit_cohort(cohort, DEFAULT_FOLDS, find_confounds(cohort, sides))
    return replace(audit, problems=[*problems, *audit.problems])
