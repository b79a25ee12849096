"""One intercepted HTTP request: normalizes it for the recorder, and replays or stores its response."""

import asyncio
import os
import re
import zlib
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from llm_contracts import _plugin_api
from llm_contracts._plugin_api import Additions, Call, Trial

from ..cassettes import format_1, responses
from ..cassettes.normalization import normalize_request
from ..cassettes.redaction import extract_account_names
from ..protocol import Json, ModelRequest, RecorderProtocol

_ordering_keys: WeakKeyDictionary[asyncio.Task[object], int] = WeakKeyDictionary()


@dataclass(eq=False)
class PendingRequest:
    """A running function body, or a request that the runtime is sending."""

    trial: Trial
    additions: Additions


current_pending_request: ContextVar[PendingRequest | None] = ContextVar("llm_contracts_asking", default=None)


class InterceptorProtocol(Protocol):
    recorder: RecorderProtocol

    def get_candidate_requests(self) -> list[PendingRequest]: ...

    def get_endpoint(self, path: str) -> str: ...

    def add_request_id(self, call: Call, request_id: int) -> None: ...

    def fail_if_blocked(self) -> AbstractContextManager[None]: ...


class Exchange:
    def __init__(
        self,
        interceptor: InterceptorProtocol,
        url: str,
        headers: Mapping[str, object],
        credentials: dict[str, str],
        is_concurrent: bool,
    ) -> None:
        self._interceptor, self._recorder = interceptor, interceptor.recorder
        self._url, self._headers = (
            url,
            {name.lower(): _decode_header_value(value) for name, value in headers.items()},
        )
        self._credentials, self._is_concurrent = credentials, is_concurrent
        self._call: Call | None = None
        self._request_id: int | None = None
        self._recorded_timeout: float | None = None

    def replay_response(self, body: bytes | None, content_type: str) -> Json | None:
        """Return the recorded response, or None if the request must be sent."""
        candidates, url_parts = self._interceptor.get_candidate_requests(), urlsplit(self._url)
        endpoint = self._interceptor.get_endpoint(url_parts.path)
        additions = [pending.additions for pending in candidates]
        normalized_request, matched_additions = normalize_request(
            endpoint, url_parts.query, self._headers, body, content_type, additions
        )
        pending = next(
            (pending for pending in candidates if pending.additions is matched_additions),
            current_pending_request.get(),
        )
        trial = pending.trial if pending else None
        call = self._call = trial.call if trial else None
        is_renegotiation = pending is not None and pending.additions.is_renegotiated
        request = ModelRequest(
            normalized_request=normalized_request,
            build_format_1_request=lambda: format_1.downgrade_request(normalized_request, trial),
            credentials=self._credentials,
            account_names=extract_account_names(self._headers),
            ordering_key=_plugin_api.get_current_position() or _get_task_ordering_key(normalized_request),
            is_concurrent=self._is_concurrent,
            timeouts=_plugin_api.get_timeouts(call) if call else [],
            is_retry=is_renegotiation or self._parse_retry_headers(),
            attempt_id=f"{os.getpid()} {id(call)} {trial.number}" if trial else None,
            rejection_details=_describe_rejection(pending) if pending else None,
        )
        with self._interceptor.fail_if_blocked():
            request_id, recording = self._recorder.submit_request(request)
        if recording is None:
            self._request_id = request_id
            if call:
                self._interceptor.add_request_id(call, request_id)
            return None
        response: Json = recording["response"]
        self._recorded_timeout = recording.get("timed_out")
        if "unanswered" not in response:
            self._expire_recorded_timeout()
        return response

    def _parse_retry_headers(self) -> bool | None:
        if (retry_count := self._headers.get("x-stainless-retry-count")) is not None:
            return retry_count != "0"
        if match := re.search(r"attempt=(\d+)", self._headers.get("amz-sdk-request", "")):
            return match[1] != "1"
        return None

    def _expire_recorded_timeout(self) -> bool:
        if self._call is None or self._recorded_timeout is None:
            return False
        _plugin_api.expire_timeout(self._call, self._recorded_timeout)
        return True

    def stop_if_timed_out(self) -> None:
        """End the call at once with its recorded timeout, if any. For a recording without a response."""
        if self._expire_recorded_timeout():
            _plugin_api.abort_request()

    def store_response(self, response: Json) -> Json | None:
        """Store `response`. Return its redacted replacement, or None if redaction did not change it."""
        if self._request_id is None:
            return None
        return self._recorder.store_response(self._request_id, response)

    def store_failure(self, error: Exception) -> None:
        is_timeout = "timeout" in f"{type(error).__mro__} {error}".lower().replace("timed out", "timeout")
        self.store_response(responses.build_missing_response("timeout" if is_timeout else "connection"))


def _get_task_ordering_key(normalized_request: Json) -> tuple[int, ...]:
    """Return the current asyncio task's ordering key: a checksum of its first normalized request.

    The scheduling order of tasks may vary between runs, so it cannot identify them.
    """
    try:
        task = asyncio.current_task()
    except RuntimeError:
        return ()
    if task is None:
        return ()
    if task not in _ordering_keys:
        _ordering_keys[task] = zlib.crc32(ascii(normalized_request).encode())
    return (_ordering_keys[task],)


def _decode_header_value(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _describe_rejection(pending: PendingRequest) -> str | None:
    attempts = pending.trial.call.attempts
    if not attempts or not attempts[-1].violations or "judge" in pending.additions.stable_form:
        return None
    is_confidential = _plugin_api.get_call_details(pending.trial.call).is_confidential
    return f"Recorded reply: {_plugin_api.describe_attempt(attempts[-1], is_confidential)}"
