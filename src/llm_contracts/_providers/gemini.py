"""Gemini's `generate_content`, through the google-genai SDK."""

import asyncio
import base64
import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, takewhile
from typing import Any

from .._effects import Invoke, Steps
from .._errors import ProviderError
from .._limits import Limits
from .._messages import Message, format_conversation
from .._types import Reply, ToolRequest
from .attachments import ContentPart, filter_parts, find_attachments, is_text, parse_attachment
from .base import PreparedRequest, Provider, Request, Stream, get_native_turn, rename_token_limit
from .dialects import build_gemini_schema
from .fields import get_field
from .finish_reasons import parse_finish_reason
from .gemini_fast_path import bind_generate_stream
from .logprobs import read_logprobs
from .tool_turns import GEMINI_ID_PREFIX, parse_arguments
from .usage import read_gemini_usage

_FORMAT_FIELDS = ("generationConfig.responseMimeType", "generationConfig.responseJsonSchema")
_FORMAT_PARAMS = {"response_mime_type", "response_schema", "response_json_schema"}
_MIN_SERVER_TIMEOUT_SECONDS = 10
_TIMEOUT_MARGIN_SECONDS = 0.02
# Gemini requires a thought signature on each tool call, and documents this one for calls by other models.
_PLACEHOLDER_SIGNATURE = b"skip_thought_signature_validator"


class GeminiProvider(Provider):
    name = "gcp.gemini"

    @property
    def endpoint_url(self) -> str:
        return get_base_url(self.client)

    @property
    def _is_async(self) -> bool:
        if not hasattr(self.client, "aio"):  # It is `client.aio` itself.
            return True
        with contextlib.suppress(RuntimeError):  # Under trio, the sync client runs on a thread.
            return self.is_awaited and asyncio.get_running_loop() is not None
        return False

    @property
    def _models(self) -> Any:
        return (getattr(self.client, "aio", self.client) if self._is_async else self.client).models

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        config = rename_token_limit(request.params, "max_output_tokens")
        config = dict(_to_dict(config.pop("config", None)), **config)
        # The SDK would run tools by itself, and again for each attempt.
        config["automatic_function_calling"] = {"disable": True}
        system = [message for message in request.messages if message.get("role") in ("system", "developer")]
        if system:
            user_instructions = [config["system_instruction"]] if config.get("system_instruction") else []
            config["system_instruction"] = [
                *user_instructions,
                *(format_conversation([message]) for message in system),
            ]
        can_set_format = request.response_schema is not None and _FORMAT_PARAMS.isdisjoint(config)
        if request.response_schema and can_set_format and mode != "prompt":
            config["response_mime_type"] = "application/json"
            if mode == "json_schema":
                config["response_json_schema"] = build_gemini_schema(request.response_schema)
        library_fields: tuple[str, ...] = _FORMAT_FIELDS if can_set_format else ()
        if request.logprobs and "response_logprobs" not in config:
            config["response_logprobs"] = True
            library_fields += ("generationConfig.responseLogprobs",)
        if request.tools:
            functions = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters_json_schema": tool.parameters,
                }
                for tool in request.tools
            ]
            config["tools"] = [{"function_declarations": functions}, *config.get("tools", ())]
            library_fields += ("tools", "generationConfig.responseMimeType")
            if not request.may_call_tools:
                config["tool_config"] = strip_calling_config(config.get("tool_config")) | {
                    "function_calling_config": {"mode": "NONE"}
                }
                library_fields += ("toolConfig",)
        contents = _convert_messages([message for message in request.messages if message not in system])
        kwargs = {"model": request.model, "contents": contents, "config": config}
        return PreparedRequest(kwargs, library_fields, can_set_format and mode != "prompt")

    def send(self, prepared: PreparedRequest, limits: Limits) -> Steps[Reply]:
        generate = self._bind_with_limits(limits, self._models.generate_content, prepared.kwargs)
        return parse_chunks([(yield Invoke(generate, limits.deadline, blocking=not self._is_async))])

    def open_stream(self, prepared: PreparedRequest, limits: Limits) -> Steps[Stream]:
        is_async = self._is_async
        generate = bind_generate_stream(self._models, is_async)

        # The SDK sends nothing until the first chunk is read, and a rejection must be raised here.
        def start_stream(**kwargs: Any) -> tuple[Any, Any]:
            chunks = generate(**kwargs)
            return chunks, next(chunks, None)

        async def start_stream_async(**kwargs: Any) -> tuple[Any, Any]:
            chunks = await generate(**kwargs)
            return chunks, await anext(chunks, None)

        open_stream = self._bind_with_limits(
            limits, start_stream_async if is_async else start_stream, prepared.kwargs
        )
        chunks, first_chunk = yield Invoke(open_stream, limits.deadline, blocking=not is_async)
        return _ChunkStream(chunks, first_chunk, is_async, limits)

    def _bind_with_limits(
        self, limits: Limits, send: Callable[..., Any], kwargs: dict[str, Any]
    ) -> Callable[[], Any]:
        """Return `send` bound to `kwargs`. A sync request cannot be cancelled, so it enforces `limits`."""
        if self._is_async or not limits.can_abort:
            return partial(send, **kwargs)

        def send_once() -> Any:
            limits.raise_if_stopped()
            options: dict[str, Any] = _to_dict(kwargs["config"].get("http_options")) | {
                "retry_options": {"attempts": 1}
            }
            if limits.deadline:
                remaining_seconds = max(limits.deadline - time.monotonic(), 0) + _TIMEOUT_MARGIN_SECONDS
                options["timeout"] = min(
                    math.ceil(1000 * remaining_seconds), options.get("timeout") or math.inf
                )
                # The SDK would pass the timeout on to the API, which rejects a short one.
                server_timeout = str(max(math.ceil(remaining_seconds), _MIN_SERVER_TIMEOUT_SECONDS))
                options["headers"] = {"X-Server-Timeout": server_timeout, **options.get("headers", {})}
            return send(**kwargs | {"config": kwargs["config"] | {"http_options": options}})

        return partial(self.client._api_client._retry.copy(), send_once)


def get_base_url(client: Any) -> str:
    return str(client._api_client._http_options.base_url)


def strip_calling_config(tool_config: object) -> dict[str, Any]:
    """Return `tool_config` as a dict, without the field that forces or forbids function calls."""
    return {
        name: value
        for name, value in _to_dict(tool_config).items()
        if name not in ("function_calling_config", "functionCallingConfig")
    }


def _to_dict(options: Any) -> dict[str, Any]:
    """Return `options` as a dict. The SDK accepts both dicts and Pydantic models."""
    if hasattr(options, "model_fields_set"):
        return {name: getattr(options, name) for name in options.model_fields_set}
    return dict(options or {})


def _convert_messages(messages: Sequence[Message]) -> list[Message]:
    contents: list[Message] = []
    for index, message in enumerate(messages):
        if message["role"] == "tool":
            continue
        calls, native_parts = message.get("tool_calls") or (), get_native_turn("gemini", message)
        parts = [
            *map(_convert_part, filter_parts(message, "reasoning", "thinking", "redacted_thinking")),
            *map(_convert_tool_call, calls),
        ]
        contents.append(
            {
                "role": "user" if message["role"] == "user" else "model",
                "parts": native_parts or parts or [{"text": ""}],
            }
        )
        # Gemini pairs results with calls by their order, and requires them in one turn.
        result_messages = takewhile(
            lambda next_message: next_message["role"] == "tool", islice(messages, index + 1, None)
        )
        results = {result["tool_call_id"]: result for result in result_messages}
        completed_calls = [(call, results[call["id"]]) for call in calls if call["id"] in results]
        if completed_calls:
            responses = [
                _convert_tool_result(call, result, has_id=bool(native_parts))
                for call, result in completed_calls
            ]
            contents.append(
                {
                    "role": "user",
                    "parts": [*responses, *map(_convert_part, find_attachments(results.values()))],
                }
            )
    return contents


def _convert_tool_call(call: dict[str, Any]) -> ContentPart:
    function, signature = (
        call["function"],
        get_field(get_field(call.get("extra_content"), "google"), "thought_signature"),
    )
    return {
        "function_call": {"name": function["name"], "args": parse_arguments(function["arguments"])},
        "thought_signature": base64.b64decode(signature) if signature else _PLACEHOLDER_SIGNATURE,
    }


def _convert_tool_result(call: dict[str, Any], result: Message, has_id: bool) -> ContentPart:
    id_field = {"id": call["id"]} if has_id and not call["id"].startswith(GEMINI_ID_PREFIX) else {}
    return {
        "function_response": {
            **id_field,
            "name": call["function"]["name"],
            "response": {"output": format_conversation([result])},
        }
    }


def _convert_part(part: ContentPart) -> ContentPart:
    if "type" in part and is_text(part):
        return {"text": part["text"]}
    attachment = parse_attachment(part)
    if attachment is None:
        return part
    if attachment.data:
        if "inline_data" in part:
            return part
        return {
            "inline_data": {"mime_type": attachment.media_type, "data": base64.b64decode(attachment.data)}
        }
    if attachment.url:
        if "file_data" in part and "type" not in part:
            return part
        return {"file_data": {"mime_type": attachment.media_type, "file_uri": attachment.url}}
    raise attachment.build_unsupported_error("Gemini")


def parse_chunks(chunks: Sequence[Any], is_stream: bool = False) -> Reply:
    """Return the reply in `chunks`: a single response, or all the chunks of a stream."""
    metadata = next((chunk.usage_metadata for chunk in reversed(chunks) if chunk.usage_metadata), None)
    usage = read_gemini_usage(metadata)
    model = next((chunk.model_version for chunk in chunks if chunk.model_version), None)
    if block_reason := next(
        filter(None, (get_field(chunk.prompt_feedback, "block_reason") for chunk in chunks)), None
    ):
        return Reply(
            usage=usage, model=model, refusal=f"the provider blocked the prompt ({block_reason.name})"
        )
    candidates = [chunk.candidates[0] for chunk in chunks if chunk.candidates]
    if not candidates and not is_stream:
        raise ProviderError("The provider's response has no candidates. Is this a Gemini endpoint?")
    finish_reason = next(
        (candidate.finish_reason for candidate in reversed(candidates) if candidate.finish_reason), None
    )
    if is_stream and not finish_reason:
        finish_reason = "incomplete"
    fields = parse_finish_reason(finish_reason)
    parts = [part for chunk in chunks for part in _get_parts(chunk)]
    if calls := [part.function_call for part in parts if part.function_call]:
        requests = [
            ToolRequest(call.id or f"{GEMINI_ID_PREFIX}{index}", call.name or "", json.dumps(call.args or {}))
            for index, call in enumerate(calls)
        ]
        native_content = [part.model_dump(exclude_none=True) for part in parts]
        fields |= {
            "has_tool_call": True,
            "tool_requests": tuple(requests),
            "native_message": {"gemini": native_content},
        }
    if candidates and (logprobs := candidates[0].logprobs_result) and not is_stream:
        fields["logprobs"] = read_logprobs(logprobs.chosen_candidates, "log_probability")
    # Text before server-side code execution is commentary.
    start = max((index + 1 for index, part in enumerate(parts) if part.code_execution_result), default=0)
    return Reply(
        "".join(_iter_texts(parts[start:])),
        usage,
        model,
        has_reasoning=any(part.thought for part in parts),
        **fields,
    )


def _get_parts(chunk: Any) -> list[Any]:
    return list(get_field(chunk.candidates[0].content, "parts") or ()) if chunk.candidates else []


def _iter_texts(parts: list[Any]) -> Iterator[str]:
    return (part.text for part in parts if part.text and not part.thought)


class _ChunkStream(Stream):
    def __init__(self, chunks: Any, first_chunk: Any, is_async: bool, limits: Limits) -> None:
        self._first_chunk, self._received_chunks = first_chunk, list[Any]()
        self._read_next_chunk = Invoke(
            partial(anext if is_async else next, chunks, None), limits.deadline, not is_async
        )
        self._close = chunks.aclose if is_async else chunks.close

    def receive_text(self) -> Steps[Iterator[str] | None]:
        chunk = (yield self._read_next_chunk) if self._received_chunks else self._first_chunk
        if chunk is None:
            return None
        self._received_chunks.append(chunk)
        return _iter_texts(_get_parts(chunk))

    def close(self) -> Steps[None]:
        with contextlib.suppress(ValueError):  # A thread is still reading, until its timeout.
            yield Invoke(self._close)

    def build_reply(self) -> Reply:
        return parse_chunks(self._received_chunks, is_stream=True)
