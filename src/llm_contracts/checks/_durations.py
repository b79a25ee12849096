"""Parsing of the durations in a text, such as `250ms` or `1h30m`."""

import re
from dataclasses import dataclass, field
from decimal import Decimal

from ._amounts import parse_amounts
from ._locale_data import is_wide_character, load_duration_units, normalize_word
from ._scales import WORD_PATTERN

_QUANTITY = re.compile(
    r"(?<![\d/.,])(?P<number>(?:(?<!\w)[-−])?\.?\d{1,15}(?:[.,]\d{1,9}| \d{3}(?!\d)){0,4})"
    rf"[\s-]?(?P<unit>{WORD_PATTERN})"
)


@dataclass
class Durations:
    seconds: set[Decimal] = field(default_factory=set)
    coefficients: set[Decimal] = field(default_factory=set)
    """The numbers that have a unit of time, and so match in no other unit."""


def parse_durations(text: str, marks: str) -> Durations:
    """Return the durations in `text`. Adjacent parts in descending units are summed."""
    durations = Durations()
    runs: list[list[Decimal]] = []
    total = previous_unit = Decimal()
    previous_end = 0
    for match in _QUANTITY.finditer(text):
        if (unit := _parse_unit(match["unit"])) is None:
            continue
        numbers = parse_amounts(match["number"], marks)[0].coefficients
        durations.coefficients.update(numbers)
        if not (unit and numbers):
            continue
        gap = text[previous_end : match.start()] if unit < previous_unit else None
        if gap in ("", " "):
            total += (numbers[0] * unit).copy_sign(total)
            runs[-1] = [total]
        else:
            # `2 hours and 30 minutes` may be one duration or two.
            total = numbers[0] * unit + (total if gap in (", ", " and ", ", and ") else 0)
            runs.append([total, *(number * unit for number in numbers)])
        previous_unit, previous_end = unit, match.end()
    durations.seconds.update(*runs)
    return durations


def _parse_unit(letters: str) -> Decimal | None:
    """Return the seconds in the unit `letters`. In a script without spaces, the unit is a prefix."""
    word, units = normalize_word(letters), load_duration_units()
    lengths = range(len(word), 0, -1) if is_wide_character(word[0]) else [len(word)]
    return next((units[word[:length]] for length in lengths if word[:length] in units), None)
