"""Loading recipes by name or from a file. Listing them loads no heavy library."""

import importlib
import json
import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import TYPE_CHECKING, Any

from noctule.foundation.errors import InputError, unknown
from noctule.options import Changes

if TYPE_CHECKING:
    from noctule.recipes.base import Recipe

SHARED = Path(__file__).parent / "shared"
FILES = {file.stem: file for file in sorted(Path(__file__).parent.glob("*/*.toml"))}


def recipe_summaries() -> dict[str, str]:
    """Return each built-in recipe's name and the first line of its file."""
    names = sorted(FILES, key=lambda name: name != "default")
    return {name: recipe_text(name).partition("\n")[0].lstrip("# ") for name in names}


def recipe_text(name: str) -> str:
    """Return a built-in recipe's TOML, with each `# include: NAME` replaced by shared settings."""
    if name not in FILES:
        raise unknown("recipe", name, FILES)
    return _with_includes(FILES[name])


def load_recipe(source: str | os.PathLike[str], *changes: Changes) -> Recipe:
    """Load a built-in recipe, or a TOML file that names one, and apply these changes in order."""
    name, from_file = os.fspath(source), {}
    if name.lower().endswith(".toml"):
        from_file = _read_file(Path(name))
        if not from_file:
            raise InputError(f"The recipe {name} is empty. Start from `noctule recipes default`.")
        name = str(from_file.pop("recipe", "default"))
    values = tomllib.loads(recipe_text(name))
    own_options = {**values.get("search", {}).get("options", {})}
    for key, value in (pair for each in (from_file, *changes) for pair in _pairs(each)):
        _assign(values, key, value)
    if own_options:
        _drop_foreign_options(values["search"], own_options)
    recipe = build_recipe(values)
    recipe.check()
    return recipe


def build_recipe(values: Mapping[str, Any]) -> Recipe:
    """Build a recipe from all of its settings, as a model file holds them."""
    # The code to load comes from our own file, never from `values`.
    name = values["recipe"]
    method = tomllib.loads(recipe_text(name))["method"]
    module = importlib.import_module(f"{__package__}.{FILES[name].parent.name}.{method}")
    recipe: Recipe = module.RECIPE.of(**{**values, "method": method})
    return recipe


def recipe_file(values: Mapping[str, Any]) -> str:
    """Return a recipe's settings as TOML, without those that the built-in does not offer."""
    import tomli_w

    from noctule.search.loop import OPTIMIZERS, default_options

    def offered(table: Mapping[str, Any], built_in: Mapping[str, Any]) -> dict[str, Any]:
        kept = {
            key: offered(table[key], own) if isinstance(own, dict) else table[key]
            for key, own in built_in.items()
            if key != "options"
        }
        # An option that is left out would get the built-in's value, instead of the optimiser's.
        usual = default_options(table["optimizer"]) if table.get("optimizer") in OPTIMIZERS else {}
        options = {key: usual[key] for key in built_in.get("options", ()) if key in usual}
        options |= table.get("options", {})
        return kept | ({"options": options} if options else {})

    return tomli_w.dumps(offered(values, tomllib.loads(recipe_text(values["recipe"]))))


def parse_value(text: str) -> Any:
    """Parse a TOML or JSON value. Any other text is returned unchanged."""
    with suppress(ValueError):
        spelt = text.lower() if text in ("True", "False") else text
        return tomllib.loads(f"value = {spelt}")["value"]
    with suppress(ValueError):
        return json.loads(text)
    return text


def _drop_foreign_options(search: dict[str, Any], own: Mapping[str, Any]) -> None:
    """A recipe's own options are for its own optimiser, and the user may have chosen another."""
    from noctule.search.loop import OPTIMIZERS, default_options

    if str(search["optimizer"]) in OPTIMIZERS:
        for name in own.keys() - default_options(search["optimizer"]):
            if search["options"][name] == own[name]:
                del search["options"][name]


def _with_includes(file: Path) -> str:
    text = file.read_text("utf-8")
    return re.sub(r"# include: (\w+)\n", lambda at: _with_includes(SHARED / f"{at[1]}.txt"), text)


def _read_file(path: Path) -> dict[str, Any]:
    import chardet

    try:
        content = path.read_bytes()
        return tomllib.loads(content.decode(chardet.detect(content)["encoding"] or "utf-8"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"The recipe {path} cannot be read: {error}. `noctule recipes default` prints a valid "
            "one."
        ) from None


def _pairs(changes: Changes) -> Iterator[tuple[str, Any]]:
    if isinstance(changes, Mapping):
        yield from changes.items()
        return
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, text = change.partition("=")
        if not equals:
            raise InputError(f"The setting {change!r} has no value. Write it as KEY=VALUE.")
        yield key.strip(), parse_value(text.strip())


def _assign(values: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            _assign(values, f"{key}.{name}", inner)
        return
    places = {name: (table, last) for name, table, last in _places(values, "")}
    del places["recipe"]
    key = key.replace("-", "_")
    search, found, option = key.partition(".options.")
    if found and f"{search}.optimizer" in places:  # each optimiser has options of its own
        places[f"{search}.optimizer"][0].setdefault("options", {})[option] = value
        return
    # The end of a key is enough if only one setting ends that way.
    matches = [key] if key in places else [name for name in places if name.endswith(f".{key}")]
    if len(matches) > 1:
        raise InputError(f"The setting {key!r} could be {' or '.join(matches)}. Give it in full.")
    if not matches:
        raise unknown(f"{values['recipe']} setting", key, sorted(places.keys() - {"method"}))
    table, last = places[matches[0]]
    table[last] = deepcopy(value)  # a later setting may change a part of it


def _places(table: Any, prefix: str) -> Iterator[tuple[str, Any, Any]]:
    """Yield each setting's dotted key, the table that holds it, and its key in that table."""
    for key, value in table.items() if isinstance(table, dict) else enumerate(table):
        is_tables = isinstance(value, list) and value and isinstance(value[0], dict)
        if not isinstance(value, dict):
            yield f"{prefix}{key}", table, key
        if isinstance(value, dict) or is_tables:
            yield from _places(value, f"{prefix}{key}.")
