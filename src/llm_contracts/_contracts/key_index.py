"""Substring search at token starts, without scanning the whole text for each query.

The index is a trie whose nodes are built on demand. A node groups tokens by the next characters of the text.
Edge lengths double, so a query visits few nodes even if every line of a log has the same long prefix.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

_MIN_EDGE_LENGTH = 4
_MAX_DEPTH = 512
_MAX_CANDIDATE_COUNT = 32


@dataclass
class _Node:
    children: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    indexed_count: int = 0


class KeyIndex:
    def __init__(self) -> None:
        self._text = ""
        self._offsets = [0]
        """The offset of each token in `_text`, and then the length of `_text`."""
        self._nonempty_indexes: list[int] = []
        self._nodes: dict[tuple[str, int], _Node] = {}
        """The node for each prefix and edge length."""

    def add_keys(self, keys: Sequence[str]) -> None:
        """Append one token for each of `keys`. The last must be a separator, which no query contains."""
        self._nonempty_indexes += [index for index, key in enumerate(keys, len(self._offsets) - 1) if key]
        self._offsets[-1:] = accumulate(map(len, keys), initial=len(self._text))
        self._text += "".join(keys)

    def find_ranges(self, query: str) -> list[tuple[int, int]]:
        """Return the start and end index of each token sequence whose keys concatenate to `query`."""
        indexes, depth = self._nonempty_indexes, 0
        while len(indexes) > _MAX_CANDIDATE_COUNT and depth < min(len(query), _MAX_DEPTH):
            length = min(max(depth, _MIN_EDGE_LENGTH), 1 << ((len(query) - depth).bit_length() - 1))
            children = self._get_children(query[:depth], length, indexes)
            indexes = children.get(query[depth : depth + length], [])
            depth += length
        if len(indexes) > _MAX_CANDIDATE_COUNT and depth < len(query):
            return self._scan_text(query)
        return [
            token_range
            for index in indexes
            if self._text.startswith(query, offset := self._offsets[index])
            and (token_range := self._find_range(offset, len(query)))
        ]

    def _get_children(self, prefix: str, length: int, indexes: list[int]) -> dict[str, list[int]]:
        """Group `indexes`, the tokens at which `prefix` starts, by the next `length` characters."""
        node = self._nodes.setdefault((prefix, length), _Node())
        for index in indexes[node.indexed_count :]:
            offset = self._offsets[index] + len(prefix)
            node.children[self._text[offset : offset + length]].append(index)
        node.indexed_count = len(indexes)
        return node.children

    def _scan_text(self, query: str) -> list[tuple[int, int]]:
        """Return the non-overlapping matches of `query`. Overlapping ones would take quadratic time."""
        ranges = []
        offset = 0
        while (offset := self._text.find(query, offset)) >= 0:
            if token_range := self._find_range(offset, len(query)):
                ranges.append(token_range)
            offset += len(query) if token_range else 1
        return ranges

    def _find_range(self, offset: int, length: int) -> tuple[int, int] | None:
        """Return the token range of `length` characters at `offset`, or None if they split a token."""
        start = bisect_left(self._offsets, offset + 1) - 1
        end = bisect_left(self._offsets, offset + length, start)
        return (
            (start, end) if (self._offsets[start], self._offsets[end]) == (offset, offset + length) else None
        )
