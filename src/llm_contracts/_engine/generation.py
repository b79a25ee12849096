"""The attempt loop: plan, generate, parse and check, until the strategy plans no more attempts."""

from collections.abc import Sequence
from typing import NamedTuple

from .._contracts.strategies import Turn, select_best_ranked
from .._effects import Gather, Steps
from .._errors import BudgetExceeded, JudgeError, ProviderError, RefusalError
from .._hooks import logger
from .._types import Attempt
from .._values import walk_values
from .attempt import run_attempt
from .attempt_state import AttemptState
from .check_contexts import build_check_variables
from .phases import BodyKind, Phase
from .position import enter_position
from .state import CallState

__tracebackhide__ = True
_REQUEST_ERRORS = (RefusalError, ProviderError, JudgeError)


class SearchResult(NamedTuple):
    accepted: Attempt | None
    exceeded_limit: type[BudgetExceeded] | None = None


def find_answer(call: CallState) -> Steps[SearchResult]:
    """Run the strategy, and return the attempt that it chooses."""
    exceeded_limit = None
    try:
        yield from _generate_attempts(call)
    except BudgetExceeded as error:
        exceeded_limit = type(error)
    except Exception as error:
        is_from_request = error is call.request_error or isinstance(error, _REQUEST_ERRORS)
        if not is_from_request or call.has_unrepairable_violation:
            raise
        accepted = yield from _choose_attempt(call)
        if accepted is None:
            raise
        logger.warning("%s() kept an earlier answer after %s", call.name, type(error).__name__)
        return SearchResult(accepted)
    if call.has_unrepairable_violation:
        return SearchResult(None, exceeded_limit)
    return SearchResult((yield from _choose_attempt(call)), exceeded_limit)


def _generate_attempts(call: CallState) -> Steps[None]:
    policy = call.contract.policy
    while True:
        attempts = list(call.stage_attempts)
        turns = policy.strategy.plan(attempts)[: policy.attempts - len(attempts)]
        if (
            not turns
            or call.is_cache_hit
            or (attempts and (call.has_unrepairable_violation or call.no_rerun_reason))
        ):
            return
        yield from run_turns(call, turns)


def run_turns(call: CallState, turns: Sequence[Turn], is_for_confidence: bool = False) -> Steps[None]:
    if call.escalation:
        model_index = len(call.escalation.stages)
    else:
        model_index = sum(bool(attempt.violations) for attempt in call.attempts)
    attempt_states = [
        AttemptState(call, number, turn, model_index, is_for_confidence)
        for number, turn in enumerate(turns, len(call.attempts) + 1)
    ]
    # Concurrent samples would all start under the budget and overshoot it together.
    if (
        len(attempt_states) > 1
        and call.contract.is_async
        and not call.is_streaming
        and not any(limits.token_budget for limits in call.limits.iter_chain())
    ):
        yield from _sample_concurrently(call, attempt_states)
    else:
        yield from _sample_sequentially(call, attempt_states)


def _sample_sequentially(call: CallState, attempt_states: list[AttemptState]) -> Steps[None]:
    for attempt_state in attempt_states:
        if not (
            call.attempt_states
            and (call.has_unrepairable_violation or call.no_rerun_reason or call.is_cache_hit)
        ):
            yield from run_attempt(attempt_state)
            call.add_attempt(attempt_state)


def _sample_concurrently(call: CallState, attempt_states: list[AttemptState]) -> Steps[None]:
    """Run samples concurrently where none can run a tool, and the remaining ones sequentially."""
    errors: list[Exception] = []

    def run_sample(attempt_state: AttemptState) -> Steps[None]:
        if attempt_state is not attempt_states[0]:
            attempt_state.allow_overlap()
            if errors or not is_ready():
                return
        try:
            with enter_position(attempt_state.number):
                yield from run_attempt(attempt_state)
        except Exception as error:  # The other samples are already billed, so they are not cancelled.
            if not attempt_state.is_deferred:
                errors.append(error)

    def is_ready() -> bool:
        if call.phase is not Phase.GENERATING or call.body_kind is BodyKind.NOT_RUN or call.transcript.turns:
            return False
        if call.prompt:
            return not (call.prompt.tools or (call.cache and call.cache.is_pending) or call.is_cache_hit)
        tracked = attempt_states[0].tracked
        is_observed = tracked.request_count > 0 or call.body_kind is BodyKind.PLAIN
        return is_observed and not tracked.offers_tools and not call.no_rerun_reason

    try:
        yield Gather(list(map(run_sample, attempt_states)), is_ready=is_ready)
    finally:
        for attempt_state in attempt_states:
            if attempt_state.attempt and not attempt_state.is_deferred:
                call.add_attempt(attempt_state)
    if errors:
        raise errors[-1]
    remaining = [
        attempt_state
        for attempt_state in attempt_states
        if attempt_state.attempt is None or attempt_state.is_deferred
    ]
    yield from _sample_sequentially(
        call,
        [
            AttemptState(call, state.number, state.turn, state.model_index, state.is_for_confidence)
            for state in remaining
        ],
    )


def _get_candidates(call: CallState) -> list[Attempt]:
    """Return the acceptable attempts, except those that are stale because a tool ran after them."""
    tool_call_count = len(call.transcript.calls)
    attempt_states = call.attempt_states[len(call.attempts) - len(call.stage_attempts) :]
    attempts = [state.attempt for state in attempt_states if state.tool_call_count == tool_call_count]
    return [attempt for attempt in attempts if attempt and attempt.acceptable]


def _choose_attempt(call: CallState) -> Steps[Attempt | None]:
    policy = call.contract.policy
    if call.is_cache_hit:
        return next(iter(call.attempts), None)
    candidates = _get_candidates(call)
    if not candidates:
        return None
    if policy.score is None:
        return policy.strategy.choose(candidates)
    scored_candidates = []
    for candidate in select_best_ranked(candidates):
        values = build_check_variables(call.get_attempt_state(candidate), candidate.value) | call.arguments
        score = yield policy.score.build_invocation(values)
        if not any(node != node for node in walk_values(score)):  # NaN is unordered.
            scored_candidates.append((score, candidate))
    if not scored_candidates:
        raise ValueError(f"The score of every answer of {call.name}() was NaN, so none is the best.")
    return max(scored_candidates, key=lambda entry: entry[0])[1]
