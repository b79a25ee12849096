"""One attempt: get a reply from the body or the provider, parse it, and check it."""

from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

from .. import _prompt_templates as templates
from .._effects import Steps
from .._errors import BudgetExceeded, JudgeError, StepLimitExceeded
from .._integration_registry import get_active_integrations
from .._messages import get_prefill
from .._parsing.content_loss import DROPPED_CONTENT_NAME, has_content_loss, is_shorter_than_truncated
from .._parsing.context import ParseContext
from .._parsing.errors import ParseError
from .._parsing.parser import ParseResult
from .._parsing.prefill import join_prefill
from .._providers.anthropic import is_paused, join_paused_reply
from .._providers.base import open_reply_stream
from .._providers.registry import CALLABLE
from .._types import Attempt, Reply, Usage, Verdict, Violation
from .._values import to_text
from .attempt_state import AttemptState
from .body import raise_if_prompt_required, run_body
from .check_contexts import build_parse_context
from .http_observer import observe_callable_client
from .judge import JudgeSpec, judge_spec, validate_prompt_provider
from .phases import Phase
from .replies import (
    InvalidAnswerError,
    build_type_violation,
    extract_final_answer,
    raise_as_invalid_answer,
    sanitize_reply,
    validate_finish_reason,
    validate_reply,
    validate_return_value,
)
from .request_plan import RequestPlan, build_request_plan, extract_revision
from .requests import add_logprobs, add_tool_specs, build_request
from .routes import is_null_default, resolve_answer_route, send_request
from .schema_narrowing import narrow_request_plan, vary_repeated_request
from .shots import add_shots
from .stream_consumer import EarlyViolationError, consume_stream
from .text_tool_calls import convert_text_tool_calls, raise_if_text_tool_call
from .tools import ToolForbiddenError, raise_if_undeclared_tool_call, run_tool_round
from .verify import VerificationResult, check_judged_preconditions, verify_answer
lazy from .caching import find_cached_answer
lazy from .calibration_check import check_request

_NO_REPLY = Reply()


@dataclass
class _AttemptDraft:
    """The fields of an `Attempt` that are known so far."""

    approach: str
    reply: Reply = _NO_REPLY
    parse_result: ParseResult = field(default_factory=lambda: ParseResult(None, ""))
    violations: list[Violation] = field(default_factory=list)
    verdicts: tuple[Verdict, ...] = ()
    is_done: bool = False
    original_result: ParseResult | None = None
    """The parse result before any normalization or fix."""


def run_attempt(attempt_state: AttemptState) -> Steps[None]:
    """Run one attempt, and store the result in `attempt_state.attempt`."""
    call = attempt_state.call
    if attempt_state.number > 1 or call.limits.is_token_budget_exhausted:
        call.raise_if_out_of_budget()
    call.limits.raise_if_stopped()  # A first run of the body may call no model, and then needs no tokens.
    with call.track_request_errors():
        call.hook_relay.llm_contracts_attempt_started(trial=attempt_state.view)
    try:
        draft = yield from _build_draft(attempt_state)
        if call.is_value_only and not draft.violations:
            answer = draft.parse_result.answer_text
        else:
            answer = draft.parse_result.answer
        original_answer = answer
        if draft.original_result and draft.original_result is not draft.parse_result:
            original_answer = draft.original_result.answer or answer
        attempt = Attempt(
            reply=draft.reply.text,
            value=draft.parse_result.value,
            violations=tuple(draft.violations),
            usage=Usage.from_sum(attempt_state.usage),
            model=draft.reply.model,
            recoveries=attempt_state.recoveries + draft.parse_result.recoveries,
            answer=answer,
            messages=tuple(attempt_state.messages),
            approach=draft.approach,
            done=draft.is_done,
            original_answer=original_answer,
            verdicts=draft.verdicts,
        )
        attempt_state.finish(attempt)
    finally:
        call.hook_relay.llm_contracts_attempt_finished(
            trial=attempt_state.view, attempt=attempt_state.attempt
        )


def _build_draft(attempt_state: AttemptState) -> Steps[_AttemptDraft]:
    draft = _AttemptDraft(attempt_state.turn.approach)
    try:
        if parse_result := (yield from _generate_answer(attempt_state, draft)):
            yield from _check_answer(attempt_state, draft, parse_result)
    except InvalidAnswerError as error:
        draft.violations = [error.violation]
    except ToolForbiddenError as error:
        draft.violations = list(error.violations)
    except EarlyViolationError as error:
        draft.reply, draft.violations = Reply(error.text), error.violations
        draft.parse_result = ParseResult(None, error.text.strip())
        attempt_state.record_usage(draft.reply, attempt_state.messages)
    except ParseError as error:
        draft.parse_result = ParseResult(None, error.answer or "")
        draft.violations = list(map(build_type_violation, error.problems))
    return draft


def _generate_answer(attempt_state: AttemptState, draft: _AttemptDraft) -> Steps[ParseResult | None]:
    """Return the answer to check, or None if `draft` has a cached one that is already checked."""
    call = attempt_state.call
    if call.prompt is None:
        plan = build_request_plan(call, attempt_state.turn, is_sent_by_runtime=False)
        plan = add_shots(call, plan, is_sent_by_runtime=False)
        return_value = yield from _convert_errors(
            attempt_state, run_body(attempt_state, plan), is_from_body=True
        )
        if call.escalation and call.prompt:
            yield from check_request(call, call.escalation)
        yield from _judge_deferred_preconditions(attempt_state)
        if call.prompt is None:
            raise_if_prompt_required(attempt_state)
            if type(return_value) is JudgeSpec:
                return (yield from _request_verdict(attempt_state, draft, return_value))
            parse_result = _parse_return_value(attempt_state, draft, plan, return_value)
            return (
                _raise_if_content_lost(attempt_state, plan, parse_result)
                if attempt_state.messages
                else parse_result
            )
    return (yield from _request_answer(attempt_state, draft))


def _request_verdict(
    attempt_state: AttemptState, draft: _AttemptDraft, spec: JudgeSpec
) -> Steps[ParseResult]:
    """Return the judge's verdict as the answer. A `JudgeError` is then an invalid answer."""
    attempt_state.call.record_model_call()
    try:
        verdict = yield from judge_spec(attempt_state, spec)
    except JudgeError as error:
        attempt_state.record_error(error)
        raise InvalidAnswerError(Violation(str(error), kind="incomplete", name="no verdict")) from None
    finally:
        draft.reply = attempt_state.judge_reply or _NO_REPLY
        attempt_state.set_messages(attempt_state.judge_messages)
    draft.verdicts = (verdict,)
    return ParseResult(verdict.holds, to_text(verdict.holds))


def _judge_deferred_preconditions(attempt_state: AttemptState) -> Steps[None]:
    call = attempt_state.call
    if call.phase is Phase.AWAITING_TASK:
        task, given = (call.prompt.task, call.prompt.given) if call.prompt else ([], None)
        yield from check_judged_preconditions(AttemptState(call, 0, task=task, given=given))
        call.begin_generating()
    elif call.contract.has_judged_precondition and attempt_state.number == 1:
        validate_prompt_provider(call)


def _check_answer(
    attempt_state: AttemptState, draft: _AttemptDraft, parse_result: ParseResult
) -> Steps[None]:
    previous = attempt_state.turn.previous
    if previous and attempt_state.turn.approach == "review":
        revision = extract_revision(parse_result, attempt_state.call.contract.output)
        draft.is_done = parse_result.value.done
        if revision is None or revision.value == previous.value:
            draft.parse_result = ParseResult(previous.value, previous.answer)
            draft.original_result = ParseResult(None, previous.original_answer)
            draft.violations, draft.verdicts = list(previous.violations), previous.verdicts
            return
        parse_result = revision
        # Models write null or [] for "no change", so an erased answer gets another review.
        draft.is_done = draft.is_done and revision.value not in (None, [], {})
    draft.original_result = parse_result
    draft.parse_result, draft.violations, verdicts = yield from verify_answer(attempt_state, parse_result)
    draft.verdicts += verdicts


def _use_cached_answer(
    attempt_state: AttemptState, draft: _AttemptDraft, original: ParseResult, result: VerificationResult
) -> Steps[None]:
    call = attempt_state.call
    assert call.cache and call.cache.hit
    draft.approach, draft.reply = "cached", Reply(call.cache.hit.answer, model=call.cache.hit.model)
    draft.original_result, draft.parse_result, draft.violations = (
        original,
        result.parse_result,
        result.violations,
    )
    if call.is_streaming and not call.escalation:
        yield from consume_stream(
            attempt_state, open_reply_stream(draft.reply), build_parse_context(attempt_state, True)
        )


def _request_answer(attempt_state: AttemptState, draft: _AttemptDraft) -> Steps[ParseResult | None]:
    call, prompt = attempt_state.call, attempt_state.call.prompt
    assert prompt
    call.contract.output.raise_if_no_schema()
    _validate_body(call.contract.body)
    if call.contract.output.is_sdk_response:
        raise TypeError(
            f"prompt() produces the parsed answer, not an SDK's response. Change {call.name}()'s return type."
        )
    attempt_state.set_task(prompt.task, prompt.given)
    plan = yield from narrow_request_plan(
        attempt_state, build_request_plan(call, attempt_state.turn, is_sent_by_runtime=True)
    )
    plan = add_logprobs(attempt_state, add_shots(call, plan, is_sent_by_runtime=True))
    plan, draft.approach = vary_repeated_request(attempt_state, plan), plan.approach
    route = yield from resolve_answer_route(attempt_state)
    if (
        call.cache
        and call.cache.is_pending
        and (hit := (yield from find_cached_answer(attempt_state, call.cache, plan, route)))
    ):
        yield from _use_cached_answer(attempt_state, draft, *hit)
        return None
    attempt_state.set_model(route.provider.name, route.model, route.provider.client)
    additions = add_tool_specs(plan.additions, prompt, route)
    paused_reply, pause_count = None, 0
    while True:
        messages = call.transcript.build_messages(prompt.task, additions)
        if paused_reply:  # It stays out of the transcript, since its last tool call has no result yet.
            messages.append(
                {
                    "role": "assistant",
                    "content": paused_reply.text,
                    "native_message": paused_reply.native_message,
                }
            )
        attempt_state.set_messages(messages)
        request = build_request(attempt_state, route, plan)
        context = build_parse_context(
            attempt_state, bool(prompt.tools) or is_null_default(call, route, request)
        )
        steps = send_request(attempt_state, route, request, call.transcript.merge_additions(additions))
        if request.stream:
            steps = consume_stream(attempt_state, steps, context)
        with observe_callable_client(attempt_state) if route.provider.name == CALLABLE else nullcontext():
            draft.reply = yield from _convert_errors(attempt_state, steps, is_from_body=False)
        attempt_state.record_usage(draft.reply, attempt_state.messages)
        if paused_reply:
            draft.reply, paused_reply = join_paused_reply(paused_reply, draft.reply), None
        if is_paused(draft.reply) and route.provider.name != CALLABLE:
            paused_reply, pause_count = draft.reply, pause_count + 1
            if pause_count > call.contract.policy.max_steps:
                raise StepLimitExceeded
            continue
        draft.reply = convert_text_tool_calls(call, draft.reply)
        has_tool_round = prompt.tools and draft.reply.tool_requests
        # The tool round rejects Gemini's undeclared call, and lists the declared tools.
        if not (has_tool_round and draft.reply.finish_reason == "UNEXPECTED_TOOL_CALL"):
            validate_finish_reason(draft.reply, call.name)
        if not has_tool_round:
            if prompt.tools or route.provider.name != CALLABLE:  # A callable may declare its own tools.
                raise_if_undeclared_tool_call(attempt_state, draft.reply)
            validate_reply(draft.reply, call.name)
            attempt_state.set_logprobs(draft.reply.logprobs)
            raise_if_text_tool_call(call, draft.reply)
            return _raise_if_content_lost(
                attempt_state, plan, _parse_reply_text(attempt_state, plan, draft.reply.text, context)
            )
        yield from run_tool_round(attempt_state, draft.reply, additions)
        additions = replace(additions, exchange=())  # The transcript now holds the exchange.


def _validate_body(body: object) -> None:
    for integration in get_active_integrations():
        integration.validate_body(body)


def _parse_return_value(
    attempt_state: AttemptState, draft: _AttemptDraft, plan: RequestPlan, return_value: Any
) -> ParseResult:
    call, output = attempt_state.call, plan.output
    is_output_value = (
        (output.is_any and call.contract.has_declared_type)
        or output.is_sdk_response
        or output.type is type(return_value)
    )
    if not is_output_value:
        return_value = extract_final_answer(attempt_state, output, return_value)
    reply = (
        None if isinstance(return_value, str) else call.hook_relay.llm_contracts_read(response=return_value)
    )
    draft.reply = reply or Reply(to_text(return_value))
    if attempt_state.tracked.replies:  # Their usage is already recorded, tool rounds included.
        last_reply = attempt_state.tracked.replies[-1]
        draft.reply = replace(draft.reply, model=last_reply.model)
        if isinstance(return_value, str) and return_value.strip() == last_reply.text.strip():
            validate_finish_reason(last_reply, call.name)
    else:
        attempt_state.record_usage(draft.reply, attempt_state.messages)
    if reply is None:
        is_tool_text = (
            call.tool_run and not call.first_task and output.response_schema is None
        )  # Not model output.
        if not isinstance(return_value, str) or is_tool_text:
            return validate_return_value(attempt_state, output, return_value)
    else:
        call.record_model_call()
        validate_reply(reply, call.name)
        if is_output_value:
            return ParseResult(
                output.validate_value(return_value, build_parse_context(attempt_state)).value, reply.text
            )
        _validate_body(call.contract.body)
    return _parse_reply_text(attempt_state, plan, draft.reply.text, build_parse_context(attempt_state))


def _parse_reply_text(
    attempt_state: AttemptState, plan: RequestPlan, text: str, context: ParseContext
) -> ParseResult:
    prefill = get_prefill(attempt_state.task) if plan.output.response_schema else None
    try:
        if prefill:
            text = join_prefill(prefill, text)
        return plan.parse_reply(text, context)
    except ParseError as error:
        if plan.approach == "review":
            error.answer = None  # A review must not be echoed as the previous answer.
        elif error.answer is None and not plan.patch:
            error.answer = sanitize_reply(text)
        raise


def _raise_if_content_lost(
    attempt_state: AttemptState, plan: RequestPlan, parse_result: ParseResult
) -> ParseResult:
    """Return `parse_result`, or raise if it lacks valid content that an earlier reply had."""
    output = plan.output
    if output.response_schema and attempt_state.number > 1 and plan.approach != "review":
        is_lossy = plan.baseline and has_content_loss(plan.baseline, parse_result.answer, output.root_node)
        if is_lossy or is_shorter_than_truncated(attempt_state.call.attempts, parse_result.answer, output):
            raise InvalidAnswerError(
                Violation(templates.DROPPED_CONTENT, kind="incomplete", name=DROPPED_CONTENT_NAME)
            )
    return parse_result


def _convert_errors(attempt_state: AttemptState, steps: Steps[Any], is_from_body: bool) -> Steps[Any]:
    try:
        with attempt_state.call.track_request_errors():
            return (yield from steps)
    except BudgetExceeded, EarlyViolationError:
        raise
    except Exception as error:
        raise_as_invalid_answer(attempt_state, error, is_from_body)
