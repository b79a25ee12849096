"""Tokenizing a quote, and deciding whether two spellings are the same text.

A token is a word, a number, a symbol, or one character of a script that has no spaces. The *key* of a text is
its folded tokens, concatenated without whitespace or hyphens. Equal keys are necessary for a match, and
`is_same_text` then compares what the key omits.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

lazy import regex  # Unlike `re`, it supports scripts and combining marks.

from .._parsing.letter_case import is_case_significant

QUOTE_MARKS = "'\"‘’‚‛“”„‟«»‹›`´ʼ"
UNSPACED_SCRIPTS = "".join(
    rf"\p{{{name}}}" for name in ("Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar")
)
HYPHENATION = r"(?<=[\p{L}\p{M}])[\-‐‑\xad]\h*+[\n\r\f\u2028]\s*+(?=\p{L})"
"""The pattern of a hyphen and a line break between two letters."""
_ZERO_WIDTH_BREAK = r"(?<=[\p{L}\p{M}\d])[\u200b-\u200d\u2060\ufeff]++(?=[\p{L}\p{M}\d])"

_PUNCTUATION_FOLDING = str.maketrans(dict.fromkeys(QUOTE_MARKS, "'") | dict.fromkeys("-‐‑‒–—−\xad"))
# NFKC on all characters would also turn 10² into 102.
_PRESENTATION_FORM = re.compile("[…ĲĳŒœ\ufb00-\ufdff\ufe70-\ufefc]")
_LIGATURES_WITHOUT_DECOMPOSITION = {"Œ": "OE", "œ": "oe"}


@cache
def get_token_pattern() -> Any:
    letter = rf"[[\p{{L}}\p{{N}}\p{{M}}\xad]--[{UNSPACED_SCRIPTS}ʼ]]"
    joiner = r"(?:(?<=\d)(?:\.(?=\d)|,(?=\d{3}(?!\d)))|(?<=[nN])['’](?=[tT]\b))"  # As in 1,200.5 and can't.
    return regex.compile(rf"(?V1){letter}++(?:{joiner}{letter}++)*+|(?![\s\p{{Cf}}])\X")


@cache
def _get_optional_break_pattern() -> Any:
    return regex.compile(f"{HYPHENATION}|{_ZERO_WIDTH_BREAK}")


def _expand_ligatures(text: str) -> str:
    """Replace each ligature, Arabic presentation form and ellipsis in `text` with its plain characters."""
    return _PRESENTATION_FORM.sub(
        lambda match: (
            _LIGATURES_WITHOUT_DECOMPOSITION.get(match[0]) or unicodedata.normalize("NFKC", match[0])
        ),
        text,
    )


@lru_cache(maxsize=65536)
def fold_token(token: str) -> str:
    """Return the key of `token`, which is empty for a hyphen or a dash."""
    if token.isascii():
        return token.lower().translate(_PUNCTUATION_FOLDING)
    folded = _expand_ligatures(token).casefold().replace("i\u0307", "i")  # Turkish İ folds to two characters.
    return unicodedata.normalize("NFC", folded.replace(" ", "")).translate(_PUNCTUATION_FOLDING)


def is_same_text(first: str, second: str) -> bool:
    """Return whether two texts with equal keys have the same word breaks, hyphens and significant case.

    Where either text has a hyphen at a line break or a zero-width character, the other may have one word.
    """
    texts = [_expand_ligatures(first), _expand_ligatures(second)]
    break_offsets = {offset for text in texts for offset in _iter_optional_break_offsets(text)}
    (first_offsets, first_joined), (second_offsets, second_joined) = (
        _join_tokens(text, break_offsets) for text in texts
    )
    return first_offsets == second_offsets and not is_case_significant(first_joined, second_joined)


def _iter_optional_break_offsets(text: str) -> Iterator[int]:
    """Yield the key offset of each hyphen at a line break, and each zero-width break, in `text`."""
    offset = 0
    for segment in _get_optional_break_pattern().split(text)[:-1]:
        offset += sum(len(fold_token(token)) for token in get_token_pattern().findall(segment))
        yield offset


def _join_tokens(text: str, join_offsets: set[int]) -> tuple[list[int], str]:
    """Join the tokens of `text` at the key offsets `join_offsets`.

    Return the key offset of each remaining token, and the joined text.
    """
    offsets, segments = [], []
    offset = previous_end = 0
    for token in get_token_pattern().finditer(text):
        key = fold_token(token[0])
        if offset not in join_offsets:
            offsets.append(offset)
            segments.append(text[previous_end : token.end()])
        elif key:
            segments.append(token[0])
        offset += len(key)
        previous_end = token.end()
    return offsets, "".join(segments).replace("\xad", "")
