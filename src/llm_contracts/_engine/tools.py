"""Running the tools that a model requests: each after its guards, in order, and at most once per call."""

import contextlib
import copy
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from .. import _prompt_templates as templates
from .._contracts.tools import Tool
from .._effects import Invoke, Steps, run_coroutine_in_thread
from .._errors import StepLimitExceeded
from .._messages import Additions
from .._parsing.errors import ParseError
from .._parsing.partials import StreamedText, Update
from .._parsing.paths import format_path
from .._providers.tool_turns import deduplicate_call_ids
from .._types import Reply, ToolCall, ToolRequest, Violation
from .._values import to_json_data, to_text
from .attempt_state import AttemptState
from .check_contexts import build_parse_context
from .replies import build_invalid_tool_call_error, build_unhandled_tool_error
from .state import current_tool_run
from .tool_run import ToolRun
from .transcript import ToolStep


class ToolForbiddenError(Exception):
    """A guard with `repair=False` failed, which ends the call."""

    def __init__(self, violations: tuple[Violation, ...]) -> None:
        self.violations = violations


def can_run_tools(attempt_state: AttemptState) -> bool:
    """Return whether tools may run. After an acceptable answer, no sample or review has side effects."""
    has_answer = any(attempt.acceptable for attempt in attempt_state.call.attempts)
    if escalation := attempt_state.call.escalation:  # Also one that was not confident, as in `calibrate`.
        has_answer = has_answer or any(stage.answer for stage in escalation.stages)
    is_forbidden = attempt_state.call.prompt and attempt_state.call.prompt.params.get("tool_choice") in (
        "none",
        {"type": "none"},
    )
    return not is_forbidden and (not has_answer or attempt_state.turn.approach in ("revise", "stress"))


def run_tool_round(attempt_state: AttemptState, reply: Reply, additions: Additions) -> Steps[None]:
    """Handle each tool request in `reply`, and add the round to the transcript."""
    call, transcript = attempt_state.call, attempt_state.call.transcript
    assert call.prompt
    if transcript.round_count >= call.contract.policy.max_steps:
        raise StepLimitExceeded
    if call.prompt.params.get("tools") and any(
        _is_declared_as_dict(attempt_state, request.name) for request in reply.tool_requests
    ):
        raise build_unhandled_tool_error(call.name)
    reply = deduplicate_call_ids(reply, attempt_state.messages)
    call.begin_tool_round(additions, reply)
    for request in reply.tool_requests:
        call.limits.raise_if_stopped()
        tool_call = yield from _handle_tool_request(attempt_state, request)
        if tool_call is not None:
            call.hook_relay.llm_contracts_tool_called(trial=attempt_state.view, tool_call=tool_call)
            if call.is_streaming:
                yield Update(
                    attempt_state.number, "", StreamedText(), call.contract.output, tool_call=tool_call
                )
            if any(not violation.repairable for violation in tool_call.violations):
                raise ToolForbiddenError(tool_call.violations)


def raise_if_undeclared_tool_call(attempt_state: AttemptState, reply: Reply) -> None:
    """Fail the attempt if `reply` has a tool call that none of the prompt's parameters declares."""
    assert attempt_state.call.prompt
    if not reply.has_tool_call:
        return
    params_text = to_text(dict(attempt_state.call.prompt.params))
    names = [request.name for request in reply.tool_requests] or ["tools", "functions"]
    if not any(f'"{name}"' in params_text for name in names):
        raise build_invalid_tool_call_error()


def _is_declared_as_dict(attempt_state: AttemptState, name: str) -> bool:
    assert attempt_state.call.prompt
    return name not in attempt_state.call.prompt.tools and f'"{name}"' in to_text(
        attempt_state.call.prompt.params["tools"]
    )


def _handle_tool_request(attempt_state: AttemptState, request: ToolRequest) -> Steps[ToolCall | None]:
    """Add the result of `request` to the transcript. Return the `ToolCall`, or None for a repeat."""
    call, transcript = attempt_state.call, attempt_state.call.transcript
    assert call.prompt

    def reject_request(arguments: dict[str, Any], *violations: Violation) -> ToolCall:
        rejected_call = ToolCall(request.name, arguments, violations=violations)
        call.record_tool_rejection(request, templates.format_rejected_tool_call(violations), rejected_call)
        return rejected_call

    tool = call.prompt.tools.get(request.name)
    if tool is None:
        return reject_request(
            {}, Violation(templates.format_unknown_tool(list(call.prompt.tools)), name="unknown tool")
        )
    try:
        context = build_parse_context(attempt_state, null_is_default=True, is_tool_call=True)
        arguments, raw_arguments = tool.parse_arguments(request.arguments, context)
    except ParseError as parse_error:
        reasons = [
            f"{format_path(problem.path)}: {problem.message}" if problem.path else problem.message
            for problem in parse_error.problems
        ]
        return reject_request(
            {}, *(Violation(templates.WRONG_FORMAT, reason, "type", "arguments") for reason in reasons)
        )
    if repeated_step := transcript.find_repeated_step(attempt_state.number, tool, raw_arguments):
        call.record_tool_repeat(request, repeated_step)
        return None
    if not can_run_tools(attempt_state):
        return reject_request(arguments, Violation(templates.NO_MORE_TOOLS, name="after the last tool"))
    visible_arguments = tool.get_visible_arguments(arguments, raw_arguments)
    step = ToolStep(attempt_state.number, transcript.round_count, tool, arguments, raw_arguments)
    with contextlib.suppress(TypeError):
        step.arguments = arguments | copy.deepcopy(visible_arguments)  # The tool may mutate them.
    run = ToolRun(tool.name, tool.contract, attempt_state, frozenset(visible_arguments))
    try:
        result = yield from _invoke_tool(attempt_state, tool, arguments, run)
        if isinstance(result, Iterator):
            result = list(result)
    except BaseException as error:
        if not (run.violations and isinstance(error, Exception)):
            if run.has_started or not run.is_checking_guards:
                call.record_tool_step(step, None)  # It failed, but it may have had side effects.
            raise
    if run.violations:  # Even if a decorator above the guard caught or wrapped the error.
        return reject_request(arguments, *run.violations)
    tool_call = call.record_tool_step(step, result)
    call.record_tool_result(request, step, _format_result(result))
    return tool_call


def _invoke_tool(
    attempt_state: AttemptState, tool: Tool, arguments: dict[str, Any], run: ToolRun[AttemptState]
) -> Steps[Any]:
    call, function = attempt_state.call, tool.bind_arguments(arguments)
    is_coroutine = tool.is_async
    with ExitStack() as stack:
        for context in call.hook_relay.llm_contracts_around_tool(trial=attempt_state.view, name=tool.name):
            stack.enter_context(context)
        stack.enter_context(call.limits.enter_scope())
        stack.enter_context(call.limits.track_running_tool())
        stack.callback(current_tool_run.reset, current_tool_run.set(run))
        # No deadline: the side effects of an interrupted tool would be unknown.
        if call.contract.is_async:
            return (yield Invoke(function, blocking=not is_coroutine))
        if is_coroutine:
            return (yield Invoke(lambda: run_coroutine_in_thread(function())))
        return (yield Invoke(function))


def _format_result(result: object) -> str:
    if isinstance(result, str):
        return result
    data = to_json_data(result, fallback=_convert_unknown_type, bytes_mode="base64", inf_nan_mode="strings")
    return json.dumps(data, ensure_ascii=False)


def _convert_unknown_type(value: Any) -> object:
    """Convert a value that has no JSON representation, such as a database row."""
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return {str(key): value[key] for key in value.keys()}  # noqa: SIM118
    has_custom_text = any(vars(base).keys() & {"__str__", "__repr__"} for base in type(value).__mro__[:-1])
    if isinstance(value, Iterable):
        return list(value)
    if has_custom_text:
        return str(value)
    return {
        name: attribute
        for name, attribute in getattr(value, "__dict__", {}).items()
        if not name.startswith("_")
    }
