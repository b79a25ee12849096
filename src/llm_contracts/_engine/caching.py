"""Answering a call from the cache, and storing its accepted answer."""

import hashlib
import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic_core import to_json

from .._calibration.digests import compute_digest, describe_strategy
from .._effects import Invoke, Steps
from .._parsing.errors import ParseError
from .._parsing.parser import ParseResult
from .._providers.clients import to_picklable_client
from .._providers.registry import CALLABLE
from .._secrets import is_secret_name, redact_secrets
from .._storage.cache import AnswerCache, CacheEntry, find_open_cache, open_cache
from .._types import Attempt, Violation
from .attempt_state import AttemptState
from .cache_state import CacheState
from .check_contexts import build_parse_context
from .request_plan import RequestPlan
from .routes import Route
from .state import CallState
from .verify import VerificationResult, verify_answer


def begin_caching(call: CallState) -> None:
    path = call.settings["cache"]
    if not call.script and call.hook_relay.llm_contracts_setting(name="cache", value=path) != "":
        call.begin_caching(CacheState(path))


def _get_cache(path: str) -> Steps[AnswerCache]:
    cache: AnswerCache = find_open_cache(path) or (yield Invoke(partial(open_cache, path), blocking=True))
    return cache


def _describe_client(client: Any) -> list[object]:
    """Return the settings of `client` that may select a model, apart from its URL."""
    options = getattr(getattr(client, "_api_client", None), "_http_options", None)
    mappings = [getattr(client, name, None) for name in ("_custom_headers", "_custom_query")]
    return [
        {name: value for name, value in mapping.items() if not is_secret_name(name)}
        for mapping in (*mappings, getattr(options, "headers", None))
        if isinstance(mapping, Mapping)
    ]


def _build_key(attempt: AttemptState, plan: RequestPlan, route: Route) -> bytes | None:
    """Return a digest of everything that decides the answer, or None if any of it is unknown."""
    call, policy = attempt.call, attempt.call.contract.policy
    assert call.prompt
    judge_client = call.settings.get("judge_client")
    if call.prompt.tools or route.params.get("tools") or route.provider.name == CALLABLE:
        return None
    if call.escalation and not call.escalation.calibration:
        return None
    score_inputs: list[object] = []
    if policy.score:  # A hit is not scored against other samples again.
        function = policy.score.function
        if (
            inspect.ismethod(function)
            or not inspect.isroutine(function)
            or getattr(function, "__closure__", None)
        ):
            return None
        values = {"given": attempt.given, **call.arguments}
        score_inputs = [values.get(name) for name in policy.score.parameter_names or ()]
    judge: list[object] = []
    if judged_conditions := call.contract.judged_conditions:  # A hit does not run the judge again.
        judge_endpoint = to_picklable_client(judge_client)
        if callable(judge_endpoint):
            return None
        judge = [
            [(check.format_rule(call.arguments), check.soft, check.repair) for check in judged_conditions],
            [call.settings.get(name) for name in ("judge_model", "judge_params")],
            judge_endpoint,
            attempt.given,
        ]
    parts = [
        [type(route.provider).__name__, route.provider.endpoint_url, _describe_client(route.provider.client)],
        [route.model, policy.models, dict(sorted(route.params.items())), call.settings.get("mode")],
        [attempt.task, plan.additions.example_turns, plan.additions.texts],
        [call.contract.output.schema, plan.additions.stable_form],
        [
            describe_strategy(call.contract),
            score_inputs,
            call.escalation and call.escalation.calibration,
            judge,
        ],
    ]
    try:
        return hashlib.sha256(to_json(parts, bytes_mode="base64")).digest()
    except ValueError:  # A parameter has no JSON form.
        return None


def _count_violations(violations: tuple[Violation, ...] | list[Violation]) -> int:
    return sum(not violation.is_shadow for violation in violations)


def find_cached_answer(
    attempt: AttemptState, state: CacheState, plan: RequestPlan, route: Route
) -> Steps[tuple[ParseResult, VerificationResult] | None]:
    """Return the cached answer before and after its checks, or None if there is none that still passes."""
    key = _build_key(attempt, plan, route)
    entry = (yield from _get_cache(state.path)).read_entry(key) if key else None
    result = (yield from _check_entry(attempt, entry)) if entry else None
    state.finish_lookup(key, entry if result else None)
    return result


def _check_entry(
    attempt: AttemptState, entry: CacheEntry
) -> Steps[tuple[ParseResult, VerificationResult] | None]:
    try:
        original = attempt.call.contract.output.parse_reply(entry.answer, build_parse_context(attempt, True))
        result = yield from verify_answer(attempt, original, skips_judge=True)
    except ParseError:
        return None
    is_unchanged = compute_digest(result.parse_result.answer) == entry.digest
    is_acceptable = all(violation.soft for violation in result.violations)
    if is_unchanged and is_acceptable and _count_violations(result.violations) <= entry.violation_count:
        return original, result
    return None


def store_answer(call: CallState, state: CacheState, accepted: Attempt) -> Steps[None]:
    if state.key is None or state.hit or call.transcript.all_calls:
        return
    answer = accepted.original_answer
    has_private_text = redact_secrets(answer) != answer or (
        call.contract.is_confidential and answer != accepted.answer
    )
    if has_private_text or any(violation.kind == "judge" for violation in accepted.violations):
        return
    confidence = call.escalation.stages[-1].confidence if call.escalation else None
    entry = CacheEntry(
        answer,
        compute_digest(accepted.answer),
        accepted.model,
        _count_violations(accepted.violations),
        confidence,
    )
    if cache := find_open_cache(state.path):
        yield Invoke(partial(cache.write_entry, state.key, entry), blocking=True)
