"""A provider for any callable that takes the messages, and returns text or a supported response object."""

import contextlib
import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import starmap
from typing import Any

from .._effects import Invoke, Steps, is_async
from .._limits import Limits
from .._messages import Message
from .._parsing.errors import ParseError
from .._parsing.reasoning import strip_leading_reasoning
from .._types import Reply, ToolRequest
from .base import PreparedRequest, Provider, Request, Stream, get_native_turn
from .chat import build_chat_tools, to_chat_message
from .tool_turns import parse_arguments

_TEXT_CALL_PATTERN = re.compile(r"<tool_call>(.*?)</tool_call>", re.DOTALL)


class CallableProvider(Provider):
    name = "callable"
    modes = ("prompt",)

    def __init__(
        self, client: Any, is_awaited: bool, parse_response: Callable[[object], Reply | None]
    ) -> None:
        super().__init__(client, is_awaited)
        self._parse_response = parse_response

    @property
    def endpoint_url(self) -> str:
        return ""

    @cached_property
    def supports_tools(self) -> bool:
        with contextlib.suppress(ValueError):
            parameters = inspect.signature(self.client).parameters.values()
            return any(
                parameter.name == "tools" or parameter.kind is parameter.VAR_KEYWORD
                for parameter in parameters
            )
        return False

    @property
    def _requires_model(self) -> bool:
        """Whether the callable has a required `model` parameter. If not, it selects its own model."""
        with contextlib.suppress(ValueError):
            parameter = inspect.signature(self.client).parameters.get("model")
            return parameter is not None and parameter.default is parameter.empty
        return False

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        try:
            if request.params:
                inspect.signature(self.client).bind_partial([], **request.params)
        except TypeError as error:
            raise TypeError(f"prompt()'s parameters go to the client as keywords, but it {error}.") from None
        params, is_in_text = dict(request.params), bool(request.tools) and not self.supports_tools
        if request.model and self._requires_model:
            params["model"] = request.model
        if request.tools and self.supports_tools:
            params["tools"] = [*build_chat_tools(request), *params.get("tools", ())]
        messages = _convert_messages(request.messages)
        return PreparedRequest(
            {"messages": messages, "params": params, "is_in_text": is_in_text},
            ("tools",) if request.tools else (),
        )

    def send(self, prepared: PreparedRequest, limits: Limits) -> Steps[Reply]:
        call_client = partial(self.client, prepared.kwargs["messages"], **prepared.kwargs["params"])
        reply = self._to_reply(
            (yield Invoke(call_client, limits.deadline, blocking=not is_async(self.client)))
        )
        if prepared.kwargs["is_in_text"] and (calls := _find_text_calls(reply.text)):
            return replace(
                reply,
                has_tool_call=True,
                tool_requests=tuple(starmap(_parse_text_call, enumerate(calls))),
                native_message={"text": True},
            )
        return reply

    def _to_reply(self, response: object) -> Reply:
        if isinstance(response, str | None):
            return Reply(response or "")
        reply = response if isinstance(response, Reply) else self._parse_response(response)
        if reply is None:
            raise TypeError(
                f"The client returned a {type(response).__name__}, which is not a supported response type. "
                "Return the reply's text, or parse it in a llm_contracts_read hook."
            )
        return reply

    def open_stream(self, prepared: PreparedRequest, limits: Limits) -> Steps[Stream]:
        raise TypeError(
            "stream() needs an OpenAI, Anthropic or Gemini client. A callable returns only whole replies."
        )


def _find_text_calls(text: str) -> list[str]:
    """Return the tool calls in `text` if it contains only those and leading reasoning."""
    try:
        text = strip_leading_reasoning(text)
    except ParseError:
        return []
    return [] if _TEXT_CALL_PATTERN.sub("", text).strip() else _TEXT_CALL_PATTERN.findall(text)


def _parse_text_call(index: int, text: str) -> ToolRequest:
    call = parse_arguments(text)
    return ToolRequest(f"text_{index}", str(call.get("name", "")), json.dumps(call.get("arguments", {})))


def _convert_messages(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` for the callable. A tool call made in plain text gets a plain-text result."""
    result: list[Message] = []
    is_text = False
    for message in messages:
        if message.get("role") != "tool":
            is_text = bool(get_native_turn("text", message))
        if is_text:
            result.append(
                {"role": "user" if message["role"] == "tool" else "assistant", "content": message["content"]}
            )
        else:
            result.append(dict(to_chat_message(message) if "native_message" in message else message))
    return result
