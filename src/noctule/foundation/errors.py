"""The error that is shown to users, and helpers for wording its messages."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or usage. The message says what was found and what to do."""


def error_list(heading: str, items: Iterable[str]) -> InputError:
    """Return one error that lists many problems, so that they can all be fixed at once."""
    return InputError("\n  ".join([heading, *items]))


def unknown(kind: str, value: str, allowed: Iterable[str]) -> InputError:
    """Return an error for a name that is not allowed, suggesting the closest allowed name."""
    names = list(allowed)
    # Users may give only the last part of a setting's dotted key.
    spellings = {name.rpartition(".")[2]: name for name in names} | {name: name for name in names}
    close = get_close_matches(value, spellings, n=1)
    hint = f" Did you mean {spellings[close[0]]!r}?" if close else ""
    return InputError(f"There is no {kind} {value!r}.{hint} Choose from: {', '.join(names)}.")


def short_message(error: Exception) -> str:
    """Return an exception's message as one short line."""
    return " ".join(str(error).split())[:200] or type(error).__name__


def join_words(items: Sequence[str], most: int | None = None) -> str:
    """Join items as 'a, b and c', or with `most=2` as 'a, b and 1 more'."""
    if most is not None and len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def count(number: int, noun: str) -> str:
    """Return a number with its noun, such as '1 image' or '2 images'."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Replace the control characters that a terminal would act on with question marks."""
    return re.sub(r"[\0-\t\v-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)
