"""The provider behind `fake_model`. It answers from a script, and sends nothing."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NoReturn

from .._effects import Invoke, Steps, is_async
from .._errors import FakeModelError
from .._limits import Limits
from .._messages import Message, format_conversation
from .._types import Reply, ToolCall, Usage
from .._values import to_reply_text
from .base import PreparedRequest, Provider, Request, Stream, open_reply_stream
from .chat import ChatProvider, to_chat_message
from .dialects import build_openai_format
from .usage import estimate_token_count

_MAX_QUOTED_PROMPT_LENGTH = 600


@dataclass(frozen=True)
class FakeRequest:
    """A request that a fake model received."""

    messages: list[dict[str, Any]]
    """The messages in Chat Completions format, with the schema, the rules and any repair."""
    model: str | None
    """The model name as the code wrote it, or None if there is none."""
    params: dict[str, Any]


class Script:
    """The replies and verdicts of one `fake_model` block, and what the calls in it have done."""

    def __init__(self, replies: Iterable[object], verdicts: Mapping[str, bool]) -> None:
        self.requests: list[FakeRequest] = []
        self.verdicts = dict(verdicts)
        self.declared_sentences: set[str] = set()
        """The judged conditions of the contracts that were called."""
        self.errors: list[FakeModelError] = []
        """The mistakes in the test. Each fails every call that is running, whatever catches it there."""
        self._replies = deque(replies)
        self._lock = threading.Lock()

    def __reduce__(self) -> NoReturn:
        raise self.record_error(
            "fake_model() cannot answer calls in another process. Omit executor=, or use threads."
        )

    @property
    def is_order_dependent(self) -> bool:
        """Whether the next reply depends on the order in which requests arrive."""
        with self._lock:
            return bool(self._replies) and not is_reply_function(self._replies[0])

    def record_error(self, message: str) -> FakeModelError:
        error = FakeModelError(message)
        self.errors.append(error)
        return error

    def pop_reply(self, request: FakeRequest) -> object:
        with self._lock:
            self.requests.append(request)
            if self._replies:
                return self._replies[0] if is_reply_function(self._replies[0]) else self._replies.popleft()
            request_number = len(self.requests)
        prompt_text = format_conversation(request.messages[-1:])[-_MAX_QUOTED_PROMPT_LENGTH:]
        raise self.record_error(
            f"fake_model() has no reply left for request {request_number}. An invalid answer is retried, so "
            f"add a reply, or end the script with a callable. The request ends with: {prompt_text!r}"
        )


def is_reply_function(reply: object) -> bool:
    return callable(reply) and not isinstance(reply, type)


def instantiate_error_class(reply: object) -> object:
    if not (isinstance(reply, type) and issubclass(reply, BaseException)):
        return reply
    try:
        return reply()
    except TypeError as error:
        raise TypeError(f"{reply.__name__} takes arguments, so give fake_model() an instance.") from error


class FakeProvider(Provider):
    name = "fake"
    modes = ("prompt",)

    def __init__(
        self, script: Script, get_reply: Callable[[FakeRequest], object], expects_text: bool
    ) -> None:
        super().__init__(None, is_awaited=False)
        self._script, self._get_reply, self._expects_text = script, get_reply, expects_text

    @property
    def endpoint_url(self) -> str:
        return ""

    def is_null_default(self, request: Request) -> bool:
        return request.response_schema is not None and bool(
            build_openai_format(request.response_schema)["strict"]
        )

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        messages = [dict(to_chat_message(message)) for message in request.messages]
        return PreparedRequest(
            {"request": FakeRequest(messages, request.model or None, dict(request.params))}
        )

    def send(self, prepared: PreparedRequest, limits: Limits) -> Steps[Reply]:
        request: FakeRequest = prepared.kwargs["request"]
        scripted: Any = self._get_reply(request)
        if is_reply_function(scripted):
            scripted = yield Invoke(
                partial(scripted, request.messages), limits.deadline, not is_async(scripted)
            )
        if isinstance(scripted := instantiate_error_class(scripted), BaseException):
            raise scripted
        reply = self._build_reply(scripted, len(request.messages))
        usage = reply.usage if reply.usage != Usage() else _estimate_usage(request.messages, reply)
        return replace(reply, usage=usage, model=reply.model or request.model)

    def open_stream(self, prepared: PreparedRequest, limits: Limits) -> Steps[Stream]:
        return (yield from open_reply_stream((yield from self.send(prepared, limits))))

    def _build_reply(self, scripted: object, message_count: int) -> Reply:
        if isinstance(scripted, Reply):
            return scripted
        items: list[Any] = list(scripted) if isinstance(scripted, list | tuple) else [scripted]
        if items and all(isinstance(item, ToolCall) for item in items):
            return _build_tool_call_reply(items, message_count)
        if self._expects_text and not isinstance(scripted, str):
            raise self._script.record_error(
                f"The function returns text, so a reply must be a str, not a {type(scripted).__name__}."
            )
        try:
            return Reply(to_reply_text(scripted))
        except ValueError as error:
            raise self._script.record_error(f"A fake reply cannot be written as JSON: {error}") from None


def _build_tool_call_reply(items: list[ToolCall], message_count: int) -> Reply:
    tool_calls = [
        {
            "id": f"call_{message_count}_{index}",
            "function": {"name": call.name, "arguments": to_reply_text(call.arguments)},
        }
        for index, call in enumerate(items)
    ]
    return ChatProvider.parse_response(
        {"choices": [{"message": {"tool_calls": tool_calls}, "finish_reason": "tool_calls"}]}
    )


def _estimate_usage(messages: list[Message], reply: Reply) -> Usage:
    input_tokens = estimate_token_count(format_conversation(messages))
    output_tokens = estimate_token_count(reply.text + "".join(call.arguments for call in reply.tool_requests))
    return Usage(input_tokens, output_tokens, input_tokens + output_tokens)
