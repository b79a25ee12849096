"""The prepared sources of `quoted_from` and `cited_from`, and the spans of the values found in them."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from .._types import Path, Span
from .check import Check
from .span_index import SpanIndex


class SourceText(NamedTuple):
    key: Any
    """The key or index of `text` in the source, or None."""
    text: str


@dataclass(frozen=True)
class QuoteSource:
    texts: Sequence[SourceText]
    span_index: SpanIndex


class Quote(NamedTuple):
    """A value that passed its check. It omits the index, which is many times as large as `texts`."""

    path: Path
    value: str
    texts: Sequence[SourceText]


class QuoteCheck(Check):
    """A check on the strings that the model generated. Its methods receive a `QuoteSource`."""

    looks_at = "strings"
    is_from_prompt = True


class CitationCheck(QuoteCheck):
    """A `QuoteCheck` whose `prepare` returns a mapping from `format_document_key` to `QuoteSource`."""

    key_field: str
    quote_field: str


def locate_quotes(quotes: Sequence[Quote]) -> tuple[Span, ...]:
    """Return the span of each of `quotes`, without duplicates."""
    indexes: dict[int, tuple[SpanIndex, list[int]]] = {}
    spans = []
    for path, value, texts in quotes:
        if id(texts) not in indexes:
            # `find_span` returns offsets in the texts joined by newlines.
            text_offsets = [0, *accumulate(len(text) + 1 for _, text in texts)]
            indexes[id(texts)] = SpanIndex([text for _, text in texts]), text_offsets
        span_index, text_offsets = indexes[id(texts)]
        if offsets := span_index.find_span(value):
            text_index = bisect_right(text_offsets, offsets[0]) - 1
            start, end = (offset - text_offsets[text_index] for offset in offsets)
            spans.append(Span(path, texts[text_index].key, start, end))
    return tuple(dict.fromkeys(spans))
