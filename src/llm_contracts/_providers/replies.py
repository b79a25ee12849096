"""Response parsing shared by most APIs, for both SDK objects and plain JSON."""

import re
from dataclasses import replace
from typing import Any

import jiter

from .._errors import ProviderError
from .._parsing.schema_tree import SchemaNode
from .._types import Reply
from .fields import bind_getter, get_field
from .finish_reasons import parse_finish_reason
from .usage import read_usage

_TEXT_PART_TYPES = ("text", "output_text", None)
_REASONING_PART_TYPES = {"thinking", "redacted_thinking", "reasoning", "reasoning_content"}
# Part types that need no action from the caller, and do not turn the preceding text into commentary.
_NON_TOOL_PART_TYPES = _REASONING_PART_TYPES | {
    *("refusal", "reference", "citation", "image", "image_url", "audio", "file", "media", "container_upload"),
    *("compaction", "mcp_list_tools", "mcp_tool_listing", "additional_tools", "configuration_update"),
    *("reasoning_deadline", "current_time_reminder", "image_generation_call", "guard_content", "fallback"),
}
# Tools that the provider runs itself, and the results of any tool.
_COMPLETED_TOOL_PATTERN = re.compile(
    r"(?:web_search|file_search|code_interpreter|mcp|x_search)_call|\w+_(?:output|result)"
    r"|executable_code|mcp_approval_response"
)
_RESPONSE_FIELDS = (
    "choices",
    "candidates",
    "usage",
    "usage_metadata",
    "ResponseMetadata",
    "done_reason",
    "finish_reason",
)
# Groq reports these codes, and Ollama this message, in place of a reply.
_INVALID_TOOL_CALL_CODE = "tool_use_failed"
_INVALID_OUTPUT_CODES = ("json_validate_failed", "output_parse_failed")
_INVALID_TOOL_CALL_MESSAGE = "error parsing tool call"


def parse_body(body: bytes) -> Any:
    try:
        return jiter.from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise ProviderError(
            f"The provider's response is not JSON ({error}). Check the base URL. "
            f"The body starts with {body[:80]!r}."
        ) from None


def is_response_like(value: object, schema_node: SchemaNode | None) -> bool:
    """Return whether `value` has a field that is typical of a provider's response, and not in the schema."""
    response_fields = {name for name in _RESPONSE_FIELDS if get_field(value, name) is not None}
    options = []
    if schema_node:
        options = [option for option in schema_node.options or [schema_node] if option.kind == "object"]
    if any(not option.fields or response_fields <= option.fields.keys() for option in options):
        return False
    # A reply that was parsed into a dict may have an extra key besides the answer's fields.
    has_answer = isinstance(value, dict) and any(
        option.required and option.required <= value.keys() for option in options
    )
    return bool(response_fields) and not has_answer


def raise_if_error(owner: object) -> None:
    if error := get_field(owner, "error"):
        code = get_field(error, "code")
        suffix = f" ({code})" if code in (_INVALID_TOOL_CALL_CODE, *_INVALID_OUTPUT_CODES) else ""
        raise ProviderError(f"The provider reported an error: {get_field(error, 'message') or error}{suffix}")


def is_tool_call_error(error: BaseException) -> bool:
    """Return whether `error` is a provider's rejection of the model's tool call."""
    is_from_provider = isinstance(error, ProviderError) or hasattr(error, "status_code")
    return _has_code(error, _INVALID_TOOL_CALL_CODE) or (
        is_from_provider and _INVALID_TOOL_CALL_MESSAGE in str(error)
    )


def is_output_error(error: BaseException) -> bool:
    """Return whether `error` is a provider's rejection of the model's output."""
    return any(_has_code(error, code) for code in _INVALID_OUTPUT_CODES)


def _has_code(error: BaseException, code: str) -> bool:
    if isinstance(error, ProviderError):
        return str(error).endswith(f"({code})") or get_field(error.__cause__, "code") == code
    body = get_field(error, "body")
    return bool(get_field(get_field(body, "error") or body, "code") == code)


def parse_message(message: object, finish_reason: object, usage: object, model: str | None) -> Reply:
    field = bind_getter(message)
    content, fields = field("content"), parse_finish_reason(finish_reason)
    refusal, reasoned = field("refusal"), field("reasoning") or field("reasoning_content")
    called_tool = field("tool_calls") or get_field(field("function_call"), "name")
    if isinstance(content, list):
        refusal = refusal or next(filter(None, (get_field(part, "refusal") for part in content)), None)
        reasoned = reasoned or any(get_field(part, "type") in _REASONING_PART_TYPES for part in content)
        called_tool = called_tool or has_pending_tool_call(content)
    if refusal:
        fields["refusal"] = refusal
    if called_tool:
        fields["has_tool_call"] = True
    return Reply(
        extract_answer_text(content), read_usage(usage), model or None, has_reasoning=bool(reasoned), **fields
    )


def extract_answer_text(content: object) -> str:
    """Return the answer's text in `content`, excluding commentary and any text before a tool call."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    texts: list[str] = []
    for part in content:
        if is_tool_part(part):
            texts = []
        elif get_field(part, "type") in _TEXT_PART_TYPES and not is_commentary(part):
            texts.append(part if isinstance(part, str) else get_field(part, "text") or "")
    return "".join(texts)


def is_commentary(part: object) -> bool:
    phase = get_field(part, "phase") or get_field(get_field(part, "extras"), "phase")
    return phase not in (None, "final_answer") or bool(get_field(part, "thought"))


def is_tool_part(part: object) -> bool:
    """Return whether `part` is a tool call or a tool result. An unknown part type counts as one."""
    part_type = get_field(part, "type")
    return part_type not in _TEXT_PART_TYPES and part_type not in _NON_TOOL_PART_TYPES


def has_pending_tool_call(parts: list[Any]) -> bool:
    """Return whether a tool call in `parts` has no result."""
    tool_parts = list(filter(is_tool_part, parts))
    if not tool_parts:
        return False
    completed_parts = [
        part for part in tool_parts if _COMPLETED_TOOL_PATTERN.fullmatch(str(get_field(part, "type")))
    ]
    completed_ids = {
        get_field(part, name)
        for part in completed_parts
        for name in ("call_id", "tool_use_id", "tool_call_id")
    }
    for part in tool_parts:
        if (
            _COMPLETED_TOOL_PATTERN.fullmatch(str(get_field(part, "type")))
            or get_field(part, "execution") == "server"
        ):
            continue
        call_id = get_field(part, "call_id") or get_field(part, "id")
        if call_id is None or call_id not in completed_ids:
            return True
    return False


def apply_incomplete_details(reply: Reply, details: object) -> Reply:
    """Return `reply` marked as truncated if `details` has a reason, and as refused if that is a filter."""
    reason = get_field(details, "reason")
    if not reason:
        return reply
    refusal = reply.refusal or parse_finish_reason(reason).get("refusal")
    return replace(reply, is_truncated=True, finish_reason=reason, refusal=refusal)
