"""Parsing of a scale, such as `million`, after a number or in a table header."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ._locale_data import is_wide_character, load_currency_codes, load_scale_exponents, normalize_word

_PERCENT_EXPONENT = -2
_BASIS_POINT_EXPONENT = -4
_MAX_SCALE_WORD_COUNT = 3
_PERCENT = re.compile(r"\s?(?:[%％٪]|per ?cent\b|percentage[ -]points?\b)", re.IGNORECASE)
_BASIS_POINTS = re.compile(r"[\s-]?(?:bps?|basis[ -]points?)\b", re.IGNORECASE)
# Combining marks are not in `\w`, so this also lists the Indic and Thai blocks without their digits.
_LETTER = r"(?:[^\W\d_]|[\u0300-\u036f\u0900-\u0963\u0970-\u0e4e](?<!\d))"
WORD_PATTERN = rf"{_LETTER}{{1,24}}"
_NEXT_WORD = re.compile(rf"(?P<gap>-|[^\S\n\t]{{0,3}}(?:\n[^\S\n]{{0,8}})?)(?P<word>{WORD_PATTERN})")
_CURRENCY_SYMBOL = r"[$¢-¥₠-⃀฿]"
_CURRENCY_NAME = r"(?i:dollars?|euros?|pounds|yen|yuan|rupees|francs|reais|pesos)"
_CURRENCY = rf"(?:{_CURRENCY_SYMBOL}|(?<![A-Za-z])(?P<code>[A-Z]{{3}}|Rs)(?![A-Za-z]{{3}})\.?)"
_CURRENCY_BEFORE = re.compile(rf"{_CURRENCY}[\s(−–'’-]{{0,3}}\Z")
_CURRENCY_AFTER = re.compile(rf"\.?\s?(?:{_CURRENCY}|{_CURRENCY_NAME})(?!\s?\(?\d)")
_HEADER_TOKEN = re.compile(rf"(?<!\d)(?<!\d[.,'’ ])(?P<zeros>000(?:[,'’]000)?)(?![.,]?\d)|{WORD_PATTERN}")
_HEADER_PREFIX = re.compile(r"(?:\b(?i:in|en|em|в)\s{1,3}|[(（\[：]\s?)\Z")
_AFTER_NUMBER = re.compile(rf"\d\)?[\s-]{{0,3}}{_CURRENCY_SYMBOL}?\Z")
_SCALE_ENDING = re.compile(r"(?<!pav)il[lij]{1,2}(?:on|ard)\w{0,3}\Z")
_CELL_START = re.compile(r"(?:\A|[|\t\n\"])\s{0,2}\Z")
_CELL_END = re.compile(r"[^\S\n\t]{0,2}(?:[|\t\n\"]|\Z)")
_COUNTED_NOUN = re.compile(rf" of (?!(?:\S{{1,12}} ){{0,2}}(?:{_CURRENCY_NAME}|shares|(?-i:[A-Z]{{3}})\b))")


class Scale(NamedTuple):
    exponents: tuple[int, ...]
    """The power of ten of each word: (2, 3) for `hundred thousand`."""
    end: int
    is_ambiguous: bool = False
    """Whether the word may be a unit instead, as in `5 m`."""


def has_currency_before(text: str, index: int) -> bool:
    return _is_currency(_CURRENCY_BEFORE.search(text, max(0, index - 8), index))


def _is_currency(match: re.Match[str] | None) -> bool:
    return match is not None and (not match["code"] or match["code"] in load_currency_codes())


def parse_scale(text: str, index: int, has_currency: bool = False) -> Scale:
    """Return the scale that starts at `index` of `text`. Its `exponents` are empty if there is none."""
    if percent := _PERCENT.match(text, index):
        return Scale((_PERCENT_EXPONENT,), percent.end())
    if basis_points := _BASIS_POINTS.match(text, index):
        return Scale((_BASIS_POINT_EXPONENT,), basis_points.end())
    exponents: list[int] = []
    while len(exponents) < _MAX_SCALE_WORD_COUNT and (match := _NEXT_WORD.match(text, index)):
        word = _trim_word(match["word"])
        exponent = load_scale_exponents().get(normalize_word(word))
        end = match.start("word") + len(word)
        if exponent is None or (exponents and exponent <= exponents[-1]):
            break
        if "\n" in match["gap"] and not (word.islower() and len(word) > 2):  # The label of the next row.
            break
        if _is_abbreviation(word):
            if exponents or match["gap"] == "-" or text[end : end + 1].isdigit():
                break
            is_certain = (
                has_currency
                or _is_currency(_CURRENCY_AFTER.match(text, end))
                or word.lower() in ("bn", "mn")
                or (not match["gap"] and word in ("k", "K", "M", "B", "T"))
            )
            return Scale((exponent,), end, not is_certain)
        exponents.append(exponent)
        index = end
    return Scale(tuple(exponents), index)


def find_unknown_scale(text: str, index: int, has_currency: bool) -> str:
    """Return the word at `index` if it has the form of a scale, as in `5 zillion` or `$5Q`, or else ""."""
    match = _NEXT_WORD.match(text, index)
    if not match or match["word"].upper() in load_currency_codes():
        return ""
    word = match["word"].lower()
    is_suffix = has_currency and not match["gap"] and word.isascii() and len(word) <= 4
    return word if is_suffix or _SCALE_ENDING.search(word) else ""


def _is_abbreviation(word: str) -> bool:
    return len(word) <= 2 and word.isascii()


def _trim_word(letters: str) -> str:
    """Return the first word of `letters`. In a script without spaces, that is the scale at its start."""
    if is_wide_character(letters[0]):
        return letters[0]
    if "\u0e01" <= letters[0] <= "\u0e4e":  # Thai.
        prefixes = (letters[:length] for length in range(3, len(letters)))
        return next((prefix for prefix in prefixes if prefix in load_scale_exponents()), letters)
    return letters


def find_header_exponents(text: str) -> Iterator[tuple[int, int]]:
    """Yield the index and power of ten of each scale without a number: `in millions`, `£m` or `$'000`."""
    exponents = load_scale_exponents()
    for match in _HEADER_TOKEN.finditer(text):
        start, word = match.start(), match[0]
        if code_length := 3 * (word[:3] in load_currency_codes() and len(word) > 3):  # As in `EURm`.
            start, word = start + code_length, word[code_length:]
        if not (match["zeros"] or normalize_word(_trim_word(word)) in exponents):
            continue
        window = (text, max(0, start - 8), start)
        if _AFTER_NUMBER.search(*window):
            continue
        has_currency = has_currency_before(text, start)
        has_prefix = _HEADER_PREFIX.search(*window) is not None
        if match["zeros"]:
            if has_currency or has_prefix or text[start - 1 : start] in ("'", "’", "‘"):
                yield start, word.count("0")
            continue
        scale = parse_scale(text, start, has_currency)
        if scale.is_ambiguous or not scale.exponents or _COUNTED_NOUN.match(text, scale.end):
            continue
        precedes_currency = _is_currency(_CURRENCY_AFTER.match(text, scale.end))
        if _is_abbreviation(word) and not (has_currency or precedes_currency):
            continue
        is_cell = _CELL_START.search(*window) and (precedes_currency or _CELL_END.match(text, scale.end))
        if has_currency or has_prefix or is_cell:
            yield start, sum(scale.exponents)
