"""Code shared by the openai and anthropic SDKs: raw responses, event streams, timeouts and retries."""

import contextlib
import importlib
import inspect
import json
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, ClassVar, Protocol

from .._effects import Invoke, Steps
from .._errors import BudgetExceeded, ProviderError
from .._limits import Limits
from .._types import Reply
from .base import PreparedRequest, Provider, Stream
from .fast_path import build_direct_post, is_unpatched
from .replies import parse_body
from .sse import EventParser

# Lets the call's deadline expire first, so that the caller gets a timeout and not a connection error.
_TIMEOUT_MARGIN_SECONDS = 0.02


class Assembler(Protocol):
    """Builds one API's reply from its events."""

    def add_event(self, event: dict[str, Any]) -> str:
        """Consume `event`, and return the text that it adds to the answer."""

    def build_reply(self, has_done_marker: bool) -> Reply: ...


class SdkProvider(Provider):
    package: ClassVar[str]
    format_field: ClassVar[str]
    """The keyword of `create` that holds the schema."""
    path: ClassVar[str | None] = None
    """The URL path that `create` posts to, if it does nothing else."""

    @property
    def resource(self) -> Any:
        """The client's resource object that has `create`."""
        raise NotImplementedError

    @staticmethod
    def parse_response(response: Any) -> Reply:
        """Return the reply in `response`, an SDK object or parsed JSON."""
        raise NotImplementedError

    def create_assembler(self) -> Assembler:
        raise NotImplementedError

    @property
    def is_async(self) -> bool:
        # Duck typing, because an instrumentation proxy may wrap the client.
        return hasattr(self.client, "__aenter__") or inspect.iscoroutinefunction(
            getattr(self.client, "close", None)
        )

    @property
    def sdk(self) -> Any:
        return importlib.import_module(self.package)

    def send(self, prepared: PreparedRequest, limits: Limits) -> Steps[Reply]:
        kwargs, is_blocking = self._add_deadline_timeout(limits, prepared.kwargs), not self.is_async

        def build_effect(function: Callable[[], Any]) -> Invoke:
            return Invoke(function, limits.deadline, is_blocking)

        resource = self.resource
        if not is_unpatched(resource.create):  # A tracer or mock expects a normal `create` call.
            try:
                return self.parse_response((yield build_effect(partial(resource.create, **kwargs))))
            except json.JSONDecodeError as error:
                raise ProviderError(f"The provider's response is not JSON ({error}).") from error
        if limits.deadline and is_blocking:
            body = yield build_effect(
                partial(
                    self._read_body_before_deadline, self._move_schema_to_extra_body(kwargs, prepared), limits
                )
            )
        elif self.path and (post := build_direct_post(self.client, resource, self.path, kwargs)):
            body = (yield build_effect(post)).content
        else:  # The raw response skips the SDK's models.
            create = partial(
                resource.with_raw_response.create, **self._move_schema_to_extra_body(kwargs, prepared)
            )
            body = (yield build_effect(create)).http_response.content
        return self.parse_response(parse_body(body))

    def open_stream(self, prepared: PreparedRequest, limits: Limits) -> Steps[Stream]:
        kwargs, is_blocking = self._add_deadline_timeout(limits, prepared.kwargs), not self.is_async
        if not is_unpatched(self.resource.create):
            chunks = yield Invoke(partial(self.resource.create, **kwargs), limits.deadline, is_blocking)
            return _EventStream(self, chunks, chunks, limits)
        create = partial(
            self.resource.with_raw_response.create, **self._move_schema_to_extra_body(kwargs, prepared)
        )
        raw_response = yield Invoke(create, limits.deadline, is_blocking)
        response = raw_response.http_response
        # The SDK decodes binary streams.
        if "amazon.eventstream" in response.headers.get("content-type", ""):
            return _EventStream(self, response, (yield Invoke(raw_response.parse)), limits)
        return _EventStream(
            self, response, response.iter_bytes() if is_blocking else response.aiter_bytes(), limits
        )

    def _move_schema_to_extra_body(self, kwargs: dict[str, Any], prepared: PreparedRequest) -> dict[str, Any]:
        """Return `kwargs` with the schema in `extra_body`, which skips the SDK's recursive conversion."""
        if not prepared.has_format or self.format_field not in kwargs:
            return kwargs
        kwargs = kwargs.copy()
        schema = {self.format_field: kwargs.pop(self.format_field)}
        return kwargs | {"extra_body": schema | dict(kwargs.get("extra_body") or {})}

    def _add_deadline_timeout(self, limits: Limits, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return `kwargs` with a timeout that enforces `limits`, because a thread cannot be cancelled."""
        if not limits.can_abort and (not self.is_awaited or self.is_async):
            return kwargs
        base_timeout = kwargs.get("timeout", self.client.timeout)
        return kwargs | {"timeout": _build_deadline_timeout_class(self.sdk.Timeout)(base_timeout, limits)}

    def _read_body_before_deadline(self, kwargs: dict[str, Any], limits: Limits) -> bytes:
        """Return the response body, checking `limits` after each chunk.

        Some providers send whitespace as a keep-alive, so the read timeout alone would never expire.
        """
        chunks = []
        with self.resource.with_streaming_response.create(**kwargs) as response:
            try:
                for chunk in response.iter_bytes():
                    limits.raise_if_stopped()
                    chunks.append(chunk)
            except Exception as error:
                limits.raise_if_stopped()
                raise self.sdk.APIConnectionError(request=response.http_request) from error
        return b"".join(chunks)


@cache
def _build_deadline_timeout_class(timeout_class: Any) -> Any:
    class DeadlineTimeout(timeout_class):  # type: ignore[misc]
        """A timeout that checks `limits` on each access.

        The SDK reads its timeout again for each retry, which is the only opportunity to prevent that retry.
        """

        def __init__(self, base_timeout: Any, limits: Limits) -> None:
            self._base_timeout = (
                timeout_class(**base_timeout.as_dict())
                if hasattr(base_timeout, "as_dict")
                else timeout_class(base_timeout)
            )
            self._limits = limits

        def __getattr__(self, phase: str) -> float | None:
            if phase not in ("connect", "read", "write", "pool"):
                raise AttributeError(phase)
            self._limits.raise_if_stopped()
            base_timeout: float | None = getattr(self._base_timeout, phase)
            if self._limits.deadline is None:
                return base_timeout
            remaining_seconds = max(self._limits.deadline - time.monotonic(), 0) + _TIMEOUT_MARGIN_SECONDS
            return remaining_seconds if base_timeout is None else min(base_timeout, remaining_seconds)

    return DeadlineTimeout


class _EventStream(Stream):
    def __init__(self, provider: SdkProvider, source: Any, chunks: Any, limits: Limits) -> None:
        """`chunks` iterates over the bytes of `source`, or over the SDK's event objects."""
        self._provider, self._source = provider, source
        self._parser, self._assembler, self._has_ended = EventParser(), provider.create_assembler(), False
        if provider.is_async:
            self._read_next_chunk = Invoke(partial(anext, aiter(chunks), None), limits.deadline)
        else:
            self._read_next_chunk = Invoke(partial(next, iter(chunks), None), limits.deadline, blocking=True)

    def receive_text(self) -> Steps[Iterator[str] | None]:
        if self._has_ended or self._parser.is_done:
            return None
        try:
            data = yield self._read_next_chunk
        except BudgetExceeded:
            raise
        except Exception as error:
            sdk = self._provider.sdk
            if isinstance(error, sdk.APIError) and not isinstance(error, sdk.APIConnectionError):
                raise ProviderError(f"The provider reported an error in the stream: {error}") from error
            request = getattr(getattr(self._source, "response", self._source), "request", None)
            raise sdk.APIConnectionError(
                message="The connection was lost during the stream.", request=request
            ) from error
        self._has_ended = data is None
        events = (
            self._parser.parse_events(data)
            if isinstance(data, bytes | None)
            else [data.to_dict(warnings=False)]
        )
        return filter(None, map(self._assembler.add_event, events))

    def close(self) -> Steps[None]:
        for name in ("aclose", "close") if self._provider.is_async else ("close",):
            if hasattr(self._source, name):  # A mock's list of events has neither.
                with contextlib.suppress(ValueError):  # A thread is still reading, until its timeout.
                    yield Invoke(getattr(self._source, name))
                return

    def build_reply(self) -> Reply:
        return self._assembler.build_reply(self._parser.is_done)
