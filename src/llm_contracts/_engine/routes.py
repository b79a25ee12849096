"""Resolving the provider and the model for an attempt or its judge, and sending requests to them."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

from .._config import describe_other_block
from .._contracts.source import get_plain_function
from .._effects import Steps
from .._errors import ConfigurationError
from .._messages import Additions, BodyEdit
from .._providers.adaptations import Adaptation
from .._providers.base import Provider, Request
from .._providers.callable_provider import CallableProvider
from .._providers.clients import Endpoint, get_default_client
from .._providers.fake import FakeProvider
from .._providers.negotiation import send_with_negotiation
from .._providers.registry import CALLABLE, PROVIDERS_BY_PREFIX, detect_sdk, get_sdk_name, split_model
from .attempt_state import AttemptState
from .hook_contexts import enter_hook_contexts
from .pacing import wait_for_turn
from .state import CallState

_TRANSPORT_PARAMS = ("extra_headers", "extra_query", "http_options")
# These may hold credentials, so they go only to the SDK that they were meant for.
_SDK_PARAMS = (*_TRANSPORT_PARAMS, "extra_body")
# These say where the task may be processed or kept, and the judge is sent the same task.
_DATA_PARAMS = ("inference_geo", "store")


class _Source(IntEnum):
    """The origin of a model or client setting. A higher value takes precedence."""

    CONFIGURED = 0
    PROMPT = 1
    ROLE = 2
    """`models=`, the judge's settings, or a plugin's replacement."""


class Route(NamedTuple):
    provider: Provider
    model: str
    params: dict[str, Any]


class _Destination(NamedTuple):
    prefix: str
    model: str
    client: Any

    @property
    def sdk(self) -> str:
        return get_sdk_name(self.prefix)


def resolve_answer_route(attempt: AttemptState) -> Steps[Route]:
    call = attempt.call
    assert call.prompt
    model, source = _select_model(call, attempt.model_index)
    params = call.prompt.params
    if call.script:
        expects_text = call.contract.output.response_schema is None and attempt.turn.approach != "review"
        return Route(FakeProvider(call.script, call.script.pop_reply, expects_text), model or "", params)
    destination = _resolve_destination(call, "model", model, source)
    if not params.keys().isdisjoint(_SDK_PARAMS) and destination.sdk != _resolve_first_destination(call).sdk:
        params = _strip_sdk_params(params)
    return (yield from _build_route(call, destination, params))


def resolve_model_name(call: CallState, model_index: int) -> str:
    """Return the name of the model that answers for `models[model_index]`, with that of a callable client."""
    model, source = _select_model(call, model_index)
    if call.script:
        return model or ""
    destination = _resolve_destination(call, "model", model, source)
    if destination.prefix == CALLABLE:
        return f"{destination.model} of {get_plain_function(destination.client).__qualname__}".removeprefix(
            " of "
        )
    return destination.model


def _get_routing_attempt(attempt: AttemptState) -> AttemptState:
    """Return the attempt whose route the judge uses. For a tool's guard, that is the tool's caller."""
    call = attempt.call
    return _get_routing_attempt(call.tool_run.caller) if call.tool_run and call.prompt is None else attempt


def has_fallback_judge(attempt: AttemptState, fallback_index: int, error: Exception) -> bool:
    """Return whether `error` makes the judge fall back to the next of `models`, as an answer would."""
    attempt = _get_routing_attempt(attempt)
    settings, policy = attempt.call.settings, attempt.call.contract.policy
    has_explicit_judge = settings.get("judge_model") or settings.get("judge_client") is not None
    is_last = attempt.model_index + fallback_index + 1 >= len(policy.models)
    return policy.is_retryable(error) and not (has_explicit_judge or is_last)


def resolve_judge_route(attempt: AttemptState, fallback_index: int) -> Steps[Route]:
    attempt = _get_routing_attempt(attempt)
    call = attempt.call
    model, client = call.settings.get("judge_model"), call.settings.get("judge_client")
    if model:
        destination = _resolve_destination(call, "judge_model", model, _Source.ROLE, client)
    else:
        role = "model" if call.prompt else "judge_model"
        destination = _resolve_destination(
            call, role, *_select_model(call, attempt.model_index + fallback_index), client
        )
        if (
            call.prompt
            and client is not None
            and destination.sdk not in (CALLABLE, _resolve_first_destination(call).sdk)
        ):
            raise ConfigurationError(
                f"judge_client has a different provider than {call.name}()'s model. Set judge_model too."
            )
    params: dict[str, Any] = {}
    if (
        call.prompt
        and call.prompt.params
        and client is None
        and destination.sdk == _resolve_first_destination(call).sdk
    ):
        params = {
            name: value
            for name, value in call.prompt.params.items()
            if name in _TRANSPORT_PARAMS + _DATA_PARAMS
        }
        if routing := (call.prompt.params.get("extra_body") or {}).get("provider"):  # OpenRouter routing.
            params["extra_body"] = {"provider": routing}
    judge_params = call.settings.get("judge_params") or {}
    if judge_params and not model and client is None:  # The judge follows `models` to other providers.
        first_destination = _resolve_destination(call, role, *_select_model(call, model_index=0))
        if destination.sdk != first_destination.sdk:
            judge_params = _strip_sdk_params(judge_params)
    for name, value in judge_params.items():
        # An added header or body field must not remove the prompt's credentials or routing.
        if name in _SDK_PARAMS and isinstance(params.get(name), Mapping) and isinstance(value, Mapping):
            params[name] = {**params[name], **value}
        else:
            params[name] = value
    return (yield from _build_route(call, destination, params))


def _strip_sdk_params(params: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in params.items() if name not in _SDK_PARAMS}


def _select_model(call: CallState, model_index: int) -> tuple[str | None, _Source]:
    if models := call.contract.policy.models:
        return models[min(model_index, len(models) - 1)], _Source.ROLE
    if call.prompt and call.prompt.model:
        return call.prompt.model, _Source.PROMPT
    return call.settings["model"], _Source.CONFIGURED


def _resolve_first_destination(call: CallState) -> _Destination:
    """Return the destination of the first attempt, which the prompt's parameters were written for."""
    return _resolve_destination(call, "model", *_select_model(call, model_index=0))


def _resolve_destination(
    call: CallState, role: str, model: str | None, source: _Source, role_client: object = None
) -> _Destination:
    """Resolve `model` and a client. A prefix must match the client, unless it has higher precedence."""
    candidates = [
        (_Source.ROLE, role_client),
        (_Source.PROMPT, call.prompt.client if call.prompt else None),
        (_Source.CONFIGURED, call.settings.get("client")),
    ]
    clients = [
        (client_source, client, _get_client_sdk(client))
        for client_source, client in candidates
        if client is not None
    ]
    client_source, client, sdk = clients[0] if clients else (_Source.CONFIGURED, None, None)
    prefix, name = split_model(model or "")
    if sdk == CALLABLE and (prefix is None or client_source >= source):
        return _Destination(CALLABLE, name, client)
    resolved_model = call.hook_relay.llm_contracts_setting(name=role, value=model) or model
    if not resolved_model:
        raise ConfigurationError(
            f"No {role} is set for {call.name}(). Call configure({role}=...), pass model= to "
            "prompt(), or set LLM_CONTRACTS_MODEL. Under pytest, the ini option llm_model does too."
            + describe_other_block(role, "model", "client")
        )
    if resolved_model != model:  # A replacement with no prefix stays with the same API.
        new_prefix, name = split_model(resolved_model)
        prefix = new_prefix or prefix
        source = _Source.ROLE if model else source
    prefix = prefix or sdk or "openai"
    if sdk in (None, get_sdk_name(prefix)):
        return _Destination(prefix, name, client)
    if client_source >= source:
        suggestion = (
            "Set judge_model."
            if role_client
            else f"To send that whole name to this client, write '{sdk}:{resolved_model}'."
        )
        raise ConfigurationError(
            f"In {call.name}(), the model {resolved_model!r} is incompatible with a client of {sdk}. "
            f"{suggestion}"
        )
    return _Destination(
        prefix,
        name,
        next(
            (other_client for _, other_client, other_sdk in clients if other_sdk == get_sdk_name(prefix)),
            None,
        ),
    )


def _build_route(call: CallState, destination: _Destination, params: dict[str, Any]) -> Steps[Route]:
    client, is_async = destination.client, call.contract.is_async
    if destination.prefix == CALLABLE:
        function = CallableProvider(
            client, is_async, lambda response: call.hook_relay.llm_contracts_read(response=response)
        )
        return Route(function, destination.model, params)

    def choose_key(key: str | None) -> str | None:
        name = "api_key" if destination.sdk == "openai" else f"{destination.sdk}_api_key"
        return call.hook_relay.llm_contracts_setting(name=name, value=key) or key

    if client is None or type(client) is Endpoint:
        client = yield from get_default_client(destination.sdk, client, is_async, choose_key)
    return Route(PROVIDERS_BY_PREFIX[destination.prefix](client, is_async), destination.model, params)


def _get_client_sdk(client: Any) -> str:
    return client.sdk if type(client) is Endpoint else detect_sdk(client)


def is_null_default(call: CallState, route: Route, request: Request) -> bool:
    # Independent of the negotiated mode, so that a replayed reply parses identically.
    return _get_pinned_mode(call) in (None, "json_schema") and route.provider.is_null_default(request)


def _get_pinned_mode(call: CallState) -> str | None:
    mode: str | None = call.settings.get("mode")
    return None if mode == "auto" else mode


def send_request(attempt: AttemptState, route: Route, request: Request, additions: Additions) -> Steps[Any]:
    """Send `request`. Return a `Stream` if `request.stream` is set, and otherwise a `Reply`."""
    call = attempt.call

    def enter_request_context(
        library_fields: tuple[str, ...], adaptations: Sequence[Adaptation], is_renegotiated: bool
    ) -> AbstractContextManager[Any]:
        call.raise_if_out_of_budget()
        body_edits: tuple[BodyEdit, ...] = ()
        for adaptation in adaptations:
            subject = "judge's request" if "judge" in additions.stable_form else "request"
            attempt.record_recovery(f"{subject} adapted: {adaptation.description}")
            body_edits += adaptation.body_edits
        return enter_hook_contexts(
            attempt, additions.copy_for_request(library_fields, body_edits, is_renegotiated)
        )

    with call.track_request_errors():
        return (
            yield from send_with_negotiation(
                route.provider,
                request,
                _get_pinned_mode(call),
                call.limits,
                enter_request_context,
                partial(wait_for_turn, call) if call.settings.get("requests_per_minute") else None,
            )
        )
