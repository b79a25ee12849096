"""Server-sent event (SSE) parsing, for live streams and for the plugin's recordings.

`EventParser` decodes a live stream incrementally. `split_stream` and `has_error_event` inspect a recorded
one. All three use `_parse_line`.

`httpx2.EventSource` is not used because it rejects a wrong content type, and drops both a final event without
a trailing blank line and a bare JSON error in the middle of a stream.
"""

import re
from collections.abc import Iterator
from typing import Any

from .._errors import ProviderError
from .replies import parse_body, raise_if_error

_ERROR_OBJECT_PATTERN = re.compile(rb'\{"error": ?[{"]')


class EventParser:
    def __init__(self) -> None:
        self.is_done = False
        """Whether the server has sent OpenAI's `[DONE]`."""
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = self._is_after_carriage_return = False

    def parse_events(self, data: bytes | None) -> Iterator[dict[str, Any]]:
        """Yield the events that `data` completes. Pass None at the end of the stream."""
        for line in self._flush_lines() if data is None else self._split_lines(data):
            if line:
                self._handle_line(line)
                continue
            event, self._data = b"\n".join(self._data).strip(), []
            if self._is_error:
                if _ERROR_OBJECT_PATTERN.match(event):
                    raise_if_error(parse_body(event))
                raise ProviderError(f"The provider reported an error in the stream: {event[:500]!r}")
            self.is_done = self.is_done or event == b"[DONE]"
            if event and not self.is_done:
                yield parse_body(event)

    def _handle_line(self, line: bytes) -> None:
        name, value = _parse_line(line.removeprefix(b"\xef\xbb\xbf"))
        if name == b"data":
            self._data.append(value)
        elif name == b"event":
            self._is_error = value.strip() == b"error"
        elif name is None and value.startswith(b'{"error"'):
            raise_if_error(parse_body(line))

    def _split_lines(self, data: bytes) -> list[bytes]:
        if self._is_after_carriage_return:
            data = data.removeprefix(b"\n")
        self._is_after_carriage_return = data.endswith(b"\r")
        self._partial_line.append(data)
        if b"\n" not in data and b"\r" not in data:
            return []
        lines = b"".join(self._partial_line).splitlines()
        self._partial_line = [] if data.endswith((b"\n", b"\r")) else [lines.pop()]
        return lines

    def _flush_lines(self) -> list[bytes]:
        """Return the buffered final line. A partial event is dropped, so the reply stays incomplete."""
        remainder = b"".join(self._partial_line)
        return [remainder, b""] if not remainder or remainder.endswith((b"[DONE]", b"}")) else []


def split_stream(text: str) -> list[str]:
    """Split SSE or JSON Lines `text` around each line that holds one JSON object.

    The segments cycle through other text, a line's prefix (`data: `, or empty) and its JSON, and end with
    other text. Joined, they equal `text`, so that a caller can rewrite events and preserve everything else.
    """
    data = text.encode(errors="surrogatepass")
    segments: list[bytes] = []
    line_start = previous_end = 0
    for raw_line in data.split(b"\n"):
        line = raw_line.removesuffix(b"\r")
        name, value = _parse_line(line)
        payload = value.removeprefix(b" ")
        if name in (b"data", None) and payload.startswith(b"{") and payload.endswith(b"}"):
            segments += [data[previous_end:line_start], line.removesuffix(payload), payload]
            previous_end = line_start + len(line)
        line_start += len(raw_line) + 1
    segments.append(data[previous_end:])
    return [segment.decode(errors="surrogatepass") for segment in segments]


def has_error_event(text: str) -> bool:
    """Return whether SSE or JSON Lines `text` has an `error` event or an `{"error": ...}` object."""
    if "error" not in text:
        return False
    for line in text.encode(errors="surrogatepass").split(b"\n"):
        name, value = _parse_line(line)
        value = value.removeprefix(b" ")
        if name == b"event" and value.startswith(b"error"):
            return True
        if name in (b"data", None) and _ERROR_OBJECT_PATTERN.match(value):
            return True
    return False


def _parse_line(line: bytes) -> tuple[bytes | None, bytes]:
    """Return the field name and value of `line`. The name is None for a bare JSON object."""
    if line.startswith(b"{"):
        return None, line
    name, _, value = line.partition(b":")
    return name, value
