"""`run` and `stream`: call a contracted function for its `Outcome` or for incremental updates."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from functools import partial
from types import MethodType
from typing import Any, overload

from .._contracts.contract import Contract
from .._effects import Steps, run_steps, run_steps_async
from .._engine.loop import compute_outcome
from .._engine.state import CallState
from .._parsing.partials import StreamedText, Update, get_item_output_type
from .._types import Outcome
from .decorators import get_contract, has_wrapped_contract
from .plugins import get_hook_relay

__tracebackhide__ = True


def resolve_contract(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Contract, tuple[Any, ...], dict[str, Any]]:
    """Return the contract of a function, bound method or partial, with the complete `args` and `kwargs`."""
    if isinstance(function, partial):
        return resolve_contract(function.func, (*function.args, *args), {**function.keywords, **kwargs})
    if isinstance(function, MethodType):
        return resolve_contract(function.__func__, (function.__self__, *args), kwargs)
    if contract := get_contract(function):
        return contract, args, kwargs
    name = getattr(function, "__qualname__", function)
    if has_wrapped_contract(function):
        raise TypeError(
            f"{name} has another decorator above its contract, which this would bypass. "
            "Move that decorator below the contract's, or onto a function that makes this call."
        )
    raise TypeError(
        f"{name!r} has no contract. Pass the function itself, decorated with @contract or @ensures."
    )


@overload
def run[**P, T](  # type: ignore[overload-overlap]
    fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
) -> Coroutine[Any, Any, Outcome[T]]: ...
@overload
def run[**P, T](fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Outcome[T]: ...
def run(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn` with `args` and `kwargs`, and return an `Outcome`.

    A violated post-condition neither raises nor calls `fallback`. Returns an awaitable if `fn` is async.
    """
    call = CallState(*resolve_contract(fn, args, kwargs), get_hook_relay)
    if call.contract.is_async:
        return run_steps_async(compute_outcome(call))
    return run_steps(compute_outcome(call))


@overload
def stream[**P, T](  # type: ignore[overload-overlap]
    fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
) -> AsyncGenerator[Update[T]]: ...
@overload
def stream[**P, T](fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Generator[Update[T]]: ...
def stream(fn: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call `fn`, which must return `prompt(...)`, and yield an `Update` for each chunk of each attempt.

    The last update's `outcome` is the call's `Outcome`. Returns an async iterator if `fn` is async.
    """
    call = CallState(*resolve_contract(fn, args, kwargs), get_hook_relay, is_streaming=True)
    if call.contract.is_async:
        return _iter_updates_async(_stream_call(call))
    return _iter_updates(_stream_call(call))


class _StreamClosed(BaseException):
    """The consumer closed the stream. Thrown into the engine loop so that it can close its connection."""


def _stream_call(call: CallState) -> Steps[Update[Any]]:
    outcome = yield from compute_outcome(call)
    output = call.contract.output
    if not outcome.attempts:
        return Update(1, "", StreamedText(), output, (), outcome)
    final_attempt = outcome.accepted or outcome.attempts[-1]
    attempt_state = call.get_attempt_state(final_attempt)
    call.release_references()
    items = (
        outcome.value[attempt_state.streamed_item_count :]
        if outcome.ok and get_item_output_type(output)
        else ()
    )
    text = "" if call.escalation and not outcome.ok else final_attempt.answer
    return Update(attempt_state.number, "", StreamedText(text), output, items, outcome)


def _iter_updates(steps: Steps[Update[Any]]) -> Generator[Update[Any]]:
    while (update := run_steps(steps)).outcome is None:
        try:
            yield update
        except BaseException:
            with contextlib.suppress(_StreamClosed):
                run_steps(steps, _StreamClosed())
            raise
    yield update


async def _iter_updates_async(steps: Steps[Update[Any]]) -> AsyncGenerator[Update[Any]]:
    while (update := await run_steps_async(steps)).outcome is None:
        try:
            yield update
        except BaseException:
            with contextlib.suppress(_StreamClosed):
                await run_steps_async(steps, _StreamClosed())
            raise
    yield update
