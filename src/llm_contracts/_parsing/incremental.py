"""Parse streamed JSON incrementally, so that each member is parsed once however often it is accessed."""

import re
from dataclasses import dataclass, field
from typing import Any

import jiter

from .errors import MAX_NESTING_DEPTH

JSON_START = re.compile(r'\{\s*(?:["}]|$)|\[')
_PUNCTUATION = re.compile(r'["\\\[\]{},]')


@dataclass
class _OpenContainer:
    opener: str
    members: Any
    """The completely parsed members."""
    key: str | None = None
    """The key of the open child container."""


@dataclass
class IncrementalParser:
    """A streaming JSON parser. Results share complete members, and only open containers are copied."""

    _stack: list[_OpenContainer] = field(default_factory=list)
    _buffer: str = ""
    """The text since the last bracket or comma."""
    _scanned_length: int = 0
    _is_in_string: bool = False
    _has_ended: bool = False
    _result: Any = None

    def feed(self, text: str) -> None:
        if self._has_ended:
            return
        self._buffer += text
        if not self._stack:
            start = JSON_START.search(self._buffer)
            if start is None or start[0].strip() == "{":
                return
            self._buffer = self._buffer[start.start() :]
        try:
            self._scan_buffer()
        except ValueError:
            self._has_ended, self._result = True, None

    def get_value(self) -> Any:
        """Return the partial value, or None if none has started or the text is not JSON."""
        if self._has_ended:
            return self._result
        if not self._stack:
            return {} if JSON_START.search(self._buffer) else None
        innermost = self._stack[-1]
        try:
            partial_members = parse_partial(innermost.opener + self._buffer)
        except ValueError:
            return None
        value = (
            innermost.members + partial_members
            if innermost.opener == "["
            else innermost.members | partial_members
        )
        for container in reversed(self._stack[:-1]):
            is_list = container.opener == "["
            value = [*container.members, value] if is_list else container.members | {container.key: value}
        return value

    def _scan_buffer(self) -> None:
        text, start, position = self._buffer, 0, self._scanned_length
        while not self._has_ended and (match := _PUNCTUATION.search(text, position)):
            position = match.end()
            if match[0] == "\\":
                position += 1
            elif match[0] == '"':
                self._is_in_string = not self._is_in_string
            elif not self._is_in_string:
                self._handle_delimiter(match[0], text[start : match.start()])
                start = position
        self._buffer, self._scanned_length = text[start:], max(position, len(text)) - start

    def _handle_delimiter(self, delimiter: str, text: str) -> None:
        if delimiter in "[{":
            if self._stack and self._stack[-1].opener == "{":
                [self._stack[-1].key] = jiter.from_json(f"{{{text}0}}".encode())
            if len(self._stack) > MAX_NESTING_DEPTH:
                raise ValueError
            self._stack.append(_OpenContainer(delimiter, [] if delimiter == "[" else {}))
            return
        container = self._stack[-1]
        if container.opener == "[":
            container.members += jiter.from_json(f"[{text}]".encode())
        else:
            container.members |= jiter.from_json(f"{{{text}}}".encode())
        if delimiter == ",":
            return
        self._stack.pop()
        if not self._stack:
            self._has_ended, self._result = True, container.members
        elif self._stack[-1].opener == "[":
            self._stack[-1].members.append(container.members)
        else:
            self._stack[-1].members[self._stack[-1].key] = container.members


def parse_partial(text: str) -> Any:
    return jiter.from_json(text.encode(), partial_mode="trailing-strings")
