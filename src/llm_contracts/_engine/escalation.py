"""Finding an answer under `max_error_rate`: each of `models` runs the strategy, until one is confident.

`calibrate` runs the same code with no threshold, so that it measures exactly what a call does.
"""

from .._calibration.file import Signal
from .._contracts.learning import ErrorBound
from .._contracts.strategies import Turn
from .._effects import Steps
from .._errors import BudgetExceeded
from .._types import Attempt, Violation
from . import confidence as signals
from .calibration_check import load_valid_calibration
from .escalation_state import EscalationState, Stage
from .failures import LOW_CONFIDENCE_NAME
from .generation import SearchResult, find_answer, run_turns
from .state import CallState

__tracebackhide__ = True


def begin_escalation(call: CallState, bound: ErrorBound) -> Steps[None]:
    is_calibrating = call.settings.get("calibration_path") == bound.path
    call.begin_escalation(
        EscalationState(None if is_calibrating else (yield from load_valid_calibration(call)))
    )


def find_confident_answer(call: CallState) -> Steps[SearchResult]:
    escalation = call.escalation
    assert escalation
    calibration, exceeded_limit = escalation.calibration, None
    for _ in call.contract.policy.models or [None]:
        earlier_token_count = call.limits.used_token_count
        answer, exceeded_limit = yield from find_answer(call)
        if call.cache and call.cache.hit:
            escalation.add_stage(Stage(answer, None, call.cache.hit.confidence, 0), len(call.attempts))
            return SearchResult(answer, exceeded_limit)
        signal, confidence = None, None
        if answer:
            signal = escalation.signal or _select_signal(call, answer)
            try:
                confidence = yield from _compute_confidence(call, answer, signal)
            except BudgetExceeded as error:
                exceeded_limit = type(error)
        has_raised = not answer and any(
            violation.kind == "error" for attempt in call.attempts[-1:] for violation in attempt.violations
        )
        escalation.add_stage(
            Stage(answer, signal, confidence, call.limits.used_token_count - earlier_token_count),
            len(call.attempts),
        )
        if answer and calibration:
            if confidence is not None and confidence >= calibration.threshold:
                return SearchResult(answer)
            reason = (
                f"it has no signal of {signal}"
                if confidence is None
                else f"{confidence:.6g} is below {calibration.threshold:.6g}"
            )
            call.reject_attempt(
                answer, Violation("The answer must be confident.", reason, name=LOW_CONFIDENCE_NAME)
            )
        if has_raised and not calibration:  # A provider's error must not count as an abstention.
            return SearchResult(None)
        if exceeded_limit or call.has_unrepairable_violation or call.no_rerun_reason:
            break
    answers = [stage.answer for stage in escalation.stages if stage.answer and not calibration]
    return SearchResult(answers[-1] if answers else None, exceeded_limit)


def _select_signal(call: CallState, answer: Attempt) -> Signal:
    """Return the cheapest signal that is available. It never depends on whether `answer` is correct."""
    if call.get_attempt_state(answer).logprobs:
        return "logprobs"
    return (
        "examples"
        if call.contract.policy.examples and signals.is_label_type(call.contract.output)
        else "samples"
    )


def _compute_confidence(call: CallState, answer: Attempt, signal: Signal) -> Steps[float | None]:
    if signal == "logprobs":
        logprobs = call.get_attempt_state(answer).logprobs
        if call.script and not logprobs:
            return 1.0
        return signals.compute_value_probability(logprobs, call.contract.output.response_schema is not None)
    if signal == "examples":
        return signals.compute_example_agreement(answer.value, call.shots)
    yield from run_turns(
        call, [Turn()] * (signals.SAMPLE_COUNT - len(call.stage_attempts)), is_for_confidence=True
    )
    if len(call.stage_attempts) < signals.SAMPLE_COUNT or call.has_unrepairable_violation:
        return None
    return signals.compute_sample_agreement(answer.value, call.stage_attempts)
