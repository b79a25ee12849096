"""The text of an `Evaluation` and of its rows."""

from collections.abc import Mapping
from enum import Enum
from itertools import islice
from typing import Any

from .._engine.failures import escape_unprintable
from .._redaction import format_redacted_value

_MAX_LISTED_ROW_COUNT = 5
_MAX_LISTED_FIELD_COUNT = 20
_MAX_VALUE_LENGTH = 160


def format_value(value: object) -> str:
    """Return a string unchanged, and any other `value` as JSON. Neither has a credential."""
    return format_redacted_value(value.value if isinstance(value, Enum) else value)


def format_inputs(arguments: Mapping[str, Any]) -> str:
    return format_value(next(iter(arguments.values())) if len(arguments) == 1 else arguments)


def describe_failure(row: Any) -> str:
    """Return why `row` has no answer, without the reply, which may be confidential."""
    if row.outcome.ok:
        return ""
    violations = row.outcome.attempts[-1].violations if row.outcome.attempts else ()
    names = dict.fromkeys(violation.public_name for violation in violations if not violation.soft)
    return type(row.outcome.error).__name__ + (f": {'; '.join(names)}" if names else "")


def _to_line(text: str) -> str:
    return escape_unprintable(" ".join(text.split()), _MAX_VALUE_LENGTH)


def _format_scores(scores: Any) -> str:
    return f"precision {scores.precision:.2f}, recall {scores.recall:.2f}, F1 {scores.f1:.2f}"


def format_summary(evaluation: Any) -> str:
    heading = f"{evaluation.name} on {len(evaluation.rows):,} rows: "
    totals = f"coverage {evaluation.coverage:.1%}"
    if evaluation.usage.total_tokens is not None:
        totals += f", {evaluation.usage.total_tokens:,} tokens"
    if not evaluation.labelled_count:
        return f"{heading}{totals}, and no row has an expected value"
    low, high = evaluation.interval
    lines = [f"{heading}accuracy {evaluation.accuracy:.1%} (95% interval {low:.0%} to {high:.0%}), {totals}"]
    if unlabelled_count := len(evaluation.rows) - evaluation.labelled_count:
        lines.append(f"  {unlabelled_count:,} rows have no expected value, and count only toward coverage")
    lines.append(f"  all values: {_format_scores(evaluation)}")
    for name, scores in islice(evaluation.fields.items(), _MAX_LISTED_FIELD_COUNT):
        lines.append(f"  {_to_line(name)}: accuracy {scores.accuracy:.1%}, {_format_scores(scores)}")
    wrong_rows = [(index, row) for index, row in enumerate(evaluation.rows) if row.correct is False]
    for index, row in wrong_rows[:_MAX_LISTED_ROW_COUNT]:
        lines += [
            f"wrong: rows[{index}] {_to_line(format_inputs(row.arguments))}",
            f"  expected: {_to_line(format_value(row.expected))}",
            f"  actual:   {_to_line(describe_failure(row) or format_value(row.actual))}",
        ]
    if len(wrong_rows) > _MAX_LISTED_ROW_COUNT:
        lines.append(f"and {len(wrong_rows) - _MAX_LISTED_ROW_COUNT:,} more wrong rows")
    return "\n".join(lines)
