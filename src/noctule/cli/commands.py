"""Each command: its options, and a function that runs it, prints and returns the exit status.

Imports are inside the functions, so that a command loads only what it needs.
"""

import gc
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Annotated, Any

import noctule
from noctule import options
from noctule.foundation.errors import InputError, count, printable
from noctule.options import Help

SOME_FAILED = 1


@dataclass(eq=False, kw_only=True)
class JsonCheckOptions(options.CheckOptions):
    __doc__ = options.CheckOptions.__doc__

    json: Annotated[bool, Help("Print every finding as JSON.")] = False


@dataclass(eq=False)
class RecipesOptions:
    """List the recipes, or print the settings of one."""

    name: Annotated[str | None, Help("The recipe to print.", "NAME", positional=True)] = None


@dataclass(eq=False)
class CacheOptions:
    """Show the feature cache, or empty it."""

    clear: Annotated[bool, Help("Remove every entry.")] = False


def _load(name: str) -> Any:
    function = getattr(noctule, name)
    if not gc.isenabled():  # see `noctule.cli.run`
        gc.freeze()
        gc.enable()
    return function


def _call(name: str, given: dict[str, Any]) -> Any:
    from noctule.cli.display import progress_bars

    with progress_bars() as progress:
        return _load(name)(progress=progress, **given)


def _validate(name: str, **given: Any) -> int:
    from noctule.cli.display import show

    run = _call(name, given)
    show(run.summary())
    if origin := run.metrics["audit"]["patients_from"]:
        print(printable(f"Patients were taken from {origin}."))
    print(printable(f"Report: {run.report}"))
    return 0


def _demo(**given: Any) -> int:
    print("The demo's scans are synthetic phantoms. The training on them is real.", flush=True)
    return _validate("demo", **given)


def _predict(**given: Any) -> int:
    from noctule.cli.display import show

    run = _call("predict", given)
    show(run.summary())
    print(printable(f"Report: {run.report}"))
    return SOME_FAILED if run.failed else 0


def _check(json: bool = False, **given: Any) -> int:
    from json import dumps

    from noctule.cli.display import show
    from noctule.reporting.sections import audit_page

    audit = asdict(_call("check", given))
    if json:
        print(dumps(audit, indent=1))
    else:
        show(audit_page(audit))
    return SOME_FAILED if audit["unreadable"] else 0


def _embed(**given: Any) -> int:
    if "out" not in given:
        raise InputError("Add --out FILE, with a name that ends in .csv or .npz.")
    embedding = _call("embed", given)
    print(printable(f"{embedding}\nWrote {given['out']}"))
    return SOME_FAILED if any(embedding.errors) else 0


def _report(**given: Any) -> int:
    print(printable(f"Report: {_call('report', given)}"))
    return 0


def _review(**given: Any) -> int:
    def say(text: str, *_: float) -> None:
        print(printable(text), flush=True)

    _load("review")(progress=say, ready=say, **given)
    return 0


def _export(**given: Any) -> int:
    print(printable(f"Wrote {_load('export')(**given)}"))
    return 0


def _recipes(name: str | None = None) -> int:
    from noctule.recipes.catalogue import recipe_summaries, recipe_text

    lines = (f"{each:14}{summary}\n" for each, summary in recipe_summaries().items())
    print(recipe_text(name) if name else "".join(lines), end="")
    return 0


def _cache(clear: bool = False) -> int:
    from noctule.features.cache import FeatureCache, cache_folder, size_limit

    entries, size = FeatureCache(cache_folder()).trim(0 if clear else float("inf"))
    print(
        f"{cache_folder()}: features of {count(entries, 'scan')}, {size / 1e9:.2f} of "
        f"{size_limit() / 1e9:g} GB"
    )
    return 0


COMMANDS: dict[str, tuple[type, Callable[..., int]]] = {
    "demo": (options.DemoOptions, _demo),
    "check": (JsonCheckOptions, _check),
    "train": (options.TrainOptions, partial(_validate, "train")),
    "predict": (options.PredictOptions, _predict),
    "evaluate": (options.EvaluateOptions, partial(_validate, "evaluate")),
    "compare": (options.CompareOptions, partial(_validate, "compare")),
    "score": (options.ScoreOptions, partial(_validate, "score")),
    "embed": (options.EmbedOptions, _embed),
    "report": (options.ReportOptions, _report),
    "review": (options.ReviewOptions, _review),
    "export": (options.ExportOptions, _export),
    "recipes": (RecipesOptions, _recipes),
    "cache": (CacheOptions, _cache),
}
