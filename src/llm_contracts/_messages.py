"""Chat messages: the user's task, and the text that the library adds to it.

The library only adds text. Removing `Additions.texts` and `example_turns` from a request leaves the user's
task, so a recording stays valid when the prompt templates change. The caller's messages are never mutated.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle, takewhile
from string.templatelib import Template, convert
from typing import Any

from ._integration_registry import get_active_integrations

type Message = dict[str, Any]
SEPARATOR = "\n\n"
_SYSTEM_ROLES = ("system", "developer")


@dataclass(frozen=True)
class BodyEdit:
    """A change to one field of a request's HTTP body, made because the API rejected the original."""

    path: str
    """The field, as a dotted path."""
    original_value: float | None = None
    """None if the field was absent."""
    is_append: bool = False
    """Whether the change is one item appended to a list."""


@dataclass(frozen=True)
class Additions:
    """The library's additions to one request, and the stable form that represents them in a recording."""

    suffix: str = ""
    """The text appended to the task."""
    exchange: tuple[str, ...] = ()
    """The model's previous answer and the library's follow-up message, or empty."""
    stable_form: dict[str, Any] = field(default_factory=dict)
    params: tuple[str, ...] = ()
    """The request body fields that the library sets, as dotted paths."""
    tool_round_texts: tuple[str, ...] = ()
    """The texts that the library added during tool call rounds, between `suffix` and `exchange`."""
    is_renegotiated: bool = False
    """Whether this request replaces one whose parameters the provider rejected."""
    repaired_answer: str | None = None
    """The answer that a recording stores for `exchange` when the answer is withheld from the model."""
    body_edits: tuple[BodyEdit, ...] = ()
    """The changes to the user's request, which a recording reverts."""
    example_turns: tuple[str, ...] = ()
    """The examples that precede the task, as alternating user and assistant turns."""

    @property
    def texts(self) -> tuple[str, ...]:
        """The texts that were added after the task, in request order."""
        return tuple(filter(None, (self.suffix, *self.tool_round_texts, *self.exchange)))

    def copy_for_request(
        self, params: tuple[str, ...], body_edits: tuple[BodyEdit, ...], is_renegotiated: bool
    ) -> Additions:
        return Additions(
            self.suffix,
            self.exchange,
            self.stable_form,
            params,
            self.tool_round_texts,
            is_renegotiated,
            self.repaired_answer,
            body_edits,
            self.example_turns,
        )

    def apply_to(self, task: Sequence[Message]) -> list[Message]:
        messages: list[Message] = list(map(dict, task))
        # A prefill, the start of an answer that the model continues, must remain the last message.
        prefill = [messages.pop()] if get_prefill(task) is not None else []
        if self.suffix:
            _strip_earlier_thinking(messages)
            _add_text(messages, self.suffix)
        for role, text in zip(("assistant", "user"), self.exchange, strict=False):
            messages.append(build_message(role, text, reference_messages=task))
        if self.example_turns:
            index = len(list(takewhile(lambda message: message.get("role") in _SYSTEM_ROLES, messages)))
            turns = zip(cycle(("user", "assistant")), self.example_turns)
            messages[index:index] = [
                build_message(role, text, reference_messages=task) for role, text in turns
            ]
        return messages + prefill


def get_prefill(task: Sequence[Message]) -> str | None:
    last_message = task[-1] if len(task) > 1 else {}
    if last_message.get("role") not in ("assistant", "model") or last_message.get("tool_calls"):
        return None
    if "native_message" in last_message:  # A paused turn, which is sent back unchanged.
        return None
    return format_conversation([last_message])


def _add_text(messages: list[Message], text: str) -> None:
    target = messages[-1] if messages else {}
    # Mistral rejects a user message after a tool message. Anthropic rejects any change to a message that
    # precedes a thinking block.
    if target.get("role") == "tool" and not any(map(_has_thinking, messages)):
        target = next((message for message in reversed(messages) if message.get("role") == "user"), {})
    key = "parts" if "parts" in target else "content"
    content = target.get(key) if target.get("role") == "user" else None
    if isinstance(content, str):
        target[key] = content + SEPARATOR + text
    elif isinstance(content, list):
        target[key] = [*content, _build_text_part(text, reference_messages=[target])]
    else:
        messages.append(build_message("user", text, reference_messages=messages))


def _strip_earlier_thinking(messages: list[Message]) -> None:
    """Remove the thinking blocks before the user's last question.

    Anthropic binds a block to the messages before it, and those had a suffix that the caller's history lacks.
    """
    is_earlier = False
    for message in reversed(messages[1:]):
        if not is_earlier:
            is_earlier = message.get("role") == "user" and not any(
                part.get("type") == "tool_result" for part in get_content_parts(message)
            )
        elif isinstance(message.get("content"), list):
            parts = [part for part in message["content"] if not _has_thinking({"content": [part]})]
            message["content"] = parts or message["content"]


def _has_thinking(message: Message) -> bool:
    return any(part.get("type") in ("thinking", "redacted_thinking") for part in get_content_parts(message))


def _build_text_part(text: str, reference_messages: Sequence[Message]) -> dict[str, str]:
    """Return a content part for `text`, in the API format of `reference_messages`."""
    if _has_untyped_parts(reference_messages):
        return {"text": text}
    part_types = {part.get("type") for message in reference_messages for part in get_content_parts(message)}
    is_responses_api = bool(part_types & {"input_text", "input_image", "input_file"})
    return {"type": "input_text" if is_responses_api else "text", "text": text}


def build_message(role: str, text: str, reference_messages: Sequence[Message]) -> Message:
    if any("parts" in message for message in reference_messages):
        return {"role": "model" if role == "assistant" else role, "parts": [{"text": text}]}
    return {"role": role, "content": [{"text": text}] if _has_untyped_parts(reference_messages) else text}


def _has_untyped_parts(messages: Sequence[Message]) -> bool:
    """Return whether a content part has no "type" key, as in Gemini and Bedrock's Converse API."""
    for message in messages:
        content = message.get("parts") or message.get("content")
        if isinstance(content, list) and any(
            isinstance(part, Mapping) and "type" not in part for part in content
        ):
            return True
    return False


def render_template(template: Template) -> str:
    """Return the text that the same f-string would give. A nested template is rendered too."""
    texts = []
    for part in template:
        if isinstance(part, str):
            texts.append(part)
        else:
            value = render_template(part.value) if isinstance(part.value, Template) else part.value
            texts.append(format(convert(value, part.conversion), part.format_spec))
    return "".join(texts)


def render_templates(value: Any) -> Any:
    """Return `value` with each template string rendered, also inside lists and dicts, which are copied."""
    if type(value) is list:
        return list(map(render_templates, value))
    if type(value) is dict:
        return {key: item if type(item) is str else render_templates(item) for key, item in value.items()}
    return render_template(value) if type(value) is Template else value


def to_messages(task: str | Template | Iterable[Any]) -> list[Message]:
    if isinstance(task, str | Template):
        return [{"role": "user", "content": render_templates(task)}]
    if type(task) is not list:
        for integration in get_active_integrations():
            task = integration.convert_task(task)
    if type(task) is list or (isinstance(task, Iterable) and not isinstance(task, Mapping)):
        messages = [message for item in task for message in _to_dicts(item)]
        if messages and all(map(_is_message, messages)):
            return [render_templates(dict(message)) for message in messages]
    raise TypeError(
        'The task must be a str, or a list of messages such as {"role": "user", "content": "Hi"}.'
    )


def _is_message(value: object) -> bool:
    return isinstance(value, (dict, Mapping)) and ("role" in value or "call_id" in value or "type" in value)


def _to_dicts(item: Any) -> list[Any]:
    if type(item) is dict:
        return [item]
    for integration in get_active_integrations():
        if (messages := integration.convert_task_message(item)) is not None:
            return messages
    return [item.model_dump(exclude_none=True) if hasattr(item, "model_dump") else item]


def format_conversation(messages: Iterable[Message]) -> str:
    """Return `messages` as plain text, with role prefixes if there are several."""
    turns = [
        (
            message.get("role", "tool"),
            "\n".join(part["text"] for part in get_content_parts(message) if "text" in part),
        )
        for message in messages
    ]
    return turns[0][1] if len(turns) == 1 else "\n".join(f"{role}: {text}" for role, text in turns)


def get_content_parts(message: Message) -> list[dict[str, Any]]:
    content = message.get("content") or message.get("parts") or []
    parts = [content] if isinstance(content, str) else content
    return [{"type": "text", "text": part} if isinstance(part, str) else _to_dicts(part)[0] for part in parts]
