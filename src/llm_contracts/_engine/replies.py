"""Classifying a reply, a return value or an error as an answer, an invalid answer, or a fatal error."""

from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn

from .. import _prompt_templates as templates
from .._errors import ProviderError, RefusalError
from .._integration_registry import get_active_integrations
from .._parsing.content_loss import TRUNCATED_REPLY_NAME
from .._parsing.errors import ParseError, ParseProblem
from .._parsing.output_type import OutputType
from .._parsing.parser import ParseResult, extract_problems
from .._parsing.paths import format_path
from .._parsing.reasoning import strip_reasoning
from .._providers import rejections
from .._providers.finish_reasons import is_invalid_output, is_invalid_tool_call
from .._providers.replies import is_output_error, is_response_like, is_tool_call_error
from .._types import Reply, Usage, Violation
from .attempt_state import AttemptState
from .check_contexts import build_parse_context
from .failures import escape_unprintable
from .phases import BodyKind

_MAX_ECHOED_REPLY_LENGTH = 20_000
_PLAIN_DATA_TYPES = (dict, list, tuple, set, frozenset, int, float, Decimal, date, Enum, type(None))


class InvalidAnswerError(Exception):
    def __init__(self, violation: Violation) -> None:
        self.violation = violation


def validate_finish_reason(reply: Reply, name: str) -> None:
    if reply.refusal:
        raise RefusalError(f"The model refused to answer {name}(): {escape_unprintable(reply.refusal, 500)}")
    if reply.is_truncated:
        raise _build_truncation_error(reply.finish_reason)
    if reply.finish_reason:
        if is_invalid_tool_call(reply.finish_reason):
            raise build_invalid_tool_call_error()
        if is_invalid_output(reply.finish_reason):
            raise _build_invalid_output_error(templates.format_finish_reason(reply.finish_reason))
        raise ProviderError(
            f"The reply to {name}() did not finish: it ended with "
            f"{escape_unprintable(repr(reply.finish_reason), 200)}, "
            "which is not a known successful finish reason."
        )


def validate_reply(reply: Reply, name: str) -> None:
    validate_finish_reason(reply, name)
    if reply.has_tool_call:
        raise build_unhandled_tool_error(name)
    if not reply.text.strip():
        rule = templates.ONLY_REASONING if reply.has_reasoning else templates.EMPTY
        raise InvalidAnswerError(Violation(rule, kind="incomplete", name="empty reply"))


def build_invalid_tool_call_error() -> InvalidAnswerError:
    return InvalidAnswerError(
        Violation(templates.INVALID_TOOL_CALL, kind="incomplete", name="invalid tool call")
    )


def _build_invalid_output_error(reason: str) -> InvalidAnswerError:
    return InvalidAnswerError(Violation(templates.WRONG_FORMAT, reason, "type", "output type", paths=((),)))


def build_unhandled_tool_error(name: str) -> ProviderError:
    return ProviderError(
        f"The model answered {name}() with a tool call that nothing runs. Give prompt() the functions "
        "themselves, as in tools=[look_up, refund]. Or run the tools in the body, and append each turn to "
        "the list from with_contract(), so that a repair does not run them again."
    )


def extract_final_answer(attempt: AttemptState, output: OutputType, return_value: Any) -> Any:
    """Return the answer in an agent's result, or `return_value` itself if it is not such a result."""
    for integration in get_active_integrations():
        answer = integration.extract_answer(attempt, output, return_value)
        if answer is not return_value:
            return answer
    return return_value


def _build_truncation_error(finish_reason: str | None) -> InvalidAnswerError:
    reason = (
        templates.format_finish_reason(finish_reason) if finish_reason and finish_reason != "length" else ""
    )
    return InvalidAnswerError(Violation(templates.TRUNCATED, reason, "incomplete", TRUNCATED_REPLY_NAME))


def validate_return_value(attempt: AttemptState, output: OutputType, return_value: object) -> ParseResult:
    """Validate `return_value`. An unrelated type raises TypeError, since no retry can repair it."""
    call = attempt.call
    accepts_any_value = output.is_any and (
        call.contract.has_declared_type or isinstance(return_value, dict) or not call.first_task
    )
    if accepts_any_value or output.is_sdk_response or type(return_value) is output.type:
        return output.validate_value(return_value, build_parse_context(attempt))
    if not is_response_like(return_value, output.root_node if output.response_schema else None):
        try:
            return output.validate_value(return_value, build_parse_context(attempt))
        except ParseError as error:
            expects_text = output.response_schema is None and isinstance(return_value, dict)
            is_unrelated_type = not isinstance(return_value, _PLAIN_DATA_TYPES) and not output.has_type(
                type(return_value)
            )
            if not (
                expects_text or (is_unrelated_type and not any(problem.path for problem in error.problems))
            ):
                raise
    raise TypeError(
        f"{call.name}() returned a {type(return_value).__name__}, which is neither its output type nor a "
        "response that can be read. Return the reply's text, or read it in a llm_contracts_read hook."
    )


def sanitize_reply(text: str) -> str:
    """Return an unparsable reply without reasoning, or an empty string if it cannot be sent back."""
    try:
        return strip_reasoning(text) if len(text) <= _MAX_ECHOED_REPLY_LENGTH else ""
    except ParseError:
        return ""


def raise_as_invalid_answer(attempt: AttemptState, error: Exception, is_from_body: bool) -> NoReturn:
    """Raise `error` as an invalid answer if it counts as one, and otherwise unchanged."""
    call = attempt.call
    if rejections.is_filtered(error):
        raise RefusalError(
            f"A content filter stopped {call.name}(): {escape_unprintable(str(error), 500)}"
        ) from error
    answer_error: Exception
    is_from_model = True
    if is_from_body and call.contract.output.is_subject_of(error):
        answer_error = ParseError(*extract_problems(error))  # type: ignore[arg-type]
        is_from_model = False
    elif rejections.is_truncated(error):
        answer_error = _build_truncation_error(None)
    elif is_tool_call_error(error):
        answer_error = build_invalid_tool_call_error()
    elif (generated_text := rejections.get_failed_generation(error)) is not None:
        answer_error = ParseError(templates.SCHEMA_MISMATCH, answer=sanitize_reply(generated_text))
    elif is_output_error(error):
        answer_error = _build_invalid_output_error(templates.SCHEMA_MISMATCH)
    elif call.contract.policy.is_retryable(error):
        answer_error, is_from_model = InvalidAnswerError(build_error_violation(error)), False
    else:
        raise error
    if is_from_model and call.body_kind is not BodyKind.RETURNS_PROMPT:
        call.record_model_call()
    attempt.record_error(error)
    if not attempt.tracked.replies:
        # A rejected request has zero usage. The usage of any other failed request is unknown.
        has_zero_usage = not (is_from_body or is_from_model) and rejections.is_rejected(error)
        attempt.record_usage(Reply(usage=Usage(0, 0, 0) if has_zero_usage else Usage()), attempt.messages)
    raise answer_error from None


def build_error_violation(error: Exception) -> Violation:
    """Return a violation that is hidden, since the text of `error` may hold paths and arguments."""
    name = type(error).__name__
    return Violation(f"Raised {name}.", str(error), "error", name, hidden=True)


def build_type_violation(problem: ParseProblem) -> Violation:
    if not problem.path:
        return Violation(templates.WRONG_FORMAT, problem.message, "type", "output type", paths=((),))
    reason = f"{format_path(problem.path)}: {problem.message}"
    return Violation(templates.WRONG_FORMAT, reason, "type", "output type", paths=(problem.path,))
