"""LangChain: conversion of its messages and graph states, and tracking of its tool calls and usage."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any, override

from .._engine.attempt_state import AttemptState
from .._engine.user_tool_loop import reject_unobserved_tools
from .._integration_registry import Integration, register_integration
from .._messages import Message
from .._parsing.output_type import OutputType
from .._providers.fields import get_field
from .._providers.replies import apply_incomplete_details, has_pending_tool_call, is_tool_part, parse_message
from .._types import Reply, ToolCall, ToolRequest

_langchain_handler: ContextVar[Any] = ContextVar("llm_contracts_langchain_handler", default=None)


@register_integration
class LangChainIntegration(Integration):
    package = "langchain_core"

    @override
    def convert_task(self, task: Any) -> Any:
        if not _is_langchain_object(task):
            return task
        return task.to_messages() if hasattr(task, "to_messages") else [task]

    @override
    def convert_task_message(self, message: Any) -> list[Message] | None:
        if not _is_langchain_object(message):
            return None
        return list(sys.modules["langchain_core.messages"].convert_to_openai_messages([message]))

    @override
    def observe_body(self, attempt: AttemptState) -> AbstractContextManager[None] | None:
        if not hasattr(sys.modules.get("langchain_core.callbacks.manager"), "CallbackManager"):
            return None
        return _observe_callbacks(attempt)

    @override
    def extract_answer(self, attempt: AttemptState, output: OutputType, return_value: Any) -> Any:
        turns = return_value.get("messages") if isinstance(return_value, dict) else None
        is_graph_state = (
            isinstance(turns, list) and turns and type(turns[-1]).__module__.startswith("langchain_core.")
        )
        expects_state = (
            output.response_schema
            and output.root_node.kind == "object"
            and (not output.root_node.fields or "messages" in output.root_node.fields)
        )
        if not is_graph_state or (expects_state and "structured_response" not in return_value):
            return return_value
        attempt.call.record_model_call()
        result_count = sum(getattr(turn, "type", None) == "tool" for turn in return_value["messages"])
        if not attempt.tracked.replies and result_count > sum(
            message.get("role") == "tool" for message in attempt.messages
        ):
            attempt.tracked.record_unobserved_tools()
            reject_unobserved_tools(attempt)
        if return_value.get("structured_response") is not None:
            return return_value["structured_response"]
        last_message = return_value["messages"][-1]
        return last_message if last_message.type == "ai" else last_message.text

    @override
    def parse_response(self, response: object) -> Reply | None:
        for base in type(response).__mro__:
            if base.__name__ == "AIMessage" and base.__module__.startswith("langchain_core."):
                return _parse_ai_message(response)
        return None


def _is_langchain_object(value: object) -> bool:
    return any(base.__module__.startswith("langchain_core.") for base in type(value).__mro__)


@contextmanager
def _observe_callbacks(attempt_state: AttemptState) -> Iterator[None]:
    token = _langchain_handler.set(_create_handler_class()(attempt_state))
    try:
        yield
    finally:
        with suppress(ValueError):  # The token is from a context that the body created and has exited.
            _langchain_handler.reset(token)


@cache
def _create_handler_class() -> Any:
    from langchain_core.callbacks import BaseCallbackHandler
    from langchain_core.tracers.context import register_configure_hook

    class Handler(BaseCallbackHandler):
        raise_error = run_inline = True

        def __init__(self, attempt_state: AttemptState) -> None:
            self._activity, self._name = attempt_state.tracked, attempt_state.call.name
            self._expected_result_count = len(attempt_state.call.transcript.calls)
            self._running_tools: dict[Any, ToolCall | None] = {}
            self._finished_calls: list[ToolCall] = []
            self._activity.track_running_tools(self._running_tools)
            self._initial_result_count: int | None = None

        def on_chat_model_start(
            self, serialized: object, messages: list[list[Any]], **kwargs: object
        ) -> None:
            if self._running_tools:  # This model call is made by a tool.
                return
            self._activity.set_messages(messages[0])
            result_count = sum(message.type == "tool" for message in messages[0])
            if self._initial_result_count is not None:
                # A tool loop in the body may call plain functions, which trigger no tool callbacks.
                self._activity.ensure_tool_run_count(result_count - self._initial_result_count)
                return
            self._initial_result_count = result_count
            if result_count < self._expected_result_count:
                raise TypeError(
                    f"{self._name}() was about to start again, though a tool has run. "
                    "Give the agent the whole list from with_contract() as its messages."
                )

        def on_llm_end(self, response: Any, **kwargs: object) -> None:
            if message := getattr(response.generations[0][0], "message", None):
                self._activity.add_reply(_parse_ai_message(message))

        def on_tool_start(self, serialized: Any, input_str: str, *, run_id: Any, **kwargs: Any) -> None:
            is_nested = kwargs.get("parent_run_id") in self._running_tools
            if not is_nested:
                self._activity.add_tool_runs(1)
            # The callbacks take precedence, since they report which calls failed.
            self._activity.override_tool_call_sources(self._finished_calls.copy)
            self._running_tools[run_id] = (
                None if is_nested else ToolCall(serialized["name"], kwargs.get("inputs") or {})
            )

        def on_tool_end(self, output: Any, *, run_id: Any, **kwargs: Any) -> None:
            tool_call = self._running_tools.pop(run_id, None)
            if tool_call and getattr(output, "status", None) != "error":
                self._finished_calls.append(replace(tool_call, result=getattr(output, "content", output)))

        def on_tool_error(self, error: BaseException, *, run_id: Any, **kwargs: Any) -> None:
            self._running_tools.pop(run_id, None)

    register_configure_hook(_langchain_handler, inheritable=True)
    return Handler


def _parse_ai_message(message: Any) -> Reply:
    metadata = message.response_metadata
    finish_reasons = [
        metadata.get(key) for key in ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
    ]
    calls = message.tool_calls or message.invalid_tool_calls
    content = _unwrap_parts(message.content)
    # LangChain's older format stores built-in tools here.
    if outputs := message.additional_kwargs.get("tool_outputs"):
        calls = calls or has_pending_tool_call(_unwrap_parts(outputs))
    fields = {**message.additional_kwargs, "content": content, "tool_calls": calls}
    model = metadata.get("model_name") or metadata.get("model")
    reply = parse_message(fields, next(filter(None, finish_reasons), None), message.usage_metadata, model)
    requests = [
        ToolRequest(call["id"], call["name"], json.dumps(call["args"])) for call in message.tool_calls
    ]
    requests += [
        ToolRequest(call["id"], call["name"] or "", call["args"] or "") for call in message.invalid_tool_calls
    ]
    reply = replace(reply, tool_requests=tuple(requests))
    return apply_incomplete_details(reply, metadata.get("incomplete_details"))


def _unwrap_parts(content: Any) -> Any:
    """Replace each "non_standard" wrapper in `content` by the provider's tool part in it, or omit it."""
    if not isinstance(content, list):
        return content
    parts: list[Any] = []
    for part in content:
        if get_field(part, "type") == "non_standard":
            parts += filter(is_tool_part, _unwrap_parts([get_field(part, "value")]))
        else:
            parts.append(part)
    return parts
