"""One call: check its arguments, find an answer, and build the outcome.

It does no I/O, but yields effects to a driver. Only an invalid answer is retried. A value is returned only
from an attempt that violated no hard check.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from .._effects import Invoke, Steps
from .._errors import (
    BudgetExceeded,
    PostconditionError,
    PreconditionError,
    RefusalError,
    StepLimitExceeded,
)
from .._hooks import logger
from .._limits import CallAborted
from .._types import Attempt, Outcome
from .attempt_state import AttemptState
from .failures import describe_postcondition
from .fake_judge import declare_sentences
from .generation import SearchResult, find_answer
from .judge import can_defer_preconditions
from .phases import Phase
from .shots import select_shots
from .state import CallState
from .verify import NOT_JUDGED, check_code_preconditions, check_judged_preconditions
lazy from .._storage.failure_log import append_line, build_failure_line
lazy from .caching import begin_caching, store_answer
lazy from .escalation import begin_escalation, find_confident_answer

__tracebackhide__ = True


def compute_value(call: CallState) -> Steps[Any]:
    """Return the value of a plain call or of its fallback, or raise the call's error."""
    outcome = yield from compute_outcome(call)
    fallback = call.contract.policy.fallback
    if call.phase is Phase.VIOLATED and fallback:
        return (yield Invoke(partial(fallback, outcome)))
    return outcome.value


def compute_outcome(call: CallState) -> Steps[Outcome[Any]]:
    """Return the outcome for `run`. Raise any error except the call's own `PostconditionError`."""
    outcome = yield from capture_outcome(call)
    if call.phase is Phase.RAISED and outcome.error is not None:
        raise outcome.error
    return outcome


def capture_outcome(call: CallState) -> Steps[Outcome[Any]]:
    """Return the outcome for `batch`, which holds any `Exception` that ended the call."""
    call.start()
    accepted, error = yield from _get_result(call)
    outcome = call.finish(accepted, error)
    is_own_error = isinstance(error, PreconditionError | PostconditionError) and not hasattr(error, "outcome")
    # After any error, the caller needs to know which tools have run, and which answers were billed.
    has_history = call.transcript.all_calls or (call.attempts and not hasattr(error, "outcome"))
    if isinstance(error, Exception) and (is_own_error or has_history):
        vars(error)["outcome"] = replace(outcome, error=_copy_error(error))
    if isinstance(error, Exception) and call.settings.get("failure_log"):
        _log_failure(call, outcome)
    call.hook_relay.llm_contracts_call_finished(call=call.view, outcome=outcome)
    if not call.is_streaming:
        call.release_references()
    if error is not None and not isinstance(error, Exception):
        raise error
    return outcome


def _log_failure(call: CallState, outcome: Outcome[Any]) -> None:
    """Append the call to the failure log, unless it is a model's tool call or a row of `evaluate`."""
    if call.tool_run or call.settings.get("is_evaluating"):
        return
    path = call.settings["failure_log"]
    try:
        append_line(path, build_failure_line(call.name, call.arguments, outcome))
    except Exception as error:
        reason = error if isinstance(error, OSError) else type(error).__name__
        logger.warning("%s() could not be appended to the failure log %s: %s", call.name, path, reason)


def _copy_error(error: Exception) -> Exception:
    """Return `error` without its outcome, which can then hold it with no reference cycle."""
    duplicate = type(error).__new__(type(error), *error.args)
    duplicate.args, duplicate.__cause__ = error.args, error.__cause__
    vars(duplicate).update({name: value for name, value in vars(error).items() if name != "outcome"})
    return duplicate


def _get_result(call: CallState) -> Steps[tuple[Attempt | None, BaseException | None]]:
    script_errors = call.script.errors if call.script else []
    earlier_error_count = len(script_errors)
    try:
        result = yield from _run_attempts(call)
    except BaseException as error:
        if isinstance(error, RefusalError) and call.contract.is_confidential:  # It may quote private text.
            error.args = (f"The model refused to answer {call.name}(). Its message is withheld.",)
        has_script_error = isinstance(error, Exception) and len(script_errors) > earlier_error_count
        return None, script_errors[earlier_error_count] if has_script_error else error
    if len(script_errors) > earlier_error_count:
        return None, script_errors[earlier_error_count]
    if isinstance(result, Attempt):
        return result, None
    call.mark_violated()
    return None, result


def _run_attempts(call: CallState) -> Steps[Attempt | PostconditionError]:
    """Return the accepted attempt or the error. Raising it would create a cycle through its traceback."""
    try:
        if call.settings.get("cache"):
            begin_caching(call)
        yield from _check_arguments(call)
        if call.contract.policy.examples:
            call.set_shots((yield from select_shots(call, call.contract.policy.examples)))
    except BudgetExceeded as error:
        result = SearchResult(None, type(error))
    else:
        result = yield from (find_confident_answer(call) if call.escalation else find_answer(call))
    if result.accepted:
        if call.cache:
            yield from store_answer(call, call.cache, result.accepted)
        return result.accepted
    is_out_of_steps = result.exceeded_limit is StepLimitExceeded
    is_out_of_budget = result.exceeded_limit is BudgetExceeded or any(
        NOT_JUDGED in attempt.violations for attempt in call.attempts
    )
    if is_out_of_budget and call.limits.is_ancestor_budget_exhausted:
        raise CallAborted
    failure = PostconditionError(describe_postcondition(call, is_out_of_budget, is_out_of_steps))
    failure.__cause__ = next(
        (attempt_state.error for attempt_state in reversed(call.attempt_states) if attempt_state.error), None
    )
    return failure


def _check_arguments(call: CallState) -> Steps[None]:
    call.resolve_type_variables()
    if call.script:
        declare_sentences(call)
    call.contract.validate_postcondition_selectors()
    if call.contract.policy.bound:
        yield from begin_escalation(call, call.contract.policy.bound)
    if call.contract.preconditions:
        attempt_state = AttemptState(call, 0)
        yield from check_code_preconditions(attempt_state)
        if can_defer_preconditions(call):
            call.await_task()
            return
        yield from check_judged_preconditions(attempt_state)
    call.begin_generating()
