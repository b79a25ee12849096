"""Changing an answer locally: a built-in check's normalizations and removals, and a user's `fix`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.builtin_condition import BuiltinCondition
from .._contracts.check_context import Failure
from .._contracts.conditions import MAX_EXPLAINED_FAILURE_COUNT, Condition
from .._contracts.generated_answer import UNKNOWN, GeneratedAnswer
from .._contracts.selectors import Change
from .._effects import Steps
from .._parsing.errors import ParseError
from .._parsing.parser import ParseResult
from .._parsing.paths import MISSING, apply_changes, find_value
from .._parsing.syntax import parse_strict_json
from .._types import Violation
from .._values import walk_values
from .attempt_state import AttemptState
from .check_contexts import (
    NormalizedResult,
    build_answer_context,
    build_parse_context,
    build_parsed_answer_context,
    load_generated_data,
)


def normalize_answer(
    attempt: AttemptState, check: BuiltinCondition, parse_result: ParseResult
) -> Steps[ParseResult]:
    with attempt.call.limits.enter_scope():
        for verb, find_changes in (("mended", check.find_normalizations), ("dropped", check.find_removals)):
            if changes := (yield from find_changes(build_parsed_answer_context(attempt, parse_result))):
                labels = ", ".join(
                    node.label or "the answer" for node, _ in changes[:MAX_EXPLAINED_FAILURE_COUNT]
                )
                with contextlib.suppress(ParseError):  # The type rejects the change, so the check fails.
                    recoveries = (*parse_result.recoveries, f"{verb} {labels}: {check.name}")
                    parse_result = replace(
                        _apply_changes(attempt, parse_result, changes), recoveries=recoveries
                    )
    return parse_result


def _apply_changes(
    attempt: AttemptState, parse_result: ParseResult, changes: Sequence[Change]
) -> ParseResult:
    output, context = attempt.call.contract.output, build_parse_context(attempt)
    # A field that was derived from the old value would go stale, so such a type is parsed again.
    if parse_result.is_raw and output.can_derive_fields:
        data = parse_strict_json(parse_result.answer)
        if all(
            node.value is not MISSING and find_value(data, node.json_path) == node.value
            for node, _ in changes
        ):
            return output.build_parser(context).parse_data(
                apply_changes(data, {node.json_path: new_value for node, new_value in changes}), []
            )
    validate_value = output.prepare_fix(parse_result.value, context)
    generated_data = _change_generated_data(attempt, parse_result, changes)
    result = validate_value(
        apply_changes(parse_result.value, {node.path: new_value for node, new_value in changes})
    )
    return NormalizedResult(**vars(result), generated_data=generated_data)


def _change_generated_data(
    attempt: AttemptState, parse_result: ParseResult, changes: Sequence[Change]
) -> Any:
    """Return the generated JSON with `changes` applied, or `UNKNOWN` if one has no counterpart in it."""
    data = load_generated_data(parse_result)
    if data is UNKNOWN:
        return data
    generated = GeneratedAnswer(build_answer_context(attempt, parse_result.value).root, lambda: data)
    data_changes = {}
    for node, new_value in changes:
        old_data = generated.find_data(node)
        if old_data is UNKNOWN:
            return UNKNOWN
        if old_data is not MISSING:
            data_changes[node.json_path] = new_value
    return apply_changes(data, data_changes) if data_changes else data


def apply_fix(
    attempt: AttemptState, check: Condition, parse_result: ParseResult, failures: list[Failure]
) -> Steps[ParseResult]:
    validate_value = attempt.call.contract.output.prepare_fix(
        parse_result.value, build_parse_context(attempt)
    )
    with attempt.call.limits.enter_scope():
        value = yield from check.run_fix(failures, build_answer_context(attempt, parse_result.value))
    return replace(
        validate_value(value), recoveries=(*parse_result.recoveries, f"fixed locally: {check.name}")
    )


def collect_scalar_texts(value: object) -> set[str]:
    return {str(node) for node in walk_values(value) if isinstance(node, str | int | float) and node != ""}


def redact_reason(violation: Violation, undisclosed_values: set[str]) -> Violation:
    """Return `violation`, without its reason if that quotes one of `undisclosed_values`.

    Those are the values that a fix or a hidden check produced.
    """
    encodings = (
        encoding
        for text in undisclosed_values
        for encoding in (text, repr(text)[1:-1], templates.quote_value(text)[1:-1])
    )
    if any(encoding in violation.reason for encoding in encodings):
        return replace(violation, reason="")
    return violation
