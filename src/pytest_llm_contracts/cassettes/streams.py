"""Text transformation of a stored stream, in which a word may span any number of events."""

import base64
import json
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

lazy from rapidfuzz.distance import Prefix

from llm_contracts._plugin_api import split_stream

type TextTransform = Callable[[str], str]
# The values of these keys repeat in each event, and are not fragments of a longer text.
_METADATA_KEY_PATTERN = re.compile(
    r"(?:.*_)?(?:id|type|role|model|object|status|reason|fingerprint|tier|name)|p|obfuscation"
)
_GROUPING_FIELDS = ("index", "output_index", "content_index", "contentBlockIndex", "type")


def transform_events(events: list[Any], transform: TextTransform) -> None:
    """Apply `transform` in place to each text in `events`, with its fragments concatenated."""
    locations_by_path: dict[tuple[Any, ...], list[tuple[Any, Any]]] = defaultdict(list)
    for event in events:
        for path, container, key in _iter_strings(event, ()):
            if _METADATA_KEY_PATTERN.fullmatch(str(key)):
                container[key] = transform(container[key])
            else:
                locations_by_path[path].append((container, key))
    for locations in locations_by_path.values():
        fragments = [container[key] for container, key in locations]
        for (container, key), fragment in zip(
            locations, _split_like(fragments, transform("".join(fragments))), strict=True
        ):
            container[key] = fragment


def transform_lines(text: str, transform: TextTransform) -> str:
    """Apply `transform` to the events of SSE or JSON Lines `text`, and directly to any other text."""
    segments = split_stream(text)  # Cycles through other text, a prefix and an event.
    try:
        events = [json.loads(event) for event in segments[2::3]]
    except ValueError:
        return transform(text)
    transform_events(events, transform)
    segments[::3] = [transform(other) if other.strip() else other for other in segments[::3]]
    segments[2::3] = [
        _serialize_if_changed(old, new) for old, new in zip(segments[2::3], events, strict=True)
    ]
    return "".join(segments)


def transform_frames(content: bytes, transform: TextTransform) -> bytes:
    """Apply `transform` to the events in `content`, a Bedrock binary event stream."""
    frames = _parse_frames(content)
    events = [_unwrap_event(payload) for _, payload in frames]
    original_json = json.dumps(events)
    transform_events(events, transform)
    if json.dumps(events) == original_json:
        return content
    encoded_frames = []
    for (headers, payload), event in zip(frames, events, strict=True):
        if "bytes" in payload:
            payload["bytes"] = base64.b64encode(json.dumps(event).encode()).decode()
        body = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
        encoded_frames.append(_append_checksum(_append_checksum(prelude) + headers + body))
    return b"".join(encoded_frames)


def parse_line_events(text: str) -> list[Any]:
    return [json.loads(event) for event in split_stream(text)[2::3]]


def parse_frame_events(content: bytes) -> list[Any]:
    return [_unwrap_event(payload) for _, payload in _parse_frames(content)]


def _parse_frames(content: bytes) -> list[tuple[bytes, Any]]:
    frames, start = [], 0
    while start < len(content):
        length, headers_length = struct.unpack_from(">II", content, start)
        payload_start = start + 12 + headers_length
        frames.append(
            (
                content[start + 12 : payload_start],
                json.loads(content[payload_start : start + length - 4] or "{}"),
            )
        )
        start += max(length, 16)
    return frames


def _unwrap_event(payload: Any) -> Any:
    """Return the event in `payload`. InvokeModel wraps each event in a base64 `bytes` field."""
    return json.loads(base64.b64decode(payload["bytes"])) if "bytes" in payload else payload


def _append_checksum(data: bytes) -> bytes:
    return data + struct.pack(">I", zlib.crc32(data))


def _serialize_if_changed(original_json: str, event: Any) -> str:
    return original_json if json.loads(original_json) == event else json.dumps(event, ensure_ascii=False)


def _iter_strings(
    value: dict[str, Any] | list[Any], path: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Any, Any]]:
    """Yield the path, container and key of each string in `value`. Fragments of one text share a path."""
    if isinstance(value, dict):
        path = (*path, *(str(value.get(name)) for name in _GROUPING_FIELDS))
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        item_path = (*path, key) if isinstance(value, dict) else path
        if isinstance(item, str):
            yield item_path, value, key
        elif isinstance(item, dict | list):
            yield from _iter_strings(item, item_path)


def _split_like(fragments: list[str], text: str) -> list[str]:
    """Split `text` into `len(fragments)` strings, preserving the fragments before and after the change."""
    old_text = "".join(fragments)
    prefix_length = Prefix.similarity(old_text, text)
    suffix_length = Prefix.similarity(old_text[prefix_length:][::-1], text[prefix_length:][::-1])
    new_fragments, start, old_end = [], 0, 0
    for fragment in fragments[:-1]:
        old_end += len(fragment)
        if old_end <= prefix_length:
            end = old_end
        elif len(old_text) - old_end <= suffix_length:
            end = len(text) - (len(old_text) - old_end)
        else:
            end = min(old_end, len(text) - suffix_length)
        new_fragments.append(text[start:end])
        start = end
    return [*new_fragments, text[start:]]
