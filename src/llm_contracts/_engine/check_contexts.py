"""Builders of the contexts that parsers and checks receive. They only read an `AttemptState`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from .._contracts.check_context import RESULT_ONLY, CheckContext
from .._contracts.generated_answer import UNKNOWN
from .._messages import format_conversation
from .._parsing.context import ParseContext
from .._parsing.parser import ParseResult
from .._parsing.syntax import parse_strict_json
from .attempt_state import AttemptState


@dataclass
class NormalizedResult(ParseResult):
    """An answer that a built-in check changed. Its `answer` may include defaults and converted values."""

    generated_data: Any = UNKNOWN
    """The JSON data that the model generated, with the same changes."""


def load_generated_data(parse_result: ParseResult) -> Any:
    """Return the JSON data from which `parse_result.value` was validated, or `UNKNOWN`."""
    if isinstance(parse_result, NormalizedResult):
        return parse_result.generated_data
    try:
        return parse_strict_json(parse_result.answer_text) if parse_result.is_raw else UNKNOWN
    except ValueError:  # The revision in a review may be plain text.
        return UNKNOWN


def build_parse_context(
    attempt: AttemptState, null_is_default: bool = False, is_tool_call: bool = False
) -> ParseContext:
    get_task_text = partial(format_conversation, attempt.task)
    return ParseContext(attempt.given, null_is_default, attempt.call.short_name, get_task_text, is_tool_call)


def build_check_variables(attempt: AttemptState, result: object) -> dict[str, Any]:
    """Return the values that a post-condition can take as parameters, besides the call's arguments."""
    return {"result": result, "given": attempt.given, "tool_calls": attempt.call.tool_calls}


def build_answer_context(attempt: AttemptState, result: object, is_partial: bool = False) -> CheckContext:
    call = attempt.call
    return CheckContext(
        call.arguments,
        build_check_variables(attempt, result),
        call.contract.answer_type_node,
        RESULT_ONLY,
        call.limits.deadline,
        is_partial,
        call.source_cache,
        partial(get_model_inputs, attempt),
    )


def build_parsed_answer_context(attempt: AttemptState, parse_result: ParseResult) -> CheckContext:
    context = build_answer_context(attempt, parse_result.value)
    context.load_generated_data = partial(load_generated_data, parse_result)
    return context


def build_arguments_context(attempt: AttemptState) -> CheckContext:
    call = attempt.call
    caller = call.tool_run.caller if call.tool_run else attempt
    return CheckContext(
        call.arguments,
        {"tool_calls": call.tool_calls, "given": caller.given},
        call.contract.arguments_type_node,
        call.tool_run.model_parameters if call.tool_run else frozenset(call.arguments),
        call.limits.deadline,
        source_cache=caller.call.source_cache,
        get_model_visible_texts=partial(get_model_inputs, caller),
    )


def get_model_inputs(attempt: AttemptState) -> list[str]:
    """Return the text of the task and of each tool result."""
    return [format_conversation(attempt.task), *(step.result for step in attempt.call.transcript.steps)]
