"""Tool calls that a model wrote as text. Small models omit the tags that their server parses."""

import json
import re
from dataclasses import replace

from .. import _prompt_templates as templates
from .._parsing.errors import ParseError
from .._parsing.reasoning import strip_leading_reasoning
from .._types import Reply, ToolRequest, Violation
from .replies import InvalidAnswerError, sanitize_reply
from .state import CallState

CALL_IN_TEXT_NAME = "tool call in text"
_MARKUP = re.compile(r"(?i)(?:\s|</?tool_call>|```(?:json)?)*+")
_CALL = re.compile(r'\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"\s*:\s*(?=\{)')
_CALL_END = re.compile(r"\s*\}")


def convert_text_tool_calls(call: CallState, reply: Reply) -> Reply:
    """Return `reply` with its text converted to tool requests, if it consists only of tool calls."""
    if not (call.prompt and _can_be_tool_call(call, reply)) or (
        reply.native_message and "chat" not in reply.native_message
    ):
        return reply
    try:
        parsed_calls = _parse_calls(strip_leading_reasoning(reply.text.strip()))
    except ValueError, ParseError:
        return reply
    if (
        reply.tool_requests
        or not parsed_calls
        or any(name not in call.prompt.tools for name, _ in parsed_calls)
    ):
        return reply
    requests = tuple(
        ToolRequest(f"text{call.transcript.round_count + 1000 * index:05}", name, arguments)
        for index, (name, arguments) in enumerate(parsed_calls)
    )
    return replace(reply, text="", has_tool_call=True, tool_requests=requests, native_message=None)


def _parse_calls(text: str) -> list[tuple[str, str]]:
    """Return the name and the arguments of each call. Raises ValueError if `text` holds anything else."""
    calls, offset = [], 0
    while (markup := _MARKUP.match(text, offset)) and markup.end() < len(text):
        start = _CALL.match(text, markup.end())
        if start is None:
            raise ValueError
        _, arguments_end = json.JSONDecoder().raw_decode(text, start.end())
        end = _CALL_END.match(text, arguments_end)
        if end is None:
            raise ValueError
        calls.append((start[1], text[start.end() : arguments_end]))
        offset = end.end()
    return calls


def raise_if_text_tool_call(call: CallState, reply: Reply) -> None:
    """Raise if `reply` has a tool call as text, which could be mistaken for a call that ran."""
    if not (call.prompt and call.prompt.tools):
        return
    text = sanitize_reply(reply.text) or reply.text
    names = _CALL.findall(text) if _can_be_tool_call(call, reply) else []
    if "<tool_call>" in text or not call.prompt.tools.keys().isdisjoint(names):
        raise InvalidAnswerError(Violation(templates.CALL_IN_TEXT, kind="incomplete", name=CALL_IN_TEXT_NAME))


def _can_be_tool_call(call: CallState, reply: Reply) -> bool:
    """Return whether `reply` may be a tool call. False if the output type has a tool call's fields."""
    if not (call.prompt and call.prompt.tools and '"name"' in reply.text):
        return False
    form = call.contract.output.response_schema
    return form is None or not re.search(r'"(?:arguments|parameters)"', form.prompt_text)
