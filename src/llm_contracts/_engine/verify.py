"""Checking arguments and answers: all code checks in order, then the judge."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from .._contracts.check_context import CheckContext, Failure
from .._contracts.conditions import CodeCondition, Condition, JudgedCondition
from .._effects import Steps
from .._errors import AmbiguousFixError, BudgetExceeded, ContractError, PreconditionError
from .._hooks import logger
from .._parsing.errors import ParseError
from .._parsing.parser import ParseResult
from .._types import Verdict, Violation
from .attempt_state import AttemptState
from .check_contexts import build_arguments_context, build_parsed_answer_context
from .failures import describe_precondition
from .judge import Judgement, judge_answer, judge_arguments
from .normalization import apply_fix, collect_scalar_texts, normalize_answer, redact_reason
from .replies import build_error_violation
from .state import CallState

NOT_JUDGED = Violation("The budget ran out before the checks were done.", kind="incomplete", name="unchecked")


class VerificationResult(NamedTuple):
    """An answer after any fixes, with the violations and verdicts of that version."""

    parse_result: ParseResult
    violations: list[Violation]
    verdicts: tuple[Verdict, ...]


def check_code_preconditions(attempt: AttemptState) -> Steps[None]:
    """Run the code pre-conditions. The first failure skips the rest, which may rely on it."""
    check_context = build_arguments_context(attempt)
    for check in attempt.call.contract.preconditions:
        if isinstance(check, CodeCondition):
            _raise_if_violated(
                attempt.call, (yield from run_code_checks(attempt, [check], check_context, {}))
            )


def check_judged_preconditions(attempt: AttemptState) -> Steps[None]:
    if judged_conditions := [
        check for check in attempt.call.contract.preconditions if isinstance(check, JudgedCondition)
    ]:
        _raise_if_violated(attempt.call, (yield from judge_arguments(attempt, judged_conditions)))


def _raise_if_violated(call: CallState, violations: list[Violation]) -> None:
    if hard_violations := [violation for violation in violations if not violation.soft]:
        call.reject_arguments(hard_violations)
        raise PreconditionError(describe_precondition(call, hard_violations))


def verify_answer(
    attempt: AttemptState, parse_result: ParseResult, skips_judge: bool = False
) -> Steps[VerificationResult]:
    """Normalize, check and fix `parse_result`. Raises `ParseError`."""
    return (yield from _Verification(attempt, skips_judge).check_answer(parse_result))


class _Verification:
    """The checks of one answer. A change that only a soft check made is undone if a hard one then fails."""

    def __init__(self, attempt: AttemptState, skips_judge: bool) -> None:
        self._skips_judge = skips_judge
        self._attempt, self._contract = attempt, attempt.call.contract
        self._unused_fixes = [check for check in self._contract.postconditions if check.fix]
        self._undisclosed_values: set[str] = set()
        self._has_fixed_confidential_text = False

    def check_answer(self, parse_result: ParseResult) -> Steps[VerificationResult]:
        # Normalization comes first, so that each check runs once, on the value that is returned.
        parse_result = yield from self._normalize_answer(parse_result, soft=False)
        soft_result = yield from self._normalize_answer(parse_result, soft=True)
        result = yield from self._check_and_fix(soft_result)
        if soft_result is not parse_result and not _is_acceptable(result.violations):
            result = yield from self._check_and_fix(parse_result)
        if not result.violations:
            return result
        violations = [redact_reason(violation, self._undisclosed_values) for violation in result.violations]
        if self._has_fixed_confidential_text:  # The original reply still contains that text.
            violations = [replace(violation, reason="", confidential=True) for violation in violations]
        return result._replace(violations=violations)

    def _normalize_answer(self, parse_result: ParseResult, soft: bool) -> Steps[ParseResult]:
        for check in self._contract.builtin_conditions:
            if check.soft is soft:
                previous_result = parse_result
                parse_result = yield from normalize_answer(self._attempt, check, parse_result)
                if parse_result is not previous_result and not check.is_in_initial_prompt:
                    self._undisclosed_values |= collect_scalar_texts(
                        parse_result.value
                    ) - collect_scalar_texts(previous_result.value)
        return parse_result

    def _check_and_fix(self, parse_result: ParseResult) -> Steps[VerificationResult]:
        attempt = self._attempt
        failures: dict[Condition, list[Failure]] = {}
        context = build_parsed_answer_context(attempt, parse_result)
        violations = yield from run_code_checks(attempt, self._contract.code_conditions, context, failures)
        attempt.call.record_quotes(parse_result.value, context.quotes)
        judged_conditions = self._contract.judged_conditions
        is_judged = self._skips_judge or not judged_conditions
        verdicts: tuple[Verdict, ...] = ()
        while True:
            check = self._pop_fixable_check(violations)
            if check is None and (is_judged or not _is_acceptable(violations)):
                return VerificationResult(parse_result, violations, verdicts)
            if check is None:
                judged_violations, verdicts_by_check = yield from self._run_judge(parse_result)
                violations = violations + judged_violations
                verdicts = tuple(filter(None, map(verdicts_by_check.get, judged_conditions)))
                is_judged = True
            elif not check.soft:
                return (yield from self._fix_and_check(check, parse_result, failures.get(check, [])))
            elif result := (yield from self._try_soft_fix(check, parse_result, failures.get(check, []))):
                return result

    def _pop_fixable_check(self, violations: Sequence[Violation]) -> Condition | None:
        """Return the first failed check with an unused fix, hard ones first. Each fix runs once."""
        if not self._unused_fixes:
            return None
        failed_ids = {violation.check_id for violation in violations}
        failed_checks = [check for check in self._unused_fixes if id(check) in failed_ids]
        check = min(failed_checks, key=lambda check: check.soft, default=None)
        if check:
            self._unused_fixes.remove(check)
        return check

    def _fix_and_check(
        self, check: Condition, parse_result: ParseResult, failures: list[Failure]
    ) -> Steps[VerificationResult]:
        self._has_fixed_confidential_text |= check.is_confidential
        previous_values = collect_scalar_texts(parse_result.value)
        parse_result = yield from apply_fix(self._attempt, check, parse_result, failures)
        self._undisclosed_values |= collect_scalar_texts(parse_result.value) - previous_values
        return (yield from self._check_and_fix(parse_result))

    def _try_soft_fix(
        self, check: Condition, parse_result: ParseResult, failures: list[Failure]
    ) -> Steps[VerificationResult | None]:
        """Return the fixed answer if it is acceptable. The fix gets a copy, since it may work in place."""
        try:
            duplicate = replace(parse_result, value=copy.deepcopy(parse_result.value))
            result = yield from self._fix_and_check(check, duplicate, failures)
        except AmbiguousFixError:
            raise
        except Exception as error:
            if not isinstance(error, ParseError):
                name = self._attempt.call.name
                logger.warning("%s(): the fix of %r led to %s", name, check.public_name, type(error).__name__)
            return None
        return result if _is_acceptable(result.violations) else None

    def _run_judge(self, parse_result: ParseResult) -> Steps[Judgement]:
        try:
            return (
                yield from judge_answer(self._attempt, self._contract.judged_conditions, parse_result.answer)
            )
        except BudgetExceeded:
            return [NOT_JUDGED], {}
        except Exception as error:
            if not self._contract.policy.is_retryable(error):
                raise
            self._attempt.record_error(error)
            return [build_error_violation(error)], {}


def _is_acceptable(violations: Sequence[Violation]) -> bool:
    return all(violation.soft for violation in violations)


def run_code_checks(
    attempt: AttemptState,
    checks: Sequence[CodeCondition],
    check_context: CheckContext,
    failures: dict[Condition, list[Failure]],
) -> Steps[list[Violation]]:
    """Return the violations of `checks`, and store the failures of each check in `failures`."""
    call = attempt.call
    violations: list[Violation] = []
    suppressed_error: Exception | None = None
    for check in checks:
        try:
            with call.limits.enter_scope():
                check_failures = failures[check] = yield from check.find_failures(check_context)
        except ContractError, BudgetExceeded:
            raise
        except Exception as error:
            if check.is_shadow:
                attempt.record_check_result(check, passed=False)
                violations.append(check.create_violation(call.arguments, f"raised {type(error).__name__}"))
                continue
            if all(violation.is_shadow for violation in violations):
                raise
            suppressed_error = suppressed_error or error  # It may have relied on the check that failed.
            continue
        attempt.record_check_result(check, passed=not check_failures)
        if check_failures:
            violations.append(check.explain_failures(check_failures, check_context))
    if suppressed_error and all(violation.soft for violation in violations):
        # A value that one of its checks could not evaluate must not be accepted.
        reason = f"{type(suppressed_error).__name__} in a later check"
        violations.append(Violation("A check could not run.", reason, name="unchecked", hidden=True))
    return violations
