"""Serialization and inspection of the HTTP responses in a cassette."""

import base64
import copy
import json
from collections.abc import Mapping

from llm_contracts._plugin_api import has_error_event

from . import streams
from .files import Json
from .redaction import Redactor, map_strings

_STORED_HEADERS = ("content-type", "content-encoding", "x-amzn-errortype")
_TRANSIENT_STATUSES = (200, 401, 402, 403, 408, 429)  # With 200, the error is in the body.
_BINARY_STREAM_TYPE = "amazon.eventstream"


def serialize_response(status: int, headers: Mapping[str, str], content: bytes) -> Json:
    stored_headers = {name: headers[name] for name in _STORED_HEADERS if name in headers}
    result, content_type = (
        {"status": status, "headers": stored_headers},
        stored_headers.get("content-type", ""),
    )
    try:
        text = content.decode()
    except UnicodeDecodeError:
        text = None
    if text is None or _BINARY_STREAM_TYPE in content_type:
        return result | {"base64": base64.b64encode(content).decode()}
    stored_headers.pop("content-encoding", None)  # The body decoded as text, so it is not compressed.
    try:
        # A single NDJSON line is valid JSON too, but its parser needs the line break.
        return result | ({"text": text} if "ndjson" in content_type else {"json": json.loads(text)})
    except ValueError:
        return result | {"text": text}


def build_missing_response(reason: str, seconds: float = 0) -> Json:
    """Return the placeholder for a response that never arrived.

    `reason` is "timeout", "connection", or "abandoned" if the caller stopped waiting after `seconds`.
    """
    return {"unanswered": reason, "seconds": round(seconds, 1)} if seconds else {"unanswered": reason}


def is_error(response: Json) -> bool:
    if "unanswered" in response or response["status"] >= 300:
        return True
    body = response.get("json")
    if isinstance(body, dict):
        return bool(body.get("error"))
    return has_error_event(response.get("text", ""))


def is_transient_error(recording: Json) -> bool:
    """Return whether `recording` failed for a reason unrelated to its request, such as a rate limit."""
    response = recording.get("response")
    if response is None or "timed_out" in recording or not is_error(response):
        return False
    if "unanswered" in response:
        return bool(response["unanswered"] != "abandoned")
    return bool(response["status"] in _TRANSIENT_STATUSES or response["status"] >= 500)


def get_content(response: Json) -> bytes:
    if "base64" in response:
        return base64.b64decode(response["base64"])
    return str(response["text"] if "text" in response else json.dumps(response["json"])).encode()


def parse_events(response: Json) -> list[Json]:
    """Return the JSON objects of a streamed `response`, or the single object of a non-streamed one."""
    if "json" in response:
        events = response["json"] if isinstance(response["json"], list) else [response["json"]]
    elif _BINARY_STREAM_TYPE in response["headers"].get("content-type", ""):
        events = streams.parse_frame_events(get_content(response))
    else:
        events = streams.parse_line_events(response.get("text", ""))
    return [event for event in events if isinstance(event, dict)]


def transform_text(response: Json, transform: Redactor) -> Json:
    if isinstance(response.get("json"), list):  # Gemini's stream, when it is not sent as events.
        events = copy.deepcopy(response["json"])
        streams.transform_events([event for event in events if isinstance(event, dict)], transform)
        return response | {
            "json": [event if isinstance(event, dict) else map_strings(event, transform) for event in events]
        }
    if "json" in response:
        body = map_strings(response["json"], transform)
        if body != response["json"] and isinstance(body, dict):
            for choice in body.get("choices") or ():
                if choice.get("logprobs"):  # Its tokens would reveal the redacted text.
                    choice["logprobs"] = None
        return response | {"json": body}
    if "text" in response:
        return response | {"text": streams.transform_lines(response["text"], transform)}
    if _BINARY_STREAM_TYPE in response.get("headers", {}).get("content-type", ""):
        return response | {
            "base64": base64.b64encode(streams.transform_frames(get_content(response), transform)).decode()
        }
    return response
