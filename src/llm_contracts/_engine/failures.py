"""The error messages for a violated contract."""

import re
from collections.abc import Sequence
from dataclasses import replace

from .._parsing.content_loss import TRUNCATED_REPLY_NAME
from .._types import Attempt, Violation
from .state import CallState

LOW_CONFIDENCE_NAME = "max_error_rate"
_MAX_REPLY_LENGTH = 300
_MAX_LINE_LENGTH = 1000
_MAX_VIOLATION_COUNT = 10
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_unprintable(text: str, max_length: int | None = None) -> str:
    """Escape the characters of `text` that can move a terminal's cursor or reorder a line."""
    if max_length is not None and len(text) > max_length:
        text = f"{text[:max_length]}... ({len(text):,} characters)"
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def describe_precondition(call: CallState, violations: Sequence[Violation]) -> str:
    return "\n".join(
        [f"{call.name}() was called with arguments that break its contract.", *format_violations(violations)]
    )


def describe_postcondition(call: CallState, is_out_of_budget: bool, is_out_of_steps: bool) -> str:
    policy, attempts = call.contract.policy, call.attempts
    count_text = f"{len(attempts)} attempt{'' if len(attempts) == 1 else 's'}"
    if is_out_of_steps:
        reason = f"the model was still calling tools after max_steps={policy.max_steps} rounds"
    elif is_out_of_budget and (call.limits.is_timed_out or policy.token_budget is None):
        reason = f"its timeout of {policy.timeout:g} s ran out after {count_text}"
    elif is_out_of_budget:
        token_count = call.limits.used_token_count
        reason = f"its token_budget of {policy.token_budget} ran out at {token_count}, after {count_text}"
    elif call.has_unrepairable_violation:
        reason = "it broke a rule that is not to be repaired (repair=False)"
    elif call.no_rerun_reason:
        reason = "its result broke it"
    elif any(
        violation.name == LOW_CONFIDENCE_NAME for attempt in attempts for violation in attempt.violations
    ):
        reason = "no answer was confident enough for its max_error_rate"
    elif any(attempt.acceptable for attempt in attempts):
        reason = (
            f"no answer was declared done, or chosen by {type(policy.strategy).__name__}, in {count_text}"
        )
    else:
        reason = f"no answer passed in {count_text}"
    lines = [f"{call.name}() could not keep its contract: {reason}."]
    if is_out_of_budget and policy.timeout and call.settings.get("requests_per_minute"):
        lines.append("The timeout includes the wait for a turn under requests_per_minute.")
    for number, attempt in enumerate(attempts, 1):
        lines.append(f"Attempt {number}: {describe_attempt(attempt, call.contract.is_confidential)}")
    if any(
        violation.name == TRUNCATED_REPLY_NAME for attempt in attempts for violation in attempt.violations
    ):
        lines.append("A reply was cut off. Raise max_tokens, or ask for less in one call.")
    if tool_calls := call.transcript.calls:
        tool_names = ", ".join(tool_call.name for tool_call in tool_calls)
        lines.append(f"Tools that ran: {escape_unprintable(tool_names, _MAX_LINE_LENGTH)}")
    if call.no_rerun_reason and not call.has_unrepairable_violation:
        lines.append(call.no_rerun_reason)
    return "\n".join(lines)


def describe_attempt(attempt: Attempt, is_confidential: bool) -> str:
    """Return the reply and its violations. If `is_confidential`, neither the reply nor a reason is quoted."""
    if not is_confidential:
        return "\n".join(
            [
                escape_unprintable(repr(attempt.reply), _MAX_REPLY_LENGTH),
                *format_violations(attempt.violations),
            ]
        )
    violations = [
        violation if violation.confidential and not any(violation.paths) else replace(violation, reason="")
        for violation in attempt.violations
    ]
    return "\n".join(["(withheld; it is in the outcome's attempts)", *format_violations(violations)])


def format_violations(violations: Sequence[Violation]) -> list[str]:
    lines = []
    for violation in violations[:_MAX_VIOLATION_COUNT]:
        lines.append(
            "  broke: "
            + escape_unprintable(violation.redacted_name or str(violation), _MAX_LINE_LENGTH).replace(
                "\n", "\n    "
            )
        )
        if violation.location:
            lines.append(f"    declared at {violation.location}")
    if len(violations) > _MAX_VIOLATION_COUNT:
        lines.append(f"  and {len(violations) - _MAX_VIOLATION_COUNT} more")
    return lines
