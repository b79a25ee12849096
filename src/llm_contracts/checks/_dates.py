"""Parsing of the dates and times of day in a text."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time
from typing import NamedTuple

from ._locale_data import load_month_numbers, normalize_word
from ._scales import WORD_PATTERN

_YEAR_FIRST = re.compile(r"(?<!\d)(\d{4}) ?[-/.年년] ?(\d\d?) ?[-/.月월] ?(\d\d?)(?!\d)")
_YEAR_LAST = re.compile(r"(?<!\d)(?<!\d[-/.])(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?!\d)")
_DAY = r"(?<!\d)(?P<{}>\d\d?)(?:st|nd|rd|th|er|º|\.)?"
_DAYS = rf"{_DAY.format('day')}(?: ?(?:[-–]|to|and) ?{_DAY.format('last_day')})?"
_MONTH = rf"(?P<month>{WORD_PATTERN})\.?"
_YEAR = r"(?:,?\s{1,3}(?:del? |of )?|[-/,])(?P<year>\d{4}|(?<=[-/])\d\d)(?!\d)"
_DAY_FIRST = re.compile(rf"{_DAYS}(?:\s{{1,3}}(?:day of |of |de )?|[-/])?{_MONTH}{_YEAR}")
_MONTH_FIRST = re.compile(rf"\b{_MONTH}\s{{1,3}}(?:the )?{_DAYS}(?![-/]){_YEAR}")
_TIME = re.compile(
    r"(?<![\d:])(?P<hour>\d\d?)(?:[:.h時时](?P<minute>\d\d)(?::(?P<second>\d\d))?)?(?!\d)"
    r"(?P<suffix> ?(?:(?P<period>[ap])\.?m\b|o'clock|uhr\b|h\b|[時时点]))?",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"[\n;。]|(?<!\.m)[.!?] (?=[A-Z])")


class DateSpan(NamedTuple):
    start: int
    end: int
    dates: set[date]
    """Each interpretation of `03/04/2024`, or both bounds of `March 4-6, 2024`."""


@dataclass
class DateIndex:
    dates: set[date]
    times: set[time]
    datetimes: set[datetime]


def build_date_index(text: str) -> DateIndex:
    """Return the dates and times in `text`.

    A time belongs to the date before it, or to the date after it in a sentence that starts with a time.
    """
    spans = find_dates(text)
    index = DateIndex({day for span in spans for day in span.dates}, set(), set())
    date_starts = [span.start for span in spans]
    boundaries = [0, *(match.end() for match in _SENTENCE_END.finditer(text)), len(text) + 1]
    is_time_first: dict[int, bool] = {}
    for start, value in _find_times(text):
        previous = bisect_right(date_starts, start) - 1
        if previous >= 0 and start < spans[previous].end:  # The `05.03` of `05.03.2024`.
            continue
        index.times.add(value)
        sentence = bisect_right(boundaries, start) - 1
        is_time_first.setdefault(sentence, previous < 0 or date_starts[previous] < boundaries[sentence])
        has_next = previous + 1 < len(spans) and date_starts[previous + 1] < boundaries[sentence + 1]
        if spans:
            span = spans[previous + 1 if previous < 0 or (has_next and is_time_first[sentence]) else previous]
            index.datetimes.update(datetime.combine(day, value) for day in span.dates)
    return index


def find_dates(text: str) -> list[DateSpan]:
    """Return each date that `text` gives with its year, in order."""
    spans = [_build_span(match, match[1], [(match[2], match[3])]) for match in _YEAR_FIRST.finditer(text)]
    for match in _YEAR_LAST.finditer(text):
        spans.append(_build_span(match, match[4], [(match[1], match[3]), (match[3], match[1])]))
    for match in (*_DAY_FIRST.finditer(text), *_MONTH_FIRST.finditer(text)):
        if month := load_month_numbers().get(normalize_word(match["month"])):
            month_days = [(str(month), day) for day in match.group("day", "last_day") if day]
            spans.append(_build_span(match, match["year"], month_days))
    return sorted((span for span in spans if span.dates), key=lambda span: span.start)


def _build_span(match: re.Match[str], year: str, month_days: list[tuple[str, str]]) -> DateSpan:
    dates = set()
    for month, day in month_days:
        for century in (1900, 2000) if len(year) == 2 else (0,):
            with suppress(ValueError):
                dates.add(date(century + int(year), int(month), int(day)))
    return DateSpan(match.start(), match.end(), dates)


def _find_times(text: str) -> Iterator[tuple[int, time]]:
    for match in _TIME.finditer(text):
        if match["minute"] or match["suffix"]:
            hour = int(match["hour"])
            if match["period"]:
                hour = hour % 12 + (12 if match["period"] in "pP" else 0)
            with suppress(ValueError):
                yield match.start(), time(hour, int(match["minute"] or 0), int(match["second"] or 0))
