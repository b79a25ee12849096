"""The record of an `Evaluation`, for the report."""

import re
from collections.abc import Callable
from typing import Any

from llm_contracts import Evaluation
from llm_contracts._plugin_api import describe_failure, format_inputs, format_value, get_usage_by_request

from ..cassettes.redaction import Redactor
from ..results import EvaluatedRow, EvaluationRecord, ScoreRecord
from .calls import describe_attempts, describe_tool_calls, redact_attempt, redact_tool_call
from .costs import build_usage_record, compute_cost, sum_usage_by_model

_WORD = re.compile(r"\w+|[^\w\s]")


def describe_evaluation(evaluation: Evaluation[Any], keeps_attempts: bool) -> EvaluationRecord:
    """Return the unredacted record of `evaluation`. `redact_evaluation` adds the keys of its rows."""
    usage = sum_usage_by_model(
        build_usage_record(*request)
        for row in evaluation.rows
        for request in get_usage_by_request(row.outcome)
    )
    return EvaluationRecord(
        test="",
        test_passed=True,
        function=evaluation.name,
        coverage=evaluation.coverage,
        scores=_describe_scores(evaluation) if evaluation.labelled_count else None,
        fields={name: _describe_scores(scores) for name, scores in evaluation.fields.items()},
        rows=[
            EvaluatedRow(
                key="",
                inputs=format_inputs(row.arguments),
                expected=None if row.score is None else format_value(row.expected),
                actual=format_value(row.actual) if row.outcome.ok else None,
                score=row.score,
                reason=describe_failure(row),
                wrong_fields=row.wrong_fields,
                attempts=describe_attempts(row.outcome.attempts, {}) if keeps_attempts else [],
                tool_calls=describe_tool_calls(row.outcome.tool_calls + row.outcome.refused_tool_calls)
                if keeps_attempts
                else [],
            )
            for row in evaluation.rows
        ],
        spent=usage,
        **compute_cost(usage),
    )


def _describe_scores(scores: Any) -> ScoreRecord:
    return ScoreRecord(
        accuracy=scores.accuracy,
        interval=scores.interval,
        precision=scores.precision,
        recall=scores.recall,
        f1=scores.f1,
        confusion=[
            (format_value(expected), format_value(actual), count)
            for (expected, actual), count in scores.confusion.items()
        ],
    )


def describe_redacted_answer(record: EvaluationRecord, hooks: Redactor) -> str | None:
    """Return an error message if a row is wrong because `hooks` replaced text in its answer."""
    for index, row in enumerate(record["rows"]):
        if row["expected"] and row["actual"] and row["score"] != 1:
            replacements = set(_WORD.findall(hooks(row["expected"]))) - set(_WORD.findall(row["expected"]))
            if replacements and replacements <= set(_WORD.findall(row["actual"])):
                return (
                    f"rows[{index}] of {record['function']}() cannot be scored: pytest_llm_redact replaces "
                    "text in its answer, which then differs from the expected value. Use examples that have "
                    "no private data, or narrow the hook."
                )
    return None


def redact_evaluation(
    record: EvaluationRecord, redact: Redactor, digest: Callable[[str, str], str]
) -> EvaluationRecord:
    """Return `record` with the text of users and models redacted, and each row's key set by `digest`."""
    # Redacted field names may collide.
    field_names = {
        name: name if redact(name) == name else f"{redact(name)} ({number})"
        for number, name in enumerate(record["fields"], 1)
    }

    def redact_scores(scores: ScoreRecord) -> ScoreRecord:
        confusion = [
            (redact(expected), redact(actual), count) for expected, actual, count in scores["confusion"]
        ]
        return scores | {"confusion": confusion}

    def redact_row(row: EvaluatedRow) -> EvaluatedRow:
        return EvaluatedRow(
            key=digest(row["inputs"], row["expected"] or ""),
            inputs=redact(row["inputs"]),
            expected=row["expected"] and redact(row["expected"]),
            actual=row["actual"] and redact(row["actual"]),
            score=row["score"],
            reason=row["reason"] and redact(row["reason"]),
            wrong_fields=[field_names[name] for name in row["wrong_fields"]],
            attempts=[redact_attempt(attempt, redact) for attempt in row["attempts"]],
            tool_calls=[redact_tool_call(tool_call, redact) for tool_call in row["tool_calls"]],
        )

    return record | {
        "scores": record["scores"] and redact_scores(record["scores"]),
        "fields": {field_names[name]: redact_scores(scores) for name, scores in record["fields"].items()},
        "rows": list(map(redact_row, record["rows"])),
        "spent": [usage | {"model": usage["model"] and redact(usage["model"])} for usage in record["spent"]],
    }
