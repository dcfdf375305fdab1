"""Each command: call its workflow, print the result, and return the exit status."""

from typing import Any

import noctule
from noctule.foundation.errors import count
from noctule.foundation.writing import printable

SOME_FAILED = 1


def _run(workflow: str, options: dict[str, Any]) -> Any:
    from noctule.cli.bars import progress_bars

    with progress_bars() as progress:
        return getattr(noctule, workflow)(progress=progress, **options)


def _report(workflow: str, options: dict[str, Any]) -> int:
    result = _run(workflow, options)
    from noctule.cli.display import show
    from noctule.reporting.pages import summary_page

    show(summary_page(result.metrics))
    if origin := result.metrics["audit"]["patients_from"]:
        print(printable(f"Patients were taken from {origin}."))
    print(f"Report: {printable(str(result.report))}")
    return 0


def demo(**options: Any) -> int:
    print("The demo's scans are synthetic phantoms. The training on them is real.", flush=True)
    return _report("demo", options)


def train(**options: Any) -> int:
    return _report("train", options)


def evaluate(**options: Any) -> int:
    return _report("evaluate", options)


def compare(**options: Any) -> int:
    return _report("compare", options)


def predict(**options: Any) -> int:
    from noctule.cli.display import show

    result = _run("predict", options)
    show(result.page())
    return SOME_FAILED if result.failed else 0


def check(json: bool = False, **options: Any) -> int:
    from dataclasses import asdict
    from json import dumps

    audit = _run("check", options)
    if json:
        print(dumps(asdict(audit), indent=1))
    else:
        from noctule.cli.display import show
        from noctule.reporting.cohort import audit_page

        show(audit_page(asdict(audit)))
    return SOME_FAILED if audit.unreadable else 0


def export(**options: Any) -> int:
    print(f"Wrote {printable(str(noctule.export(**options)))}")
    return 0


def recipes(name: str | None = None) -> int:
    from noctule.recipes.catalogue import recipe_summaries, recipe_text

    lines = (f"{each:14}{summary}\n" for each, summary in recipe_summaries().items())
    print(recipe_text(name) if name else "".join(lines), end="")
    return 0


def cache(clear: bool = False) -> int:
    from noctule.features.cache import FeatureCache, cache_folder, size_limit

    entries, size = FeatureCache(cache_folder()).trim(0 if clear else float("inf"))
    print(
        f"{cache_folder()}: features of {count(entries, 'scan')}, {size / 1e9:.2f} of "
        f"{size_limit() / 1e9:g} GB"
    )
    return 0
