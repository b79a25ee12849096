"""Detect spellings whose letter case changes their meaning, such as MW and mW."""

import re
import unicodedata

_WORD = re.compile(r"(\d\s?)?([^\W\d_]+)")
_MAX_SYMBOL_LENGTH = 2
_MAX_UNIT_LENGTH = 4
_PREFIXED_UNIT = re.compile(r"(?i)m(?:bar|mol|bit|bps|byte|ohm|cal|rad|eq|hz|pa|wh|ah|sv|gy|ev)")
_SHORT_WORDS = frozenset({"no", "ok"})


def is_case_significant(first: str, second: str) -> bool:
    """Return whether the letter case of two texts, which are otherwise equal, may carry meaning."""
    first_words, second_words = (_WORD.findall(_normalize_unicode(text)) for text in (first, second))
    has_only_symbols = all(len(word) <= _MAX_SYMBOL_LENGTH for _, word in first_words)
    for (number, word), (_, other) in zip(first_words, second_words, strict=False):
        if word == other or word.lower() in _SHORT_WORDS or word.casefold() != other.casefold():
            continue
        if word.lower() != other.lower() and not (word.isupper() or other.isupper()):
            return True  # Maße and Masse.
        is_unit = number or _has_mixed_case(word) or _has_mixed_case(other)
        if is_unit and len(word) <= _MAX_UNIT_LENGTH:
            return True  # 5 Mbar and 5 mbar, MHz and mHz.
        if word[0] != other[0] and _PREFIXED_UNIT.fullmatch(word):
            return True  # Mmol and mmol.
        is_capitalized = len(word) > 1 and (word.istitle() or other.istitle())
        if has_only_symbols and (is_capitalized or word[0] in "mM"):
            return True  # Gb and GB, Co and CO, Mm and mm.
    return False


def _normalize_unicode(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _has_mixed_case(word: str) -> bool:
    return not (word.islower() or word.isupper() or word.istitle())
