"""Forwards the model calls of a test's child processes to its recorder, over a local socket.

The variable `LLM_CONTRACTS_PYTEST` names the IPC directory, where `IpcServer` writes its address at startup.
A child that cannot connect sends no request, and writes `BLOCKED_REQUEST_FILENAME` there, which fails the
run.
"""

import contextlib
import threading
from collections.abc import Callable
from multiprocessing.connection import Client, Listener
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..protocol import (
    BLOCKED_REQUEST_FILENAME,
    PLACEHOLDER_KEY,
    Json,
    ModelRequest,
    RecorderProtocol,
    RequestBlocked,
    Route,
)

if TYPE_CHECKING:
    from ..results import CalibrationRecord, CallRecord, EvaluationRecord

_ADDRESS_FILENAME = "address"
_NO_RECORDER_MESSAGE = (
    "A model was called after the pytest run had ended, or in a child process of a run that has no "
    "recordings. Nothing was sent. Have the test wait for its background work, and run pytest --llm-record."
)


class IpcServer:
    """Serves the recorder's methods to child processes, one call at a time."""

    def __init__(self, recorder: RecorderProtocol, ipc_directory: Path) -> None:
        self._recorder, self._is_closed = recorder, False
        self._listener = Listener(backlog=256)
        (ipc_directory / _ADDRESS_FILENAME).write_text(str(self._listener.address), encoding="utf-8")
        self._thread = threading.Thread(
            target=self._serve_requests, name="llm-contracts-children", daemon=True
        )
        self._thread.start()

    def _serve_requests(self) -> None:
        while not self._is_closed:
            with contextlib.suppress(OSError, EOFError), self._listener.accept() as connection:
                method_name, args = connection.recv()
                try:
                    connection.send((getattr(self._recorder, method_name)(*args), None))
                except RequestBlocked as error:
                    connection.send((None, str(error)))
                except Exception as error:  # For example from a redaction hook. The child must not hang.
                    connection.send((None, f"The recorder failed: {error!r}"))

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(OSError):
            Client(self._listener.address).close()  # Unblocks `accept` in the server thread.
        self._thread.join(1)
        self._listener.close()


class RemoteRecorder:
    def __init__(self, ipc_directory: Path) -> None:
        self._ipc_directory = ipc_directory

    def _call_remote(
        self, method: Callable[..., object], *args: object, fallback: object = RequestBlocked
    ) -> Any:
        """Call the recorder's method of the same name as `method`.

        If the recorder is unreachable, return `fallback`, or raise `RequestBlocked` if none is given.
        """
        try:
            with Client((self._ipc_directory / _ADDRESS_FILENAME).read_text(encoding="utf-8")) as connection:
                connection.send((method.__name__, args))
                result, error_message = connection.recv()
        except OSError, EOFError:
            if fallback is not RequestBlocked:
                return fallback
            with contextlib.suppress(OSError):
                (self._ipc_directory / BLOCKED_REQUEST_FILENAME).write_text(
                    _NO_RECORDER_MESSAGE, encoding="utf-8"
                )
            raise RequestBlocked(_NO_RECORDER_MESSAGE) from None
        if error_message is not None:
            raise RequestBlocked(error_message)
        return result

    def get_extra_paths(self) -> list[str]:
        return list(self._call_remote(self.get_extra_paths, fallback=[]))

    def resolve_setting(self, name: str, value: str | None) -> str | None:
        # Without a recorder, any key and model suffice, since the request is then blocked.
        resolved_value: str | None = self._call_remote(
            self.resolve_setting, name, value, fallback=value or PLACEHOLDER_KEY
        )
        return resolved_value

    def is_live(self) -> bool:
        return bool(self._call_remote(self.is_live, fallback=False))

    def has_direct_recording(self, endpoint: str, field_names: list[str]) -> bool:
        return bool(self._call_remote(self.has_direct_recording, endpoint, field_names, fallback=False))

    def can_use_placeholder_key(self) -> bool:
        return bool(self._call_remote(self.can_use_placeholder_key, fallback=True))

    def will_replay(self, is_contracted: bool) -> bool:
        return bool(self._call_remote(self.will_replay, is_contracted, fallback=True))

    def on_call_started(self) -> None:
        self._call_remote(self.on_call_started, fallback=None)

    def on_call_finished(self, record: CallRecord) -> None:
        self._call_remote(self.on_call_finished, record, fallback=None)

    def needs_attempts(self) -> bool:
        return bool(self._call_remote(self.needs_attempts, fallback=False))

    def on_evaluated(self, record: EvaluationRecord) -> None:
        self._call_remote(self.on_evaluated, record, fallback=None)

    def on_calibrated(self, record: CalibrationRecord) -> None:
        self._call_remote(self.on_calibrated, record, fallback=None)

    def select_route(self, is_contracted: bool, is_background: bool, credentials: dict[str, str]) -> Route:
        fallback = RequestBlocked if is_contracted or is_background else "network"
        route: Route = self._call_remote(
            self.select_route, is_contracted, is_background, credentials, fallback=fallback
        )
        return route

    def submit_request(self, request: ModelRequest) -> tuple[int, Json | None]:
        request_id, recording = self._call_remote(self.submit_request, request)
        return request_id, recording

    def store_response(self, request_id: int, response: Json) -> Json | None:
        replacement: Json | None = self._call_remote(self.store_response, request_id, response, fallback=None)
        return replacement

    def mark_timed_out(self, request_ids: list[int], timeout: float) -> None:
        self._call_remote(self.mark_timed_out, request_ids, timeout, fallback=None)

    def block_request(self, message: str) -> None:
        self._call_remote(self.block_request, message)
