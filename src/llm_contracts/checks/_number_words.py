"""Parsing of fractions, and of numbers in English words, which Babel has no data for."""

import re
import unicodedata
from collections.abc import Iterator
from decimal import Decimal
from functools import cache

from ._locale_data import load_scale_exponents
from ._scales import parse_scale

_WORDS_BELOW_TWENTY = """
    zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen
"""
_TENS_WORDS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORD_VALUES = {word: n for n, word in enumerate(_WORDS_BELOW_TWENTY.split())} | {
    word: 10 * n for n, word in enumerate(_TENS_WORDS.split(), 2)
}
FRACTION = re.compile(
    r"(?P<sign>(?<!\w)[-−])?(?<![\d/.,])(?:(?P<whole>\d{1,3})(?:[ -]|(?=[¼-¾⅐-⅞])))?"
    r"(?P<parts>[1-9]\d?[/⁄][1-9]\d?(?![\d/]|[.,]\d)|[¼-¾⅐-⅞])"
)
_HALF = re.compile(
    rf"(?i)(?<![\w.,-])(?:(\d{{1,3}}|{'|'.join(_WORD_VALUES)}) and a half\b|half a(?= (?:[mb]illion)\b))"
)


def replace_halves(text: str) -> str:
    """Return `text` with phrases such as `two and a half` written as `2½`."""
    return _HALF.sub(_to_half_symbol, text)


def _to_half_symbol(match: re.Match[str]) -> str:
    integer_part = (match[1] or "").lower()
    return f"{_WORD_VALUES.get(integer_part, integer_part)}½"


def is_unambiguous_fraction(match: re.Match[str]) -> bool:
    """Return whether `match` can only be a fraction. `3/4` may be a date or score, so also means 3 and 4."""
    return bool("/" not in match["parts"] or _parse_exponent(match)) and bool(parse_fraction(match))


def parse_fraction(fraction: re.Match[str]) -> list[Decimal]:
    """Return the values of `fraction`, exact first. A repeating decimal also has its rounded values."""
    numerator, denominator = map(Decimal, re.split("[/⁄]", unicodedata.normalize("NFKC", fraction["parts"])))
    if numerator >= denominator:
        return []
    number = (int(fraction["whole"] or 0) + numerator / denominator) * (-1 if fraction["sign"] else 1)
    values = [number.scaleb(_parse_exponent(fraction)), number]
    is_repeating = number != round(number, 6)
    if is_repeating:
        values += [round(number, precision) for precision in range(2, 18)]
    return values


def _parse_exponent(fraction: re.Match[str]) -> int:
    scale = parse_scale(fraction.string, fraction.end())
    return 0 if scale.is_ambiguous else sum(scale.exponents)


@cache
def _load_factors() -> dict[str, int]:
    words = ("hundred", "thousand", "lakh", "million", "crore", "billion", "trillion")
    return {"dozen": 12} | {word: 10 ** load_scale_exponents()[word] for word in words}


def find_spelled_numbers(text: str) -> Iterator[Decimal]:
    """Yield the numbers that `text` spells out in English words."""
    factors = _load_factors()
    any_word = rf"(?:{'|'.join([*_WORD_VALUES, *factors])})\b"
    # The `million` of `5 million` is not a number by itself.
    first_word = rf"(?:(?:{'|'.join(_WORD_VALUES)}|dozen)\b|(?<=\ba ){any_word})"
    pattern = rf"\b{first_word}(?:(?:[ -]|(?:(?<=hundred)|(?<=thousand)) and ){any_word})*"
    for phrase in set(re.findall(pattern, text)):
        total = subtotal = 0
        for word in re.split("(?: and | |-)", phrase):
            if word in factors:
                subtotal = (subtotal or 1) * factors[word]
                if factors[word] >= 1000:
                    total, subtotal = total + subtotal, 0
                continue
            if subtotal % 100 and not (
                subtotal % 100 >= 20 and subtotal % 10 == 0 and _WORD_VALUES[word] < 10
            ):
                yield Decimal(total + subtotal)  # As in "seven thirty", which is two numbers.
                total = subtotal = 0
            subtotal += _WORD_VALUES[word]
        yield Decimal(total + subtotal)
