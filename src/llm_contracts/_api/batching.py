"""`batch`: concurrent calls, with outcomes yielded in input order."""

import concurrent.futures
import os
import pickle
import tempfile
import uuid
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Executor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, overload
from weakref import WeakKeyDictionary

lazy from tqdm import tqdm

from .._config import Configuration, Settings, get_settings
from .._effects import Steps, run_coroutine_in_thread, run_in_daemon_thread, run_steps, run_steps_async
from .._engine.loop import capture_outcome
from .._engine.position import enter_position
from .._engine.state import CallState
from .._errors import ConfigurationError, FakeModelError, PostconditionError, ProviderError
from .._limits import Limits
from .._providers.clients import to_picklable_client
from .._providers.rejections import get_status_code, is_key_rejected, is_quota_exhausted
from .._types import Outcome, Usage
from .plugins import get_hook_relay
from .running import resolve_contract
from .tasks import create_task_runner

# At most this many times `concurrency` calls are queued, including finished ones behind a slow call.
_BACKLOG_FACTOR = 4
_CLIENT_SETTING_NAMES = ("client", "judge_client")
BLOCKED_ATTRIBUTE = "_is_request_blocked"
"""Set by a test plugin on the error of a request that it did not send."""
USAGE_ATTRIBUTE = "_usage_by_request"
"""The attribute of an evaluation row's `Outcome` that holds the model and usage of each request."""
type FatalErrorFinder = Callable[[Outcome[Any]], BaseException | None]


@overload
def batch[A, T](  # type: ignore[overload-overlap]
    fn: Callable[[A], Coroutine[Any, Any, T]],
    inputs: Iterable[A],
    *,
    concurrency: int = 8,
    executor: Executor | None = None,
) -> AsyncGenerator[Outcome[T]]: ...
@overload
def batch[A, T](
    fn: Callable[[A], T], inputs: Iterable[A], *, concurrency: int = 8, executor: Executor | None = None
) -> Generator[Outcome[T]]: ...
def batch(fn: Any, inputs: Iterable[Any], *, concurrency: int = 8, executor: Executor | None = None) -> Any:
    """Call `fn` on each of `inputs`, and yield one `Outcome` per input, in order.

    Returns an async iterator if `fn` is async. `inputs` is consumed lazily. A failed call's exception is
    stored in `Outcome.error`, except that a missing or rejected API key, or an exhausted quota, is raised.

    concurrency: the maximum number of calls in progress.
    executor: runs the calls, for example in a process pool or on a Dask cluster.
    """
    return iter_batch(fn, inputs, concurrency, executor, _find_batch_error)


class Arguments(dict[str, Any]):
    """An input of `iter_batch` that holds the arguments by name. Any other input is the only argument."""


def iter_batch(
    fn: Any,
    inputs: Iterable[Any],
    concurrency: int,
    executor: Executor | None,
    find_fatal_error: FatalErrorFinder,
) -> Any:
    """Run a batch. After a fatal error, start no more calls, finish the others, and raise it."""
    if type(concurrency) is not int or concurrency < 1:
        raise ValueError(f"concurrency must be an integer of at least 1, not {concurrency!r}.")
    if isinstance(inputs, str | bytes):
        raise TypeError(
            "inputs is a single string, which would make a call for each character. Put it in a list."
        )
    contract = resolve_contract(fn, (), {})[0]
    job = _Job(fn, get_settings(), _CancellationSignal(is_shared=executor is not None))
    if (script := job.settings.get("script")) and script.is_order_dependent:
        concurrency = 1  # The inputs then get the scripted replies in order.
    total = len(inputs) if isinstance(inputs, Sized) else None
    scheduler = _Scheduler(
        enumerate(inputs), concurrency, contract.name, total, job.cancellation, find_fatal_error
    )
    if contract.is_async:
        return _iter_outcomes_async(scheduler, job, executor)
    return _iter_outcomes(scheduler, job, executor)


class _CancellationSignal:
    """Signals to running calls that the batch was closed. Other processes poll an empty marker file."""

    def __init__(self, is_shared: bool) -> None:
        self._is_cancelled = False
        self._marker_path = (
            os.path.join(tempfile.gettempdir(), f"llm-batch-{uuid.uuid4().hex}") if is_shared else ""
        )
        self._running_futures: set[Any] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {"_is_cancelled": self._is_cancelled, "_marker_path": self._marker_path}

    def is_cancelled(self) -> bool:
        return self._is_cancelled or (bool(self._marker_path) and os.path.exists(self._marker_path))

    def cancel_calls(self) -> None:
        self._is_cancelled = True
        if self._running_futures:
            Path(self._marker_path).touch()
            self._untrack_future(None)

    def track_future(self, future: Any) -> None:
        self._running_futures.add(future)
        future.add_done_callback(self._untrack_future)

    def _untrack_future(self, future: Any) -> None:
        self._running_futures.discard(future)
        if self._is_cancelled and not self._running_futures:
            Path(self._marker_path).unlink(missing_ok=True)


@dataclass
class _Job:
    function: Any
    settings: Settings
    cancellation: _CancellationSignal
    is_unpickled: bool = False

    def __reduce__(self) -> Any:
        """Pickle each client as its endpoint only. The worker process uses its own API key."""
        endpoints = {name: to_picklable_client(self.settings.get(name)) for name in _CLIENT_SETTING_NAMES}
        return _Job, (self.function, self.settings | endpoints, self.cancellation, True)

    def submit_item(self, executor: Executor, item: tuple[int, Any]) -> Any:
        future = executor.submit(self.run_item, item)
        self.cancellation.track_future(future)
        return future

    def run_item(self, item: tuple[int, Any]) -> Outcome[Any]:
        if resolve_contract(self.function, (), {})[0].is_async:
            return run_coroutine_in_thread(self.run_item_async(item, self.create_limits()))
        with self._open_call(*item, self.create_limits()) as call:
            return self._make_picklable(run_steps(_capture_item_outcome(call, item[1])))

    def create_limits(self) -> Limits:
        return Limits(is_cancelled=self.cancellation.is_cancelled)

    async def run_item_async(self, item: tuple[int, Any], limits: Limits) -> Outcome[Any]:
        with self._open_call(*item, limits) as call:
            return self._make_picklable(await run_steps_async(_capture_item_outcome(call, item[1])))

    @contextmanager
    def _open_call(self, index: int, argument: object, limits: Limits) -> Iterator[CallState]:
        with self._build_configuration(), limits.enter_scope(), enter_position(index):
            args, kwargs = ((), argument) if type(argument) is Arguments else ((argument,), {})
            yield CallState(*resolve_contract(self.function, args, kwargs), get_hook_relay)

    def _build_configuration(self) -> Configuration:
        settings = {name: value for name, value in self.settings.items() if value is not None}
        if self.is_unpickled:
            for name in _CLIENT_SETTING_NAMES:
                worker_client = get_settings().get(name)
                if worker_client is not None and settings.get(name) == to_picklable_client(worker_client):
                    settings[name] = worker_client  # Same endpoint, but it may be a subclass such as Azure's.
        return Configuration(settings)

    def _make_picklable(self, outcome: Outcome[Any]) -> Outcome[Any]:
        """Replace an `outcome.error` that cannot be unpickled, such as an SDK's, as it breaks the pool."""
        error = outcome.error
        if self.is_unpickled and error is not None:
            try:
                pickle.loads(pickle.dumps(type(error)(*error.args) if hasattr(error, "outcome") else error))
            except Exception:
                status = get_status_code(error)
                error_class = ProviderError if status else RuntimeError
                outcome.error = error_class(f"{type(error).__name__}: {error}")
                vars(outcome.error).update(status_code=status, body=getattr(error, "body", None))
                vars(outcome.error)[BLOCKED_ATTRIBUTE] = is_request_blocked(error)
        return outcome


def is_request_blocked(error: BaseException | None) -> bool:
    return getattr(error, BLOCKED_ATTRIBUTE, False)


def _capture_item_outcome(call: CallState, argument: object) -> Steps[Outcome[Any]]:
    """Return the outcome of `call`. It holds a blocked request's error, even if that is no `Exception`."""
    try:
        outcome = yield from capture_outcome(call)
    except BaseException as error:
        if not is_request_blocked(error):
            raise
        return Outcome(usage=Usage(), error=error)
    if type(argument) is Arguments:
        vars(outcome)[USAGE_ATTRIBUTE] = tuple(call.usage_records)
    return outcome


class _Scheduler:
    """Submits calls and orders their outcomes. Supports asyncio and `concurrent.futures` futures."""

    def __init__(
        self,
        inputs: Iterator[Any],
        concurrency: int,
        name: str,
        total: int | None,
        cancellation: _CancellationSignal,
        find_fatal_error: FatalErrorFinder,
    ) -> None:
        self._find_fatal_error = find_fatal_error
        self._inputs, self._concurrency = inputs, concurrency
        self._name, self._total, self._cancellation = name, total, cancellation
        self._queue: deque[Any] = deque()
        self._is_input_closed = False
        self._input_error: Exception | None = None
        self._fatal_error: BaseException | None = None
        self._deferred_outcomes: list[Outcome[Any]] = []
        self._counts = Counter(passed=0, repaired=0, failed=0, tokens=0)
        self.running_futures: set[Any] = set()
        self.limits_by_future: WeakKeyDictionary[Any, Limits] = WeakKeyDictionary()

    def __enter__(self) -> None:
        self._progress_bar = tqdm(desc=self._name, total=self._total, unit="call", disable=None)

    def __exit__(self, *exc_info: object) -> None:
        for future in self._queue:
            # Cancelling a running tool could leave partial side effects. Its call aborts after it.
            if not (future in self.limits_by_future and self.limits_by_future[future].running_tool_count):
                future.cancel()
        self._cancellation.cancel_calls()
        self._progress_bar.close()

    def iter_ready_outcomes(self, submit: Callable[[Any], Any]) -> Iterator[Outcome[Any]]:
        """Yield the outcomes that are next in order.

        Afterwards, `running_futures` is empty only if the batch is complete.
        """
        while True:
            self._refill_queue(submit)
            if not self._queue:
                break
            if self._queue[0] in self.running_futures:
                return
            outcome = _get_outcome(self._queue.popleft())
            if fatal_error := self._find_fatal_error(outcome):
                self._fatal_error = self._fatal_error or fatal_error
                self._deferred_outcomes.append(outcome)
                continue
            # A fatal outcome is yielded only if a billed one follows, which must keep its input index.
            outcomes, self._deferred_outcomes = [*self._deferred_outcomes, outcome], []
            for outcome in outcomes:
                self._update_progress(outcome)
                yield outcome
        if error := self._fatal_error or self._input_error:
            raise error

    def _refill_queue(self, submit: Callable[[Any], Any]) -> None:
        done_futures = {future for future in self.running_futures if future.done()}
        self.running_futures -= done_futures
        self._is_input_closed |= any(self._find_fatal_error(_get_outcome(future)) for future in done_futures)
        limit = self._concurrency
        while (
            not self._is_input_closed
            and len(self.running_futures) < limit
            and len(self._queue) < _BACKLOG_FACTOR * limit
        ):
            try:
                self._queue.append(submit(next(self._inputs)))
                self.running_futures.add(self._queue[-1])
            except StopIteration:
                self._is_input_closed = True
            except Exception as error:  # Re-raised after the submitted calls' outcomes are yielded.
                self._is_input_closed, self._input_error = True, error

    def _update_progress(self, outcome: Outcome[Any]) -> None:
        if not self._progress_bar.disable:
            if not outcome.ok:
                status = "failed"
            elif outcome.repaired:
                status = "repaired"
            else:
                status = "passed"
            self._counts.update({status: 1, "tokens": outcome.usage.total_tokens or 0})
            self._progress_bar.set_postfix(dict(self._counts), refresh=False)
            self._progress_bar.update()


def _get_outcome(future: Any) -> Outcome[Any]:
    try:
        outcome: Outcome[Any] = future.result()
    except Exception as error:
        return Outcome(usage=Usage(), error=error)
    return outcome


def has_retried_error(outcome: Outcome[Any]) -> bool:
    """Return whether the last attempt raised an error, which `retry_on` turned into a violation."""
    violations = outcome.attempts[-1].violations if outcome.attempts else ()
    return isinstance(outcome.error, PostconditionError) and any(
        violation.kind == "error" for violation in violations
    )


def _find_batch_error(outcome: Outcome[Any]) -> BaseException | None:
    """Return the error of `outcome` if every later call would fail with it too."""
    error = outcome.error
    if error and has_retried_error(outcome):
        error = error.__cause__
    if not isinstance(error, Exception) or isinstance(error, ConfigurationError | FakeModelError):
        return error
    return error if is_key_rejected(error) or is_quota_exhausted(error) else None


def _iter_outcomes(scheduler: _Scheduler, job: _Job, executor: Executor | None) -> Generator[Outcome[Any]]:
    def submit_item(item: tuple[int, Any]) -> Any:
        return (
            run_in_daemon_thread(job.run_item, item) if executor is None else job.submit_item(executor, item)
        )

    with scheduler:
        yield from scheduler.iter_ready_outcomes(submit_item)
        while scheduler.running_futures:
            concurrent.futures.wait(scheduler.running_futures, return_when=FIRST_COMPLETED)
            yield from scheduler.iter_ready_outcomes(submit_item)


async def _iter_outcomes_async(
    scheduler: _Scheduler, job: _Job, executor: Executor | None
) -> AsyncGenerator[Outcome[Any]]:
    task_runner = create_task_runner()

    def submit_item(item: tuple[int, Any]) -> Any:
        if executor is not None:
            return task_runner.wrap_future(job.submit_item(executor, item))
        limits = job.create_limits()
        future = task_runner.start_task(partial(job.run_item_async, item, limits))
        scheduler.limits_by_future[future] = limits
        return future

    with scheduler:
        while True:
            for outcome in scheduler.iter_ready_outcomes(submit_item):
                yield outcome
            if not scheduler.running_futures:
                return
            await task_runner.wait_for_any(scheduler.running_futures)
