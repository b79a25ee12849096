"""Finding the texts that are nearest to a query, by BM25."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise

lazy import regex
lazy import tantivy

_FIELD = "terms"
_WRITER_HEAP_BYTES = 1_000_000_000  # An upper limit. One segment keeps the order of ties deterministic.
_MAX_TERM_LENGTH = 40
_MAX_QUERY_TERM_COUNT = 2000
# In these scripts, spaces do not separate words from each other, or from their particles.
_UNSPACED = r"\p{Han}\p{scx=Hiragana}\p{scx=Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_TERM_PATTERN = rf"(?V1)([[{_UNSPACED}]&&\w]+)|([\w--[_{_UNSPACED}]]+|\p{{So}})"


def split_terms(text: str) -> list[str]:
    """Return the words and symbols of `text`. An unspaced script gives its characters and their pairs."""
    terms: list[str] = []
    for unspaced_run, word in regex.findall(_TERM_PATTERN, unicodedata.normalize("NFKC", text).casefold()):
        if word:
            terms.append(word[:_MAX_TERM_LENGTH])
        else:
            terms += [*unspaced_run, *map("".join, pairwise(unspaced_run))]
    return terms


class TextIndex:
    """A BM25 index. Queries are built from terms, so no text is parsed as query syntax."""

    def __init__(self, texts: Iterable[str]) -> None:
        builder = tantivy.SchemaBuilder()
        builder.add_text_field(_FIELD, tokenizer_name="whitespace", index_option="freq")
        builder.add_integer_field("index", stored=True)
        self._schema = builder.build()
        index = tantivy.Index(self._schema)
        writer = index.writer(_WRITER_HEAP_BYTES, 1)
        for text_index, text in enumerate(texts):
            writer.add_document(tantivy.Document(**{_FIELD: " ".join(split_terms(text))}, index=text_index))
        writer.commit()
        writer.wait_merging_threads()
        index.reload()
        self._searcher = index.searcher()

    def find_nearest(self, text: str, count: int) -> list[int]:
        """Return the indexes of up to `count` texts that share a term with `text`, nearest first."""
        terms = list(dict.fromkeys(split_terms(text)))[:_MAX_QUERY_TERM_COUNT]
        query = tantivy.Query.boolean_query(
            [
                (tantivy.Occur.Should, tantivy.Query.term_query(self._schema, _FIELD, term, "freq"))
                for term in terms
            ]
        )
        hits = self._searcher.search(query, count, count=False).hits
        return [self._searcher.doc(address)["index"][0] for _, address in hits]
