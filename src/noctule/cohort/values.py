"""Reading numbers and categories from a sheet's cells, as people type them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

from noctule.cohort.case import Case, spelling_key
from noctule.foundation.errors import error_list

DASHES = ("-", "\u2212", "\u2013", "\u2014")  # they mean unknown, or beside "+" negative
UNKNOWN_WORDS = {
    *("", "na", "n/a", "n.a", "#n/a", "nan", "null", "unknown", "unk", "missing", "nd", "n.d"),
    *("not available", "not known", "n/k", "not done", "not recorded", "--", "?", *DASHES),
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
THOUSANDS_OR_DECIMAL = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
STAGE = re.compile(r"\d+ ?[a-d]", re.IGNORECASE)  # such as "4a", which has no unit
MISTYPED = re.compile(r".*\d[oO\u00b9\u00b2\u00b3\u2070-\u207b]+")  # "6O", or a power
UNIT_SHARE = 1 / 4  # a unit in fewer of the cells probably marks an exception, as in "6 months"
YEARS = ("y", "yr", "yrs", "year", "years", "yo", "y/o")


def is_unknown(cell: str) -> bool:
    """Return whether a cell is blank, or says that the value is not known."""
    return spelling_key(cell) in UNKNOWN_WORDS


def category_of(cell: str) -> str:
    """Return a cell in the one spelling of its category, so that 'F' and 'female' are the same."""
    key = spelling_key(cell)
    return "-" if key in DASHES else SAME_MEANING.get(key, key)


def is_number(cell: str) -> bool:
    """Return whether a cell is a number, perhaps with a unit or a bound such as '>90'."""
    return _match(cell) is not None


def unit_of(cells: Sequence[str]) -> str:
    """Return the unit that a column's numbers are written with, or "" if they are bare."""
    matches = [*filter(None, map(_match, cells))]
    for unit, times in Counter(filter(None, map(_unit, matches))).most_common(1):
        if times >= UNIT_SHARE * len(matches):
            return unit
    return ""


def read_numbers(
    cells: Sequence[str], *, bounds: bool, unit: str = "", heading: str = ""
) -> tuple[list[float], dict[int, str]]:
    """Read a column of numbers. Return them, with NaN for unknown, and each bad cell's fault.

    With `bounds`, a cell such as '>90' counts as 90. A number is bare or has the column's `unit`.
    If that is not known, it may have a unit that the `heading` names.
    """
    matches = [*map(_match, cells)]
    marks = {_decimal_mark(match["digits"]) for match in matches if match} - {""}
    units = {"", unit} if unit else {"", *_units_named(heading)}
    values, faults = [math.nan] * len(cells), {}
    for row, (cell, match) in enumerate(zip(cells, matches, strict=True)):
        if not match:
            if not is_unknown(cell):
                faults[row] = f"{cell!r} is not a number"
        elif (match["bound"] or match["unit"] == "+") and not bounds:
            faults[row] = f"{cell!r} is only a bound. Give the value"
        elif _unit(match) not in units:
            usual = f"another unit than {unit!r}" if unit else "a unit, and other numbers have none"
            faults[row] = f"{cell!r} has {usual}. Use one unit throughout"
        elif _is_ambiguous(match["digits"], marks):
            faults[row] = f"{cell!r} has a mark that may be decimal or mark thousands. Rewrite it"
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
    if "+" in cells or "0" not in keys:
        keys = ["0" if key == "-" else key for key in keys]
    faults = {
        row: f"{cell!r} is neither yes nor no. Write 1 or 0"
        for row, (cell, key) in enumerate(zip(cells, keys, strict=True))
        if key not in ("0", "1") and not is_unknown(cell)
    }
    return [float(key) if key in ("0", "1") else math.nan for key in keys], faults


def _match(cell: str) -> re.Match[str] | None:
    if STAGE.fullmatch(cell) or MISTYPED.fullmatch(cell):
        return None
    text = unicodedata.normalize("NFKC", cell).casefold().replace("\u2212", "-")
    return NUMBER.fullmatch(" ".join(text.split()).removesuffix("."))


def _units_named(heading: str) -> set[str]:
    """Return the words of a heading that may be its unit, as in "size (mm)"."""
    words = re.findall(r"[^\s_()\[\],]+", spelling_key(heading))
    return {"years" if word in (*YEARS, "age") else word for word in words}


def _unit(match: re.Match[str]) -> str:
    unit = (match["unit"] or "").removesuffix("+")
    return "years" if unit in YEARS else unit


def _decimal_mark(digits: str) -> str:
    """Return the decimal mark that a number shows its writer to use, or "" if it shows none."""
    marks = re.findall("[.,]", digits)
    if not marks or THOUSANDS_OR_DECIMAL.fullmatch(digits):
        return ""
    return str(marks[-1]) if marks.count(marks[-1]) == 1 else ".,".replace(marks[-1], "")


def _is_ambiguous(digits: str, marks: set[str]) -> bool:
    """Return whether "1,234" or "1.234" is unclear, given the other cells' decimal marks."""
    is_unclear = len(marks) != 1 if "," in digits else "," in marks
    return is_unclear and THOUSANDS_OR_DECIMAL.fullmatch(digits) is not None


def _value(digits: str, marks: set[str]) -> float:
    mark = _decimal_mark(digits) or next(iter(marks), ".")
    thousands = re.escape(".,".replace(mark, "")) + "|[' ]"
    try:
        return float(
            re.sub(rf"(?<=\d)({thousands})(?=\d{{3}}(?!\d))", "", digits).replace(",", ".")
        )
    except ValueError:
        return math.nan
