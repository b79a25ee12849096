"""Building, merging and redacting call records, and formatting them for a failing test."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from llm_contracts import Attempt, Outcome, ToolCall
from llm_contracts._plugin_api import (
    Call,
    escape_unprintable,
    format_conversation,
    format_redacted_value,
    get_call_details,
)

from ..cassettes.files import Json
from ..cassettes.redaction import Redactor, redact_request
from ..results import AttemptRecord, CallRecord, ScopeRecord, ToolRecord
from .call_counts import count_calls, filter_model_calls, group_by_function, sum_counts
from .costs import build_usage_record, sum_usage_by_model
from .sections import format_tool_call

_MAX_STORED_ANSWER_LENGTH = 2000
_MAX_DISPLAY_LENGTH = 20_000
_MAX_UNMERGED_CALL_COUNT = 100
_MAX_DISPLAYED_CALL_COUNT = 5
_PROMPT_FIELDS = ("messages", "input", "contents")


def describe_call(
    call: Call, outcome: Outcome[Any], requests: Mapping[int, bytes], reached_a_model: bool
) -> CallRecord:
    attempts, details = outcome.attempts, get_call_details(call)
    return CallRecord(
        function=details.function_name,
        count=1,
        asked_a_model=reached_a_model or details.has_model_request,
        is_stubbed=not reached_a_model,
        chose_own_model=details.has_fixed_model,
        ok=outcome.ok,
        first_try=outcome.ok and not outcome.repaired,
        tokens=outcome.usage.total_tokens,
        spent=[build_usage_record(model, usage) for model, usage in details.usage_by_request],
        broke=[
            name
            for attempt in attempts
            for name in dict.fromkeys(violation.name for violation in attempt.violations)
        ],
        attempts=describe_attempts(attempts, requests),
        tool_calls=describe_tool_calls(details.tool_calls),
        refused=[
            f"{tool_call.name}: {violation.name}"
            for tool_call in outcome.refused_tool_calls
            for violation in tool_call.violations
        ],
        answer=outcome.accepted.original_answer if outcome.accepted else None,
        is_prompt=details.is_prompt,
    )


def describe_attempts(attempts: Sequence[Attempt], requests: Mapping[int, bytes]) -> list[AttemptRecord]:
    return [
        AttemptRecord(
            prompt=format_conversation(attempt.messages),
            request=requests.get(number, b"").decode(errors="replace"),
            reply=attempt.reply,
            violations=list(map(str, attempt.violations)),
        )
        for number, attempt in enumerate(attempts, 1)
    ]


def describe_tool_calls(tool_calls: Sequence[ToolCall]) -> list[ToolRecord]:
    return [
        ToolRecord(
            name=tool_call.name,
            arguments=format_redacted_value(tool_call.arguments),
            result="" if tool_call.violations else format_redacted_value(tool_call.result),
            refused_for=list(map(str, tool_call.violations)),
        )
        for tool_call in tool_calls
    ]


def append_call(calls: list[CallRecord], call: CallRecord, keeps_all: bool) -> None:
    """Append `call` to `calls`.

    Unless `keeps_all` is true, a call beyond `_MAX_UNMERGED_CALL_COUNT` is merged into an equivalent one, so
    that a long batch uses bounded memory.
    """
    equivalent = None
    if not keeps_all:
        equivalent = next(
            (
                earlier
                for earlier in calls[_MAX_UNMERGED_CALL_COUNT:]
                if _get_merge_key(earlier) == _get_merge_key(call)
            ),
            None,
        )
    if equivalent is None:
        calls.append(call)
        return
    equivalent["count"] += 1
    equivalent["tokens"] = sum_counts([equivalent["tokens"], call["tokens"]])
    equivalent["spent"] = sum_usage_by_model(equivalent["spent"] + call["spent"])


def _get_merge_key(call: CallRecord) -> tuple[object, ...]:
    return (
        call["function"],
        call["asked_a_model"],
        call["is_stubbed"],
        call["ok"],
        call["first_try"],
        call["broke"],
        call["refused"],
    )


def redact_attempt(attempt: AttemptRecord, redact: Redactor) -> AttemptRecord:
    """Return `attempt` redacted, and without the request fields that duplicate its `prompt`."""
    try:
        body = redact_request({"body": json.loads(attempt["request"])}, {}, redact)[0]["body"]
    except ValueError:
        body = None
    if attempt["prompt"] and isinstance(body, dict):
        body = {name: value for name, value in body.items() if name not in _PROMPT_FIELDS}
    return AttemptRecord(
        prompt=redact(attempt["prompt"]),
        request=json.dumps(body, ensure_ascii=False) if body else "",
        reply=redact(attempt["reply"]),
        violations=list(map(redact, attempt["violations"])),
    )


def redact_tool_call(tool_call: ToolRecord, redact: Redactor) -> ToolRecord:
    return ToolRecord(
        name=tool_call["name"],
        arguments=redact(tool_call["arguments"]),
        result=redact(tool_call["result"]),
        refused_for=list(map(redact, tool_call["refused_for"])),
    )


def prepare_for_report(scopes: list[ScopeRecord], redact: Redactor, keeps_text: bool) -> None:
    for scope in scopes:
        redacted_calls = []
        for call in scope.calls:
            attempts = [redact_attempt(attempt, redact) for attempt in call["attempts"]] if keeps_text else []
            tools = (
                [redact_tool_call(tool_call, redact) for tool_call in call["tool_calls"]]
                if keeps_text
                else []
            )
            if findings := call.get("mutation"):
                findings["labels"] = [
                    labels for labels in findings["labels"] if redact(repr(labels)) == repr(labels)
                ]
            redacted_calls.append(
                call
                | {
                    "attempts": attempts,
                    "tool_calls": tools,
                    "answer": None,
                    "broke": list(map(redact, call["broke"])),
                    "refused": list(map(redact, call["refused"])),
                }
            )
        scope.calls = redacted_calls
        scope.evaluations = [
            evaluation | {"test": scope.owner, "test_passed": scope.passed}
            for evaluation in scope.evaluations
        ]


def build_outcomes(calls: list[CallRecord], recordings: list[Json]) -> Json:
    """Return a cassette's "outcomes": by function, counts for --llm-live and an answer for --llm-mutate."""
    responses = json.dumps([recording["response"] for recording in recordings])
    outcomes: Json = {}
    for name, group in group_by_function(filter_model_calls(calls)).items():
        outcomes[name] = dict(count_calls(group))
        for call in sorted(group, key=lambda call: call["answer"] or ""):
            if call["answer"] is None or len(call["answer"]) > _MAX_STORED_ANSWER_LENGTH:
                continue
            # Store only the model's own text, since a function body may have added private data.
            if call["is_prompt"] or all(
                json.dumps(attempt["reply"]) in responses for attempt in call["attempts"]
            ):
                outcomes[name]["answer"] = call["answer"]
                break
    return outcomes


def build_junit_properties(scopes: list[ScopeRecord]) -> list[tuple[str, object]]:
    call_counts = count_calls(filter_model_calls(call for scope in scopes for call in scope.calls))
    direct_usage = [usage for scope in scopes for usage in scope.direct_usage]
    counts = {
        "calls": call_counts["calls"],
        "first_try": call_counts["first_try"],
        "repaired": call_counts["passed"] - call_counts["first_try"],
        "failed": call_counts["calls"] - call_counts["passed"],
        "tokens": sum_counts(
            [
                call_counts["tokens"],
                *(record[key] for record in direct_usage for key in ("input_tokens", "output_tokens")),
            ]
        ),
        "replayed": sum(scope.replayed_count for scope in scopes),
        "sent": sum(scope.sent_count for scope in scopes),
    }
    return [(f"llm_{name}", count) for name, count in counts.items() if count is not None and scopes]


def format_transcript(calls: list[CallRecord], redact: Redactor) -> str:
    """Format the attempts of `calls`. If there are too many to show, failed calls come first."""
    calls = filter_model_calls(calls)
    ordered_calls = (
        calls if len(calls) <= _MAX_DISPLAYED_CALL_COUNT else sorted(calls, key=lambda call: call["ok"])
    )
    lines = []
    for call in ordered_calls[:_MAX_DISPLAYED_CALL_COUNT]:
        for tool_call in call["tool_calls"]:
            lines.append(
                f"{call['function']}, "
                + escape_unprintable(
                    format_tool_call(redact_tool_call(tool_call, redact)), _MAX_DISPLAY_LENGTH
                )
            )
        for number, raw_attempt in enumerate(call["attempts"], 1):
            attempt = redact_attempt(raw_attempt, redact)
            lines.append(f"{call['function']}, attempt {number}")
            fields = [
                ("prompt", attempt["prompt"]),
                ("params", attempt["request"]),
                ("reply", attempt["reply"]),
            ]
            for label, text in fields + [("broke", violation) for violation in attempt["violations"]]:
                if text or label == "reply":
                    lines.append(
                        f"  {label + ':':8}"
                        + escape_unprintable(text, _MAX_DISPLAY_LENGTH).replace("\n", "\n" + " " * 10)
                    )
    if len(calls) > _MAX_DISPLAYED_CALL_COUNT:
        lines.append("There are more calls. --llm-report=report.html shows them all.")
    return "\n".join(lines)
