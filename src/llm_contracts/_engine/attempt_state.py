"""The state of one attempt. Other modules change it only through its methods.

An attempt is running while `AttemptState.attempt` is None, and stays so if an error ends it.

    running -- finish -> finished  `CallState.add_attempt` then appends it to the call
    running -- defer --> deferred  a concurrent sample needed tools: it is discarded, and rerun sequentially
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from .._contracts.conditions import Condition
from .._contracts.strategies import Turn
from .._hooks import Trial
from .._messages import Message
from .._types import Attempt, Reply, Usage
from .tracked_activity import TrackedActivity

if TYPE_CHECKING:
    from .state import CallState

_INITIAL_TURN = Turn()


@dataclass(eq=False)
class AttemptState:
    """An attempt in progress. `number` starts at 1, and is 0 while the pre-conditions are checked."""

    call: CallState
    number: int
    turn: Turn = _INITIAL_TURN
    model_index: int = 0
    """The index in `models`, which may be past its end."""
    is_for_confidence: bool = False
    """Whether it is a sample that only measures agreement with the answer."""
    task: list[Message] = field(default_factory=list)
    given: object = None
    messages: list[Message] = field(default_factory=list)
    usage: list[Usage] = field(default_factory=list)
    recoveries: tuple[str, ...] = ()
    provider_and_model: tuple[str, str] | None = None
    client: object = None
    """Set only if the runtime sends the request."""
    streamed_item_count: int = 0
    tool_call_count: int = 0
    """The number of tool calls that had run when the answer was checked."""
    may_overlap: bool = False
    """Whether this sample runs concurrently with the first one, and so must not run a tool."""
    is_deferred: bool = False
    is_paced: bool = False
    """Whether its body has taken a turn under `requests_per_minute`."""
    has_body_raised: bool = False
    tracked: TrackedActivity = field(default_factory=TrackedActivity)
    error: Exception | None = None
    """The error that was converted to a violation, if any."""
    logprobs: Sequence[tuple[str, float]] = ()
    judge_reply: Reply | None = None
    judge_messages: list[Message] = field(default_factory=list)
    """The request of the latest `judge_reply`."""
    attempt: Attempt | None = None

    @cached_property
    def view(self) -> Trial:
        return Trial(self, self.call.view)

    def set_task(self, task: list[Message], given: object) -> None:
        self.task, self.given = task, given

    def set_messages(self, messages: list[Message]) -> None:
        self.messages = messages

    def set_model(self, provider_name: str, model: str, client: object = None) -> None:
        self.provider_and_model, self.client = (provider_name, model), client

    def set_logprobs(self, logprobs: Sequence[tuple[str, float]]) -> None:
        self.logprobs = logprobs

    def set_streamed_item_count(self, count: int) -> None:
        self.streamed_item_count = count

    def allow_overlap(self) -> None:
        self.may_overlap = True

    def mark_paced(self) -> None:
        self.is_paced = True

    def defer(self) -> None:
        self.is_deferred = True

    def record_recovery(self, description: str) -> None:
        if description not in self.recoveries:
            self.recoveries += (description,)

    def record_body_error(self) -> None:
        self.has_body_raised = True

    def record_error(self, error: Exception) -> None:
        self.error = error

    def finish(self, attempt: Attempt) -> None:
        self.attempt, self.tool_call_count = attempt, len(self.call.transcript.calls)

    def reset_tracking(self) -> None:
        self.tracked = TrackedActivity()

    def record_framework_reply(self, reply: Reply) -> None:
        self.tracked.add_reply(reply)
        self.record_usage(reply, self.messages)

    def record_judge_reply(self, reply: Reply, messages: list[Message]) -> None:
        self.judge_reply, self.judge_messages = reply, messages
        self.record_usage(reply, messages)

    def record_initial_results(self, count: int) -> None:
        self.tracked.record_initial_results(count)

    def record_http_request(self, result_keys: Counter[str], offers_tools: bool) -> None:
        self.tracked.record_http_request(result_keys, offers_tools)

    def record_pending_tool_request(self) -> None:
        self.tracked.record_pending_tool_request()

    def record_check_result(self, check: Condition, passed: bool) -> None:
        self.call.hook_relay.llm_contracts_checked(trial=self.view, check=check, passed=passed)

    def record_usage(self, reply: Reply, messages: list[Message]) -> None:
        self.usage.append(reply.usage)
        self.call.record_usage(reply, messages)
