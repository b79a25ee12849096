"""Parsing of the numbers that a text writes in digits, with their signs and scales."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from itertools import pairwise

from ._locale_data import is_wide_character, load_group_separators
from ._scales import Scale, find_unknown_scale, has_currency_before, parse_scale

_MAX_COMPOUND_PART_COUNT = 12
_MAX_COMPOUND_PART_LENGTH = 20
_MAX_RANGE_RATIO = 100
_MAX_DESCENDING_RANGE_RATIO = 10
_GROUPED_DIGITS = {mark: re.compile(rf"[1-9]\d{{0,2}}(?:[{mark}]\d\d)*(?:[{mark}]\d{{3}})+") for mark in ",."}
_CLOSING_PARENTHESIS = re.compile(r"\s?\)")
_TRAILING_MINUS = re.compile(r"[-−](?=[\s|;\"]|[.,](?!\d)|\Z)(?!,? (?:to|and|or|bis|und|oder)\b)")
_JAPANESE_CHARACTER = re.compile(r"[\u3040-\u30ff\u4e00-\u9fff]")
_RANGE_SEPARATOR = re.compile(
    r"\s?(?:[-–—~〜～至到]|(?P<word>to|and|or|bis|und|à|et|a|y|e|до))\s?(?:[A-Z]{0,3}[^\w\s]?)\s?"
)


@dataclass(frozen=True)
class Amount:
    literal: str
    start: int
    coefficients: tuple[Decimal, ...]
    """Each interpretation without the scale. `(1,200)` is 1200 or -1200."""
    fields: tuple[Decimal, ...]
    """The separate numbers that the digits may be instead, as in `05.03.2024` or a CSV row."""
    scale: Scale
    has_currency: bool
    unknown_scale: str

    @property
    def exponent(self) -> int:
        return sum(self.scale.exponents)

    @property
    def values(self) -> list[Decimal]:
        return [shift_decimal(coefficient, self.exponent) for coefficient in self.coefficients]

    @property
    def is_year(self) -> bool:
        return not self.has_currency and re.fullmatch(r"(?:19|20)\d\d", self.literal) is not None


def shift_decimal(number: Decimal, exponent: int) -> Decimal:
    """Return `number` times 10 to the power of `exponent`. Unlike `scaleb`, this never rounds."""
    sign, digits, old_exponent = number.as_tuple()
    return Decimal((sign, digits, int(old_exponent) + exponent))


@cache
def _compile_number_pattern(is_japanese: bool) -> re.Pattern[str]:
    currency = r"(?:[A-Z]{0,2}[$£¥€₹] ?)?"
    triangles = "△▲" if is_japanese else "△"  # In other languages, ▲ marks an increase.
    sign = rf"(?<![\w%)/.+-])(?:[-−–－]|(?<![\d%)]\s)−[^\S\n\t])|\bminus |[{triangles}][^\S\n\t]?"
    return re.compile(
        rf"(?P<sign>(?:{sign}){currency})?(?P<open>\( ?{currency})?"
        rf"(?P<digits>\d{{1,3}}(?:[{load_group_separators()}]\d{{3}}(?!\d))+(?:[.,]\d+)?"
        r"|(?:(?<![\w.])\.)?\d+(?:[.,]\d+)*)(?P<power>[eE][-+]?\d{1,3}\b)?"
    )


def parse_amounts(text: str, marks: str) -> list[Amount]:
    """Return the amounts in `text`, in order. `marks` holds the decimal marks to try."""
    text = text.replace("\u066b", ".")  # The Arabic decimal separator.
    parts: list[Amount] = []
    for match in _compile_number_pattern(bool(_JAPANESE_CHARACTER.search(text))).finditer(text):
        # The currency of `$2-3m` applies to both bounds.
        is_upper_bound = bool(parts) and _RANGE_SEPARATOR.fullmatch(text, parts[-1].scale.end, match.start())
        inherits_currency = is_upper_bound and parts[-1].has_currency and not parts[-1].scale.exponents
        has_currency = bool(inherits_currency) or has_currency_before(text, match.start("digits"))
        parts.append(_parse_amount(match, marks, has_currency))
    amounts = list(_merge_compounds(parts, text))
    return [_share_scale(first, second, text) for first, second in pairwise(amounts)] + amounts[-1:]


def _parse_amount(match: re.Match[str], marks: str, has_currency: bool) -> Amount:
    text, digits = match.string, match["digits"]
    if not digits.isascii():
        digits = "".join(str(unicodedata.digit(character, character)) for character in digits)
    closing = _CLOSING_PARENTHESIS.match(text, match.end()) if match["open"] else None
    trailing_minus = None if digits.isdigit() else _TRAILING_MINUS.match(text, match.end())
    scale = parse_scale(text, (closing or trailing_minus or match).end(), has_currency)
    if closing and (scale.is_ambiguous or not scale.exponents):
        scale = Scale((), match.end())
    literals = filter(None, (_normalize_digits(digits, mark) for mark in marks))
    sign = "-" if match["sign"] or trailing_minus else ""
    coefficients = [Decimal(sign + literal + (match["power"] or "")) for literal in literals]
    if closing or (match["open"] and _CLOSING_PARENTHESIS.match(text, scale.end)):
        coefficients += [number.copy_negate() for number in coefficients]  # Accounting notation.
    tokens: list[str] = []
    if not coefficients or " " in digits or ("," in digits and _is_csv_field(match)):
        for cell in re.split("[ ,]", digits):
            tokens += cell.split(".") if cell.count(".") > 1 else [cell]
    fields = tuple(Decimal(token) for token in tokens if re.fullmatch(r"\d*\.?\d+", token))
    if fields and not scale.is_ambiguous and sum(scale.exponents) > 0:
        fields = (*fields[:-1], shift_decimal(fields[-1], sum(scale.exponents)))
    unknown_scale = "" if scale.exponents else find_unknown_scale(text, scale.end, has_currency)
    literal = re.sub(r"\( ?| ?\)", "", text[match.start() : scale.end])
    literal += f" {unknown_scale}".rstrip()
    return Amount(literal, match.start(), tuple(coefficients), fields, scale, has_currency, unknown_scale)


def _merge_compounds(parts: list[Amount], text: str) -> Iterator[Amount]:
    """Yield `parts`, with each run such as `1億2000万` or `2 crore 50 lakh` as one amount."""
    run: list[Amount] = []
    for part in parts:
        if run and not (len(run) < _MAX_COMPOUND_PART_COUNT and _is_compound(run[-1], part, text)):
            yield _sum_parts(run, text)
            run = []
        run.append(part)
    if run:
        yield _sum_parts(run, text)


def _is_compound(first: Amount, second: Amount, text: str) -> bool:
    if first.exponent <= 0 or not (
        first.coefficients and second.coefficients and second.literal[0].isdigit()
    ):
        return False
    if max(len(first.literal), len(second.literal)) > _MAX_COMPOUND_PART_LENGTH:
        return False
    if first.scale.end == second.start:
        return is_wide_character(first.literal[-1])
    is_word = first.literal[-3:].isalpha() or is_wide_character(first.literal[-1])
    is_descending = 0 < second.exponent < first.exponent and not second.scale.is_ambiguous
    return is_word and is_descending and text[first.scale.end : second.start] == " "


def _sum_parts(parts: list[Amount], text: str) -> Amount:
    if len(parts) == 1:
        return parts[0]
    terms: list[tuple[int, Decimal]] = []
    for part in parts:
        value = abs(part.coefficients[0])
        for exponent in part.scale.exponents:
            while terms and terms[-1][0] < exponent:  # In `2千5百万`, 万 multiplies both parts.
                value += terms.pop()[1]
            value = shift_decimal(value, exponent)
        terms.append((max(part.scale.exponents, default=0), value))
    total = sum((value for _, value in terms), Decimal()).copy_sign(parts[0].coefficients[0])
    exponent, end = terms[0][0], parts[-1].scale.end
    return replace(
        parts[0],
        literal=text[parts[0].start : end],
        coefficients=(shift_decimal(total, -exponent),),
        scale=Scale((exponent,), end),
    )


def _share_scale(first: Amount, second: Amount, text: str) -> Amount:
    """Return `first` with the scale of `second` if they are the bounds of a range, as in `$110-140k`."""
    if first.scale.exponents or not (second.scale.exponents and first.coefficients and second.coefficients):
        return first
    separator = _RANGE_SEPARATOR.fullmatch(text, first.scale.end, second.start)
    if not separator or first.is_year or (second.has_currency and not first.has_currency):
        return first
    lower, upper = abs(float(first.coefficients[0])), abs(float(second.coefficients[0]))
    if not upper / _MAX_RANGE_RATIO <= lower <= upper * _MAX_DESCENDING_RANGE_RATIO:
        return first
    # "It rose by 5 to 10 million" is not a range, so a word also allows the number without the scale.
    fields = first.coefficients[:1] if separator["word"] else first.fields
    return replace(first, scale=second.scale._replace(end=first.scale.end), fields=fields)


def _is_csv_field(match: re.Match[str]) -> bool:
    """Return whether `match` directly follows a comma that separates two fields, as in CSV."""
    return re.fullmatch(r"\S,", match.string[max(0, match.start() - 2) : match.start()]) is not None


def _normalize_digits(digits: str, mark: str) -> str | None:
    """Return `digits` as a plain decimal string, or None if it is not a single number.

    `mark` is tried as the decimal mark first, then the other mark.
    """
    digits = re.sub(r"[^\d.,]", "", digits)
    for decimal in (mark, "," if mark == "." else "."):
        group = "," if decimal == "." else "."
        integer_part, _, fraction = digits.partition(decimal)
        is_integer = (
            not integer_part or integer_part.isdigit() or _GROUPED_DIGITS[group].fullmatch(integer_part)
        )
        if is_integer and (fraction or "0").isdigit():
            return f"{integer_part.replace(group, '')}.{fraction}"
    return None
