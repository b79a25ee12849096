"""Parsing of the tool calls and results in a conversation, in any API's format."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from .._messages import Message, format_conversation, get_content_parts
from .._types import Reply, ToolCall

_RESULT_FIELDS = frozenset({"functionResponse", "function_response", "toolResult"})
GEMINI_ID_PREFIX = "unnamed_"
_GEMINI_ID_PATTERN = re.compile(rf"{GEMINI_ID_PREFIX}\d+")
_NUMBERED_ID_PATTERN = re.compile(r"(?:call|text)_?\d+")
_ID_SUFFIX_PATTERN = re.compile(r"__turn\d+$")


def parse_arguments(text: object) -> dict[str, Any]:
    """Return tool arguments as a dict. Anything but a JSON object was already rejected, and becomes `{}`."""
    try:
        arguments = json.loads(text) if isinstance(text, str) else text
    except ValueError, RecursionError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def format_arguments(arguments: object) -> str:
    """Return tool `arguments` as JSON text. Some servers send an object where the API specifies text."""
    return arguments if isinstance(arguments, str) else json.dumps(arguments) if arguments else ""


def deduplicate_call_ids(reply: Reply, messages: Sequence[Message]) -> Reply:
    """Return `reply` with a suffix on each numbered tool call id that `messages` already has.

    A call without an id is numbered within its reply, and Anthropic rejects a repeated id.
    """
    native_message = reply.native_message or {}
    if native_message.keys() & {"anthropic", "responses"}:  # These APIs always assign the ids.
        return reply
    used_ids = {call_id for message in messages for call_id, _, _ in _iter_requests(message)}
    pattern = _GEMINI_ID_PATTERN if "gemini" in native_message else _NUMBERED_ID_PATTERN
    requests = tuple(
        replace(request, id=f"{request.id}__turn{len(messages)}")
        if request.id in used_ids and pattern.fullmatch(request.id)
        else request
        for request in reply.tool_requests
    )
    if chat_message := native_message.get("chat"):
        pairs = zip(chat_message["tool_calls"], requests, strict=True)
        calls = [call | {"id": request.id} for call, request in pairs]
        native_message = {"chat": chat_message | {"tool_calls": calls}}
    return replace(reply, tool_requests=requests, native_message=native_message or None)


def strip_id_suffix(call_id: str) -> str:
    """Return `call_id` without the suffix from `deduplicate_call_ids`, as a recording's key has it."""
    return _ID_SUFFIX_PATTERN.sub("", call_id)


def has_tool_result(message: Message) -> bool:
    return any(True for _ in _iter_results(message))


def find_tool_calls(messages: Sequence[Message], include_pending: bool = False) -> list[ToolCall]:
    pending_requests: list[tuple[Any, str, Any]] = []
    calls = []
    for message in messages:
        pending_requests += _iter_requests(message)
        for call_key, result, is_error in _iter_results(message):
            if match := next((request for request in pending_requests if call_key in request[:2]), None):
                pending_requests.remove(match)
                if not is_error:
                    calls.append(ToolCall(match[1], parse_arguments(match[2]), result))
    if include_pending:
        calls += [ToolCall(name, parse_arguments(arguments)) for _, name, arguments in pending_requests]
    return calls


def _iter_requests(message: Message) -> Iterator[tuple[Any, str, Any]]:
    for call in message.get("tool_calls") or ():
        call = call if isinstance(call, dict) else call.model_dump()
        function = call.get("function") or {}
        yield call.get("id"), function.get("name", ""), function.get("arguments")
    if message.get("type") == "function_call":
        yield message["call_id"], message["name"], message["arguments"]
    for part in get_content_parts(message):
        if part.get("type") == "tool_use":
            yield part["id"], part["name"], part["input"]
        elif tool_use := part.get("function_call") or part.get("toolUse"):
            yield (
                tool_use.get("id") or tool_use.get("toolUseId"),
                tool_use["name"],
                tool_use.get("args", tool_use.get("input")),
            )


def _iter_results(message: Message) -> Iterator[tuple[Any, Any, bool]]:
    """Yield the call id or tool name, the content and the error flag of each tool result in `message`."""
    if message.get("role") == "tool" and "parts" not in message:
        call_key = message.get("tool_call_id") or message.get("tool_name") or message.get("name")
        yield call_key, format_conversation([message]), bool(message.get("is_error"))
    if str(message.get("type")).endswith("_call_output"):
        yield message.get("call_id"), message.get("output"), False
    for part in get_content_parts(message):
        if part.get("type") == "tool_result":
            yield part.get("tool_use_id"), format_conversation([part]), bool(part.get("is_error"))
        elif tool_result := part.get("function_response") or part.get("toolResult"):
            call_key = tool_result.get("id") or tool_result.get("toolUseId") or tool_result.get("name")
            yield (
                call_key,
                tool_result.get("response", tool_result.get("content")),
                tool_result.get("status") == "error",
            )


def find_result_keys(data: object) -> Iterator[str]:
    """Yield a key for each tool result anywhere in `data`: its call's id, or else its content."""
    if isinstance(data, list):
        for item in data:
            yield from find_result_keys(item)
    elif isinstance(data, dict):
        item_type = str(data.get("type"))
        is_result_part = item_type == "tool_result" or item_type.endswith("_call_output")
        is_result_turn = data.get("role") in ("tool", "function") and "parts" not in data
        if is_result_part or is_result_turn or not _RESULT_FIELDS.isdisjoint(data):
            yield str(data.get("tool_call_id") or data.get("tool_use_id") or data.get("call_id") or data)
        else:
            yield from find_result_keys(list(data.values()))
