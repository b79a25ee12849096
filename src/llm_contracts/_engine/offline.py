"""Checking a given answer against a contract, with no run of the body and no request."""

from collections.abc import Sequence

from .. import _prompt_templates as templates
from .._contracts.conditions import CodeCondition
from .._effects import Steps
from .._parsing.errors import ParseError
from .._types import Reply, Violation
from .._values import to_reply_text
from .attempt_state import AttemptState
from .check_contexts import build_parse_context, build_parsed_answer_context
from .replies import InvalidAnswerError, build_type_violation, validate_reply
from .verify import run_code_checks


def check_given_answer(
    attempt: AttemptState, answer: object, checks: Sequence[CodeCondition]
) -> Steps[tuple[object, list[Violation]]]:
    """Return `answer` parsed, and its violations of the output type and of `checks`. No fix is applied."""
    call = attempt.call
    try:
        if call.contract.output.response_schema is None and not isinstance(answer, str):
            raise ParseError(templates.NOT_TEXT)
        reply_text = to_reply_text(answer)
        validate_reply(Reply(reply_text), call.name)
        parse_result = call.contract.output.parse_reply(reply_text, build_parse_context(attempt))
    except InvalidAnswerError as error:
        return None, [error.violation]
    except ParseError as error:
        return None, list(map(build_type_violation, error.problems))
    return parse_result.value, (
        yield from run_code_checks(attempt, checks, build_parsed_answer_context(attempt, parse_result), {})
    )
