"""The interface between a process that makes model calls and the recorder, which may be in another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from .results import CalibrationRecord, CallRecord, EvaluationRecord

type Json = dict[str, Any]
type Route = Literal["cassette", "network"]
PLACEHOLDER_KEY = "not-needed-in-replay"
IPC_DIRECTORY_VARIABLE = "LLM_CONTRACTS_PYTEST"
BLOCKED_REQUEST_FILENAME = "refused"
"""The file in the IPC directory that a child process writes when it cannot reach the recorder."""


class RequestBlocked(Exception):
    """The request must not be sent. The recorder has stored the failure, so catching this cannot hide it."""


@dataclass(frozen=True)
class ModelRequest:
    """An intercepted model request, before redaction."""

    normalized_request: Json
    build_format_1_request: Callable[[], Json]
    credentials: dict[str, str]
    account_names: list[str]
    ordering_key: tuple[int, ...]
    is_concurrent: bool
    timeouts: list[float]
    is_retry: bool | None
    attempt_id: str | None
    rejection_details: str | None
    """The previous reply and its violations, if this is a repair request."""

    def __getstate__(self) -> dict[str, object]:
        # A closure cannot be pickled, so it is evaluated here.
        return vars(replace(self, build_format_1_request=partial(dict, self.build_format_1_request())))


class RecorderProtocol(Protocol):
    """The recorder methods that the interceptor calls. Each may raise `RequestBlocked`."""

    def get_extra_paths(self) -> list[str]: ...

    def resolve_setting(self, name: str, value: str | None) -> str | None: ...

    def is_live(self) -> bool:
        """Return whether model calls currently go to the provider without being recorded."""

    def has_direct_recording(self, endpoint: str, field_names: list[str]) -> bool:
        """Return whether the current cassette has a direct call to `endpoint` with `field_names`."""

    def can_use_placeholder_key(self) -> bool: ...

    def will_replay(self, is_contracted: bool) -> bool: ...

    def on_call_started(self) -> None: ...

    def on_call_finished(self, record: CallRecord) -> None: ...

    def needs_attempts(self) -> bool:
        """Return whether a report shows the attempts of each row of an evaluation."""

    def on_evaluated(self, record: EvaluationRecord) -> None: ...

    def on_calibrated(self, record: CalibrationRecord) -> None: ...

    def select_route(
        self, is_contracted: bool, is_background: bool, credentials: dict[str, str]
    ) -> Route: ...

    def submit_request(self, request: ModelRequest) -> tuple[int, Json | None]:
        """Return a request id and the recording to replay.

        If the recording is None, the caller sends the request and then calls `store_response`.
        """

    def store_response(self, request_id: int, response: Json) -> Json | None:
        """Store `response`. Return its redacted replacement, or None if redaction did not change it."""

    def mark_timed_out(self, request_ids: list[int], timeout: float) -> None: ...

    def block_request(self, message: str) -> None: ...
