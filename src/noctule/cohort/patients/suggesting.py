"""Where no patient is known, pointing at what might tell."""

import re
from collections.abc import Sequence

from noctule.cohort.case import Case
from noctule.cohort.patients.folders import may_be_people

NAME_STEM = r"([^/]+)[-_][^-_/]+$"  # a file's name up to its last dash or underscore


def suggest_option(cases: Sequence[Case]) -> str:
    """The option that may name the patients, such as `--patient-column Wer`; empty if none."""
    stems = (re.search(NAME_STEM, case.posix_path) for case in cases)
    candidates = {
        **{f"--patient-column {h!r}": [c.columns[h] for c in cases] for h in cases[0].columns},
        f"--patient-pattern '{NAME_STEM}'": [stem[1] if stem else "" for stem in stems],
    }
    labels = [case.target.label for case in cases]
    return next((key for key, values in candidates.items() if may_be_people(values, labels)), "")
