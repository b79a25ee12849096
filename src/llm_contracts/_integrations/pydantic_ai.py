"""Pydantic AI: conversion of its messages and results, and tracking of an agent's tool calls and usage."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any, override

from .._engine.attempt_state import AttemptState
from .._engine.replies import validate_finish_reason
from .._engine.tracked_activity import TrackedActivity
from .._engine.user_tool_loop import reject_unobserved_tools
from .._integration_registry import Integration, register_integration
from .._messages import Message, format_conversation, get_content_parts
from .._parsing.output_type import OutputType
from .._providers.attachments import is_text, parse_attachment
from .._providers.finish_reasons import parse_finish_reason
from .._providers.tool_turns import find_tool_calls
from .._types import Reply, ToolCall, Usage

_OUTPUT_TOOL_PREFIX = "final_result"


@register_integration
class PydanticAIIntegration(Integration):
    package = "pydantic_ai"

    @override
    def convert_agent_turn(self, turn: Any) -> list[Message] | None:
        return _to_chat_messages(turn) if _is_message(turn) else None

    @override
    def build_run_kwargs(self, messages: Sequence[Any], first_run: Sequence[Any]) -> dict[str, Any]:
        """Return the keyword arguments of `Agent.run` for `messages`.

        An agent adds its system prompt only to an empty history, so the one in `first_run` is copied.
        """
        messages_module = sys.modules["pydantic_ai.messages"]
        history = [
            message if _is_message(message) else _convert_chat_message(message, messages_module)
            for message in messages
        ]
        last_part = history[-1].parts[-1]
        kwargs: dict[str, Any] = {}
        if last_part.part_kind == "user-prompt":
            kwargs["user_prompt"] = last_part.content
            history.pop()
        task_texts = {format_conversation([message]) for message in messages if isinstance(message, dict)}
        system_parts = [
            part
            for message in first_run[:1]
            for part in message.parts
            if part.part_kind == "system-prompt" and part.content not in task_texts
        ]
        if history and system_parts:
            history.insert(0, messages_module.ModelRequest(system_parts))
        if history:
            kwargs["message_history"] = history
        return kwargs

    @override
    def observe_body(self, attempt: AttemptState) -> AbstractContextManager[None] | None:
        if not hasattr(sys.modules.get("pydantic_ai"), "capture_run_messages"):  # It is still being imported.
            return None
        return _observe_agent_run(attempt)

    @override
    def extract_answer(self, attempt: AttemptState, output: OutputType, return_value: Any) -> Any:
        if not _is_result(return_value):
            return return_value
        attempt.call.record_model_call()
        is_untracked = not any(message is return_value.response for message in attempt.tracked.messages)
        if is_untracked:
            for message in return_value.new_messages():
                if message.kind == "response":
                    attempt.record_framework_reply(_parse_response(message))
            if _count_tool_runs(return_value.new_messages()) > 0:
                attempt.tracked.record_unobserved_tools()
            reject_unobserved_tools(attempt)
        validate_finish_reason(_parse_response(return_value.response), attempt.call.name)
        return return_value.output


@contextmanager
def _observe_agent_run(attempt_state: AttemptState) -> Iterator[None]:
    """Track the first agent run, the only one Pydantic AI reports. Later runs are seen in HTTP requests."""
    capture = ExitStack()
    messages = capture.enter_context(sys.modules["pydantic_ai"].capture_run_messages())
    attempt_state.tracked.set_tool_call_source("pydantic_ai", lambda: _get_last_run_tool_calls(messages))
    try:
        yield
    finally:
        with suppress(ValueError):  # It was entered in a context that the body created and has exited.
            capture.close()
        if messages:
            _record_run(attempt_state.tracked, messages)


def _filter_last_run(messages: list[Any]) -> list[Any]:
    return [message for message in messages if message.run_id == messages[-1].run_id]


def _get_last_run_tool_calls(messages: list[Any]) -> list[ToolCall]:
    return find_tool_calls(
        [turn for message in _filter_last_run(messages) for turn in _to_chat_messages(message)]
    )


def _record_run(activity: TrackedActivity, messages: list[Any]) -> None:
    run_messages = _filter_last_run(messages)
    activity.set_messages(messages, requires_conversion=True)
    activity.add_tool_runs(_count_tool_runs(run_messages))
    activity.add_other_results(_count_other_results(run_messages))
    for message in run_messages:
        if message.kind == "response":
            activity.add_reply(_parse_response(message))


def _is_message(item: object) -> bool:
    return type(item).__module__.startswith("pydantic_ai.") and hasattr(item, "parts")


def _is_result(item: object) -> bool:
    return (
        type(item).__module__.startswith("pydantic_ai.")
        and hasattr(item, "all_messages")
        and hasattr(item, "output")
    )


def _count_tool_runs(messages: Sequence[Any]) -> int:
    """Return the number of tool calls in `messages` that may have run.

    A call without a result counts too, unless the agent answered it with a retry prompt.
    """
    parts = [part for message in messages for part in message.parts if not _is_output_tool(part)]
    retried_ids = {part.tool_call_id for part in parts if part.part_kind == "retry-prompt"}
    return sum(part.part_kind == "tool-call" and part.tool_call_id not in retried_ids for part in parts)


def _count_other_results(messages: Sequence[Any]) -> int:
    """Return the number of results for which no tool ran: retry requests, and those of the output tool."""
    return sum(
        (part.part_kind == "retry-prompt" and part.tool_name is not None)
        or (part.part_kind == "tool-return" and _is_output_tool(part))
        for message in messages
        for part in message.parts
    )


def _is_output_tool(part: Any) -> bool:
    return (getattr(part, "tool_name", None) or "").startswith(_OUTPUT_TOOL_PREFIX)


def _parse_response(response: Any) -> Reply:
    counts = response.usage
    input_tokens, output_tokens = counts.input_tokens, counts.output_tokens
    usage = Usage(
        input_tokens,
        output_tokens,
        input_tokens + output_tokens,
        counts.cache_read_tokens,
        counts.cache_write_tokens,
    )
    fields = parse_finish_reason(response.finish_reason)
    fields.pop("has_tool_call", None)  # The agent runs tools itself, and a structured answer is a tool call.
    return Reply(response.text or "", usage, response.model_name, **fields)


def _to_chat_messages(message: Any) -> list[Message]:
    parts = [part for part in message.parts if not _is_output_tool(part)]
    if message.kind == "response":
        calls = [
            {
                "id": part.tool_call_id,
                "type": "function",
                "function": {"name": part.tool_name, "arguments": part.args_as_json_str()},
            }
            for part in parts
            if part.part_kind == "tool-call"
        ]
        return [{"role": "assistant", "content": message.text, **({"tool_calls": calls} if calls else {})}]
    turns: list[Message] = []
    for part in parts:
        if part.part_kind == "tool-return":
            turns.append(
                {
                    "role": "tool",
                    "tool_call_id": part.tool_call_id,
                    "content": part.model_response_str(),
                    "is_error": getattr(part, "outcome", "success") != "success",
                }
            )
        elif part.part_kind == "user-prompt":
            if isinstance(part.content, str):
                texts = [part.content]
            else:
                texts = [item for item in part.content if isinstance(item, str)]
            turns.append({"role": "user", "content": "\n".join(texts)})
    return turns


def _convert_chat_message(message: Message, messages_module: ModuleType) -> Any:
    role, text = message.get("role"), format_conversation([message])
    if role in ("system", "developer"):
        return messages_module.ModelRequest([messages_module.SystemPromptPart(text)])
    if role == "assistant" and not message.get("tool_calls"):
        return messages_module.ModelResponse([messages_module.TextPart(text)])
    if role != "user":
        raise TypeError("for_pydantic_ai() takes a task of system, user and assistant turns, without tools.")
    if isinstance(message.get("content"), str):
        return messages_module.ModelRequest([messages_module.UserPromptPart(text)])
    return messages_module.ModelRequest(
        [
            messages_module.UserPromptPart(
                [_convert_part(part, messages_module) for part in get_content_parts(message)]
            )
        ]
    )


def _convert_part(part: dict[str, Any], messages_module: ModuleType) -> Any:
    if is_text(part):
        return part["text"]
    attachment = parse_attachment(part)
    if attachment is None or attachment.url_or_data_uri is None:
        raise TypeError(f"for_pydantic_ai() cannot convert a content part of type {part.get('type')!r}.")
    if attachment.data:
        return messages_module.BinaryContent.from_data_uri(attachment.url_or_data_uri)
    if attachment.is_image:
        return messages_module.ImageUrl(attachment.url)
    return messages_module.DocumentUrl(attachment.url)
