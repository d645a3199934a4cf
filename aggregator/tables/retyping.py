"""What a spreadsheet does to a short text that it takes for a value.

It keeps the value, and writes it in its own way: 2.10 as 2.1, 1-5 as 5-Jan, true as WAHR. So a
text may have become a cell if its `values_of` and the cell's `values_shown` have one in common.
A text in square brackets is left alone by every spreadsheet.
"""

import calendar
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress

from aggregator.tables.names import fold

TRUE_WORDS = frozenset(
    {"true", "wahr", "vrai", "verdadero", "vero", "verdadeiro", "waar", "prawda"}
)
_FALSE_WORDS = frozenset({"false", "falsch", "faux", "falso", "onwaar", "fałsz"})
ANY_NUMBER = object()
"""The value of a text such as -5-0, which is worked out as a formula."""

_LONGEST, _MOST_DIGITS, _EARLIEST_YEAR = 40, 15, 25
_MONTHS = {
    name.lower()[:length]: number
    for number, name in enumerate(calendar.month_name[1:], 1)
    for length in range(3, len(name) + 1)
}
_PART = re.compile(r"\d+|[^\W\d_]+")
# Excel writes a longer one with an exponent.
_WHOLE = re.compile(r"0|-?[1-9]\d{0,10}")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?")
_FRACTION = re.compile(r"(?:(\d+) )?(\d+)/(0*[1-9]\d*)")
_TIME = re.compile(r"(\d+)(?::(\d+))?(?::(\d+))? ?([ap]m)?")
_FORMULA = re.compile(r"[=+\-@]")
_UNTOUCHED = re.compile(
    r"""
    \+[\d.,]+ | [\d.,]+[-+] | \([\d.,]+\)     # A spreadsheet drops or moves these signs,
    | -?(0\d+[.,]?\d* | \d+[.,](\d*0)?)       # drops these zeros,
    | -?(\.\d+ | [\d.]+e\d+)                  # adds a zero or a sign to these,
    | \d{15,}[1-9]                            # and keeps only 15 digits.
    """,
    re.VERBOSE,
)


def bracketed(text: str) -> str:
    return f"[{text}]"


def may_be_retyped(text: str) -> bool:
    """Say whether a spreadsheet may save something else when a person types this."""
    folded = fold(text)
    if _WHOLE.fullmatch(folded) or _truth(folded):
        return False
    return bool(values_of(text) or _FORMULA.match(folded) or folded.startswith("'"))


def is_untouched_number(text: str) -> bool:
    """Say whether this is a number in a form that no spreadsheet gives it."""
    return bool(_UNTOUCHED.fullmatch(fold(text)))


def values_of(text: str) -> set[Hashable]:
    """Return the values that a spreadsheet, in any language, may take the text for."""
    if len(text) > _LONGEST or _WHOLE.fullmatch(text := fold(text)):
        return set()
    values, (units, bare) = _truth(text), _without_units(text)
    for number in _numbers(bare):
        # The unit may be lost, and a long number may be shown with few of its digits.
        values |= {(units, number), ("", _rounded(number / 100 if "%" in units else number))}
        if "e" in bare or not 1e-4 <= abs(number) < 1e11:
            values |= {("e", _rounded(number, n + 1)) for n in range(_MOST_DIGITS)}
    if fraction := _FRACTION.fullmatch(text):
        whole, above, below = (int(part or 0) for part in fraction.groups())
        values.add(("", _rounded(whole + above / below)))
    if not values and _FORMULA.match(text) and any(map(str.isdigit, text)):
        values.add(ANY_NUMBER)
    elif time := _time(text):
        values.add(time)
    elif len(parts := _parts(text)) > 1:
        values.add(_date(parts))
    return values


def values_shown(cell: str) -> set[Hashable]:
    """Return the values that a spreadsheet may have written as this cell."""
    if len(cell) > _LONGEST:
        return set()
    values, (units, bare) = _truth(text := fold(cell)), _without_units(text)
    for number in _numbers(bare):
        values |= {("e" if "e" in bare else units, number), ANY_NUMBER}
    if time := _time(text):
        return {time}
    return values or set(_dates_shown(text))


def _dates_shown(text: str) -> Iterator[Hashable]:
    """A date is shown with its month's name or its year. A missing year or day was made up."""
    parts = _parts(text)
    has_year = len(parts) == 3 and bool(re.search(r"\d\d", text))
    if has_year or (parts and _MONTHS.keys() & _PART.findall(text)):
        yield _date(parts)
    for n, part in enumerate(parts if has_year else ()):
        if part % 100 >= _EARLIEST_YEAR or (part == 1 and max(parts) > 1000):
            yield _date(parts[:n] + parts[n + 1 :])


def _truth(text: str) -> set[Hashable]:
    return {text in TRUE_WORDS} if text in TRUE_WORDS or text in _FALSE_WORDS else set()


def _without_units(text: str) -> tuple[str, str]:
    """Return a text's signs of currency and percent, and the rest. -5 may be typed as (5) or 5-."""
    units = "".join(x for x in text if x == "%" or unicodedata.category(x) == "Sc")
    bare = "".join(x for x in text if x not in f"{units} ")
    bare = re.sub(r"^\((.*)\)$", r"-\1", bare)
    return units, re.sub(r"^(.*)([-+])$", r"\2\1", bare)


def _numbers(text: str) -> Iterator[float]:
    """A point or a comma may be the decimal mark. Either may also stand between thousands."""
    if _NUMBER.fullmatch(text):
        for mark, other in ".,", ",.":
            with suppress(ValueError):
                ungrouped = re.sub(rf"(?<=\d)[{other}](?=\d{{3}}(?!\d))", "", text)
                if other not in ungrouped:
                    yield _rounded(float(ungrouped.replace(mark, ".")))


def _rounded(number: float, n_digits: int = _MOST_DIGITS) -> float:
    """Excel cuts off the digits that others round, so the last two of the 15 are dropped."""
    digits, mark, exponent = f"{number:+.{n_digits - 1}e}".partition("e")
    return float(digits[:_MOST_DIGITS] + mark + exponent)


def _parts(text: str) -> list[int]:
    """Return the numbers of a date, with a month's name as its number. Other words are no date."""
    parts = _PART.findall(text)
    if len(parts) > 3 or not all(x.isdecimal() or x in _MONTHS for x in parts):
        return []
    if not any(map(str.isdecimal, parts)) or text.startswith("["):
        return []
    return [_MONTHS.get(x) or int(x) for x in parts]


def _date(parts: Iterable[int]) -> Hashable:
    """Languages order a date's parts differently, and may leave out the century."""
    return "date", *sorted(x % 100 if 1900 <= x < 2100 else x for x in parts)


def _time(text: str) -> Hashable | None:
    if text.isdecimal() or not (found := _TIME.fullmatch(text)):
        return None
    hours, minutes, seconds = (int(x or 0) for x in found.groups()[:3])
    if found[4]:
        hours = hours % 12 + (12 if found[4] == "pm" else 0)
    return "time", (hours * 60 + minutes) * 60 + seconds
