"""Judged conditions. A reply with no clear verdict never counts as a pass."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from pydantic import create_model

from .. import _prompt_templates as templates
from .._config import describe_other_block
from .._contracts.body_analysis import BodyAnalysis
from .._contracts.conditions import Condition, JudgedCondition
from .._effects import Steps
from .._errors import ConfigurationError, JudgeError, RefusalError
from .._messages import Additions, format_conversation, to_messages
from .._parsing.context import ParseContext
from .._parsing.errors import ParseError
from .._parsing.output_type import OutputType
from .._parsing.paths import format_path
from .._parsing.reasoning import strip_leading_reasoning
from .._parsing.syntax import find_json_candidates
from .._providers import rejections
from .._providers.attachments import find_attachments
from .._providers.base import Request
from .._providers.registry import get_sdk_name, split_model
from .._redaction import format_redacted_value
from .._types import Reply, Verdict, Violation
from .._values import to_reply_text, walk_values
from .attempt_state import AttemptState
from .body import prompt
from .disclosure import format_arguments_for_judge
from .fake_judge import build_fake_judge_route
from .routes import has_fallback_judge, resolve_judge_route, send_request
from .state import CallState

type Judgement = tuple[list[Violation], dict[Condition, Verdict]]
"""The violations, and the verdict of each condition that was judged."""


@dataclass(frozen=True)
class JudgeSpec:
    """The return value of a body whose answer is the judge's verdict on `result`."""

    sentence: str
    result: object
    inputs: Mapping[str, Any]


def judge_spec(attempt: AttemptState, spec: JudgeSpec) -> Steps[Verdict]:
    """Return the verdict on `spec.result`, or raise `JudgeError`."""
    checks = [JudgedCondition(description=spec.sentence, location="")]
    inputs = dict(spec.inputs)
    subject: dict[str, Any] = {}
    if task := inputs.pop("task", None):
        attempt.set_task(to_messages(task), given=None)
        subject["task"] = format_conversation(attempt.task)
    # The inputs are nested, so that their names are quoted too and cannot replace a key of `subject`.
    if arguments := format_arguments_for_judge(
        attempt.call.name, inputs, _find_referenced_names(checks, inputs), (), task=None
    ):
        subject["arguments"] = dict(sorted(arguments.items()))
    subject["answer"] = to_reply_text(spec.result)
    [verdict] = yield from _request_verdicts(attempt, checks, {**spec.inputs, "result": spec.result}, subject)
    return verdict


def judge_answer(attempt: AttemptState, checks: Sequence[Condition], answer: str) -> Steps[Judgement]:
    """Judge `answer`. Hidden conditions get a separate request, so that no other reason leaks them."""
    subject: dict[str, Any] = {"answer": answer}
    if attempt.task:
        subject = {"task": format_conversation(attempt.task), **subject}
    if calls := attempt.call.transcript.visible_calls:  # The judge needs the tool calls too.
        subject = {
            "tools": [
                format_redacted_value([tool_call.name, tool_call.arguments, tool_call.result])
                for tool_call in calls
            ],
            **subject,
        }
    disclosed_checks = [check for check in checks if check.repair and not check.hidden]
    undisclosed_checks = [check for check in checks if check not in disclosed_checks]
    violations: list[Violation] = []
    verdicts: dict[Condition, Verdict] = {}
    # A group of only soft conditions comes last, so that it cannot exhaust the budget of a hard one.
    for group in sorted(
        filter(None, (disclosed_checks, undisclosed_checks)),
        key=lambda group: all(check.soft for check in group),
    ):
        group_violations, group_verdicts = yield from _judge_with_soft_fallback(attempt, group, subject)
        violations += group_violations
        verdicts |= group_verdicts
    return violations, verdicts


def _judge_with_soft_fallback(
    attempt: AttemptState, checks: Sequence[Condition], subject: Mapping[str, Any]
) -> Steps[Judgement]:
    """Judge `checks`. On a judge error, a soft condition is an unrepairable violation, not an error."""
    hard_checks = [check for check in checks if not check.soft]
    try:
        return (yield from _judge_conditions(attempt, checks, subject))
    except Exception as error:
        if len(hard_checks) == len(checks) or (hard_checks and not isinstance(error, JudgeError)):
            raise
        reason = f"not judged: {type(error).__name__}"
    soft_violations = [
        replace(check.create_violation(attempt.call.arguments, reason), repairable=False, check_id=None)
        for check in checks
        if check.soft
    ]
    if not hard_checks:
        return soft_violations, {}
    violations, verdicts = yield from _judge_conditions(attempt, hard_checks, subject)
    return violations + soft_violations, verdicts


def _judge_conditions(
    attempt: AttemptState, checks: Sequence[Condition], subject: Mapping[str, Any]
) -> Steps[Judgement]:
    arguments = attempt.call.arguments
    verdicts = dict(
        zip(checks, (yield from _request_verdicts(attempt, checks, arguments, subject)), strict=True)
    )
    violations = []
    for check, verdict in verdicts.items():
        attempt.record_check_result(check, passed=verdict.holds)
        if not verdict.holds:
            violations.append(check.create_violation(arguments, verdict.reason))
    return violations, verdicts


def _find_referenced_names(checks: Sequence[Condition], arguments: Mapping[str, Any]) -> set[str]:
    words = {word for check in checks for word in re.findall(r"\w+", check.name.lower())}
    return {name for name in arguments if name.lower() in words}


def judge_arguments(attempt: AttemptState, checks: Sequence[Condition]) -> Steps[list[Violation]]:
    """Judge the task and the arguments that `checks` name, or all arguments if there is no task."""
    call = attempt.call
    referenced_names = _find_referenced_names(checks, call.arguments)
    model_parameters = call.tool_run.model_parameters if call.tool_run else frozenset()
    subject: dict[str, Any] = {"task": format_conversation(attempt.task)} if attempt.task else {}
    if call.tool_run and not attempt.task:  # The caller's task, and the complete tool call.
        subject = {"task": format_conversation(call.tool_run.caller.task), "tool": call.short_name}
        referenced_names |= model_parameters
    arguments = format_arguments_for_judge(
        call.name, call.arguments, referenced_names, model_parameters, subject.get("task")
    )
    if arguments:
        subject["arguments"] = arguments
    if not subject:
        raise TypeError(
            f"The judge of {call.name}()'s pre-condition would see no input. Pass the input as an argument "
            "whose name is not that of a credential, or have the body return prompt(...)."
        )
    violations, _ = yield from _judge_with_soft_fallback(attempt, checks, subject)
    return violations


def can_defer_preconditions(call: CallState) -> bool:
    """Return whether the body runs before its pre-conditions are judged, to supply the task and client.

    That requires its source to prove that it only builds a prompt.
    """
    if not call.contract.has_judged_precondition:
        return False
    analysis = BodyAnalysis(prompt)
    analysis.visit_call(call.contract.body, call.args, call.kwargs)
    if analysis.only_builds_prompt:
        return True
    for keywords in analysis.prompt_keywords:
        unknown = keywords.get(None)
        _validate_judge_provider(call, keywords.get("model", unknown), keywords.get("client", unknown))
    return False


def validate_prompt_provider(call: CallState) -> None:
    """Validate the judge's provider for a `prompt()` found after the pre-conditions were judged."""
    if call.prompt:
        _validate_judge_provider(call, call.prompt.model, call.prompt.client)


def _validate_judge_provider(call: CallState, model: object, client: object) -> None:
    """Raise if the default judge is of another provider than the `model` or `client` of a prompt."""
    settings = call.settings
    if settings.get("judge_client") is not None or call.script:
        return
    if client is not None and client is not settings.get("client"):
        setting = "judge_client"
    elif model is None or settings.get("judge_model") or call.contract.policy.models:
        return
    elif type(model) is not str or _get_sdk(model) != _get_sdk(settings["model"] or ""):
        setting = "judge_model"
    else:
        return
    raise ConfigurationError(
        f"The pre-condition of {call.name}() is judged before its body runs, since the body may do more than "
        f"build a prompt. So the judge cannot be taken from its prompt(). Call configure({setting}=...), or "
        "move the other statements out of the body." + describe_other_block(setting)
    )


def _get_sdk(model: str) -> str:
    return get_sdk_name(split_model(model)[0] or "openai")


def _request_verdicts(
    attempt: AttemptState,
    checks: Sequence[Condition],
    arguments: Mapping[str, Any],
    subject: Mapping[str, Any],
    fallback_index: int = 0,
) -> Steps[list[Verdict]]:
    """Return the verdict on `subject` of each of `checks`, whose placeholders `arguments` fill."""
    call = attempt.call
    if attempt.given is not None and any(re.search(r"(?i)\bgiven\b", check.name) for check in checks):
        subject = {"given": format_redacted_value(attempt.given), **subject}
    rules = [check.format_rule(arguments) for check in checks]
    output = _build_verdicts_output(len(checks))
    assert output.response_schema
    if call.script:
        route = build_fake_judge_route(call.script, checks, arguments, list(output.root_node.fields))
    else:
        route = yield from resolve_judge_route(attempt, fallback_index)
    attachments = list(find_attachments(attempt.task))
    problem = None
    for _ in range(2):
        additions = Additions(
            templates.format_judge_request(rules, subject, output.response_schema.prompt_text, problem),
            (),
            {"judge": rules, **subject},
        )
        messages = additions.apply_to([{"role": "user", "content": attachments}] if attachments else [])
        try:
            reply = yield from send_request(
                attempt,
                route,
                Request(route.model, messages, route.params, output.response_schema),
                additions,
            )
        except Exception as error:
            if rejections.is_filtered(error):
                raise RefusalError(f"A content filter stopped the judge of {call.name}().") from error
            if rejections.get_failed_generation(error) is not None:
                reply = Reply()
            elif has_fallback_judge(attempt, fallback_index, error):
                return (yield from _request_verdicts(attempt, checks, arguments, subject, fallback_index + 1))
            else:
                raise
        attempt.record_judge_reply(reply, messages)
        try:
            return _parse_verdicts(reply, output, checks, rules, subject)
        except ParseError as parse_error:
            problem = "; ".join(
                f"{format_path(item.path)} {item.message}".strip() for item in parse_error.problems
            )
    if any(check.hidden for check in checks) or call.contract.is_confidential:
        rules, problem = [check.public_name for check in checks], "its reply is withheld"
    raise JudgeError(
        f"The judge {route.model} gave no clear verdict on {rules} for {call.name}(), twice: {problem}. "
        "Choose a stronger one with configure(judge_model=...), or check this in code."
    )


def _parse_verdicts(
    reply: Reply,
    output: OutputType,
    checks: Sequence[Condition],
    rules: Sequence[str],
    subject: Mapping[str, Any],
) -> list[Verdict]:
    if reply.is_truncated or reply.finish_reason or reply.refusal or reply.has_tool_call:
        raise ParseError(reply.refusal or templates.TRUNCATED)
    parse_result = output.parse_reply(reply.text, ParseContext())
    verdicts = [
        Verdict(rule, entry.holds, entry.reason, check.hidden)
        for check, rule, (_, entry) in zip(checks, rules, parse_result.value, strict=True)
    ]
    if any(verdict.holds for verdict in verdicts) and _is_quoted(reply.text, verdicts, subject):
        raise ParseError(templates.JSON_ONLY_MENTIONED)
    return verdicts


def _is_quoted(reply: str, verdicts: Sequence[Verdict], subject: Mapping[str, Any]) -> bool:
    """Return whether a verdict was injected through `subject`, or is embedded in a sentence of `reply`."""
    data = _normalize_text(
        " ".join(str(node) for node in walk_values(dict(subject)) if isinstance(node, str))
    )
    for verdict in verdicts:
        reason = _normalize_text(verdict.reason)
        if f"reason{reason}holdstrue" in data or f"holdstruereason{reason}" in data:
            return True
    candidates, _ = find_json_candidates(strip_leading_reasoning(reply.strip()))
    return bool(candidates) and all(candidate.is_inside_sentence for candidate in candidates)


def _normalize_text(text: str) -> str:
    return re.sub(r"[\W_]+", "", text).casefold()


@cache
def _build_verdicts_output(count: int) -> OutputType:
    entry_type = create_model("Verdict", reason=str, holds=bool)
    fields: dict[str, Any] = {f"rule_{number}": (entry_type, ...) for number in range(1, count + 1)}
    return OutputType(create_model("Verdicts", **fields))
