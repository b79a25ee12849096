"""The pluggy hook specifications, and the read-only views that hooks receive."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from types import MappingProxyType
from typing import Any, Protocol

import pluggy

from ._messages import Additions
from ._types import Attempt, Outcome, Reply, ToolCall

logger = logging.getLogger("llm_contracts")
logger.addHandler(logging.NullHandler())

hookspec = pluggy.HookspecMarker("llm_contracts")
hookimpl = pluggy.HookimplMarker("llm_contracts")
"""Marks a function as the implementation of a hook."""


class Call:
    """One call of a contracted function. Every hook receives the same object, so it can be a dict key."""

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: Any) -> None:
        self._state = state

    @property
    def name(self) -> str:
        return str(self._state.name)

    @property
    def arguments(self) -> Mapping[str, Any]:
        """The arguments by name, defaults included."""
        return MappingProxyType(self._state.arguments)

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """The attempts that have finished so far."""
        return tuple(self._state.attempts)


class Trial:
    """A read-only view of an attempt in progress."""

    __slots__ = ("__weakref__", "_call", "_state")

    def __init__(self, state: Any, call: Call) -> None:
        self._state, self._call = state, call

    @property
    def call(self) -> Call:
        return self._call

    @property
    def number(self) -> int:
        """The 1-based attempt number, or 0 while the pre-conditions are checked."""
        return int(self._state.number)


class DeclaredCheck(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def location(self) -> str: ...


class Hooks:
    @hookspec
    def llm_contracts_call_started(self, call: Call) -> None:
        """Called when a call of a contracted function starts."""

    @hookspec
    def llm_contracts_call_finished(self, call: Call, outcome: Outcome[Any]) -> None:
        """Called when the call ends, whether it succeeded, failed or was cancelled."""

    @hookspec
    def llm_contracts_attempt_started(self, trial: Trial) -> None:
        """Called when an attempt starts."""

    @hookspec
    def llm_contracts_attempt_finished(self, trial: Trial, attempt: Attempt | None) -> None:
        """Called after an attempt and its checks. `attempt` is None if an exception ended them."""

    @hookspec
    def llm_contracts_checked(self, trial: Trial, check: DeclaredCheck, passed: bool) -> None:
        """Called after a pre-condition or post-condition is evaluated."""

    @hookspec
    def llm_contracts_around(self, trial: Trial, additions: Additions) -> AbstractContextManager[Any] | None:
        """Return a context manager that is active while the body runs or a request is sent."""

    @hookspec
    def llm_contracts_around_tool(self, trial: Trial, name: str) -> AbstractContextManager[Any] | None:
        """Return a context manager that is active while the tool `name` and its guards run."""

    @hookspec
    def llm_contracts_tool_called(self, trial: Trial, tool_call: ToolCall) -> None:
        """Called after a tool call has run or has been rejected."""

    @hookspec
    def llm_contracts_evaluated(self, evaluation: Any) -> None:
        """Called with the `Evaluation` that `evaluate` is about to return, unless the model was a fake."""

    @hookspec
    def llm_contracts_calibrated(self, calibration: Any) -> None:
        """Called with the result that `calibrate` is about to return, unless the model was a fake."""

    @hookspec(firstresult=True)
    def llm_contracts_read(self, response: object) -> Reply | None:
        """Convert `response`, the body's return value, to a `Reply`. Return None for an unknown type."""

    @hookspec(firstresult=True)
    def llm_contracts_setting(self, name: str, value: str | None) -> str | None:
        """Return a replacement for `value`, or None.

        `name` is "model", "judge_model", "api_key", "anthropic_api_key" or "google_api_key". It may also be
        "cache" or "pacing", which "" turns off.
        """


class NullHooks:
    """Stands in for the hooks while a given answer is checked, which no plugin is to observe."""

    def llm_contracts_checked(self, **arguments: object) -> None:
        pass
