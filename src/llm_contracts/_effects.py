"""The effects that the engine loop yields, and the sync and async drivers that execute them.

The loop is a generator that does no I/O. Any exception that an effect raises, including cancellation, is
thrown into the generator, so its `finally` blocks may yield further effects.
"""

import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any
lazy import asyncio

lazy import anyio
lazy from anyio import to_thread

from ._errors import BudgetExceeded

__tracebackhide__ = True
type Steps[T] = Generator[Any, Any, T]


@dataclass(slots=True)
class Invoke:
    """Call `function` and await its result if awaitable. If `blocking`, it runs off the event loop."""

    function: Callable[[], Any]
    deadline: float | None = None
    blocking: bool = False


@dataclass(slots=True)
class Gather:
    """Run `branches`, concurrently if async. The others wait until the first ends or `is_ready()`."""

    branches: Sequence[Steps[Any]]
    is_ready: Callable[[], bool]


def is_async(function: object) -> bool:
    """Return whether calling `function` returns a coroutine."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def run_steps(steps: Steps[Any], error: BaseException | None = None) -> Any:
    """Execute the effects of `steps` until it returns or yields a non-effect, and return that value."""
    result = None
    while True:
        try:
            effect = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as stop:
            return stop.value
        except RuntimeError as exception:
            # A StopIteration from the body becomes a RuntimeError when it leaves a generator (PEP 479).
            if isinstance(error, StopIteration) and exception.__cause__ is error:
                raise error from None
            raise
        result = error = None
        try:
            if type(effect) is Invoke:
                result = _invoke_sync(effect)
            elif type(effect) is Gather:
                result = [run_steps(branch) for branch in effect.branches]
            else:
                return effect
        except BaseException as exception:
            error = exception


async def run_steps_async(steps: Steps[Any], error: BaseException | None = None) -> Any:
    """Execute `steps` like `run_steps`, on asyncio or trio."""
    result = None
    while True:
        try:
            effect = steps.send(result) if error is None else steps.throw(error)
        except StopIteration as stop:
            return stop.value
        result = error = None
        try:
            if type(effect) is Invoke:
                if effect.deadline is None:
                    result = await _invoke_async(effect)
                else:
                    result = await _invoke_with_deadline(effect, effect.deadline)
            elif type(effect) is Gather:
                result = await _gather_branches(effect)
            else:
                return effect
        except BaseException as exception:
            error = exception


def run_in_daemon_thread[T](function: Callable[..., T], *args: object) -> Future[T]:
    """Run `function` on a daemon thread, which unlike a pool thread blocks neither Ctrl-C nor exit."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run_function,), daemon=True).start()
    return future


def run_coroutine_in_thread[T](coroutine: Coroutine[Any, Any, T]) -> T:
    """Run `coroutine` to completion on a new thread, and return its result.

    The current thread may have a running event loop, or may have been forked from a thread that has one.
    """

    def run_event_loop() -> T:
        # The copied context names the caller's async library, which may be trio.
        if sniffio := sys.modules.get("sniffio"):
            sniffio.current_async_library_cvar.set(None)
        return asyncio.run(coroutine)

    return run_in_daemon_thread(run_event_loop).result()


def run_steps_blocking(steps: Steps[Any], is_async: bool) -> Any:
    """Execute the `steps` of a sync or async function from sync code, and return their result."""
    return run_coroutine_in_thread(run_steps_async(steps)) if is_async else run_steps(steps)


def _invoke_sync(effect: Invoke) -> Any:
    if effect.blocking and effect.deadline is not None:
        # The SDK's timeout applies per read, and the SDK retries the request when it expires.
        future = run_in_daemon_thread(effect.function)
        if wait([future], effect.deadline - time.monotonic()).not_done:
            raise BudgetExceeded
        return future.result()
    result = effect.function()
    if inspect.iscoroutine(result):
        result.close()
        raise TypeError(
            f"{result.__qualname__}() must be awaited, but the contracted function is not async. "
            "Make it `async def`, or use a sync client and sync checks."
        )
    return result


async def _invoke_async(effect: Invoke) -> Any:
    if effect.blocking:
        result = await to_thread.run_sync(effect.function, abandon_on_cancel=True)
    else:
        result = effect.function()
    return await result if inspect.isawaitable(result) else result


async def _invoke_with_deadline(effect: Invoke, deadline: float) -> Any:
    with anyio.move_on_after(deadline - time.monotonic()):
        return await _invoke_async(effect)
    raise BudgetExceeded


async def _gather_branches(effect: Gather) -> list[Any]:
    results: dict[int, Any] = {}

    async def run_branch(index: int) -> None:
        results[index] = await run_steps_async(effect.branches[index])

    try:
        async with anyio.create_task_group() as group:
            group.start_soon(run_branch, 0)
            # Polled, because `is_ready()` may become true on another thread.
            while not (results or effect.is_ready()):
                await anyio.sleep(0.002)
            for index in range(1, len(effect.branches)):
                group.start_soon(run_branch, index)
    except BaseExceptionGroup as errors:
        first_error = errors.exceptions[0]
    else:
        return [results[index] for index in sorted(results)]
    raise first_error
