"""`numbers_from`, and the index of the numbers in its source."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from .. import _prompt_templates as templates
from .._values import walk_values
from ._amounts import Amount, parse_amounts
from ._base import BuiltinCheck, Source, Verdict
from ._dates import DateIndex, build_date_index, find_dates
from ._durations import Durations, parse_durations
from ._number_words import (
    FRACTION,
    find_spelled_numbers,
    is_unambiguous_fraction,
    parse_fraction,
    replace_halves,
)
from ._scales import find_header_exponents
from ._table_headers import TableHeaders

_MAX_LISTED_NUMBERS = 8
_SECONDS_PER_UNIT = (1, 60, 3600, 86_400, 604_800)
_DECIMAL_COMMA = re.compile(r"(?<![\w,])\d+(?:\.\d{3})*,\d\d?(?![\d,])|\d\.\d{3} ?(?:€|EUR)")
_DECIMAL_POINT = re.compile(r"(?<![\d.])\d+(?:,\d{3})*\.\d\d?(?!\.?\d)|[$£]\d")
_LIST_MARKER = re.compile(r"^[ \t>#*_]{0,16}\(?(\d{1,3})[.)][*_]{0,2}[ \t]+(?=\S)", re.MULTILINE)


@dataclass
class _NumberIndex:
    texts: list[str] = field(default_factory=list)
    values: set[Decimal] = field(default_factory=set)
    """The magnitudes: 5000000 for `5 million`, and 0.15 for `15%`."""
    ratio_coefficients: set[Decimal] = field(default_factory=set)
    """The 15 of `15%` or `15 bps`, which matches any number except a ratio of another magnitude."""
    coefficients: set[Decimal] = field(default_factory=set)
    """The numbers without their scales, which only a numeric field may use, since it may be in that unit."""
    cell_coefficients: set[Decimal] = field(default_factory=set)
    """The table cells under a header's scale, which a string may not omit from an amount of money."""
    unscaled_values: set[Decimal] = field(default_factory=set)
    """The values that may be in percent. A table may give 15 for 15%, but 0.15% is not 15%."""
    unit_exponents: defaultdict[Decimal, set[int]] = field(default_factory=lambda: defaultdict(set))
    """For a number such as `5 m`, the exponents that its units would have as scales."""
    unknown_scales: set[tuple[Decimal, str]] = field(default_factory=set)
    literals: dict[str, None] = field(default_factory=dict)
    headers: TableHeaders = field(default_factory=TableHeaders)
    date_index: DateIndex | None = None
    durations: Durations | None = None
    has_decimal_comma: bool = False
    has_decimal_point: bool = False

    @property
    def decimal_marks(self) -> str:
        """The decimal marks that the source uses, which decide whether 1,200 means 1200 or 1.2."""
        if not self.has_decimal_comma:
            return "."
        return ".," if self.has_decimal_point else ","

    def add_text(self, text: str) -> None:
        self.date_index = self.durations = None
        text = replace_halves(text)
        for match in FRACTION.finditer(text):
            self.values.update(parse_fraction(match)[:1])
            self.unscaled_values.update(parse_fraction(match)[1:])
            self.literals[match[0]] = None
        text = FRACTION.sub(lambda match: ";" if is_unambiguous_fraction(match) else match[0], text)
        self.add_numbers(list(find_spelled_numbers(text.lower())))
        amounts = parse_amounts(text, self.decimal_marks)
        self.values.update(self.headers.scale_amounts(text, amounts))
        for amount in amounts:
            self.literals[amount.literal] = None
            if amount.start in self.headers.cell_starts:
                self.cell_coefficients.update(amount.coefficients)
            else:
                self._add_amount(amount)

    def add_numbers(self, numbers: Sequence[Decimal]) -> None:
        self.values.update(numbers)
        self.unscaled_values.update(numbers)

    def _add_amount(self, amount: Amount) -> None:
        if amount.unknown_scale:
            self.coefficients.update(amount.coefficients)
            self.unknown_scales.update(
                (number, amount.unknown_scale) for number in amount.values or amount.fields
            )
            return
        if amount.exponent < 0:
            self.values.update(amount.values)
            self.ratio_coefficients.update(amount.coefficients)
            self.unscaled_values.update(amount.fields)
            return
        self.add_numbers(amount.fields)
        if amount.scale.is_ambiguous:
            for coefficient in amount.coefficients:
                self.unit_exponents[coefficient].add(amount.exponent)
        else:
            self.values.update(amount.values)
        if amount.scale.is_ambiguous or amount.exponent == 0:
            self.add_numbers(amount.coefficients)
        else:
            self.coefficients.update(amount.coefficients)

    def has_number(self, number: Decimal) -> bool:
        number_sets = (self.values, self.unscaled_values, self.ratio_coefficients, self.cell_coefficients)
        return any(number in numbers for numbers in number_sets)

    def has_amount(self, amount: Amount, has_header: bool) -> bool:
        """Return whether `amount` is in the source. `has_header` is whether its text has a table header."""
        if amount.unknown_scale:
            return any(
                (number, amount.unknown_scale) in self.unknown_scales
                for number in amount.values or amount.fields
            )
        if not self.values.isdisjoint(amount.values):
            return True
        if amount.fields and all(map(self.has_number, amount.fields)):
            return True
        if not self.cell_coefficients.isdisjoint(amount.coefficients):  # A column may have another unit.
            if amount.exponent < 0 or amount.scale.is_ambiguous:
                return True
            if amount.exponent == 0 and amount.has_currency and not has_header:
                return False
        if amount.exponent < 0:
            return not self.unscaled_values.isdisjoint(amount.coefficients)
        if any(map(self.has_number, amount.values)):
            return True
        return amount.scale.is_ambiguous and any(
            number in self.values and amount.exponent in self.unit_exponents.get(number, [amount.exponent])
            for number in amount.coefficients
        )

    def has_duration(self, value: timedelta) -> bool:
        if self.durations is None:
            self.durations = parse_durations("\n".join(self.texts), self.decimal_marks)
        seconds = Decimal(str(value.total_seconds()))
        numbers = {seconds / unit for unit in _SECONDS_PER_UNIT} - self.durations.coefficients
        return seconds in self.durations.seconds or any(map(self.has_number, numbers))

    def get_date_index(self) -> DateIndex:
        if self.date_index is None:
            self.date_index = build_date_index("\n".join(self.texts))
        return self.date_index

    def has_date_or_time(self, value: date | time) -> bool:
        index = self.get_date_index()
        if isinstance(value, datetime):
            if value.time() == time():  # Midnight stands for a date without a time.
                return value.date() in index.dates
            return value.replace(microsecond=0, tzinfo=None) in index.datetimes
        if isinstance(value, date):
            return value in index.dates
        return value.replace(microsecond=0, tzinfo=None) in index.times

    def find_missing_dates(self, text: str) -> list[str]:
        """Return the dates of `text` that are not in the source, if the source has a date with a year."""
        spans = find_dates(text)
        dates = self.get_date_index().dates if spans else set()
        return [text[span.start : span.end] for span in spans if dates and dates.isdisjoint(span.dates)]


class numbers_from(BuiltinCheck):
    """Check that every number in the value, including inside strings, occurs in `source` in any format.

    `source` is a parameter name, "given", or a callable that takes arguments by name.
    """

    looks_at = "everything"
    is_from_prompt = True

    def __init__(self, source: Source) -> None:
        self._set_source(source)

    def describe(self) -> str:
        return templates.ONLY_SOURCE_NUMBERS

    def prepare(self, source: Any) -> _NumberIndex:
        return self._prepare_incrementally(source, None)

    def _prepare_incrementally(self, source: Any, previous: _NumberIndex | None) -> _NumberIndex:
        texts = list(self._iter_texts(source))
        numbers = previous if previous and texts[: len(previous.texts)] == previous.texts else _NumberIndex()
        text, old_marks = "\n".join(texts[len(numbers.texts) :]), numbers.decimal_marks
        numbers.has_decimal_comma |= _DECIMAL_COMMA.search(text) is not None
        numbers.has_decimal_point |= _DECIMAL_POINT.search(text) is not None
        marks = numbers.decimal_marks
        if numbers.texts and marks != old_marks:
            return self._prepare_incrementally(source, None)
        numbers.texts = texts
        numbers.add_text(text)
        numbers.add_numbers(
            [Decimal(str(value)) for value in walk_values(source) if type(value) in (int, float, Decimal)]
        )
        return numbers

    def __call__(self, result: Any, source: _NumberIndex) -> Verdict:
        if isinstance(result, int | float | Decimal) and not isinstance(result, bool):
            number = Decimal(str(result))
            return source.has_number(number) or number in source.coefficients, templates.NOT_IN_SOURCE
        if isinstance(result, date | time):
            return source.has_date_or_time(result), templates.NOT_IN_SOURCE
        if isinstance(result, timedelta):
            return source.has_duration(result), templates.NOT_IN_SOURCE
        missing = []

        def strip_fraction(match: re.Match[str]) -> str:
            is_in_source = any(map(source.has_number, parse_fraction(match)[:1]))
            if not is_in_source and is_unambiguous_fraction(match):
                missing.append(match[0])
            return ";" if is_in_source or is_unambiguous_fraction(match) else match[0]

        text = FRACTION.sub(strip_fraction, _strip_list_markers(result)) if isinstance(result, str) else ""
        amounts = parse_amounts(text, "." + source.decimal_marks.strip("."))
        has_header = bool(source.cell_coefficients) and any(find_header_exponents(text))
        missing += [amount.literal for amount in amounts if not source.has_amount(amount, has_header)]
        missing = missing or source.find_missing_dates(text)
        return not missing, templates.format_missing_numbers(missing[:_MAX_LISTED_NUMBERS])

    def nearest(self, result: Any, source: _NumberIndex) -> Sequence[str]:
        # A close number is as wrong as any other, so suggest all source numbers or none.
        can_suggest = len(source.literals) <= _MAX_LISTED_NUMBERS and not isinstance(result, str)
        return list(source.literals) if can_suggest else ()


def _strip_list_markers(text: str) -> str:
    """Return `text` without the markers at the start of a line that count up from 1."""
    last_number = 0

    def strip_marker(match: re.Match[str]) -> str:
        nonlocal last_number
        if not 1 <= int(match[1]) <= last_number + 1:
            return match[0]
        last_number = max(last_number, int(match[1]))
        return "; "

    return _LIST_MARKER.sub(strip_marker, text)
