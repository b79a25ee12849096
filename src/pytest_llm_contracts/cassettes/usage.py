"""The token usage of a stored response, whether or not a contract sent the request."""

import struct

from llm_contracts import Usage
from llm_contracts._plugin_api import read_event_usage

from . import responses
from .files import Json


def read_response_usage(response: Json) -> tuple[str | None, Usage]:
    """Return the model name and token counts of `response`. An error response used no tokens."""
    if responses.is_error(response):
        return None, Usage(0, 0, 0)
    try:
        events = responses.parse_events(response)
    except ValueError, struct.error:
        return None, Usage()
    return read_event_usage(events)
