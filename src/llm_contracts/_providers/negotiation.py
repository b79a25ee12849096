"""Negotiation of the response format and the parameters that a provider accepts.

A rejected request is changed and sent again without consuming an attempt. The rejection is cached once the
changed request has succeeded.
"""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from .._effects import Steps
from .._limits import Limits
from . import rejections
from .adaptations import Adaptation, list_adaptations
from .base import Provider, Request
from .chat import ChatProvider
from .registry import CALLABLE

_MAX_CACHED_REJECTIONS = 4096
_NARROWING = "narrowing"
_LOGPROBS = "logprobs"
_RESPONSES_API_HINT = "To use tools while the model reasons, prefix its name with 'openai-responses:'."

type Rejection = tuple[str, str, str, str | None]
"""The endpoint URL, the model, the rejected option, and the schema or scope if the rejection is specific."""
_rejection_cache: set[Rejection] = set()
_cache_lock = threading.Lock()
_logger = logging.getLogger("llm_contracts")

type RequestContextFactory = Callable[
    [tuple[str, ...], Sequence[Adaptation], bool], AbstractContextManager[object]
]
"""Returns one request's context, given `library_fields`, its adaptations and whether it is sent again."""


class _Negotiation:
    """The rejections that apply to one request: the cached ones, and its own."""

    def __init__(self, provider: Provider, model: str) -> None:
        self._provider, self._model = provider, model
        self.new_rejections: set[Rejection] = set()

    def _build_key(self, option: str, scope: str | None) -> Rejection:
        return self._provider.endpoint_url, self._model, option, scope

    @property
    def has_rejections(self) -> bool:
        return bool(_rejection_cache or self.new_rejections)

    def is_rejected(self, option: str, scope: str | None = None) -> bool:
        if not self.has_rejections:
            return False
        keys = {self._build_key(option, None), self._build_key(option, scope)}
        return not (keys.isdisjoint(_rejection_cache) and keys.isdisjoint(self.new_rejections))

    def add_rejection(self, option: str, scope: str | None = None) -> None:
        self.new_rejections.add(self._build_key(option, scope))

    def cache_rejections(self, adaptations: Sequence[Adaptation]) -> None:
        """Cache the new rejections, and log each of `adaptations` that no other request has cached."""
        if not self.new_rejections:
            return
        with _cache_lock:
            uncached_keys = self.new_rejections - _rejection_cache
            if len(_rejection_cache) < _MAX_CACHED_REJECTIONS:
                _rejection_cache.update(uncached_keys)
        for adaptation in adaptations:
            if self._build_key(adaptation.description, adaptation.scope) in uncached_keys:
                _logger.warning(
                    "The API rejected a request to %s. For this and later requests: %s.",
                    self._model,
                    adaptation.description,
                )


def send_with_negotiation(
    provider: Provider,
    request: Request,
    pinned_mode: str | None,
    limits: Limits,
    request_context: RequestContextFactory,
    wait_for_turn: Callable[[], Steps[None]] | None,
) -> Steps[Any]:
    """Send `request`, and return a `Stream` if `request.stream` is set, else a `Reply`."""
    schema = request.response_schema.prompt_text if request.response_schema else None
    negotiation = _Negotiation(provider, request.model)

    def is_accepted(option: str) -> bool:
        return not negotiation.is_rejected(option, schema)

    while True:
        if request.logprobs and negotiation.is_rejected(_LOGPROBS):
            request = replace(request, logprobs=False)
        mode = pinned_mode or next(filter(is_accepted, provider.modes))
        is_narrowed = mode == "json_schema" and provider.can_narrow(request) and is_accepted(_NARROWING)
        effective_request = (
            replace(request, response_schema=request.narrowed_schema) if is_narrowed else request
        )
        prepared = provider.prepare(effective_request, mode, is_accepted(provider.optional_param or ""))
        original_kwargs, applied = prepared.kwargs, []
        if negotiation.has_rejections:
            for adaptation in _list_adaptations(provider, request, original_kwargs):
                if negotiation.is_rejected(adaptation.description, adaptation.scope):
                    prepared = prepared._replace(kwargs=adaptation.apply(prepared.kwargs))
                    applied.append(adaptation)
        send = provider.open_stream if request.stream else provider.send
        if wait_for_turn:
            yield from wait_for_turn()
        try:
            with request_context(prepared.library_fields, applied, bool(negotiation.new_rejections)):
                response = yield from send(prepared, limits)
        except Exception as error:
            applied_descriptions = {adaptation.description for adaptation in applied}
            required = [
                adaptation
                for adaptation in _list_adaptations(provider, request, original_kwargs)
                if adaptation.description not in applied_descriptions and adaptation.is_required_by(error)
            ]
            if required:
                for adaptation in required:
                    negotiation.add_rejection(adaptation.description, adaptation.scope)
            elif request.logprobs and rejections.is_logprobs_rejected(error):
                negotiation.add_rejection(_LOGPROBS)
            elif (
                provider.optional_param
                and provider.optional_param in prepared.library_fields
                and rejections.is_optional_param_rejected(error, provider.optional_param)
            ):
                negotiation.add_rejection(provider.optional_param)
            elif is_narrowed and prepared.has_format and rejections.is_format_rejected(error):
                negotiation.add_rejection(_NARROWING, schema)
            elif prepared.has_format and not pinned_mode and rejections.is_format_rejected(error):
                negotiation.add_rejection(mode, None if rejections.is_format_unsupported(error) else schema)
            else:
                has_chat_tools = isinstance(provider, ChatProvider) and "tools" in prepared.kwargs
                if has_chat_tools and rejections.is_reasoning_effort_rejected(error):
                    error.add_note(_RESPONSES_API_HINT)
                raise
        else:
            negotiation.cache_rejections(applied)
            return response


def _list_adaptations(provider: Provider, request: Request, kwargs: dict[str, Any]) -> list[Adaptation]:
    if provider.name == CALLABLE:  # It builds its own HTTP body, so a recorder could not revert an edit.
        return []
    return list(list_adaptations(request, kwargs, is_chat_api=isinstance(provider, ChatProvider)))
