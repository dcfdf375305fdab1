"""Reading numbers and categories from a sheet's cells, as people type them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from noctule.cohort.case import Case, spelling_key
from noctule.foundation.errors import error_list

UNKNOWN_WORDS = {
    *("", "na", "n/a", "n.a", "#n/a", "nan", "null", "unknown", "unk", "missing", "nd", "n.d"),
    *("not available", "not known", "not done", "not recorded", "-", "--", "?", "\u2013", "\u2014"),
    *("#ref!", "#value!", "#name?", "#div/0!"),
}
SAME_MEANING = {
    **dict.fromkeys(("f", "female", "woman"), "female"),
    **dict.fromkeys(("m", "male", "man"), "male"),
    **dict.fromkeys(("l", "left"), "left"),
    **dict.fromkeys(("r", "right"), "right"),
    **dict.fromkeys(("1", "y", "yes", "true", "+", "pos", "positive", "present"), "1"),
    **dict.fromkeys(("0", "n", "no", "false", "neg", "negative", "absent"), "0"),
}
NUMBER = re.compile(
    r"(?P<bound>[<>≤≥~]=?)? ?(?P<digits>[+-]?[.,]?\d(?:[\d.,' ]*\d)?(?:e[+-]?\d+)?)"
    r" ?(?P<unit>\+|%|[^\W\d_]\D*|[^\W\d_]\D*[23])?"
)
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
YEARS = ("y", "yr", "yrs", "year", "years", "yo", "y/o")


def is_unknown(cell: str) -> bool:
    """Return whether a cell is blank, or says that the value is not known."""
    return spelling_key(cell) in UNKNOWN_WORDS


def category_of(cell: str) -> str:
    """Return a cell in the one spelling of its category, so that 'F' and 'female' are the same."""
    key = spelling_key(cell)
    return SAME_MEANING.get(key, key)


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, perhaps with a unit or a bound such as '>90'."""
    return NUMBER.fullmatch(_plain(cell)) is not None


def read_numbers(cells: Sequence[str], *, bounds: bool) -> tuple[list[float], dict[int, str]]:
    """Read a column of numbers. Return them, with NaN for unknown, and each bad cell's fault.

    With `bounds`, a cell such as '>90' counts as 90.
    """
    matches = [NUMBER.fullmatch(_plain(cell)) for cell in cells]
    marks = {_decimal_mark(match["digits"]) for match in matches if match} - {""}
    units = Counter(unit for match in matches if match and (unit := _unit(match)))
    values, faults = [math.nan] * len(cells), {}
    for row, (cell, match) in enumerate(zip(cells, matches, strict=True)):
        if not match:
            if not is_unknown(cell) and spelling_key(cell) != "none":
                faults[row] = f"{cell!r} is not a number"
        elif (match["bound"] or match["unit"] == "+") and not bounds:
            faults[row] = f"{cell!r} is only a bound. Give the value"
        elif (unit := _unit(match)) and unit != (usual := units.most_common(1)[0][0]):
            faults[row] = f"{cell!r} has another unit than {usual!r}. Use one unit throughout"
        elif THOUSANDS_OR_DECIMAL.fullmatch(match["digits"]) and len(marks) != 1:
            faults[row] = f"in {cell!r}, the comma may be decimal or mark thousands. Use a point"
        elif math.isfinite(value := _value(match["digits"], marks)):
            values[row] = value
        else:
            faults[row] = f"{cell!r} is not a number"
    return values, faults


def require_valid(cases: Sequence[Case], heading: str, faults: Mapping[int, str]) -> None:
    """Raise an InputError that names the row and the column of each fault, if there are any."""
    if faults:
        lines = (f"{cases[row].place(heading)}: {faults[row]}" for row in sorted(faults))
        raise error_list("These cells must be fixed:", lines)


def read_yes_or_no(
    cells: Sequence[str], words: Mapping[str, str]
) -> tuple[list[float], dict[int, str]]:
    """Read a column as 1, 0 or NaN for unknown. `words` gives further spellings of "1" and "0"."""
    keys = [words.get(key, key) for key in map(category_of, cells)]
    faults = {
        row: f"{cell!r} is neither yes nor no. Write 1 or 0"
        for row, (cell, key) in enumerate(zip(cells, keys, strict=True))
        if key not in ("0", "1") and not is_unknown(cell)
    }
    return [float(key) if key in ("0", "1") else math.nan for key in keys], faults


def _plain(cell: str) -> str:
    text = unicodedata.normalize("NFKC", cell).casefold().replace("\u2212", "-")
    return " ".join(text.split()).removesuffix(".")


def _unit(match: re.Match[str]) -> str:
    unit = (match["unit"] or "").removesuffix("+")
    return "years" if unit in YEARS else unit


def _decimal_mark(digits: str) -> str:
    """Return the decimal mark that a number shows its writer to use, or "" if it shows none."""
    marks = re.findall("[.,]", digits)
    if not marks or THOUSANDS_OR_DECIMAL.fullmatch(digits):
        return ""
    return str(marks[-1]) if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


def _value(digits: str, marks: set[str]) -> float:
    mark = _decimal_mark(digits) or next(iter(marks), ".")
    thousands = re.escape(".,".replace(mark, "")) + "|[' ]"
    try:
        return float(
            re.sub(rf"(?<=\d)({thousands})(?=\d{{3}}(?!\d))", "", digits).replace(",", ".")
        )
    except ValueError:
        return math.nan
