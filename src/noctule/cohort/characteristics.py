"""Who is in a cohort: each column's values, in all scans and by class and by site."""

from collections.abc import Mapping

import numpy as np

from noctule.cohort.cohort import Cohort
from noctule.cohort.variables import MAX_CATEGORIES, Variable, read_variables, site_column
from noctule.foundation.types import Array, Row

MAX_VARIABLES = 40


def characteristics(cohort: Cohort) -> dict[str, Row]:
    """Return a table for each way to divide the scans, by its name.

    A table has the `scans` and `patients` of each part. For each part, its `numbers` have their
    quartiles and how many are unknown, and its `categories` a count of each value.
    """
    variables = [each for each in read_variables(cohort.cases) if each.subgroups][:MAX_VARIABLES]
    labels = np.array([case.target.label for case in cohort.cases])
    splits = np.array([case.split for case in cohort.cases])
    classes = {name: labels == name for name in cohort.classes}
    classes = classes if 1 < len(classes) <= MAX_CATEGORIES else {}
    divisions = {"class": classes} if variables else {}
    site = site_column(cohort.cases) if cohort.cases else None
    divisions |= {v.name: v.subgroups for v in variables if v.name == site and len(v.subgroups) > 1}
    if "test" in splits and "train" in splits:
        divisions["split"] = {name: splits == name for name in np.unique(splits).tolist()}
    tables = {}
    for title, parts in divisions.items():
        rows = [np.ones(len(labels), bool), *parts.values()]
        shown = [each for each in variables if each.name != title]
        categories = {each.name: each.subgroups for each in shown if each.kind == "category"}
        categories = {**({"Class": classes} if classes and title != "class" else {}), **categories}
        tables[title] = {
            "parts": [*parts],
            "scans": [int(each.sum()) for each in rows],
            "patients": [len(np.unique(cohort.patients.people[each])) for each in rows],
            "numbers": {v.name: [_spread(v, r) for r in rows] for v in shown if v.kind == "number"},
            "categories": {name: _counts(values, rows) for name, values in categories.items()},
        }
    return tables


def _spread(variable: Variable, rows: Array) -> Row:
    known = variable.numbers[rows & np.isfinite(variable.numbers)]
    quartiles = np.quantile(known, [0.25, 0.5, 0.75]).tolist() if len(known) else None
    return {"quartiles": quartiles, "unknown": int(rows.sum()) - len(known)}


def _counts(values: Mapping[str, Array], parts: list[Array]) -> dict[str, list[int]]:
    return {name: [int((own & rows).sum()) for rows in parts] for name, own in values.items()}
