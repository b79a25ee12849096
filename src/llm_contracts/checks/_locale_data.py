"""Scale words, currencies, separators and month names from Babel's CLDR data, loaded on first use."""

import re
import unicodedata
from collections import defaultdict
from decimal import Decimal
from functools import cache

lazy from babel import Locale
lazy from babel.units import format_unit

# A locale takes several milliseconds to load, so these are the most widely written of CLDR's 300 languages.
_LOCALE_NAMES = """
    en en_IN ar bg bn cs da de de_CH el es fa fi fr he hi hr hu id it ja ko mr ms nb nl pl pt pt_PT ro ru sk
    sv ta te th tr uk ur vi zh zh_Hant
"""
# CLDR has no financial abbreviations, and no units below 1,000.
_EXTRA_EXPONENTS = {"hundred": 2, "百": 2, "백": 2, "千": 3, "lac": 5, "mm": 6, "mn": 6, "mln": 6, "mill": 6}
_EXTRA_EXPONENTS |= {"bn": 9, "bln": 9, "bil": 9, "tn": 12, "trn": 12, "tril": 12, "quadrillion": 15}
_MAX_CLDR_EXPONENT = 12
# A month or a year has no fixed length.
_UNIT_SECONDS = {"microsecond": "1e-6", "millisecond": "1e-3", "second": "1", "minute": "60", "hour": "3600"}
_UNIT_SECONDS |= {"day": "86400", "week": "604800", "month": "0", "year": "0"}
_EXTRA_UNITS = {"us": "microsecond", "msec": "millisecond", "s": "second", "secs": "second", "m": "minute"}
_EXTRA_UNITS |= {"mins": "minute", "h": "hour", "hrs": "hour", "d": "day", "w": "week", "tagen": "day"}


def normalize_word(word: str) -> str:
    return unicodedata.normalize("NFKC", word).lower()


@cache
def _load_locales() -> list[Locale]:
    return [Locale.parse(name) for name in _LOCALE_NAMES.split()]


@cache
def load_scale_exponents() -> dict[str, int]:
    """Return the power of ten of each lowercase scale word.

    English takes precedence, and then a word over an abbreviation. A word on which other languages disagree
    is omitted, and so is their single letter, unless it is an East Asian character.
    """
    english: dict[str, int] = {}
    candidates: defaultdict[tuple[bool, str], set[int]] = defaultdict(set)
    for locale in _load_locales():
        for length, plural_forms in locale.compact_decimal_formats.items():
            for patterns in plural_forms.values():
                for magnitude, pattern in patterns.items():
                    match = re.fullmatch(r"(0+)\s?([^\s'0]+)(?:'\.')?", pattern.pattern)
                    if not match:  # A phrase such as "mil millones" is parsed word by word.
                        continue
                    word, exponent = normalize_word(match[2]), len(magnitude) - len(match[1])
                    if locale.language == "en":
                        english[word] = exponent
                        if length == "long":
                            english[word + "s"] = exponent
                    elif exponent <= _MAX_CLDR_EXPONENT and (len(word) > 1 or is_wide_character(word)):
                        candidates[length == "long", word].add(exponent)
    unambiguous = {
        word: min(exponents) for (_, word), exponents in sorted(candidates.items()) if len(exponents) == 1
    }
    return unambiguous | english | _EXTRA_EXPONENTS


def is_wide_character(character: str) -> bool:
    return unicodedata.east_asian_width(character) == "W"


@cache
def load_currency_codes() -> frozenset[str]:
    """Return the ISO 4217 codes, and two common abbreviations that CLDR lacks."""
    return frozenset([*_load_locales()[0].currencies, "RMB", "Rs"])


@cache
def load_group_separators() -> str:
    """Return the digit group separators that are never a decimal mark."""
    separators = {locale.number_symbols["latn"]["group"] for locale in _load_locales()}
    return "".join(sorted((separators | set(" \u2009'’\u066c")) - set(".,")))


@cache
def load_duration_units() -> dict[str, Decimal]:
    """Return the seconds in each lowercase unit of time, or 0 if they vary. English takes precedence."""
    units: dict[str, str] = {}
    for locale in reversed(_load_locales()):
        for unit in _UNIT_SECONDS:
            for count in (1, 2, 5):  # These select the plural forms.
                for length in ("short", "long"):
                    text = format_unit(count, f"duration-{unit}", length, locale=locale)
                    match = re.fullmatch(r"\d\s?([^\s.]+)\.?", text)
                    if match and not (match[1].isascii() and len(match[1]) == 1):
                        units[normalize_word(match[1])] = unit
    return {word: Decimal(_UNIT_SECONDS[unit]) for word, unit in (units | _EXTRA_UNITS).items()}


@cache
def load_month_numbers() -> dict[str, int]:
    """Return the number of each lowercase month name. English takes precedence."""
    return {
        normalize_word(name).rstrip("."): number
        for locale in reversed(_load_locales())
        for widths in locale.months.values()
        for width in ("abbreviated", "wide")
        for number, name in widths[width].items()
    }
