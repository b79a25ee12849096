"""OpenAI's Chat Completions API, which most other servers also implement."""

from dataclasses import asdict, replace
from typing import Any

from .._errors import ProviderError
from .._messages import Message, get_content_parts
from .._types import Reply, ToolRequest
from .attachments import ContentPart, filter_parts, is_text, parse_attachment
from .base import PreparedRequest, Request, get_native_turn
from .dialects import build_openai_format
from .fields import get_field
from .finish_reasons import is_invalid_output, is_invalid_tool_call
from .logprobs import read_logprobs
from .replies import extract_answer_text, parse_message, raise_if_error
from .sdk import Assembler, SdkProvider
from .tool_turns import format_arguments, parse_arguments

_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details")
_NATIVE_PART_TYPES = ("text", "image_url", "input_audio")


class ChatProvider(SdkProvider):
    name = package = "openai"
    format_field = "response_format"
    path = "chat/completions"
    optional_param = "stream_options"

    @property
    def resource(self) -> Any:
        return self.client.chat.completions

    def is_null_default(self, request: Request) -> bool:
        return (
            request.response_schema is not None
            and _can_set_format(request)
            and bool(build_openai_format(request.response_schema)["strict"])
        )

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        library_fields: dict[str, Any] = {}
        if request.response_schema and _can_set_format(request) and mode != "prompt":
            schema_fields = (
                {"json_schema": build_openai_format(request.response_schema)} if mode == "json_schema" else {}
            )
            library_fields["response_format"] = {"type": mode, **schema_fields}
        if request.stream and include_optional and "stream_options" not in request.params:
            library_fields["stream_options"] = {"include_usage": True}
        if request.logprobs and "logprobs" not in request.params:
            library_fields["logprobs"] = True
        kwargs = {
            "model": request.model,
            "messages": list(map(to_chat_message, request.messages)),
            **library_fields,
            **request.params,
        }
        if "max_output_tokens" in kwargs:
            kwargs["max_completion_tokens"] = kwargs.pop("max_output_tokens")
        if request.stream:
            kwargs["stream"] = True
        if request.tools:
            kwargs["tools"] = library_fields["tools"] = [*build_chat_tools(request), *kwargs.get("tools", ())]
            if not request.may_call_tools:
                kwargs["tool_choice"] = library_fields["tool_choice"] = "none"
        return PreparedRequest(kwargs, tuple(library_fields), "response_format" in library_fields)

    @staticmethod
    def parse_response(response: object) -> Reply:
        raise_if_error(response)
        choices = get_field(response, "choices")
        if not choices or not isinstance(choices, list):
            raise ProviderError(
                "The provider's response has no choices. Is this a Chat Completions endpoint?"
            )
        message, finish_reason = get_field(choices[0], "message"), _read_finish_reason(choices[0])
        reply = parse_message(
            message, finish_reason, get_field(response, "usage"), get_field(response, "model")
        )
        if logprobs := get_field(choices[0], "logprobs"):
            reply = replace(reply, logprobs=read_logprobs(get_field(logprobs, "content")))
        return _add_tool_calls(reply, message)

    def create_assembler(self) -> Assembler:
        return _ChunkAssembler()


def _read_finish_reason(choice: object) -> Any:
    """Return the finish reason of `choice`, or raise the error that it holds."""
    native_reason = get_field(choice, "native_finish_reason")
    if native_reason and (is_invalid_tool_call(native_reason) or is_invalid_output(native_reason)):
        return native_reason  # OpenRouter reports these as "error".
    raise_if_error(choice)
    finish_reason = get_field(choice, "finish_reason")
    if finish_reason == "stop":  # LiteLLM reports "stop" for every unknown finish reason, such as an error.
        return get_field(get_field(choice, "provider_specific_fields"), "native_finish_reason") or "stop"
    return finish_reason


def _can_set_format(request: Request) -> bool:
    return "response_format" not in {**request.params, **(request.params.get("extra_body") or {})}


def build_chat_tools(request: Request) -> list[dict[str, Any]]:
    return [{"type": "function", "function": asdict(tool)} for tool in request.tools]


def _add_tool_calls(reply: Reply, message: Any) -> Reply:
    if not get_field(message, "tool_calls"):
        return reply
    message = message if isinstance(message, dict) else message.model_dump(exclude_none=True)
    requests, calls = [], []
    for index, call in enumerate(message["tool_calls"]):
        function = call.get("function") or {}
        arguments_json = format_arguments(function.get("arguments"))
        requests.append(
            ToolRequest(call.get("id") or f"call_{index}", function.get("name") or "", arguments_json)
        )
        # Servers parse the arguments in the history, and reject invalid JSON.
        function = {
            "name": requests[-1].name,
            "arguments": arguments_json if parse_arguments(arguments_json) else "{}",
        }
        extras = {"extra_content": call["extra_content"]} if call.get("extra_content") else {}
        calls.append({"id": requests[-1].id, "type": "function", "function": function, **extras})
    # DeepSeek requires its field even if it is empty.
    reasoning_fields = {name: message[name] for name in _REASONING_FIELDS if message.get(name) is not None}
    native_content = {
        "role": "assistant",
        "content": message.get("content") or None,
        **reasoning_fields,
        "tool_calls": calls,
    }
    return replace(reply, tool_requests=tuple(requests), native_message={"chat": native_content})


def to_chat_message(message: Message) -> Message:
    if "native_message" in message:
        return get_native_turn("chat", message) or {
            key: value for key, value in message.items() if key != "native_message"
        }
    if "parts" in message:
        role = "assistant" if message["role"] == "model" else message["role"]
        return {"role": role, "content": list(map(_convert_part, get_content_parts(message)))}
    if isinstance(message.get("content"), list):
        return message | {
            "content": list(map(_convert_part, filter_parts(message, "reasoning", "redacted_thinking")))
        }
    return message


def _convert_part(part: ContentPart) -> ContentPart:
    if part.get("type") in _NATIVE_PART_TYPES or "file" in part:
        return part
    if is_text(part):
        return {"type": "text", "text": part["text"]}
    attachment = parse_attachment(part)
    if attachment is None:
        return part
    if attachment.is_image and attachment.url_or_data_uri:
        return {"type": "image_url", "image_url": {"url": attachment.url_or_data_uri}}
    if attachment.media_type.startswith("audio/") and attachment.data:
        return {
            "type": "input_audio",
            "input_audio": {
                "data": attachment.data,
                "format": attachment.media_type[6:].replace("mpeg", "mp3"),
            },
        }
    if attachment.data:
        return {
            "type": "file",
            "file": {"filename": attachment.file_name, "file_data": attachment.url_or_data_uri},
        }
    if attachment.file_id and not attachment.is_image:
        return {"type": "file", "file": {"file_id": attachment.file_id}}
    raise attachment.build_unsupported_error("Chat Completions")


def _join_reasoning(deltas: list[Any]) -> str | list[dict[str, Any]]:
    """Return the streamed `deltas` of a reasoning field as an unstreamed response would have them.

    A signature covers a whole block, so adjacent text fragments with one type and index are merged.
    """
    if not any(isinstance(delta, list) for delta in deltas):
        return "".join(delta for delta in deltas if isinstance(delta, str))
    groups: list[list[dict[str, Any]]] = []
    for fragment in (item for delta in deltas if isinstance(delta, list) for item in delta):
        if groups and _is_same_block(groups[-1][-1], fragment):
            groups[-1].append(fragment)
        else:
            groups.append([fragment])
    blocks = []
    for group in groups:
        block = group[0] | {name: value for fragment in group for name, value in fragment.items() if value}
        for name in ("text", "summary"):
            if isinstance(block.get(name), str):
                block[name] = "".join(fragment.get(name) or "" for fragment in group)
        blocks.append(block)
    return blocks


def _is_same_block(previous: dict[str, Any], fragment: dict[str, Any]) -> bool:
    return (
        fragment.get("type") in ("text", "reasoning.text", "reasoning.summary")
        and not previous.get("signature")
        and all(previous.get(name) == fragment.get(name) for name in ("type", "index"))
    )


class _ChunkAssembler:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._message: dict[str, Any] = {"refusal": ""}
        self._thinking_parts: list[ContentPart] = []
        self._reasoning_deltas: dict[str, list[Any]] = {}
        self._open_calls: dict[int | None, dict[str, Any]] = {}
        self._finish_reason = self._usage = self._model = None

    def add_event(self, event: dict[str, Any]) -> str:
        raise_if_error(event)
        self._usage = event.get("usage") or get_field(event.get("x_groq"), "usage") or self._usage
        self._model = self._model or event.get("model")
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._finish_reason = _read_finish_reason(choice) or self._finish_reason
                delta = choice.get("delta") or {}
                content = delta.pop("content", None)
                if isinstance(content, list):  # Mistral streams its reasoning as content parts.
                    self._thinking_parts += [part for part in content if get_field(part, "thinking")]
                text = extract_answer_text(content)
                self._message["refusal"] += delta.pop("refusal", None) or ""
                if delta:
                    self._merge_delta(delta)
                self._texts.append(text)
                return text
        return ""

    def _merge_delta(self, delta: dict[str, Any]) -> None:
        for call_delta in delta.pop("tool_calls", None) or ():
            # Some servers give every call the index 0, or none.
            call_index, call_id = call_delta.get("index"), call_delta.get("id")
            # Others give each fragment a new id, so only a fragment with a name starts another call.
            has_name = get_field(call_delta.get("function"), "name")
            if call_index not in self._open_calls or (
                has_name and call_id and call_id != self._open_calls[call_index].get("id")
            ):
                self._open_calls[call_index] = {"function": {"arguments": []}}
                self._message.setdefault("tool_calls", []).append(self._open_calls[call_index])
            call, function = self._open_calls[call_index], call_delta.pop("function", None) or {}
            call |= {key: value for key, value in call_delta.items() if value and not call.get(key)}
            call["function"]["name"] = call["function"].get("name") or function.get("name")
            call["function"]["arguments"].append(format_arguments(function.get("arguments")))
        for key, value in delta.items():
            if value is not None and key in _REASONING_FIELDS:
                self._reasoning_deltas.setdefault(key, []).append(value)
            elif value:
                self._message[key] = value

    def build_reply(self, has_done_marker: bool) -> Reply:
        finish_reason = self._finish_reason or ("stop" if has_done_marker else "incomplete")
        text = "".join(self._texts)
        message: dict[str, Any] = self._message | {"content": text}
        for call in message.get("tool_calls") or ():
            call["function"]["arguments"] = "".join(call["function"]["arguments"])
        for name, deltas in self._reasoning_deltas.items():
            message[name] = _join_reasoning(deltas)
        if self._thinking_parts:
            thinking = _join_reasoning([part["thinking"] for part in self._thinking_parts])
            text_parts = [{"type": "text", "text": text}] if text else []
            message["content"] = [self._thinking_parts[-1] | {"thinking": thinking}, *text_parts]
        return _add_tool_calls(parse_message(message, finish_reason, self._usage, self._model), message)
