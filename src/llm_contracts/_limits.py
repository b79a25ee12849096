"""The limits that stop a call from sending more requests: timeout, token budget and cancellation."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ._errors import BudgetExceeded

_current_limits: ContextVar[Limits | None] = ContextVar("llm_contracts_limits", default=None)
_token_count_lock = threading.Lock()


class CallAborted(BaseException):
    """No caller is waiting for this call any more. Like cancellation, it bypasses `except Exception`."""


class Limits:
    """The limits of one call or batch. A nested call is aborted together with its parent."""

    def __init__(
        self,
        timeout: float | None = None,
        is_cancelled: Callable[[], bool] | None = None,
        token_budget: int | None = None,
    ) -> None:
        self.timeout, self.token_budget = timeout, token_budget
        self.used_token_count = 0
        """The tokens used by this call and its nested calls."""
        self.deadline = None if timeout is None else time.monotonic() + timeout
        self._is_cancelled = is_cancelled
        self.running_tool_count = 0
        """The number of tools running in this call and its nested calls."""
        parent = _current_limits.get()
        # A task that outlives the call which created it still has that call's limits in its context.
        self._parent = parent if parent and parent._was_aborted is None else None
        self._was_aborted: bool | None = None

    @property
    def can_abort(self) -> bool:
        """Whether a deadline or cancellation can abort the call while its thread blocks on a request."""
        return bool(self.deadline or self._is_cancelled or (self._parent and self._parent.can_abort))

    @property
    def is_timed_out(self) -> bool:
        return self.deadline is not None and time.monotonic() >= self.deadline

    @property
    def is_token_budget_exhausted(self) -> bool:
        return self.token_budget is not None and self.used_token_count >= self.token_budget

    @property
    def is_ancestor_budget_exhausted(self) -> bool:
        return self._parent is not None and any(
            limits.is_token_budget_exhausted for limits in self._parent.iter_chain()
        )

    def add_token_usage(self, token_count: int) -> None:
        with _token_count_lock:  # Nested calls may run on several threads.
            for limits in self.iter_chain():
                limits.used_token_count += token_count

    def iter_chain(self) -> Iterator[Limits]:
        yield self
        if self._parent:
            yield from self._parent.iter_chain()

    def expire_deadline(self) -> None:
        self.deadline = time.monotonic()

    def mark_finished(self, was_cancelled: bool) -> None:
        self._was_aborted = was_cancelled or self.is_timed_out

    def raise_if_stopped(self) -> None:
        """Raise `BudgetExceeded` after the deadline, or `CallAborted` if the call ended or was aborted."""
        if self.is_timed_out:
            raise BudgetExceeded
        if self._was_aborted is not None or self._should_abort_nested_calls():
            raise CallAborted

    def _should_abort_nested_calls(self) -> bool:
        if self._was_aborted is not None:
            return self._was_aborted
        if self.is_timed_out or (self._is_cancelled and self._is_cancelled()):
            return True
        return self._parent is not None and self._parent._should_abort_nested_calls()

    @contextmanager
    def track_running_tool(self) -> Iterator[None]:
        for limits in self.iter_chain():
            limits.running_tool_count += 1
        try:
            yield
        finally:
            for limits in self.iter_chain():
                limits.running_tool_count -= 1

    def enter_scope(self) -> _LimitsScope:
        """Return a context manager for user code, in which contracted calls inherit these limits."""
        return _LimitsScope(self)


class _LimitsScope:
    """Sets the current limits. A class, because each call enters several and `contextmanager` is slow."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def __enter__(self) -> None:
        self._token = _current_limits.set(self._limits)

    def __exit__(self, error_type: object, error: object, traceback: object) -> None:
        _current_limits.reset(self._token)
        if isinstance(error, BaseExceptionGroup) and error.split(CallAborted)[1] is None:
            error = CallAborted()  # The nested calls ran in a task group.
        if isinstance(error, CallAborted) and (
            self._limits.is_timed_out or self._limits.is_token_budget_exhausted
        ):
            raise BudgetExceeded from None
