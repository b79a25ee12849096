"""An entry point that connects the runtime to the pytest run. It imports neither pytest nor vcrpy."""

import os
import threading
from collections.abc import Collection
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pluggy

from .protocol import IPC_DIRECTORY_VARIABLE

if TYPE_CHECKING:
    from .interception.interceptor import Interceptor

hookimpl = pluggy.HookimplMarker("llm_contracts")


class PytestRun(Protocol):
    pid: int
    ipc_directory: Path

    @property
    def interceptor(self) -> Interceptor: ...

    def on_runtime_import(self) -> None: ...


runs: list[PytestRun] = []
"""The pytest runs of this process, innermost last. Empty in production."""
_child_interceptors: dict[int, Interceptor] = {}
"""Keyed by process id, since a forked child must not use its parent's interceptor."""
_orphaned_threads: dict[threading.Thread, Path] = {}


def get_current_interceptor() -> Interceptor | None:
    """Return the interceptor for this process and thread, or None outside pytest and its children."""
    if runs and runs[-1].pid == os.getpid():
        return runs[-1].interceptor
    ipc_directory = runs[-1].ipc_directory if runs else os.environ.get(IPC_DIRECTORY_VARIABLE)
    if _orphaned_threads and not ipc_directory:
        ipc_directory = _orphaned_threads.get(threading.current_thread())
    if not ipc_directory:
        return None
    if os.getpid() not in _child_interceptors:
        from .interception.interceptor import Interceptor
        from .interception.ipc import RemoteRecorder

        _child_interceptors[os.getpid()] = Interceptor(
            RemoteRecorder(Path(ipc_directory)), get_current_interceptor, is_child=True
        )
    return _child_interceptors[os.getpid()]


def join_run() -> None:
    """Connect this process to the pytest run. An entry point, called as the runtime is imported."""
    if runs and runs[-1].pid == os.getpid():
        runs[-1].on_runtime_import()
    elif interceptor := get_current_interceptor():
        from .interception import placeholder_keys

        placeholder_keys.install_wrappers(get_current_interceptor)
        interceptor.ensure_installed()


def register_orphaned_threads(threads: Collection[threading.Thread], ipc_directory: Path) -> None:
    """Register `threads` that outlived their run, so that their model calls are blocked like a child's."""
    _orphaned_threads.update(dict.fromkeys(threads, ipc_directory))


def _llm_contracts_is_idle() -> bool:
    return get_current_interceptor() is None


@hookimpl(tryfirst=True)
def llm_contracts_call_started(call: Any) -> None:
    if interceptor := get_current_interceptor():
        interceptor.on_call_started(call)


@hookimpl
def llm_contracts_call_finished(call: Any, outcome: Any) -> None:
    if interceptor := get_current_interceptor():
        interceptor.on_call_finished(call, outcome)


@hookimpl
def llm_contracts_evaluated(evaluation: Any) -> None:
    if interceptor := get_current_interceptor():
        interceptor.on_evaluated(evaluation)


@hookimpl
def llm_contracts_calibrated(calibration: Any) -> None:
    if interceptor := get_current_interceptor():
        interceptor.on_calibrated(calibration)


@hookimpl
def llm_contracts_around(trial: Any, additions: Any) -> AbstractContextManager[None] | None:
    interceptor = get_current_interceptor()
    return interceptor.track_pending_request(trial, additions) if interceptor else None


@hookimpl
def llm_contracts_setting(name: str, value: str | None) -> str | None:
    interceptor = get_current_interceptor()
    return interceptor.recorder.resolve_setting(name, value) if interceptor else None
