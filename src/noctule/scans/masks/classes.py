"""The classes of a mask, as `--mask-classes` gives them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from noctule.foundation.errors import InputError
from noctule.foundation.types import Array

MAX_CLASSES = 32  # each takes a map of the whole scan in memory
MAX_VALUE = 65_535

MaskClasses = Mapping[str, Sequence[int]]
"""The values that mark each class, by its name. A predicted mask holds the first of them."""


def parse_classes(given: str | Mapping[Any, Any] | Sequence[str] | None) -> MaskClasses:
    """Read text such as "1=core,2=oedema,3=core", or a mapping from values to names."""
    if not given:
        return {}
    if isinstance(given, Mapping):
        given = [f"{value}={name}" for value, name in given.items()]
    items = re.split("[,;]", given) if isinstance(given, str) else [*map(str, given)]
    classes: dict[str, list[int]] = {}
    for item in [*filter(str.strip, items)] or [""]:
        match = re.fullmatch(r"""\s*([0-9]+)\s*[=:]\s*["']?([^=:]*?[^=:\s"'])["']?\s*""", item)
        if not match or not 0 < int(match[1][:9]) <= MAX_VALUE:
            raise InputError(
                f"--mask-classes has {item.strip()!r}. Give each value from 1 to {MAX_VALUE:,} "
                "with a name, as in 1=necrosis,2=oedema. All other values are background."
            )
        if any(int(match[1]) in values for values in classes.values()):
            raise InputError(f"--mask-classes has the value {match[1]} twice. Give it one name.")
        name = next((n for n in classes if n.casefold() == match[2].casefold()), match[2])
        classes.setdefault(name, []).append(int(match[1]))
    if len(classes) > MAX_CLASSES:
        raise InputError(f"--mask-classes takes up to {MAX_CLASSES} classes. Name fewer.")
    return classes


def stored_values(labels: Array, classes: MaskClasses) -> Array:
    """Turn class numbers into the user's own values, or into booleans if there are no classes."""
    values = [0, *(own[0] for own in classes.values())]
    return np.array(values, np.min_scalar_type(max(values)))[labels] if classes else labels > 0
