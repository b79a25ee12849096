"""OpenAI's Responses API."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

from .._errors import ProviderError
from .._messages import Message, format_conversation, get_content_parts
from .._types import Reply, ToolRequest
from .attachments import ContentPart, find_attachments, is_text, parse_attachment
from .base import PreparedRequest, Request, get_native_turn, rename_token_limit
from .dialects import build_openai_format
from .fields import get_field
from .logprobs import read_logprobs
from .replies import apply_incomplete_details, is_commentary, parse_message, raise_if_error
from .sdk import Assembler, SdkProvider
from .tool_turns import format_arguments


class ResponsesProvider(SdkProvider):
    name = package = "openai"
    format_field = "text"
    path = "responses"
    optional_param = "include"

    @property
    def resource(self) -> Any:
        return self.client.responses

    @property
    def endpoint_url(self) -> str:
        return f"{self.client.base_url}responses"

    def is_null_default(self, request: Request) -> bool:
        return (
            request.response_schema is not None
            and _can_set_format(request)
            and bool(build_openai_format(request.response_schema)["strict"])
        )

    def prepare(self, request: Request, mode: str, include_optional: bool) -> PreparedRequest:
        items = [
            item
            for message in request.messages
            for item in _convert_message(message, bool(request.params.get("store")))
        ]
        kwargs = {
            "model": request.model,
            "input": items,
            **rename_token_limit(request.params, "max_output_tokens"),
        }
        library_fields = []
        if "store" not in kwargs:  # By default, OpenAI stores the request.
            kwargs["store"] = False
            library_fields.append("store")
        has_format = request.response_schema is not None and _can_set_format(request) and mode != "prompt"
        if request.response_schema and has_format:
            schema_fields = build_openai_format(request.response_schema) if mode == "json_schema" else {}
            kwargs["text"] = {**kwargs.get("text", {}), "format": {"type": mode, **schema_fields}}
            library_fields.append("text.format")
        if request.tools:
            functions = [{"type": "function", **asdict(tool), "strict": False} for tool in request.tools]
            kwargs["tools"] = [*functions, *kwargs.get("tools", ())]
            library_fields.append("tools")
            if not request.may_call_tools:
                kwargs["tool_choice"] = "none"
                library_fields.append("tool_choice")
            # Reasoning that is not stored can be sent back only with its encrypted content.
            if include_optional and not kwargs["store"] and "include" not in kwargs:
                kwargs["include"] = ["reasoning.encrypted_content"]
                library_fields.append("include")
        if request.logprobs and "include" not in request.params:
            kwargs["include"] = [*kwargs.get("include", ()), "message.output_text.logprobs"]
            library_fields.append("include")
        if request.stream:
            kwargs["stream"] = True
        return PreparedRequest(kwargs, tuple(library_fields), has_format)

    @staticmethod
    def parse_response(response: object) -> Reply:
        raise_if_error(response)
        if get_field(response, "output") is None and get_field(response, "status") is None:
            raise ProviderError("The provider's response has no output. Is this a Responses endpoint?")
        parts: list[Any] = []
        status = get_field(response, "status")
        for item in get_field(response, "output") or ():
            if get_field(item, "type") != "message":
                parts.append(item)
            elif not is_commentary(item):
                if parts and get_field(parts[-1], "type") == "output_text":  # Or "12" and "12" would be 1212.
                    parts.append("\n\n")
                parts += get_field(item, "content") or ()
                if status in (None, "completed"):
                    status = get_field(item, "status")
        reply = parse_message(
            {"content": parts}, status, get_field(response, "usage"), get_field(response, "model")
        )
        reply = apply_incomplete_details(reply, get_field(response, "incomplete_details"))
        if entries := [entry for part in parts for entry in get_field(part, "logprobs") or ()]:
            reply = replace(reply, logprobs=read_logprobs(entries))
        return _add_tool_calls(reply, get_field(response, "output")) if reply.has_tool_call else reply

    def create_assembler(self) -> Assembler:
        return _ResponseAssembler()


def _can_set_format(request: Request) -> bool:
    return "format" not in (request.params.get("text") or {})


def _add_tool_calls(reply: Reply, output: Any) -> Reply:
    items = [item if isinstance(item, dict) else item.model_dump(exclude_none=True) for item in output or ()]
    calls = [item for item in items if item.get("type") == "function_call"]
    requests = tuple(
        ToolRequest(call["call_id"], call.get("name") or "", format_arguments(call.get("arguments")))
        for call in calls
    )
    return replace(reply, tool_requests=requests, native_message={"responses": items})


def _convert_message(message: Message, is_stored: bool) -> Iterator[Message]:
    role = "assistant" if message.get("role") == "model" else message.get("role")
    if items := get_native_turn("responses", message):
        # The server looks up each `id`, so reasoning that is neither stored nor encrypted is omitted.
        can_resend_reasoning = is_stored or all(
            item.get("encrypted_content") for item in items if item["type"] == "reasoning"
        )
        for item in items:
            if can_resend_reasoning:
                yield item
            elif item["type"] != "reasoning":
                yield _strip_id(item)
            elif item.get("content"):  # Plain text needs no lookup, and DeepSeek requires it.
                yield item
    elif "type" in message or role is None:  # Already an item of this API.
        yield message
    elif role == "tool":
        output = (
            list(map(_convert_part, get_content_parts(message)))
            if any(find_attachments([message]))
            else format_conversation([message])
        )
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
    elif role == "assistant":
        if text := format_conversation([message]):
            yield {"role": role, "content": text}
        for call in message.get("tool_calls") or ():
            yield {"type": "function_call", "call_id": call["id"], **call["function"]}
    elif isinstance(message.get("content"), str):
        yield {"role": role, "content": message["content"]}
    else:
        yield {"role": role, "content": list(map(_convert_part, get_content_parts(message)))}


def _strip_id(item: Message) -> Message:
    return {key: value for key, value in item.items() if key != "id"}


def _convert_part(part: ContentPart) -> ContentPart:
    if is_text(part):
        return {"type": "input_text", "text": part["text"]}
    attachment = parse_attachment(part)
    if attachment is None or part.get("type", "").startswith("input_"):
        return part
    if attachment.is_image:
        source = (
            {"file_id": attachment.file_id}
            if attachment.file_id
            else {"image_url": attachment.url_or_data_uri}
        )
        return {"type": "input_image", **source, "detail": attachment.detail or "auto"}
    if attachment.data:
        return {
            "type": "input_file",
            "filename": attachment.file_name,
            "file_data": attachment.url_or_data_uri,
        }
    if attachment.file_id:
        return {"type": "input_file", "file_id": attachment.file_id}
    return {"type": "input_file", "file_url": attachment.url}


class _ResponseAssembler:
    def __init__(self) -> None:
        self._texts: list[str] = []
        self._commentary_indexes: set[int | None] = set()
        self._items: list[Any] = []
        self._response: dict[str, Any] = {"status": "incomplete"}

    def add_event(self, event: dict[str, Any]) -> str:
        event_type = event.get("type")
        if event_type == "error":
            raise ProviderError(
                f"The provider reported an error in the stream: {event.get('message') or event}"
            )
        raise_if_error(event)
        if (
            event_type == "response.output_text.delta"
            and event.get("output_index") not in self._commentary_indexes
        ):
            self._texts.append(event["delta"])
            return str(event["delta"])
        if event_type == "response.output_item.added" and is_commentary(event["item"]):
            self._commentary_indexes.add(event.get("output_index"))
        elif event_type == "response.output_item.done":
            self._items.append(event["item"])
        elif event_type in ("response.completed", "response.incomplete", "response.failed"):
            self._response = {"status": event_type.removeprefix("response."), **event["response"]}
        return ""

    def build_reply(self, has_done_marker: bool) -> Reply:
        # Some servers do not repeat the output in their last event.
        output = self._response.get("output") or self._items
        reply = ResponsesProvider.parse_response(self._response | {"output": output})
        return reply if reply.text else replace(reply, text="".join(self._texts))
