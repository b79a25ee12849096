"""Finding a value in a source text, as a sequence of whole tokens.

`KeyIndex` finds the token ranges that have the value's key. `quote_boundaries` excludes those that split a
number or a word, and `quote_tokens` compares the remaining spellings with the value.
"""

import contextlib
from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, pairwise

lazy from rapidfuzz import fuzz

from .key_index import KeyIndex
from .quote_boundaries import NO_END, NO_START, find_boundaries, starts_with_number
from .quote_tokens import QUOTE_MARKS, fold_token, get_token_pattern, is_same_text
from .similarity import find_similar_indexes

_TEXT_SEPARATOR = "\n"
"""The key of the token between two texts. Whitespace cannot be a real token."""
_MAX_COMPARED_TOKEN_COUNT = 80
_MAX_ALIGNMENT_QUERY_LENGTH = 64
_MAX_SUGGESTION_LENGTH = 400

type _Span = tuple[int, int]


class SpanIndex:
    def __init__(self, texts: Sequence[str]) -> None:
        self._texts: list[str] = []
        self._text = ""
        self._boundary_flags = bytearray()
        self._keys: list[str] = []
        self._spans: list[_Span] = []
        self._key_index = KeyIndex()
        self._match_cache: dict[str, _Span | None] = {}
        self._spelling_cache: dict[tuple[str, int, int], dict[str, _Span]] = {}
        self._add_texts(texts)

    def extend_to(self, texts: Sequence[str]) -> SpanIndex:
        """Return an index of `texts`.

        If the indexed texts are a prefix of them, extend this index in place.
        """
        count = len(self._texts)
        if list(texts[:count]) != self._texts:
            return SpanIndex(texts)
        if len(texts) > count:
            self._add_texts(texts[count:])
        return self

    def _add_texts(self, texts: Sequence[str]) -> None:
        offset = len(self._text)
        self._texts += texts
        self._text += "".join(f"{text}\n" for text in texts)
        self._match_cache.clear()
        self._spelling_cache.clear()
        with contextlib.suppress(AttributeError):
            del self._lowercase_text  # Invalidate the cached property.
        keys = []
        for text in texts:
            spans, flags = find_boundaries(text)
            self._boundary_flags += flags
            keys += [*(fold_token(text[start:end]) for start, end in spans), _TEXT_SEPARATOR]
            self._spans += [(offset + start, offset + end) for start, end in [*spans, (len(text), len(text))]]
            offset += len(text) + 1
        self._keys += keys
        self._key_index.add_keys(keys)

    def find(self, value: str) -> str | None:
        """Return `value` as the source spells it, or None. An exact match is preferred to other spellings."""
        span = self.find_span(value)
        return self._text[span[0] : span[1]] if span else None

    def find_span(self, value: str) -> tuple[int, int] | None:
        """Return the start and end offsets of the first match of the spelling that `find` returns, or None.

        With several texts, the offsets refer to the texts joined by one newline each.
        """
        if value not in self._match_cache:
            self._match_cache[value] = self._search(value) or self._search(value.strip().strip(QUOTE_MARKS))
        return self._match_cache[value]

    def _search(self, value: str) -> _Span | None:
        keys = list(map(fold_token, get_token_pattern().findall(value)))
        if not keys:
            return None
        nonempty_indexes = [index for index, key in enumerate(keys) if key]
        first_index, last_index = (nonempty_indexes[0], nonempty_indexes[-1]) if nonempty_indexes else (0, -1)
        query = ("".join(keys), first_index, len(keys) - 1 - last_index)
        if query not in self._spelling_cache:
            self._spelling_cache[query] = self._find_spellings(*query)
        spellings = self._spelling_cache[query]
        if value in spellings:
            return spellings[value]
        is_number = starts_with_number(value.lstrip())  # -5 is not the list item "- 5".
        for spelling, span in spellings.items():
            if is_same_text(value, spelling) and (not is_number or starts_with_number(spelling)):
                return span
        return None

    def _find_spellings(self, key: str, leading_count: int, trailing_count: int) -> dict[str, _Span]:
        """Return the first span of each spelling of `key`.

        leading_count, trailing_count: the number of hyphens before and after `key`, which omits them.
        """
        if key:
            ranges = self._key_index.find_ranges(key)
        else:
            pairs = enumerate(pairwise([_TEXT_SEPARATOR, *self._keys]))
            ranges = [(index, index) for index, (previous, current) in pairs if previous and not current]
        spellings: dict[str, _Span] = {}
        for start, end in ranges:
            if start < leading_count:
                continue
            hyphen_indexes = chain(
                range(start - 1, start - leading_count - 1, -1), range(end, end + trailing_count)
            )
            if any(self._keys[index] for index in hyphen_indexes):
                continue
            if span := self._find_quotable_span(start - leading_count, end + trailing_count):
                spellings.setdefault(self._text[span[0] : span[1]], span)
        return spellings

    def _find_quotable_span(self, start_index: int, end_index: int) -> _Span | None:
        """Return the span of tokens `start_index` to `end_index`, or None if it splits a number or a word."""
        start, end = self._spans[start_index][0], self._spans[end_index - 1][1]
        if self._boundary_flags[start] & NO_START or self._boundary_flags[end] & NO_END:
            return None
        return start, end

    def _list_candidate_spans(self, start_index: int, end_index: int, lengths: range) -> list[str]:
        """Return the spans of tokens `start_index` to `end_index` that begin and end with a word."""
        texts = (
            self._text[span[0] : span[1]]
            for start in range(start_index, end_index)
            for length in lengths
            if start + length <= end_index
            and self._keys[start + length - 1][:1].isalnum()
            and _TEXT_SEPARATOR not in self._keys[start : start + length]
            and (span := self._find_quotable_span(start, start + length))
        )
        return [text for text in dict.fromkeys(texts) if text[0].isalnum() or starts_with_number(text)]

    def find_nearest(self, value: str) -> list[str]:
        if span_text := self.find(value):
            return [span_text]
        if not value.strip() or len(value) > _MAX_SUGGESTION_LENGTH:
            return []
        token_count = len(get_token_pattern().findall(value))
        start_index, end_index = 0, len(self._keys)
        if end_index > _MAX_COMPARED_TOKEN_COUNT:
            alignment = fuzz.partial_ratio_alignment(
                value[:_MAX_ALIGNMENT_QUERY_LENGTH].lower(), self._lowercase_text
            )
            aligned_index = bisect_left(self._spans, (alignment.dest_start if alignment else 0, 0))
            start_index, end_index = (
                max(0, aligned_index - 4),
                min(end_index, aligned_index + token_count + 4),
            )
        candidates = self._list_candidate_spans(
            start_index, end_index, range(max(1, token_count - 2), token_count + 3)
        )
        return [candidates[index] for index in find_similar_indexes(value, candidates, full_match=True)]

    @cached_property
    def _lowercase_text(self) -> str:
        return self._text.replace("İ", "i").lower()  # No other letter changes its length.
