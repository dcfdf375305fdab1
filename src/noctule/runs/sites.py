"""Writing the results of the fits that left out sites."""

from collections.abc import Sequence
from pathlib import Path

from noctule.cohort.variables import read_sites
from noctule.foundation.files import csv_line, write_atomically
from noctule.foundation.types import Row
from noctule.tasks.base import Task
from noctule.tasks.evaluation import HeldOutCase
from noctule.validation.sites import SitePlan, no_site_result

SITES_FILE = "predictions_by_site.csv"


def write_sites(
    folder: Path, task: Task, plan: SitePlan, held_out: Sequence[HeldOutCase], seed: int
) -> Row:
    """Write the predictions, and return `notices` and any `by_site` for metrics.json."""
    if len({each.fold for each in held_out}) < len(plan.folds):
        return {"notices": [no_site_result(plan.column)]}
    if not plan.folds:
        return {"notices": plan.notices}
    sites = read_sites([each.case for each in held_out], plan.column)
    # The masks of these fits are not kept, so no cell may name one.
    first = held_out[0].prediction
    columns = [name for name, cell in first.cells.items() if cell not in first.files]
    lines = [csv_line(["path", "patient", "site", *columns])]
    for each, site in zip(held_out, sites.tolist(), strict=True):
        cells = map(each.prediction.cells.get, columns)
        lines.append(csv_line([each.case.path, each.case.patient, site, *cells]))
    write_atomically(folder / SITES_FILE, "".join(lines))
    evaluation = task.evaluation_type(task, held_out)
    parts = {site: evaluation.among(sites == site) for site in sorted({*sites.tolist()})}
    by_site = {
        "column": plan.column,
        "fits": len(plan.folds),
        **evaluation.estimates(seed),
        "sites": {site: part.estimates(seed) for site, part in parts.items()},
    }
    return {"notices": plan.notices, "by_site": by_site}
