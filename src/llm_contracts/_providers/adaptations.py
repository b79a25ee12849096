"""Changes to a request that an API has rejected for one of its parameters, or for a prefill.

An adaptation edits the SDK's keyword arguments, and describes the edit in terms of the HTTP body. A recorder
reverts it, so that a recording's key does not depend on what the API accepts.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic.alias_generators import to_camel

from .._messages import BodyEdit, get_prefill
from .._prompt_templates import CONTINUE_PREFILL
from . import rejections
from .base import Request

type Kwargs = dict[str, Any]

# Only these may be dropped: they change which answer is likely, and not which answers are valid.
_SAMPLING_PARAMS = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty")
_TOKEN_LIMIT_ALIASES = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_REASONING_PARAMS = ("reasoning_effort", "reasoning", "thinking", "thinking_config")
_NESTED_PARAM_KEYS = ("extra_body", "config")


@dataclass(frozen=True)
class Adaptation:
    description: str
    is_required_by: Callable[[BaseException], bool]
    apply: Callable[[Kwargs], Kwargs]
    body_edits: tuple[BodyEdit, ...]
    scope: str | None = None
    """The other parameters that the rejection depends on, as text."""


def list_adaptations(request: Request, kwargs: Kwargs, is_chat_api: bool) -> Iterator[Adaptation]:
    """Yield each adaptation that is applicable to `kwargs`, which were prepared from `request`."""
    params = kwargs.copy()
    for key in _NESTED_PARAM_KEYS:
        params.update(kwargs.get(key) or {})
    # A model may accept a sampling parameter only while it does not reason.
    reasoning_settings = repr([params.get(name) for name in _REASONING_PARAMS])
    for name in _SAMPLING_PARAMS:
        if isinstance(value := params.get(name), int | float):
            edit = BodyEdit(name, original_value=value)
            if name in kwargs.get("config", ()):  # The google-genai SDK converts the name and the value.
                edit = BodyEdit(f"generationConfig.{to_camel(name)}", original_value=float(value))
            yield Adaptation(
                f"dropped {name}",
                partial(rejections.is_param_unsupported, name=name),
                partial(_drop_param, name=name),
                (edit,),
                reasoning_settings,
            )
    if is_chat_api:
        yield from _list_chat_adaptations(params)
    # A turn in an API's native format is one that the API has asked to receive back.
    if get_prefill(request.messages) is not None and "native_message" not in request.messages[-1]:
        key = next(key for key in ("messages", "input", "contents") if key in kwargs)
        content: Kwargs = {"content": CONTINUE_PREFILL}
        if key == "contents":
            content = {"parts": [{"text": CONTINUE_PREFILL}]}
        yield Adaptation(
            "added a user message after the prefill",
            rejections.is_prefill_rejected,
            lambda kwargs: kwargs | {key: [*kwargs[key], {"role": "user", **content}]},
            (BodyEdit(key, is_append=True),),
        )


def _list_chat_adaptations(params: Kwargs) -> Iterator[Adaptation]:
    for name, alias in _TOKEN_LIMIT_ALIASES.items():
        if isinstance(value := params.get(name), int) and alias not in params:
            yield Adaptation(
                f"renamed {name} to {alias}",
                partial(rejections.is_param_unsupported, name=name),
                partial(_rename_param, name=name, alias=alias, value=value),
                (BodyEdit(name, original_value=value), BodyEdit(alias)),
            )
    if params.get("tools") and "reasoning_effort" not in params:
        yield Adaptation(
            "set reasoning_effort to 'none' for tools",
            rejections.is_reasoning_with_tools_rejected,
            lambda kwargs: kwargs | {"reasoning_effort": "none"},
            (BodyEdit("reasoning_effort"),),
        )


def _drop_param(kwargs: Kwargs, name: str) -> Kwargs:
    return {
        key: _drop_param(dict(value), name) if key in _NESTED_PARAM_KEYS and value else value
        for key, value in kwargs.items()
        if key != name
    }


def _rename_param(kwargs: Kwargs, name: str, alias: str, value: int) -> Kwargs:
    return _drop_param(kwargs, name) | {alias: value}
