"""Finds phone numbers. A number may contain one line break."""

import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

lazy import phonenumbers

from ._pii_accounts import Span

_CANDIDATE = re.compile(r"[+(]{0,2}\d(?:[ \n()./-]{0,3}\d){6,}")
_NORTH_AMERICAN = re.compile(r"(?<!\d)(?:\(\d{3}\)[ \n]?|\d{3}(?:-\n|[ .\n-]))\d{3}(?:-\n|[.-])\d{4}(?!\d)")
_PREFIXED_START = re.compile(r"(?<!\S)[0+(]")
_GROUP_END = re.compile(r"\d(?!\S)")
_DIGITS = re.compile(r"\d+")
_MAX_LENGTH = 24


def find_phones(text: str, regions: Sequence[str]) -> Iterator[Span]:
    """Yield the span of each number that has a country code, or the format of one of `regions`."""
    is_number = cache(partial(_is_formatted_number, regions=regions))

    @cache
    def find_spans(candidate: str) -> list[Span]:
        spans = list(_match_numbers(candidate, regions))
        if candidate.count("\n") == 1 and len(_DIGITS.findall(candidate)) > 2:
            unwrapped_spans = _match_numbers(candidate.replace("\n", " "), regions)
            spans += [span for span in unwrapped_spans if span == (0, len(candidate))]
        return spans + [span for span in _iter_windows(candidate) if is_number(candidate[slice(*span)])]

    for match in _CANDIDATE.finditer(text):
        last_end = 0
        for start, end in sorted(find_spans(match[0]), key=lambda span: (span[0], -span[1])):
            if end > last_end:  # A part of a number is not another number.
                last_end = end
                yield match.start() + start, match.start() + end


def list_notations(phone: str, regions: Sequence[str]) -> Iterator[str]:
    """Yield the national and international notations of `phone`, as digits."""
    for number in _parse_numbers(phone, (None, *regions)):
        significant = phonenumbers.national_significant_number(number)
        national = "".join(_list_national_groups(number))
        notations = [national] + [
            f"{prefix}{number.country_code}{digits}"
            for prefix in ("", "00")
            for digits in (significant, national)
        ]
        # A region that needs a trunk prefix, which `phone` lacks, would make it another country's number.
        if "".join(_DIGITS.findall(phone)) in notations and (
            "+" in phone or phonenumbers.is_valid_number(number)
        ):
            yield from (significant, *notations)


def is_region(region: str) -> bool:
    return region in phonenumbers.SUPPORTED_REGIONS


def _match_numbers(candidate: str, regions: Sequence[str]) -> Iterator[Span]:
    if any(phonenumbers.country_code_for_region(region) == 1 for region in regions):
        yield from (match.span() for match in _NORTH_AMERICAN.finditer(candidate))
    for region in (None, *regions) if "+" in candidate else regions:
        leniency = phonenumbers.Leniency.VALID if region else phonenumbers.Leniency.POSSIBLE
        for match in phonenumbers.PhoneNumberMatcher(candidate, region, leniency, max_tries=sys.maxsize):
            if sum(map(str.isdecimal, match.raw_string)) >= 7:
                yield match.start, match.end


def _iter_windows(candidate: str) -> Iterator[Span]:
    """Yield the spans that could be a number among other digit groups, where the matcher finds none."""
    for prefix in _PREFIXED_START.finditer(candidate):
        start = prefix.start()
        for group_end in _GROUP_END.finditer(candidate[start : start + _MAX_LENGTH + 1]):
            window = candidate[start : start + group_end.end()]
            if window.count("\n") <= 1 and 9 <= sum(map(str.isdecimal, window)) <= 15:
                yield start, start + len(window)


def _is_formatted_number(window: str, regions: Sequence[str]) -> bool:
    """Return whether `window` is a valid number, with a country code or in its region's digit groups."""
    has_country_code = "+" in window
    for number in _parse_numbers(window.replace("\n", " "), [None] if has_country_code else regions):
        if phonenumbers.is_valid_number(number) and (
            has_country_code or _list_national_groups(number) == _DIGITS.findall(window)
        ):
            return True
    return False


def _parse_numbers(text: str, regions: Sequence[str | None]) -> Iterator[phonenumbers.PhoneNumber]:
    for region in regions:
        with suppress(phonenumbers.NumberParseException):
            yield phonenumbers.parse(text, region)


def _list_national_groups(number: phonenumbers.PhoneNumber) -> list[str]:
    return _DIGITS.findall(phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.NATIONAL))
