"""Tracking the tools that a body runs itself, so that a repair continues after them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

from .._integration_registry import get_active_integrations, integrations_by_package
from .._messages import Additions, format_conversation, to_messages
from .._providers.tool_turns import find_result_keys, find_tool_calls, has_tool_result
from .._types import ToolCall
from .attempt_state import AttemptState
from .state import current_body_attempt

_CANNOT_RESUME_MESSAGE = (
    "It was not run again, since it may have run a tool and the next attempt could not continue from there. "
    "Pass the whole list from with_contract() to the model or the agent, and append each turn to it."
)
_NOT_OBSERVED_MESSAGE = (
    "its tools could not be watched. Append each turn to the list from with_contract(). For an agent, import "
    "its framework before with_contract(), and run it in the function's thread or through asyncio.to_thread."
)
_UNKNOWN_TOOL_USE_MESSAGE = (
    "It was not run again, since it is unknown whether a tool ran in it. Append each turn to the list "
    "from with_contract(), or add @contract to declare that the body is safe to run again."
)


class Messages(list[Any]):
    """The list that `with_contract` returns. A tool loop appends its turns to it.

    A copy that a library builds through this class belongs to no attempt, and is an ordinary list.
    """

    _attempt: AttemptState | None = None
    last_initial_message: Any = None
    was_converted = False
    """Whether the body has converted the list to an agent's keyword arguments."""
    was_read_on_other_thread = False

    @classmethod
    def build_for_attempt(cls, messages: Iterable[Any], attempt: AttemptState) -> Self:
        message_list = cls(messages)
        message_list._attempt, message_list.last_initial_message = attempt, message_list[-1]
        return message_list

    def for_pydantic_ai(self) -> dict[str, Any]:
        """Return keyword arguments, as in `agent.run_sync(**with_contract(task).for_pydantic_ai())`."""
        integration = integrations_by_package["pydantic_ai"]
        self.was_converted = True
        earlier_messages = (
            [attempt.tracked.messages for attempt in self._attempt.call.attempt_states]
            if self._attempt
            else []
        )
        return integration.build_run_kwargs(list.copy(self), earlier_messages[0] if earlier_messages else [])

    def get_appended_turns(self) -> list[Any]:
        """Return the turns that the body has appended."""
        turns = list.copy(self)
        return next(
            (turns[index + 1 :] for index, turn in enumerate(turns) if turn is self.last_initial_message), []
        )

    def get_tool_calls(self) -> list[ToolCall]:
        """Return the calls that ran in the body's loop. A rejected call has a result too, and is omitted."""
        calls = find_tool_calls(to_message_dicts(self.get_appended_turns()))
        for rejected_call in self._attempt.tracked.rejected_calls if self._attempt else ():
            matches = (
                call
                for call in calls
                if call.name == rejected_call.name
                and call.arguments.items() <= rejected_call.arguments.items()
            )
            if match := next(matches, None):
                calls.remove(match)
        return calls

    def __iter__(self) -> Iterator[Any]:
        self.was_read_on_other_thread |= current_body_attempt.get() is None
        return super().__iter__()

    def __reduce_ex__(self, protocol: object) -> Any:
        return list, (super().copy(),)


def record_body_tool_calls(
    attempt: AttemptState, additions: Additions, message_list: Messages | None
) -> None:
    """Add a finished or failed body's tool turns to the transcript, or forbid a rerun."""
    call, tracked = attempt.call, attempt.tracked
    call.record_tool_calls([*tracked.get_tool_calls(), *tracked.rejected_calls])
    turns = message_list.get_appended_turns() if message_list is not None else []
    if tracked.tool_run_count and not any(map(has_tool_result, to_message_dicts(turns))):
        turns = _get_framework_turns(attempt, message_list)
        if not turns:
            call.forbid_rerun(_CANNOT_RESUME_MESSAGE)
    result_indexes = [
        index for index, turn in enumerate(turns) if any(map(has_tool_result, to_message_dicts([turn])))
    ]
    end_index = result_indexes[-1] + 1 if result_indexes else 0
    if end_index:
        call.record_turns(additions, attempt.task, turns[:end_index])
    is_untracked_run = (
        message_list is not None
        and message_list.was_converted
        and _find_first_new_index(tracked.messages, message_list) is None
    )
    if is_untracked_run or (
        attempt.has_body_raised and find_tool_calls(to_message_dicts(turns[end_index:]), include_pending=True)
    ):
        call.forbid_rerun(_CANNOT_RESUME_MESSAGE)
    initial_count = max(tracked.initial_result_count, _count_results(attempt.messages))
    known_count = max(_count_results(turns), tracked.tool_run_count) + tracked.other_result_count
    if tracked.sent_results.total() - initial_count > known_count:
        attempt.tracked.record_unobserved_tools()
    elif not (end_index or tracked.replies or call.contract.may_rerun):
        is_on_other_thread = message_list is not None and message_list.was_read_on_other_thread
        is_unobserved = not tracked.request_count and (is_on_other_thread or tracked.has_late_http_client)
        if is_unobserved or tracked.has_pending_tool_request:
            call.forbid_rerun(_UNKNOWN_TOOL_USE_MESSAGE)


def reject_unobserved_tools(attempt: AttemptState) -> None:
    """Forbid a repair and any check on `tool_calls` if tools ran that the transcript lacks."""
    call = attempt.call
    if attempt.tracked.has_unobserved_tools:
        call.forbid_rerun(f"It was not run again, since {_NOT_OBSERVED_MESSAGE}")
        if not attempt.has_body_raised and any(
            check.has_parameter("tool_calls") for check in call.contract.code_conditions
        ):
            raise TypeError(f"A check of {call.name}() needs tool_calls, but {_NOT_OBSERVED_MESSAGE}")


def _count_results(turns: Sequence[Any]) -> int:
    return sum(1 for _ in find_result_keys(to_message_dicts(turns)))


def _get_framework_turns(attempt: AttemptState, message_list: Messages | None) -> list[Any]:
    """Return the turns that a framework added to `message_list`, or [] if it did not receive that list."""
    messages = attempt.tracked.messages
    if message_list is None or (attempt.tracked.requires_conversion and not message_list.was_converted):
        return []
    start_index = _find_first_new_index(messages, message_list)
    turns = [] if start_index is None else messages[start_index:]
    return (
        turns if sum(map(has_tool_result, to_message_dicts(turns))) >= attempt.tracked.tool_run_count else []
    )


def _find_first_new_index(messages: Sequence[Any], message_list: Messages) -> int | None:
    """Return the index in `messages` after the last initial message, or None if that is absent."""
    expected = [
        (turn.get("role"), format_conversation([turn]))
        for turn in to_message_dicts([message_list.last_initial_message])[-1:]
    ]
    for index in reversed(range(len(messages))):
        if [
            (turn.get("role"), format_conversation([turn]))
            for turn in to_message_dicts([messages[index]])[-1:]
        ] == expected:
            return index + 1
    return None


def to_message_dicts(turns: Sequence[Any]) -> list[dict[str, Any]]:
    """Convert `turns`, which may hold the objects of an SDK or a framework, to message dicts."""
    dicts = []
    for turn in turns:
        dicts += _convert_turn(turn)
    return dicts


def _convert_turn(turn: Any) -> list[dict[str, Any]]:
    if type(turn) is not dict:
        for integration in get_active_integrations():
            if (messages := integration.convert_agent_turn(turn)) is not None:
                return messages
    return to_messages([turn])
