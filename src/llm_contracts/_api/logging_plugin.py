"""The logging plugin. Its records include no prompts or replies."""

import logging
from typing import Any

from .._contracts.conditions import Condition
from .._hooks import Call, Trial, hookimpl, logger
from .._types import Attempt, Outcome, ToolCall


class LoggingPlugin:
    @hookimpl
    def llm_contracts_checked(self, trial: Trial, check: Condition, passed: bool) -> None:
        if not passed and trial.number == 0 and check.soft:
            logger.warning(
                "%s() was called with a soft pre-condition broken: %r", trial.call.name, check.name
            )

    @hookimpl
    def llm_contracts_tool_called(self, trial: Trial, tool_call: ToolCall) -> None:
        if violation_names := [violation.public_name for violation in tool_call.violations]:
            logger.info(
                "%s(): the model's call of %r was refused: %r",
                trial.call.name,
                tool_call.name,
                violation_names,
            )

    @hookimpl
    def llm_contracts_attempt_finished(self, trial: Trial, attempt: Attempt | None) -> None:
        if attempt and attempt.violations:
            logger.info(
                "%s(): attempt %d broke %r", trial.call.name, trial.number, _get_violation_names(attempt)
            )

    @hookimpl
    def llm_contracts_call_finished(self, call: Call, outcome: Outcome[Any]) -> None:
        attempt_count = len(outcome.attempts)
        if outcome.accepted is None:
            # Cancellation and closing a stream are not failures.
            logger.log(
                logging.WARNING if isinstance(outcome.error, Exception) else logging.DEBUG,
                "%s() failed after %d attempt(s): %s",
                call.name,
                attempt_count,
                type(outcome.error).__name__,
            )
        elif outcome.accepted.violations:
            logger.warning(
                "%s() returned with soft checks broken: %r", call.name, _get_violation_names(outcome.accepted)
            )
        else:
            logger.debug(
                "%s() passed in %d attempt(s), %s tokens",
                call.name,
                attempt_count,
                outcome.usage.total_tokens,
            )


def _get_violation_names(attempt: Attempt) -> list[str]:
    return list(dict.fromkeys(violation.public_name for violation in attempt.violations))
