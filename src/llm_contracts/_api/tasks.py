"""Task runners for an async generator, which can be closed at any `yield` and so cannot use a task group."""

import contextlib
import contextvars
import importlib
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import Future
from typing import Any
lazy import asyncio


def _retrieve_exception(task: asyncio.Future[Any]) -> None:
    """Mark the exception of `task` as retrieved. Otherwise asyncio logs it after the batch is closed."""
    if not task.cancelled():
        task.exception()


class AsyncioTaskRunner:
    def start_task(self, function: Callable[[], Awaitable[Any]]) -> Any:
        """Start `function` and return a future of its result. Cancelling the future cancels the call."""
        task = asyncio.ensure_future(function())
        task.add_done_callback(_retrieve_exception)
        return task

    def wrap_future(self, future: Future[Any]) -> Any:
        """Return an executor's `future` as one that `wait_for_any` accepts."""
        return asyncio.wrap_future(future)

    async def wait_for_any(self, futures: Collection[Any]) -> None:
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)


class TrioTaskRunner:
    def __init__(self, trio: Any) -> None:
        self._trio, self._token = trio, trio.lowlevel.current_trio_token()
        self._completion_event = trio.Event()

    def start_task(self, function: Callable[[], Awaitable[Any]]) -> Any:
        future: Future[Any] = Future()
        scope = self._trio.CancelScope()

        async def run_task() -> None:
            with scope:
                try:
                    future.set_result(await function())
                except self._trio.Cancelled:
                    raise
                except BaseException as error:  # An exception in a system task would crash the trio run.
                    if not future.cancelled():
                        future.set_exception(error)

        future.add_done_callback(lambda _: scope.cancel())
        self._trio.lowlevel.spawn_system_task(run_task, context=contextvars.copy_context())
        return self.wrap_future(future)

    def wrap_future(self, future: Future[Any]) -> Any:
        future.add_done_callback(self._notify_waiter)
        return future

    def _notify_waiter(self, future: Future[Any]) -> None:
        with contextlib.suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(lambda: self._completion_event.set())

    async def wait_for_any(self, futures: Collection[Any]) -> None:
        while not any(future.done() for future in futures):
            self._completion_event = self._trio.Event()
            await self._completion_event.wait()


def create_task_runner() -> AsyncioTaskRunner | TrioTaskRunner:
    with contextlib.suppress(RuntimeError):
        if asyncio.current_task():
            return AsyncioTaskRunner()
    return TrioTaskRunner(importlib.import_module("trio"))
