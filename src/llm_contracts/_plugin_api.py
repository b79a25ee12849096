"""The runtime API for test plugins. The bundled plugin imports only this module and the public names."""

import contextlib
import copy
from dataclasses import dataclass
from types import MethodType
from typing import Any, NoReturn

from ._api.batching import BLOCKED_ATTRIBUTE, USAGE_ATTRIBUTE
from ._api.binding import build_postcondition
from ._contracts.check import Check
from ._contracts.check_context import CheckContext
from ._contracts.conditions import CodeCondition, Condition
from ._contracts.selector_candidates import SelectorCandidate, find_selector_candidates
from ._contracts.selectors import Selector, create_root_node
from ._effects import run_steps_blocking
from ._engine.failures import describe_attempt, escape_unprintable
from ._engine.phases import BodyKind, Phase
from ._engine.position import current_position_path
from ._engine.state import CallState
from ._engine.transcript import ToolStep
from ._evaluation.summary import describe_failure, format_inputs, format_value
from ._hooks import Call, Trial
from ._limits import CallAborted
from ._messages import Additions, Message, format_conversation
from ._parsing.context import ParseContext
from ._parsing.schema_tree import ANY_NODE, SchemaNode
from ._parsing.type_tree import TypeNode
from ._providers.registry import CALLABLE
from ._providers.sse import has_error_event, split_stream
from ._providers.tool_turns import strip_id_suffix
from ._providers.usage import read_event_usage
from ._redaction import format_redacted_value
from ._secrets import REDACTED, find_known_keys, find_url_secrets, is_secret_name, redact_url_secrets
from ._statistics import (
    SIGNIFICANCE,
    compute_fisher_p_value,
    compute_mcnemar_p_value,
    compute_wilson_interval,
    describe_rate,
    is_min_pass_met,
    is_significant_difference,
)
from ._types import Outcome, ToolCall, Usage
from ._values import to_text

__all__ = [
    "REDACTED",
    "SIGNIFICANCE",
    "Additions",
    "Call",
    "CallDetails",
    "Condition",
    "DryRun",
    "SchemaNode",
    "SelectorCandidate",
    "ToolDryRun",
    "Trial",
    "abort_request",
    "build_tool_dry_runs",
    "compute_fisher_p_value",
    "compute_mcnemar_p_value",
    "compute_wilson_interval",
    "describe_attempt",
    "describe_failure",
    "describe_rate",
    "escape_unprintable",
    "expire_timeout",
    "find_expired_timeout",
    "find_known_keys",
    "find_url_secrets",
    "format_conversation",
    "format_inputs",
    "format_redacted_value",
    "format_value",
    "get_call_details",
    "get_current_position",
    "get_task_messages",
    "get_timeouts",
    "get_usage_by_request",
    "has_error_event",
    "is_faked",
    "is_min_pass_met",
    "is_secret_name",
    "is_significant_difference",
    "mark_blocked",
    "read_event_usage",
    "redact_url_secrets",
    "split_stream",
    "strip_id_suffix",
    "to_text",
]


@dataclass(frozen=True)
class CallDetails:
    """The properties of a call that reports and recordings need."""

    function_name: str
    """The function's name, qualified with its module."""
    preconditions: tuple[Condition, ...]
    postconditions: tuple[Condition, ...]
    type_description: str | None
    usage_by_request: tuple[tuple[str | None, Usage], ...]
    """The model and usage of each request."""
    tool_calls: tuple[ToolCall, ...]
    """The executed and the rejected tool calls, in order."""
    is_violated: bool
    is_confidential: bool
    is_prompt: bool
    is_plain_tool: bool
    has_model_request: bool
    has_fixed_model: bool
    """Whether the `llm_contracts_setting` hook cannot override the call's model."""


def get_call_details(call: Call) -> CallDetails:
    state = _get_call_state(call)
    contract, module = state.contract, getattr(state.contract.body, "__module__", None)
    return CallDetails(
        function_name=f"{module}.{state.name}" if module else state.name,
        preconditions=contract.preconditions,
        postconditions=contract.postconditions,
        type_description=contract.type_description,
        usage_by_request=tuple(state.usage_records),
        tool_calls=tuple(state.transcript.all_calls),
        is_confidential=contract.is_confidential,
        is_violated=state.phase is Phase.VIOLATED,
        is_plain_tool=state.tool_run is not None and state.body_kind is BodyKind.PLAIN,
        is_prompt=state.body_kind is BodyKind.RETURNS_PROMPT,
        has_model_request=state.body_kind in (BodyKind.RETURNS_PROMPT, BodyKind.CALLS_MODEL),
        has_fixed_model=any(
            attempt.provider_and_model is None or attempt.provider_and_model[0] == CALLABLE
            for attempt in state.attempt_states
        ),
    )


def get_usage_by_request(outcome: Outcome[Any]) -> tuple[tuple[str | None, Usage], ...]:
    """Return the model and usage of each request of an evaluation's row, including those of judges."""
    return getattr(outcome, USAGE_ATTRIBUTE, ())


def mark_blocked[E: BaseException](error: E) -> E:
    """Mark `error` as that of a blocked request, which `evaluate` raises only after its last row."""
    vars(error)[BLOCKED_ATTRIBUTE] = True
    return error


def is_faked(call: Call) -> bool:
    """Return whether `call` runs inside `fake_model`."""
    return _get_call_state(call).script is not None


def get_task_messages(trial: Trial) -> list[Message]:
    """Return the messages that the body has passed to `prompt` or `with_contract`, if any."""
    return list(trial._state.task)


def _get_call_state(call: Call) -> CallState:
    state: CallState = call._state
    return state


def get_current_position() -> tuple[int, ...]:
    """Return the running call's index in each enclosing batch or group of concurrent samples."""
    return current_position_path.get()


def get_timeouts(call: Call) -> list[float]:
    """Return the timeouts of `call` and of its enclosing calls, in seconds."""
    return [limits.timeout for limits in _get_call_state(call).limits.iter_chain() if limits.timeout]


def find_expired_timeout(call: Call) -> float | None:
    """Return the innermost expired timeout of `call` and its enclosing calls, or None."""
    return next(
        (limits.timeout for limits in _get_call_state(call).limits.iter_chain() if limits.is_timed_out), None
    )


def expire_timeout(call: Call, timeout: float) -> None:
    """Expire immediately the innermost timeout of `call` that is at most `timeout` seconds."""
    for limits in _get_call_state(call).limits.iter_chain():
        if limits.timeout and limits.timeout <= timeout:
            limits.expire_deadline()
            return


def abort_request() -> NoReturn:
    """Abort the request of a call that has timed out, bypassing the SDK's retries."""
    raise CallAborted


class DryRun:
    """Validates other answers against the type and code checks of a finished call, without running its body.

    It uses copies, because the test may later mutate the answer or the arguments.
    """

    def __init__(self, call: Call, outcome: Outcome[Any]) -> None:
        assert outcome.accepted
        state = _get_call_state(call)
        self.checks = state.contract.postconditions
        self.answer = outcome.accepted.answer
        self.value = _take_snapshot(outcome.value)
        self.is_prompt = state.body_kind is BodyKind.RETURNS_PROMPT
        self._output, self._is_async = state.contract.output, state.contract.is_async
        self._arguments = {name: _take_snapshot(value) for name, value in call.arguments.items()}
        self._contract, self._tool_calls = state.contract, state.tool_calls
        self._type_node = (
            state.contract.answer_type_node
            if state.contract.has_declared_type
            else TypeNode(type(self.value))
        )
        self._source_cache: dict[Any, Any] = {}
        self._given = _take_snapshot(state.get_attempt_state(outcome.accepted).given)

    @property
    def is_json(self) -> bool:
        return self._output.response_schema is not None

    @property
    def schema_node(self) -> SchemaNode:
        return self._output.root_node if self.is_json else ANY_NODE

    def validate_data(self, data: object) -> Any:
        """Return `data` converted to the value that checks receive. Raise if the output type rejects it."""
        context = ParseContext(self._given)
        if self.is_json:
            return self._output.build_parser(context).parse_data(data, []).value
        return self._output.validate_value(data, context).value

    @property
    def sources(self) -> dict[str, Any]:
        """The values that a built-in check can name as its source."""
        return {**self._arguments, **({} if self._given is None else {"given": self._given})}

    def list_selector_candidates(self) -> list[SelectorCandidate]:
        return find_selector_candidates(self._type_node)

    def select_values(self, candidate: SelectorCandidate, value: object) -> list[Any]:
        selector = Selector.parse(candidate.selector) if candidate.selector else Selector()
        return [node.value for node in selector.select_nodes(create_root_node(value, self._type_node))]

    def build_condition(self, check: Check, candidate: SelectorCandidate) -> Condition:
        """Return `check` as a post-condition declared at the selector of `candidate`."""
        return build_postcondition(self._contract, check, None, {"location": ""}, candidate.selector or None)

    def is_violated(self, check: Condition, value: Any) -> bool:
        """Return whether `check` fails or raises on `value`."""
        reserved_arguments = {"result": value, "given": self._given, "tool_calls": self._tool_calls}
        return _is_violated(
            check,
            CheckContext(
                self._arguments, reserved_arguments, self._type_node, source_cache=self._source_cache
            ),
            self._is_async,
        )


class ToolDryRun:
    """Validates other arguments against the type and guards of a tool call, without running the tool."""

    def __init__(self, step: ToolStep, previous_calls: list[ToolCall], given: object) -> None:
        self.name, self.answer, self.value = step.tool.name, step.raw_arguments, step.arguments
        self.checks = step.tool.contract.preconditions if step.tool.contract else ()
        self.schema_node = step.tool.arguments_type.root_node
        self.is_json, self.is_prompt = True, False
        self._tool, self._previous_calls, self._given = step.tool, previous_calls, given

    def validate_data(self, data: object) -> Any:
        return self._tool.parse_arguments(
            to_text(data), ParseContext(is_null_default=True, is_tool_call=True)
        )[0]

    def is_violated(self, check: Condition, value: Any) -> bool:
        """Return whether `check` would have rejected a call with the arguments in `value`."""
        contract, bound = self._tool.contract, self._tool.bind_arguments(value)
        assert contract
        if isinstance(bound.func, MethodType):
            self_args = [bound.func.__self__]
        elif hasattr(bound.func, "__name__"):
            self_args = []
        else:  # A callable instance is the `self` of its `__call__`.
            self_args = [bound.func]
        arguments = contract.signature.bind(*self_args, *bound.args, **bound.keywords)
        arguments.apply_defaults()
        reserved_arguments = {"tool_calls": self._previous_calls, "given": self._given}
        check_context = CheckContext(
            arguments.arguments, reserved_arguments, contract.arguments_type_node, frozenset(value)
        )
        return _is_violated(check, check_context, contract.is_async)


def build_tool_dry_runs(call: Call) -> list[ToolDryRun]:
    state = _get_call_state(call)
    transcript, given = state.transcript, state.prompt.given if state.prompt else None
    return [ToolDryRun(step, transcript.calls[:index], given) for index, step in enumerate(transcript.steps)]


def _is_violated(check: Condition, check_context: CheckContext, is_async: bool) -> bool:
    assert isinstance(check, CodeCondition)
    steps = check.find_violation(check_context)
    try:
        failure = run_steps_blocking(steps, is_async)
    except Exception:
        return True
    return failure is not None


def _take_snapshot[T](value: T) -> T:
    """Return a deep copy of `value`, or `value` itself if it has no equal copy, such as a client."""
    with contextlib.suppress(Exception):
        has_equality = any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
        if has_equality and (duplicate := copy.deepcopy(value)) == value:
            return duplicate
    return value
