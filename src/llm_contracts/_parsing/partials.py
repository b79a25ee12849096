"""A streamed answer: its visible text, its partial structure and its completed items."""

import re
import typing
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from .._types import Outcome, ToolCall
from .backslashes import raise_if_ambiguous_backslash
from .context import ParseContext
from .errors import ParseError
from .incremental import JSON_START, IncrementalParser, parse_partial
from .output_type import OutputType, ResponseSchema, get_output_type
from .syntax import parse_strict_json
from .wrappers import unwrap_value

_LIST_PREFIX = re.compile(r'\s*(?:```\w*\s*)?(?:\{\s*"\w+"\s*:\s*)?')
_PUNCTUATION = re.compile(r'["\\\[\]{},]')


class Update[T]:
    """One step of a stream.

    attempt: the attempt number, from 1. The text restarts when it changes.
    delta: the new text.
    items: the list items that `delta` completes, each validated against the item type.
    tool_calls, refused_tool_calls: the tool call that has just run, or been rejected. The text then restarts.
    outcome: None until the last update.
    """

    def __init__(
        self,
        attempt: int,
        delta: str,
        text: StreamedText,
        output: OutputType,
        items: Sequence[Any] = (),
        outcome: Outcome[T] | None = None,
        tool_call: ToolCall | None = None,
    ) -> None:
        self.attempt, self.delta, self.items, self.outcome = attempt, delta, items, outcome
        self.tool_calls = (tool_call,) if tool_call and not tool_call.violations else ()
        self.refused_tool_calls = (tool_call,) if tool_call and tool_call.violations else ()
        self._text, self._chunk_count, self._output = text, len(text.chunks), output

    @cached_property
    def text(self) -> str:
        """The text of this attempt so far."""
        return self._text.get_text(self._chunk_count)

    @cached_property
    def partial(self) -> Any:
        """The partial structure as unvalidated dicts and lists, or None if none has started."""
        if self._output.response_schema is None:
            return self.text
        return _unwrap_structure(self._text.get_structure(self._chunk_count), self._output.response_schema)

    def __repr__(self) -> str:
        return f"Update(attempt={self.attempt}, delta={self.delta!r}, outcome={self.outcome!r})"


class StreamedText:
    """The chunks of one attempt's text, which its updates share."""

    def __init__(self, *chunks: str) -> None:
        self.chunks = list(chunks)
        self._parser, self._parsed_count = IncrementalParser(), 0
        self._text, self._joined_count = "", 0

    def get_text(self, chunk_count: int) -> str:
        if chunk_count < self._joined_count:
            self._text, self._joined_count = "", 0
        self._text += "".join(self.chunks[self._joined_count : chunk_count])
        self._joined_count = chunk_count
        return self._text

    def get_structure(self, chunk_count: int) -> Any:
        if chunk_count < self._parsed_count:
            self._parser, self._parsed_count = IncrementalParser(), 0
        self._parser.feed("".join(self.chunks[self._parsed_count : chunk_count]))
        self._parsed_count = chunk_count
        return self._parser.get_value()


def parse_partial_structure(text: str, output: OutputType) -> Any:
    if output.response_schema is None:
        return text
    if (start := JSON_START.search(text)) is None:
        return None
    try:
        return _unwrap_structure(parse_partial(text[start.start() :]), output.response_schema)
    except ValueError:
        return None


def _unwrap_structure(data: Any, response_schema: ResponseSchema) -> Any:
    if data == {} and response_schema.object_rooted is not response_schema:
        return None
    return unwrap_value(data, response_schema.root_node, ParseContext())


class AttributeDict(dict[str, Any]):
    """A dict with attribute access, so that an early check can use a partial object like a complete one."""

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in self else super().__getattribute__(name)


def add_attribute_access(data: Any) -> Any:
    if type(data) is dict:
        return AttributeDict({key: add_attribute_access(value) for key, value in data.items()})
    if type(data) is list:
        return [add_attribute_access(item) for item in data]
    return data


def get_item_output_type(output: OutputType) -> OutputType | None:
    """Return the item type if `output` is a list type, else None."""
    annotation = output.type
    if typing.get_origin(annotation) is typing.Annotated:
        annotation = typing.get_args(annotation)[0]
    if typing.get_origin(annotation) in (list, Sequence) and (type_arguments := typing.get_args(annotation)):
        return get_output_type(type_arguments[0])
    return None


class ItemSplitter:
    """Splits a streamed JSON list into validated items.

    It stops at the first ambiguous or invalid item. The remaining items arrive with the complete answer.
    """

    def __init__(self, item_type: OutputType, context: ParseContext) -> None:
        self._item_type, self._context = item_type, context
        self._buffer: list[str] = []
        self._depth = self._position = 0
        self._escaped_position = -1
        self._is_in_string = self._is_stopped = False

    def feed(self, delta: str) -> list[Any]:
        if self._is_stopped:
            return []
        items: list[Any] = []
        start = 0
        try:
            for match in _PUNCTUATION.finditer(delta):
                if (end := self._find_boundary(match)) is not None:
                    text = "".join([*self._buffer, delta[start:end]])
                    self._buffer, start = [], match.end()
                    if match[0] == "[":
                        self._is_stopped = not _LIST_PREFIX.fullmatch(text)
                    elif text.strip():
                        items.append(self._parse_item(text))
                    if self._is_stopped or self._depth == 0:
                        raise ValueError
        except ParseError, ValueError:
            self._is_stopped = True
        self._buffer.append(delta[start:])
        self._position += len(delta)
        return items

    def _find_boundary(self, match: re.Match[str]) -> int | None:
        """Return the index where the buffered text ends, if `match` opens the list or ends an item."""
        character, position = match[0], self._position + match.start()
        if position == self._escaped_position:
            return None
        if character == "\\":
            self._escaped_position = position + 1
        elif character == '"':
            self._is_in_string = not self._is_in_string
        elif self._is_in_string or (self._depth == 0 and character != "["):
            return None
        elif character in "[{":
            self._depth += 1
            return match.start() if self._depth == 1 else None
        elif character in "]}":
            self._depth -= 1
            if self._depth == 0:
                return match.start()
            if self._depth == 1:
                return match.end()
        elif self._depth == 1:
            return match.start()
        return None

    def _parse_item(self, text: str) -> Any:
        raise_if_ambiguous_backslash(text)
        data = parse_strict_json(text)
        if self._item_type.response_schema:
            return self._item_type.build_parser(self._context).parse_data(data, []).value
        return self._item_type.validate_value(data, self._context).value
