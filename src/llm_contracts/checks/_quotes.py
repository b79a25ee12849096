"""`quoted_from` and `cited_from`."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, ValuesView
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.quote_conditions import format_document_key
from .._contracts.quotes import CitationCheck, QuoteCheck, QuoteSource, SourceText
from .._contracts.span_index import SpanIndex
from .._parsing.paths import get_named_children, is_list, unwrap_root_model
from ._base import BuiltinCheck, Source, Verdict


class _SubstringOfSource(BuiltinCheck, QuoteCheck):
    def _index_entries(
        self, entries: Iterable[tuple[Any, Any]], previous: QuoteSource | None = None
    ) -> QuoteSource:
        """Return the index of the texts in each (key, value) of `entries`, extending that of `previous`."""
        texts = [
            SourceText(key, text)
            for key, value in entries
            for text in ([value] if type(value) is str else self._iter_texts(value))
        ]
        strings = [text for _, text in texts]
        return QuoteSource(texts, previous.span_index.extend_to(strings) if previous else SpanIndex(strings))

    def mend(self, result: str, source: QuoteSource) -> str:
        return source.span_index.find(result) or result

    # `choices` is not overridden: a hallucinating model that is restricted to source spans picks a wrong one.

    def nearest(self, result: str, source: QuoteSource) -> Sequence[str]:
        return source.span_index.find_nearest(result)


class quoted_from(_SubstringOfSource):
    """Check that every string that the model generated is a substring of `source`, on word boundaries.

    Case, whitespace and quotation marks are normalized to match the source.

    source: a parameter name, "given", or a callable that takes arguments by name.
    drop: if True, a string that is not in the source is removed from its list or set to None, where the type
        allows, instead of being requested again.
    """

    def __init__(self, source: Source, drop: bool = False) -> None:
        self._set_source(source)
        self.drop = drop
        if drop:
            self._arguments_repr += ", drop=True"

    def describe(self) -> str:
        return templates.COPY_EXACTLY

    def prepare(self, source: Any) -> QuoteSource:
        return self._index_entries(_get_entries(source))

    def _prepare_incrementally(self, source: Any, previous: QuoteSource | None) -> QuoteSource:
        return self._index_entries(_get_entries(source), previous) if previous else self.prepare(source)

    def __call__(self, result: str, source: QuoteSource) -> Verdict:
        return source.span_index.find(result) == result, templates.NOT_IN_SOURCE


def _get_entries(source: object) -> Iterable[tuple[Any, Any]]:
    """Return the children of `source` with their keys or indexes, or else `source` with the key None."""
    source = unwrap_root_model(source)
    if (children := get_named_children(source)) is not None:
        return children.items()
    if (is_list(source) and isinstance(source, Sequence)) or isinstance(source, ValuesView):
        return enumerate(source)
    return [(None, source)]


class cited_from(_SubstringOfSource, CitationCheck):
    """Check that each citation quotes the document that it names.

    source: a parameter name, "given", or a callable, that provides a mapping from key to document.
    key: the name of the citation's field that contains a key of `source`.
    quote: the name of its field that contains a passage of that document, matched as by `quoted_from`.
    """

    def __init__(self, source: Source, *, key: str, quote: str) -> None:
        self._set_source(source)
        if not all(isinstance(name, str) and name for name in (key, quote)) or key == quote:
            raise TypeError(
                f"cited_from() takes the names of two different fields, not key={key!r} and quote={quote!r}."
            )
        self.key_field, self.quote_field = key, quote
        self._arguments_repr += f", key={key!r}, quote={quote!r}"

    def describe(self) -> str:
        return templates.format_citation_rule(self.key_field, self.quote_field)

    def prepare(self, source: Any) -> Mapping[str, QuoteSource]:
        if not isinstance(source, Mapping):
            raise TypeError(
                f"The source of {self!r} is a {type(source).__name__}, and must be a mapping from key to "
                "document. For a list, give it a callable such as `lambda pages: dict(enumerate(pages, 1))`."
            )
        entries = {format_document_key(key): (key, document) for key, document in source.items()}
        if len(entries) < len(source):
            raise ValueError(f'The source of {self!r} has keys that are equal as text, such as 1 and "1".')
        return _Documents(entries, self._index_entries)

    def __call__(self, result: str, source: QuoteSource) -> Verdict:
        return source.span_index.find(result) == result, templates.NOT_IN_CITED_DOCUMENT


class _Documents(Mapping[str, QuoteSource]):
    """The documents by `format_document_key`. Each is indexed when it is first cited."""

    def __init__(
        self, entries: dict[str, tuple[Any, Any]], build_index: Callable[[list[tuple[Any, Any]]], QuoteSource]
    ) -> None:
        self._entries, self._build_index = entries, build_index
        self._sources: dict[str, QuoteSource] = {}

    def __getitem__(self, key: str) -> QuoteSource:
        if key not in self._sources:
            self._sources[key] = self._build_index([self._entries[key]])
        return self._sources[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
