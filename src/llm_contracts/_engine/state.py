"""The state of a call.

Other engine modules read its attributes, and change them only through the methods in this module.
`phases.py` lists the states of a call.
"""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import pluggy

from .._config import active_scripts, get_settings
from .._contracts.contract import Contract
from .._contracts.quotes import Quote, locate_quotes
from .._contracts.strategies import Repair
from .._errors import BudgetExceeded
from .._examples.shot import Shot
from .._hooks import Call, NullHooks
from .._limits import Limits
from .._messages import Additions, Message, format_conversation
from .._providers.fake import Script
from .._providers.usage import estimate_token_count
from .._types import Attempt, Outcome, Reply, ToolCall, ToolRequest, Usage, Violation
from .arguments import bind_arguments
from .attempt_state import AttemptState
from .phases import BodyKind, Phase
from .prompt_spec import PromptSpec
from .tool_run import ToolRun
from .transcript import ToolStep, Transcript
lazy from .cache_state import CacheState
lazy from .escalation_state import EscalationState

_TOOL_RAN_ONCE_MESSAGE = "A tool runs only once for each call by a model."
_RAN_ONCE_MESSAGE = (
    "The body ran only once, since it may have side effects. If it only calls a model, "
    "give it its messages through with_contract(), or add @contract to have it run again."
)
current_tool_run: ContextVar[ToolRun[AttemptState] | None] = ContextVar(
    "llm_contracts_tool_run", default=None
)
current_body_attempt: ContextVar[AttemptState | None] = ContextVar("llm_contracts_body_run", default=None)
"""The attempt whose body is running. That body may call tools in its own loop."""


class CallState:
    limits: Limits

    def __init__(
        self,
        contract: Contract,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        hooks: Callable[[], Any],
        is_streaming: bool = False,
        returns_outcome: bool = True,
    ) -> None:
        self.contract, self.args, self.kwargs = contract, args, kwargs
        self.name, self.is_streaming = contract.name, is_streaming
        self.hook_relay = hooks()
        self._returns_outcome = returns_outcome
        self.settings = get_settings()
        self.script: Script | None = self.settings.get("script")
        """The script that answers this call in place of a model."""
        self.phase, self.body_kind = Phase.CHECKING_ARGUMENTS, BodyKind.NOT_RUN
        self.prompt: PromptSpec | None = None
        self.first_task: list[Message] | None = None
        """The task of the body's first `with_contract` call."""
        self.attempt_states: list[AttemptState] = []
        """The finished attempts, in order."""
        self.attempts: tuple[Attempt, ...] = ()
        self.usage_records: list[tuple[str | None, Usage]] = []
        """The model and usage of each request."""
        self.transcript = Transcript()
        self.shots: Sequence[Shot] = ()
        """The examples to show, nearest first."""
        self.escalation: EscalationState | None = None
        """Set under `max_error_rate`."""
        self.cache: CacheState | None = None
        self.source_cache: dict[Any, Any] = {}
        """The preprocessed source of each built-in check, which the check stores here."""
        self._quotes_by_answer: list[tuple[object, Sequence[Quote]]] = []
        self.tool_run: ToolRun[AttemptState] | None = None
        self._tool_caller: CallState | None = None
        self._outer_attempt: AttemptState | None = None
        self._no_rerun_reason: str | None = None
        self.request_error: Exception | None = None
        """The latest error raised by a model request, as opposed to a check or a tool."""

    # Transitions

    def start(self) -> None:
        for script in active_scripts[-1:]:  # A stream or coroutine may be created before the block.
            self.script = script
        run, self._outer_attempt = current_tool_run.get(), current_body_attempt.get()
        self._tool_caller = run.caller.call if run else None
        # The name matches too, for an override that calls the guarded method of its base class.
        if run and not run.has_started and (run.contract is self.contract or run.name == self.short_name):
            run.violations, run.is_checking_guards, self.tool_run = [], True, run
        self.hook_relay.llm_contracts_call_started(call=self.view)
        self.limits = Limits(self.contract.policy.timeout, token_budget=self.contract.policy.token_budget)

    def start_offline(self, tool_calls: Sequence[ToolCall]) -> None:
        """Prepare to check a given answer. No hook is told, and the body does not run."""
        self.limits = Limits()
        self.record_tool_calls(tool_calls)
        self.resolve_type_variables()

    def resolve_type_variables(self) -> None:
        if self.contract.type_variables:
            self.contract = self.contract.specialize(self.arguments)

    def copy_for_example(self, arguments: dict[str, Any]) -> CallState:
        """Return a call in which to check an example. `arguments` may lack required ones."""
        call = CallState(self.contract, (), {}, NullHooks)
        call.limits = Limits()
        parameters = self.contract.signature.parameters.items()
        defaults = {
            name: parameter.default
            for name, parameter in parameters
            if parameter.default is not parameter.empty
        }
        call.arguments = defaults | arguments
        return call

    def set_shots(self, shots: Sequence[Shot]) -> None:
        self.shots = shots

    def begin_caching(self, cache: CacheState) -> None:
        self.cache = cache

    def begin_escalation(self, escalation: EscalationState) -> None:
        self.escalation = escalation

    def reject_attempt(self, attempt: Attempt, violation: Violation) -> None:
        """Add `violation` to a finished `attempt`."""
        self.get_attempt_state(attempt).attempt = replace(
            attempt, violations=(*attempt.violations, violation)
        )
        self.attempts = tuple(state.attempt for state in self.attempt_states if state.attempt)

    def track_request_errors(self) -> _RequestErrorRecorder:
        """Return a context that records a request's error, so that an earlier answer can be used."""
        return _RequestErrorRecorder(self)

    def await_task(self) -> None:
        self.phase = Phase.AWAITING_TASK

    def begin_generating(self) -> None:
        self.phase = Phase.GENERATING
        if self.tool_run:
            self.tool_run.has_started = True

    def reject_arguments(self, violations: list[Violation]) -> None:
        if self.tool_run:
            self.tool_run.violations = violations
        elif self._outer_attempt:
            self._outer_attempt.tracked.add_rejected_call(
                ToolCall(self.short_name, self.arguments, violations=tuple(violations))
            )

    def record_prompt(self, prompt: PromptSpec) -> None:
        self.body_kind, self.prompt = BodyKind.RETURNS_PROMPT, prompt

    def record_model_call(self, task: list[Message] | None = None) -> None:
        self.body_kind, self.first_task = BodyKind.CALLS_MODEL, self.first_task or task

    def record_body_end(self) -> None:
        self.source_cache.clear()  # The body may have mutated the sources.
        if self.body_kind is BodyKind.NOT_RUN:
            self.body_kind = BodyKind.PLAIN

    def forbid_rerun(self, reason: str) -> None:
        self._no_rerun_reason = self._no_rerun_reason or reason

    def add_attempt(self, attempt_state: AttemptState) -> None:
        assert attempt_state.attempt
        self.attempt_states.append(attempt_state)
        self.attempts += (attempt_state.attempt,)

    def record_quotes(self, value: object, quotes: Sequence[Quote]) -> None:
        self._quotes_by_answer.append((value, quotes))

    def begin_tool_round(self, additions: Additions, reply: Reply) -> None:
        self.transcript.begin_round(additions, reply)

    def record_tool_step(self, step: ToolStep, result: object) -> ToolCall:
        return self.transcript.add_step(step, result)

    def record_tool_result(self, request: ToolRequest, step: ToolStep, text: str) -> None:
        step.result = text
        self.transcript.add_result(request, text, None)

    def record_tool_rejection(self, request: ToolRequest, text: str, tool_call: ToolCall) -> None:
        self.transcript.add_result(request, text, tool_call)

    def record_tool_repeat(self, request: ToolRequest, step: ToolStep) -> None:
        self.transcript.add_repeat(request, step)

    def record_tool_calls(self, tool_calls: Sequence[ToolCall]) -> None:
        self.transcript.all_calls += tool_calls

    def record_turns(self, additions: Additions, task: Sequence[Message], turns: Sequence[object]) -> None:
        self.transcript.add_turns(additions, task, turns)

    def mark_violated(self) -> None:
        self.phase = Phase.VIOLATED

    def finish(self, accepted: Attempt | None, error: BaseException | None) -> Outcome[Any]:
        if self.phase is not Phase.VIOLATED:
            self.phase = Phase.SUCCEEDED if accepted else Phase.RAISED
        self.limits.mark_finished(was_cancelled=not isinstance(error, Exception | None))
        if self._outer_attempt and (self.transcript.calls or self._no_rerun_reason) and not self.tool_run:
            self._outer_attempt.call.forbid_rerun(
                f"It was not run again, since {self.name}() has run tools inside it, or may have."
            )
        usage = Usage.from_sum(usage for _, usage in self.usage_records)
        calls, rejected_calls = tuple(self.transcript.calls), tuple(self.transcript.rejected_calls)
        outcome: Outcome[Any] = Outcome(
            self.attempts,
            usage,
            accepted,
            error,
            calls,
            rejected_calls,
            _is_confidential=self.contract.is_confidential,
        )
        if self.escalation:
            self.escalation.complete_outcome(outcome)
        # A review that changes nothing is not checked again, so the quotes belong to a value, not an attempt.
        for value, quotes in reversed(self._quotes_by_answer):
            if accepted and value is accepted.value:
                if quotes:
                    outcome._defer_spans(partial(locate_quotes, quotes))
                break
        return outcome

    def release_references(self) -> None:
        """Break the reference cycles, so that arguments and answers are freed without a GC pass."""
        for attempt_state in self.attempt_states:
            vars(attempt_state).pop("view", None)
            attempt_state.reset_tracking()
        vars(self).pop("view", None)
        self.attempt_states, self.request_error = [], None

    def record_usage(self, reply: Reply, messages: list[Message]) -> None:
        self.usage_records.append((reply.model, reply.usage))
        if self.tool_run and self.phase is Phase.CHECKING_ARGUMENTS:
            self.tool_run.caller.record_usage(
                reply, messages
            )  # The judge of a guard counts toward the caller.
            return
        token_count = reply.usage.total_tokens
        if token_count is None and self._needs_token_estimate():  # Estimate unreported usage.
            token_count = estimate_token_count(format_conversation(messages) + reply.text)
        self.limits.add_token_usage(token_count or 0)

    def _needs_token_estimate(self) -> bool:
        if self.body_kind is BodyKind.PLAIN:  # It may have called no model, so outer budgets are not charged.
            return self.limits.token_budget is not None
        return any(limits.token_budget for limits in self.limits.iter_chain())

    # Queries

    @cached_property
    def view(self) -> Call:
        return Call(self)

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return bind_arguments(self.contract, self.args, self.kwargs)

    @cached_property
    def rules(self) -> list[str]:
        """The rule descriptions that the first request includes."""
        return self.contract.format_rules(self.arguments) if self.contract.has_rules else []

    @property
    def is_value_only(self) -> bool:
        """Whether no caller, plugin or strategy will read an attempt that passes."""
        has_plugins = isinstance(self.hook_relay, pluggy.HookRelay)
        return (
            not (self._returns_outcome or has_plugins or self.escalation or self.cache)
            and type(self.contract.policy.strategy) is Repair
        )

    @property
    def stage_attempts(self) -> tuple[Attempt, ...]:
        """The attempts that the strategy sees: under `max_error_rate`, only those of the current model."""
        return self.attempts[self.escalation.attempt_count :] if self.escalation else self.attempts

    @property
    def is_cache_hit(self) -> bool:
        return self.cache is not None and self.cache.hit is not None

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The `tool_calls` argument of a check. A tool's checks receive the calls of its caller."""
        if self.transcript.calls or (self.prompt and self.prompt.tools) or self.first_task:
            return self.transcript.calls
        if self._tool_caller:
            return self._tool_caller.transcript.calls
        outer = self._outer_attempt
        return [*outer.call.transcript.calls, *outer.tracked.get_tool_calls()] if outer else []

    def get_attempt_state(self, attempt: Attempt) -> AttemptState:
        return next(
            attempt_state for attempt_state in self.attempt_states if attempt_state.attempt is attempt
        )

    def raise_if_out_of_budget(self) -> None:
        """Raise if the token budget or the timeout forbids another request."""
        if self.limits.is_token_budget_exhausted or self.limits.is_ancestor_budget_exhausted:
            raise BudgetExceeded
        self.limits.raise_if_stopped()

    @property
    def no_rerun_reason(self) -> str | None:
        """The reason that forbids another attempt, or None if it would only repeat a model request."""
        if self.body_kind is BodyKind.PLAIN and (self.tool_run or not self.contract.may_rerun):
            return _TOOL_RAN_ONCE_MESSAGE if self.tool_run else _RAN_ONCE_MESSAGE
        return self._no_rerun_reason

    @property
    def has_unrepairable_violation(self) -> bool:
        """Whether a hard check with `repair=False` failed."""
        return any(not (v.repairable or v.soft) for attempt in self.attempts for v in attempt.violations)


class _RequestErrorRecorder:
    def __init__(self, call: CallState) -> None:
        self._call = call

    def __enter__(self) -> None:
        pass

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception):
            self._call.request_error = error
