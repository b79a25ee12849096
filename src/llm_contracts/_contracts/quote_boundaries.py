"""Where a quote may start and end, if not at every token boundary.

A number or a hyphenated word may consist of several tokens, which a quote never separates. A word with an
attached clitic is one token, of which a quote may omit the clitic. The same holds for a footnote marker.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import Any

lazy import regex

from .quote_tokens import HYPHENATION, UNSPACED_SCRIPTS, get_token_pattern

NO_START = 1
NO_END = 2

# A hyphen or point after one of these is punctuation, as in COVID-19, 5%-7%, 3月-5月 and Fig.5.
_NOT_AFTER_OPERAND = (
    rf"(?<![[\p{{L}}\p{{M}}\p{{N}})\]%°.\-–]--[{UNSPACED_SCRIPTS}]]|\d[\p{{Sc}}{UNSPACED_SCRIPTS}]|\d)"
)
_CJK_SIGN = r"[△▲▽▼]\h?|(?<!\d)[负負]|マイナス"
_SIGN = (
    rf"(?:{_NOT_AFTER_OPERAND}[\-‐‑‒–－+＋±]|(?<!\d\h?)−\h?|(?<!\d)−|{_CJK_SIGN})"
    r"(?:\p{Lu}{0,3}\p{Sc}\h?)?"
)
_INTEGER = "|".join(
    [
        r"\d{1,3}(?:,\d\d){0,8}(?:[,.'’٬\xa0\u2009\u202f]\d{3}){1,16}",
        r"(?<![\p{Lu}\p{Ll}]|\d[:/])[1-9]\d{0,2}(?:\x20\d{3}){1,16}",  # Not B12 500 or 10:30 200.
        r"\d++",
    ]
)
_MAGNITUDE = "|".join(
    [
        r"(?<![\d/])(?:\d{1,3}\h)?(?:\d{1,2}[/⁄]\d{1,2}(?![/.,]?\d)|[¼-¾⅐-⅞])",
        # The lookarounds exclude a comma-separated list such as 1,2,3, and the day of a date.
        rf"(?<!\d[.,]?|-\d\d-)(?:{_INTEGER})(?:[.,٫．]\d++)?(?![.,]?\d)",
        r"\d++(?:\.\d++)*+",
        rf"{_NOT_AFTER_OPERAND}\.\d++",
    ]
)
_NUMBER = rf"(?:{_SIGN})?(?:{_MAGNITUDE})(?:[eE][\-−+]\d++(?![\p{{Ll}}\-]))?"
_NUMBER_START = re.compile(r"[.\-‐‑‒–－−+＋±△▲▽▼负負マ¼-¾⅐-⅞]|(?<!\d)\d++(?=\W[\d¼-¾⅐-⅞]|[eE]\W)|[^\D0-9]")
"""Where a number of several tokens may start. Trying `_NUMBER` at every offset is slower."""
_HAN_NUMBER = "[负負]?[〇零一二两兩三四五六七八九十百千万萬亿億兆]++"
_MULTIPLIER = "[十百千万萬亿億兆십백천만억조]"
_MULTIPLIER_LINK = (
    rf"\d(?:\h(?=\p{{Han}}))?{_MULTIPLIER}"
    rf"|{_MULTIPLIER}(?<=\d\h?{_MULTIPLIER}{{1,3}})(?:{_MULTIPLIER}|\d|\h\d(?=[\d,]{{0,4}}\h?{_MULTIPLIER}))"
)
"""Two adjacent parts of a number such as 1億2000万 or 1억 2000만. Matches overlap."""
_SPACED_CHARACTER = rf"[[\p{{L}}\p{{M}}\d]--[{UNSPACED_SCRIPTS}]]"
_ZERO_WIDTH_IN_WORD = rf"[\u200b\u2060\ufeff](?<={_SPACED_CHARACTER}.)\p{{Cf}}*+{_SPACED_CHARACTER}"
# The superscripts of 10², km² and 5 feet² are exponents.
_FOOTNOTE_MARKER = r"(?<=(?:\p{L}\p{M}*){3})(?!(?<=\d\h?\p{L}+)[²³])[⁰¹²³⁴-⁹]++$"

# Arabic and Hebrew attach conjunctions, prepositions and the article to the next word, and Arabic attaches
# pronouns to the previous one. A stem has at least three letters, or is a number or a word in Latin script.
_ARABIC_PROCLITICS = r"([وف]\p{M}*+)?(?:(ل\p{M}*+)(ل\p{M}*+)|([بكل][\p{M}ـ]*+)?(ال[\p{M}ـ]*+)?)"
_HEBREW_PROCLITICS = r"(ו\p{M}*+)?(כ?ש\p{M}*+)?([בכלמ]\p{M}*+)?(ה\p{M}*+)?"
_STEM = r"(?:\p{L}\p{M}*+){3}|[\d\p{Latin}]"
_ARABIC_ENCLITIC = r"(?:هما|ها|هم|هن|كم|نا|ه)\p{M}*+$"
_MIN_STEM_LENGTH = 3


@cache
def _compile_pattern(pattern: str) -> Any:
    return regex.compile(pattern, regex.V1)


def starts_with_number(text: str) -> bool:
    return _compile_pattern(_NUMBER).match(text) is not None


def find_boundaries(text: str) -> tuple[list[tuple[int, int]], bytearray]:
    """Return the spans of the tokens of `text`, with clitics split off, and flags for each offset.

    The flags are `NO_START` and `NO_END`. There is one more offset than `text` has characters.
    """
    flags = bytearray(len(text) + 1)
    for match in _compile_pattern(r"[\-‐‑‒–−+.,](?=\d)").finditer(text):
        flags[match.start()] = NO_START  # 3-5 does not contain -5.
    for start, end in _iter_indivisible_spans(text):
        if flags[start] == NO_START:
            flags[start] = 0  # The number's own sign or decimal point.
        flags[start + 1 : end] = bytes([NO_START | NO_END]) * (end - start - 1)
    spans = [token.span() for token in get_token_pattern().finditer(text)]
    if not _compile_pattern(r"[\p{Arabic}\p{Hebrew}⁰¹²³⁴-⁹]").search(text):
        return spans, flags
    split_spans: list[tuple[int, int]] = []
    for start, end in spans:
        clitic_flags = _find_clitic_boundaries(text[start:end])
        marker = _compile_pattern(_FOOTNOTE_MARKER).search(text, max(0, start - 2), end)
        if marker and marker.start() > start:
            clitic_flags[marker.start() - start] = NO_START
        for offset, flag in clitic_flags.items():
            flags[start + offset] |= flag
        split_spans += pairwise([start, *(start + offset for offset in sorted(clitic_flags)), end])
    return split_spans, flags


def _iter_indivisible_spans(text: str) -> Iterator[tuple[int, int]]:
    end = 0
    for candidate in _NUMBER_START.finditer(text):
        if candidate.start() >= end and (match := _compile_pattern(_NUMBER).match(text, candidate.start())):
            end = match.end()
            yield match.span()
    for match in _compile_pattern(_HAN_NUMBER).finditer(text):
        yield match.span()
    for match in _compile_pattern(_MULTIPLIER_LINK).finditer(text, overlapped=True):
        yield match.span()
    for match in _compile_pattern(_ZERO_WIDTH_IN_WORD).finditer(text):
        yield match.start() - 1, match.end()
    for match in _compile_pattern(HYPHENATION).finditer(text):
        if not text[match.end()].isupper():  # Paris-\nBerlin is two words.
            yield match.start() - 1, match.end() + 1


def _find_clitic_boundaries(word: str) -> dict[int, int]:
    """Return the flag for each offset in `word` that follows a proclitic or precedes an enclitic."""
    boundaries = {}
    for proclitics in (_ARABIC_PROCLITICS, _HEBREW_PROCLITICS):
        for _, end in _compile_pattern(proclitics).match(word).regs:
            if end > 0 and _compile_pattern(_STEM).match(word, end):
                boundaries[end] = NO_END
    if enclitic := _compile_pattern(_ARABIC_ENCLITIC).search(word, _MIN_STEM_LENGTH):
        boundaries.setdefault(enclitic.start(), NO_START)
    return boundaries
