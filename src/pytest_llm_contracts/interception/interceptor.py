"""Tracks the running calls of a process that uses a model, and passes each model request to the recorder."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn
from urllib.parse import urlsplit

from llm_contracts import Calibration, Evaluation, Outcome, _plugin_api
from llm_contracts._plugin_api import Additions, Call, Trial

from ..cassettes.redaction import extract_credentials
from ..protocol import PLACEHOLDER_KEY, RecorderProtocol, RequestBlocked
from ..reports.calibrations import describe_calibration
from ..reports.calls import describe_call
from ..reports.evaluations import describe_evaluation
from ..results import CallRecord
from . import recognition
from .exchange import Exchange, PendingRequest, current_pending_request

if TYPE_CHECKING:
    from .transports import Transports

_PLACEHOLDER_KEY_MESSAGE = (
    "A request to {host} is not replayed, and its client has no key but the placeholder that replay uses. "
    "Nothing was sent. Set the real key, or mark the test with @pytest.mark.llm if this is a model call."
)


@dataclass
class _CallTraffic:
    """The HTTP traffic observed for one call."""

    request_bodies: dict[int, bytes] = field(default_factory=dict)
    """The HTTP request body, keyed by attempt number."""
    request_ids: list[int] = field(default_factory=list)
    has_model_request: bool = False


class _AbortRequest(BaseException):
    """Propagates a blocked request in a child process through the SDK, which retries on `Exception`."""


class Interceptor:
    def __init__(
        self,
        recorder: RecorderProtocol,
        get_current_interceptor: Callable[[], Interceptor | None],
        is_child: bool,
    ) -> None:
        self.recorder = recorder
        self.before_model_call: Callable[[], None] = lambda: None
        self.on_accepted: Callable[[Call, Outcome[Any], CallRecord], None] | None = None
        self._get_current_interceptor, self._is_child = get_current_interceptor, is_child
        self._transports: Transports | None = None
        self._is_installed = False
        self._install_lock = threading.RLock()
        self._traffic_by_call: dict[Call, _CallTraffic] = {}
        self._pending_requests: set[PendingRequest] = set()

    @cached_property
    def _endpoint_pattern(self) -> re.Pattern[str]:
        return recognition.compile_endpoint_pattern(self.recorder.get_extra_paths())

    @cached_property
    def _declared_endpoint_pattern(self) -> re.Pattern[str]:
        return recognition.compile_endpoint_pattern(self.recorder.get_extra_paths(), include_known=False)

    def install_transports(self) -> bool:
        """Wrap the HTTP libraries. Return False, and do nothing, while a user's vcrpy cassette is open."""
        from .transports import Transports

        with self._install_lock:
            if self._transports is None:
                self._transports = Transports(self._dispatch_request)
            self._is_installed = self._transports.install_wrappers()
        return self._is_installed

    def uninstall_transports(self) -> None:
        if self._transports:
            self._transports.remove_wrappers()

    def ensure_installed(self) -> None:
        # A live child has nothing to record, and need not import vcrpy.
        if not self._is_installed and not (self._is_child and self.recorder.is_live()):
            self.install_transports()

    def clear_running_calls(self) -> None:
        """Clear call state, so that an unclosed stream does not mark later traffic as contracted."""
        self._traffic_by_call.clear()

    def can_use_placeholder_key(self) -> bool:
        if can_use_placeholder := self.recorder.can_use_placeholder_key():
            self.ensure_installed()
        return can_use_placeholder

    def will_replay(self) -> bool:
        if will_replay := self.recorder.will_replay(self._is_contracted):
            self.ensure_installed()
        return will_replay

    @property
    def _is_contracted(self) -> bool:
        # Any running call counts, since a body may make its request from another thread.
        return bool(self._traffic_by_call or current_pending_request.get())

    # Called by the runtime

    def on_call_started(self, call: Call) -> None:
        if _plugin_api.is_faked(call):
            return
        self.before_model_call()
        self.ensure_installed()
        with self.fail_if_blocked():
            self.recorder.on_call_started()
        self._traffic_by_call[call] = _CallTraffic()

    def on_call_finished(self, call: Call, outcome: Outcome[Any]) -> None:
        traffic = self._traffic_by_call.pop(call, None)
        if traffic is None:
            return
        if traffic.request_ids and (timeout := _plugin_api.find_expired_timeout(call)):
            self.recorder.mark_timed_out(traffic.request_ids, timeout)
        ended_in_error = traffic.has_model_request and isinstance(outcome.error, Exception)
        if outcome.ok or outcome.attempts or ended_in_error or _plugin_api.get_call_details(call).is_violated:
            record = describe_call(call, outcome, traffic.request_bodies, traffic.has_model_request)
            if outcome.ok and self.on_accepted and not _plugin_api.get_call_details(call).is_plain_tool:
                self.on_accepted(call, outcome, record)
            self.recorder.on_call_finished(record)

    def on_evaluated(self, evaluation: Evaluation[Any]) -> None:
        with self.fail_if_blocked():
            self.recorder.on_evaluated(describe_evaluation(evaluation, self.recorder.needs_attempts()))

    def on_calibrated(self, calibration: Calibration) -> None:
        self.recorder.on_calibrated(describe_calibration(calibration))

    @contextmanager
    def track_pending_request(self, trial: Trial, additions: Additions) -> Iterator[None]:
        if _plugin_api.is_faked(trial.call):
            yield
            return
        pending = PendingRequest(trial, additions)
        token = current_pending_request.set(pending)
        self._pending_requests.add(pending)
        try:
            yield
        except _AbortRequest as error:
            raise _plugin_api.mark_blocked(RuntimeError(str(error))) from None
        finally:
            self._pending_requests.remove(pending)
            current_pending_request.reset(token)

    # Called by the transport wrappers

    def _dispatch_request(
        self, method: str, url: str, headers: Mapping[str, object], body: bytes | None
    ) -> Exchange | None:
        # This interceptor's wrappers remain installed in a forked child, and after its run has finished.
        interceptor = self._get_current_interceptor()
        if interceptor is None:
            return None
        return interceptor._create_exchange(method, url, headers, body)

    def _create_exchange(
        self, method: str, url: str, headers: Mapping[str, object], body: bytes | None
    ) -> Exchange | None:
        """Return an `Exchange` for the request, or None if it is to be sent unmodified."""
        with self.fail_if_blocked():
            if method.upper() == "POST" and self._is_model_call(urlsplit(url).path, headers, body):
                self.before_model_call()
                self._track_request_body(body)
                is_background = self._is_child or threading.current_thread() is not threading.main_thread()
                credentials = extract_credentials(url, headers)
                if self.recorder.select_route(self._is_contracted, is_background, credentials) == "cassette":
                    return Exchange(self, url, headers, credentials, is_background)
            url_and_headers = f"{url} {list(headers.values())}"
            if PLACEHOLDER_KEY in url_and_headers or PLACEHOLDER_KEY.encode() in (body or b""):
                self.recorder.block_request(_PLACEHOLDER_KEY_MESSAGE.format(host=urlsplit(url).hostname))
        return None

    def _is_model_call(self, path: str, headers: Mapping[str, object], body: bytes | None) -> bool:
        is_known_path = self._endpoint_pattern.search(path) is not None
        has_pending_request, is_from_sdk = (
            current_pending_request.get() is not None,
            recognition.is_from_sdk(headers),
        )
        # A streamed body, such as an upload, cannot be inspected, so its path decides.
        if is_known_path and (has_pending_request or is_from_sdk or body is None):
            return True
        if self._declared_endpoint_pattern.search(path):
            return True
        fields = recognition.parse_fields(body)
        if has_pending_request and recognition.is_generation_request(fields):
            return True
        if recognition.has_api_shape(path, fields):
            return True
        if is_from_sdk and recognition.has_model_and_prompt(fields):
            return True
        texts = []
        for pending in self.get_candidate_requests():
            if task := _plugin_api.get_task_messages(pending.trial):
                texts += [*pending.additions.texts, _plugin_api.format_conversation(task[-1:])]
        if recognition.contains_text(body, list(filter(None, texts))):
            return True
        return bool(fields) and self.recorder.has_direct_recording(self.get_endpoint(path), sorted(fields))

    def get_candidate_requests(self) -> list[PendingRequest]:
        """Return the pending requests that may be the source of the current HTTP request.

        A thread that a body starts inherits no context, so every running body is then a candidate.
        """
        if pending := current_pending_request.get():
            return [pending]
        bodies = [pending for pending in self._pending_requests.copy() if not pending.additions.params]
        return sorted(bodies, key=lambda pending: -len("".join(pending.additions.texts)))

    def _track_request_body(self, body: bytes | None) -> None:
        candidates = self.get_candidate_requests()
        for pending in candidates:
            traffic = self._traffic_by_call.get(pending.trial.call)
            if traffic and "judge" not in pending.additions.stable_form:
                traffic.has_model_request = True
                if body and len(candidates) == 1:
                    traffic.request_bodies[pending.trial.number] = body

    def get_endpoint(self, path: str) -> str:
        match = self._endpoint_pattern.search(path)
        return match[1] if match else path

    def add_request_id(self, call: Call, request_id: int) -> None:
        if traffic := self._traffic_by_call.get(call):
            traffic.request_ids.append(request_id)

    @contextmanager
    def fail_if_blocked(self) -> Iterator[None]:
        try:
            yield
        except RequestBlocked as error:
            self._raise_failure(str(error))

    def _raise_failure(self, message: str) -> NoReturn:
        if self._is_child:
            if current_pending_request.get():
                raise _AbortRequest(message) from None
            # A pool worker exits on anything other than an `Exception`, and the pool then hangs.
            raise _plugin_api.mark_blocked(RuntimeError(message)) from None
        import pytest

        raise _plugin_api.mark_blocked(pytest.fail.Exception(message, pytrace=False)) from None
