"""Anthropic's Messages API, also on Bedrock and Vertex."""

import base64
import inspect
import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from .._errors import ProviderError
from .._messages import Message, get_content_parts, get_prefill
from .._types import Reply, ToolRequest
from .attachments import ContentPart, filter_parts, is_text, parse_attachment
from .base import PreparedRequest, Request, get_native_turn, rename_token_limit
from .dialects import build_anthropic_schema
from .fields import get_field
from .replies import is_tool_part, parse_message, raise_if_error
from .sdk import Assembler, SdkProvider
from .tool_turns import parse_arguments

_DEFAULT_MAX_TOKENS = 32_000
_ANSWER_MAX_TOKENS = 8192
_PAUSE_REASONS = ("pause_turn", "compaction")
_DELTA_FIELDS = {"text", "thinking", "signature", "partial_json", "content", "encrypted_content"}
_GUARDRAIL_FIELD = "amazon-bedrock-guardrailAction"
_MIN_TOKENS_PER_SECOND = 35  # The SDK's own estimate: 128,000 tokens in an hour.


class AnthropicProvider(SdkProvider):
    name = package = "anthropic"
    format_field = "output_config"
    modes = ("json_schema", "prompt")
    optional_param = "default_max_tokens"  # A model that rejects it gets `_ANSWER_MAX_TOKENS`.

    @property
    def resource(self) -> Any:
        return self.client.messages

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        system, messages = _convert_messages(request.messages)
        kwargs = {
            "model": request.model,
            "messages": messages,
            **rename_token_limit(request.params, "max_tokens"),
        }
        if system:
            kwargs["system"] = [*get_content_parts({"content": kwargs.get("system")}), *system]
        library_fields = []
        if "max_tokens" not in kwargs:  # The API has no default, and counts thinking towards it.
            minimum = _ANSWER_MAX_TOKENS + (get_field(kwargs.get("thinking"), "budget_tokens") or 0)
            kwargs["max_tokens"] = max(minimum, _DEFAULT_MAX_TOKENS) if include_optional else minimum
            library_fields.append("max_tokens")
            if kwargs["max_tokens"] > minimum:
                library_fields.append(self.optional_param)
        # With its default timeout, the SDK rejects a large `max_tokens` unless the request is streamed.
        default_timeout = self.sdk.DEFAULT_TIMEOUT
        if not request.stream and getattr(self.client, "timeout", None) == default_timeout:
            seconds = max(default_timeout.read, (kwargs["max_tokens"] or 0) / _MIN_TOKENS_PER_SECOND)
            kwargs.setdefault("timeout", self.sdk.Timeout(seconds, connect=default_timeout.connect))
        config = kwargs.get("output_config") or {}
        # The API does not accept both a schema and a prefill.
        can_send_schema = (
            mode == "json_schema" and "format" not in config and get_prefill(request.messages) is None
        )
        schema = (
            build_anthropic_schema(request.response_schema)
            if request.response_schema and can_send_schema
            else None
        )
        if schema:
            kwargs["output_config"] = config | {"format": {"type": "json_schema", "schema": schema}}
            library_fields.append("output_config.format")
        if request.tools:
            functions = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            kwargs["tools"] = [*functions, *kwargs.get("tools", ())]
            library_fields.append("tools")
            if not request.may_call_tools:
                kwargs["tool_choice"] = {"type": "none"}
                library_fields.append("tool_choice")
        if request.stream:
            kwargs["stream"] = True
        # The SDK has no keyword for some parameters that the API takes, such as `temperature`.
        sdk_params = _get_parameter_names(self.sdk.resources.Messages.create) or kwargs
        extra_params = {name: kwargs.pop(name) for name in list(kwargs) if name not in sdk_params}
        if extra_params:
            kwargs["extra_body"] = extra_params | (kwargs.get("extra_body") or {})
        return PreparedRequest(kwargs, tuple(library_fields), schema is not None)

    @staticmethod
    def parse_response(response: object) -> Reply:
        raise_if_error(response)
        if get_field(response, "content") is None:
            raise ProviderError("The provider's response has no content. Is this a Messages endpoint?")
        if get_field(response, _GUARDRAIL_FIELD) == "INTERVENED":
            return Reply(refusal="a Bedrock guardrail stopped it")
        reply = parse_message(
            response,
            get_field(response, "stop_reason"),
            get_field(response, "usage"),
            get_field(response, "model"),
        )
        content, details = get_field(response, "content"), get_field(response, "stop_details")
        if reply.refusal and details:
            causes = filter(None, (get_field(details, "category"), get_field(details, "explanation")))
            return replace(reply, refusal=": ".join([reply.refusal, *causes]))
        has_tool_part = isinstance(content, list) and any(map(is_tool_part, content))
        if has_tool_part or reply.finish_reason in _PAUSE_REASONS:
            return _add_native_turn(reply, content)
        return reply

    def create_assembler(self) -> Assembler:
        return _MessageAssembler()


def is_paused(reply: Reply) -> bool:
    """Return whether the API continues `reply` when it is sent back."""
    return reply.finish_reason in _PAUSE_REASONS and "anthropic" in (reply.native_message or {})


def join_paused_reply(paused: Reply, continuation: Reply) -> Reply:
    """Return `paused` and its `continuation` as one turn."""
    blocks = get_field(continuation.native_message, "anthropic") or []
    # Text before a tool call is commentary.
    text = continuation.text if any(map(is_tool_part, blocks)) else paused.text + continuation.text
    native_message = {"anthropic": [*get_field(paused.native_message, "anthropic"), *blocks]}
    return replace(continuation, text=text, native_message=native_message)


@lru_cache(maxsize=4)
def _get_parameter_names(create: Callable[..., object]) -> set[str]:
    """Return the parameter names of `create`, or an empty set if a mock or wrapper hides them."""
    names = set(inspect.signature(create).parameters)
    return names if "model" in names else set()


def _add_native_turn(reply: Reply, content: Any) -> Reply:
    blocks = [
        dict(block) if isinstance(block, dict) else block.model_dump(exclude_none=True) for block in content
    ]
    requests = []
    for block in blocks:
        arguments_json = block.pop("partial_json", None)  # A stream sends `input` as JSON fragments.
        if arguments_json:
            block["input"] = parse_arguments(arguments_json)
        if block.get("type") == "tool_use":
            requests.append(
                ToolRequest(block["id"], block["name"], arguments_json or json.dumps(block.get("input", {})))
            )
    blocks = [block for block in blocks if block.get("text") != ""]
    return replace(reply, tool_requests=tuple(requests), native_message={"anthropic": blocks})


def _convert_messages(messages: Sequence[Message]) -> tuple[list[ContentPart], list[Message]]:
    """Return the system prompt and the turns of `messages`, with tool results in user turns."""
    system: list[ContentPart] = []
    turns: list[Message] = []
    for message in messages:
        role = message.get("role")
        content: Any = message.get("content")
        if not isinstance(content, str) or message.get("tool_calls") or role in ("system", "developer"):
            content = [
                *map(_convert_part, filter_parts(message, "reasoning")),
                *map(_convert_tool_call, message.get("tool_calls") or ()),
            ]
        content = get_native_turn("anthropic", message) or content
        if role in ("system", "developer"):
            system += content
        elif role == "tool":
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}
            if turns and turns[-1]["role"] == "user" and isinstance(turns[-1]["content"], list):
                turns[-1]["content"].append(result)
            else:
                turns.append({"role": "user", "content": [result]})
        else:
            turns.append({"role": "assistant" if role == "model" else role, "content": content})
    if turns and turns[-1]["role"] == "assistant" and isinstance(turns[-1]["content"], str):
        # The API rejects trailing whitespace in a prefill.
        turns[-1]["content"] = turns[-1]["content"].rstrip()
    return system, turns


def _convert_tool_call(call: dict[str, Any]) -> ContentPart:
    function = call["function"]
    return {
        "type": "tool_use",
        "id": call["id"],
        "name": function["name"],
        "input": parse_arguments(function["arguments"]),
    }


def _convert_part(part: ContentPart) -> ContentPart:
    if is_text(part):
        return part if part.get("type") == "text" else {"type": "text", "text": part["text"]}
    attachment = parse_attachment(part)
    if attachment is None or "source" in part:
        return part
    if not (
        attachment.is_image
        or attachment.media_type == "application/pdf"
        or attachment.media_type.startswith("text/")
    ):
        raise attachment.build_unsupported_error("Anthropic")
    source: dict[str, Any]
    if attachment.data and attachment.media_type.startswith("text/"):
        source = {
            "type": "text",
            "media_type": "text/plain",
            "data": base64.b64decode(attachment.data).decode(errors="replace"),
        }
    elif attachment.data:
        source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.data}
    elif attachment.url:
        source = {"type": "url", "url": attachment.url}
    else:
        source = {"type": "file", "file_id": attachment.file_id}
    cache_fields = {"cache_control": part["cache_control"]} if "cache_control" in part else {}
    return {"type": "image" if attachment.is_image else "document", "source": source, **cache_fields}


class _MessageAssembler:
    def __init__(self) -> None:
        self._message: dict[str, Any] = {"usage": {}}
        self._blocks: dict[int, dict[str, Any]] = defaultdict(lambda: {"type": "text"})
        self._deltas: dict[tuple[int, str], list[str]] = defaultdict(list)

    def add_event(self, event: dict[str, Any]) -> str:
        raise_if_error(event)
        event_type, index = event.get("type"), event.get("index", 0)
        if _GUARDRAIL_FIELD in event:
            self._message[_GUARDRAIL_FIELD] = event[_GUARDRAIL_FIELD]
        if event_type == "message_start":
            self._message |= event["message"]
        elif event_type == "message_delta":
            counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
            self._message |= event["delta"] | {"usage": (self._message["usage"] or {}) | counts}
        elif event_type == "content_block_start":
            self._blocks[index] = event["content_block"]
            return str(event["content_block"].get("text") or "")
        elif event_type == "content_block_delta":
            for name in event["delta"].keys() & _DELTA_FIELDS:
                if isinstance(event["delta"][name], str):
                    self._deltas[index, name].append(event["delta"][name])
            return str(event["delta"].get("text") or "")
        return ""

    def build_reply(self, has_done_marker: bool) -> Reply:
        for (index, name), deltas in self._deltas.items():
            self._blocks[index][name] = (self._blocks[index].get(name) or "") + "".join(deltas)
        finish_reason = self._message.get("stop_reason") or "incomplete"
        content = [self._blocks[index] for index in sorted(self._blocks)]
        return AnthropicProvider.parse_response(
            self._message | {"content": content, "stop_reason": finish_reason}
        )
