"""HTTP library wrappers that route model requests through vcrpy's stubs and pass other requests through.

This is the only module that uses vcrpy's private names. vcrpy's patchers are not used, because they intercept
every request of a process and are bound to one thread.
"""

import functools
import importlib
import io
import sys
import urllib.request
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from http.client import responses as reasons
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol

# This imports each HTTP library that is installed, and saves its methods before they are wrapped.
import vcr.patch
from vcr.filters import decode_response
from vcr.request import Request
from vcr.stubs import VCRHTTPConnection, VCRHTTPSConnection, httpx_stubs
lazy import anyio

from ..cassettes import responses
from ..protocol import Json


class ExchangeProtocol(Protocol):
    def replay_response(self, body: bytes | None, content_type: str) -> Json | None: ...

    def store_response(self, response: Json) -> Json | None: ...

    def store_failure(self, error: Exception) -> None: ...

    def stop_if_timed_out(self) -> None: ...


type ExchangeFactory = Callable[[str, str, Mapping[str, Any], bytes | None], ExchangeProtocol | None]
"""Maps a method, URL, headers and body (None if streamed) to an exchange, or to None for pass-through."""
type _CassetteFactory = Callable[[str, str, Mapping[str, object], object], _CassetteAdapter | None]
type _Method = Callable[..., Any]

_SHOULD_RETRY_HEADER = "x-should-retry"
_is_inside_transport = ContextVar("llm_contracts_inside_transport", default=False)


class Transports:
    def __init__(self, create_exchange: ExchangeFactory) -> None:
        self._create_exchange = create_exchange
        self._patches: dict[tuple[type, str], tuple[object, object]] = {}

    def install_wrappers(self) -> bool:
        """Install each missing wrapper, and return True.

        Return False while a user's vcrpy cassette is open, since its exit would remove the wrappers.
        """
        if _is_user_cassette_open():
            return False
        _import_connection_pools()
        for owner, name, wrap in _iter_patch_targets():
            original = getattr(owner, name)
            _, installed_wrapper = self._patches.get((owner, name), (None, None))
            if original is not installed_wrapper:
                wrapper = functools.wraps(original)(wrap(original, self._create_cassette))
                self._patches[owner, name] = original, wrapper
                setattr(owner, name, wrapper)
        return True

    def remove_wrappers(self) -> None:
        for (owner, name), (original, wrapper) in self._patches.items():
            if vars(owner).get(name) is wrapper:
                setattr(owner, name, original)

    def _create_cassette(
        self, method: str, url: str, headers: Mapping[str, object], body: object
    ) -> _CassetteAdapter | None:
        # One library may run on another, and urllib3 retries by calling itself.
        if _is_inside_transport.get() or _is_user_cassette_open():
            return None
        if isinstance(body, str):
            body = body.encode(errors="replace")
        exchange = self._create_exchange(method, url, headers, body if isinstance(body, bytes) else None)
        return _CassetteAdapter(exchange) if exchange else None


def _import_connection_pools() -> None:
    """Import the pool modules early. httpx imports them lazily, which fails on a mocked file system."""
    for client, pool in (("httpx2", "httpcore2"), ("httpx", "httpcore")):
        if client in sys.modules:
            importlib.import_module(pool)


def _is_user_cassette_open() -> bool:
    return bool(vcr.patch._bindings.layers)


class _NoResponseError(Exception):
    def __init__(self, response: Json) -> None:
        self.is_timeout = response["unanswered"] != "connection"
        self.seconds: float = response.get("seconds", 0)


class _CassetteAdapter:
    """The cassette interface that vcrpy's stubs expect, for a single request."""

    write_protected = False

    def __init__(self, exchange: ExchangeProtocol) -> None:
        self._exchange = exchange
        self.redacted_response: Json | None = None
        """The redacted response. It replaces the live one, so that replay has the same result."""

    def filter_request(self, request: Request) -> Request:
        return request

    def can_play_response_for(self, request: Request) -> bool:
        return True  # Otherwise the stub connects before it calls `_try_play_response`.

    def _try_play_response(self, request: Request) -> Json | None:
        content_type = str(request.headers.get("content-type", ""))
        stored = self.redacted_response or self._exchange.replay_response(request.body_bytes, content_type)
        if stored is None:
            return None
        if "unanswered" in stored:
            raise _NoResponseError(stored)
        status, headers = stored["status"], {name: [value] for name, value in stored["headers"].items()}
        if status >= 400:
            headers[_SHOULD_RETRY_HEADER] = [
                "false"
            ]  # The SDK retried during recording, and a retry would sleep.
        body = {"string": responses.get_content(stored)}
        return {
            "status": {"code": status, "message": reasons.get(status, "")},
            "headers": headers,
            "body": body,
        }

    def append(self, request: Request, response: Json) -> None:
        response = decode_response(response)
        headers = {name.lower(): values[0] for name, values in response["headers"].items()}
        content = response["body"].get("string", b"")
        self.redacted_response = self._exchange.store_response(
            responses.serialize_response(response["status"]["code"], headers, content)
        )

    _append_filtered_request = append

    def send_request[T](self, stub: Callable[[], T]) -> T:
        response = stub()
        return stub() if self.redacted_response else response

    async def send_request_async[T](self, stub: Callable[[], Awaitable[T]]) -> T:
        response = await _await_with_recorded_delay(stub())
        return await stub() if self.redacted_response else response

    @contextmanager
    def handle_failures(
        self, timeout_error: Callable[[str], Exception], connection_error: Callable[[str], Exception]
    ) -> Iterator[None]:
        """Store a request that gets no response, and replay that as the HTTP library's exception."""
        try:
            yield
        except _NoResponseError as error:
            self._exchange.stop_if_timed_out()
            error_type = timeout_error if error.is_timeout else connection_error
            raise error_type("No response was received when this request was recorded.") from None
        except Exception as error:
            self._exchange.store_failure(error)
            raise


async def _await_with_recorded_delay[T](awaitable: Awaitable[T]) -> T:
    """Await `awaitable`, and sleep before raising `_NoResponseError`.

    In replay, the delay lets concurrent requests finish first, and lets the code that cancelled the request
    during recording cancel it again.
    """
    try:
        return await awaitable
    except _NoResponseError as error:
        await anyio.sleep(2 * error.seconds + 0.05)
        raise


def _iter_patch_targets() -> Iterator[tuple[type, str, Callable[[_Method, _CassetteFactory], _Method]]]:
    for httpx in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        yield httpx.HTTPTransport, "handle_request", functools.partial(_wrap_httpx, httpx)
        yield httpx.AsyncHTTPTransport, "handle_async_request", functools.partial(_wrap_async_httpx, httpx)
    if urllib3 := sys.modules.get("urllib3"):
        yield urllib3.HTTPConnectionPool, "urlopen", functools.partial(_wrap_urllib3, urllib3)
    if aiohttp := sys.modules.get("aiohttp"):
        yield aiohttp.ClientSession, "_request", functools.partial(_wrap_aiohttp, aiohttp)
    yield urllib.request.AbstractHTTPHandler, "do_open", _wrap_urllib


def _wrap_httpx(httpx: ModuleType, original: _Method, create_cassette: _CassetteFactory) -> _Method:
    def wrapper(transport: Any, request: Any) -> Any:
        view, headers = _build_request_view(request), dict(request.headers.items())
        cassette = create_cassette(request.method, view.url, headers, vars(request).get("_content"))
        with _is_inside_transport.set(True):
            if cassette is None:
                return original(transport, request)
            with cassette.handle_failures(httpx.ReadTimeout, httpx.ConnectError):
                send = _build_sender(original, request)
                return cassette.send_request(
                    lambda: httpx_stubs._vcr_handle_request(cassette, send, transport, view, httpx)
                )

    return wrapper


def _wrap_async_httpx(httpx: ModuleType, original: _Method, create_cassette: _CassetteFactory) -> _Method:
    async def wrapper(transport: Any, request: Any) -> Any:
        view, headers = _build_request_view(request), dict(request.headers.items())
        cassette = create_cassette(request.method, view.url, headers, vars(request).get("_content"))
        with _is_inside_transport.set(True):
            if cassette is None:
                return await original(transport, request)
            with cassette.handle_failures(httpx.ReadTimeout, httpx.ConnectError):
                send = _build_sender(original, request)
                return await cassette.send_request_async(
                    lambda: httpx_stubs._vcr_handle_async_request(cassette, send, transport, view, httpx)
                )

    return wrapper


def _build_request_view(request: Any) -> SimpleNamespace:
    """Return a view of `request` with only `content-type`, since the stub copies headers slowly."""
    headers = {"content-type": request.headers.get("content-type", "")}
    return SimpleNamespace(
        method=request.method, url=str(request.url), stream=request.stream, headers=headers
    )


def _build_sender(original: _Method, request: Any) -> _Method:
    def send(transport: object, view: SimpleNamespace) -> Any:
        request.stream = view.stream
        # vcrpy cannot decode every encoding that httpx accepts, and a compressed body cannot be redacted.
        request.headers["accept-encoding"] = "gzip, deflate"
        return original(transport, request)

    return send


def _wrap_urllib3(urllib3: ModuleType, original: _Method, create_cassette: _CassetteFactory) -> _Method:
    def wrapper(
        pool: Any, method: str, url: str, body: Any = None, headers: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        absolute_url = url if "://" in url[:8] else f"{pool.scheme}://{pool.host}{url}"
        cassette = create_cassette(method, absolute_url, headers or {}, body or b"")
        with _is_inside_transport.set(True):
            if cassette is None:
                return original(pool, method, url, body, headers, *args, **kwargs)
            request = Request(method, url, body, dict(headers or {}))
            timeout_error = functools.partial(urllib3.exceptions.ReadTimeoutError, pool, url)
            _patch_botocore_retries()
            with cassette.handle_failures(timeout_error, urllib3.exceptions.ProtocolError):
                if (response := cassette._try_play_response(request)) is None:
                    streaming_kwargs = kwargs | {"preload_content": False}
                    response = _read_response(
                        original(pool, method, url, request.body_bytes, headers, *args, **streaming_kwargs)
                    )
                    cassette.append(request, response)
                    if cassette.redacted_response:
                        response = cassette._try_play_response(request)
        assert response is not None
        return urllib3.HTTPResponse(
            io.BytesIO(response["body"]["string"]),
            {key: values[0] for key, values in response["headers"].items()},
            response["status"]["code"],
            reason=response["status"]["message"],
            preload_content=kwargs.get("preload_content", True),
        )

    return wrapper


def _read_response(live_response: Any) -> Json:
    framing_headers = ("content-encoding", "content-length", "transfer-encoding")
    response = {
        "status": {"code": live_response.status, "message": live_response.reason},
        "headers": {
            key: [value] for key, value in live_response.headers.items() if key.lower() not in framing_headers
        },
        "body": {"string": live_response.read(decode_content=True)},
    }
    live_response.release_conn()
    return response


def _patch_botocore_retries() -> None:
    """Make boto3 honor `x-should-retry`, with which a replayed error disables retries in other SDKs."""
    endpoint = getattr(sys.modules.get("botocore.endpoint"), "Endpoint", None)
    if endpoint is None or hasattr(endpoint._needs_retry, "__wrapped__"):
        return
    original = endpoint._needs_retry

    @functools.wraps(original)
    def needs_retry(
        self: Any, attempts: int, model: Any, request: Any, response: Any = None, *args: Any
    ) -> Any:
        if response and response[0].headers.get(_SHOULD_RETRY_HEADER) == "false":
            return False
        return original(self, attempts, model, request, response, *args)

    endpoint._needs_retry = needs_retry


def _wrap_aiohttp(aiohttp: ModuleType, original: _Method, create_cassette: _CassetteFactory) -> _Method:
    from vcr.stubs.aiohttp_stubs import vcr_request

    async def wrapper(session: Any, method: str, str_or_url: Any, **kwargs: Any) -> Any:
        url, data = session._build_url(str_or_url), kwargs.get("data")
        if kwargs.get("json") is not None:
            data = session.json_serialize(kwargs["json"])
        headers = {**session.headers, **dict(kwargs.get("headers") or {})}
        cassette = create_cassette(
            method, str(url.update_query(kwargs.get("params") or {})), headers, data or b""
        )
        with _is_inside_transport.set(True):
            if cassette is None:
                return await original(session, method, str_or_url, **kwargs)
            # The stub does not serialize payload objects, and normalization needs the request's bytes.
            if kwargs.pop("json", None) is not None:
                data = aiohttp.StringPayload(data, content_type="application/json")
            elif isinstance(data, dict):
                data = aiohttp.FormData(data)()
            elif isinstance(data, aiohttp.FormData):
                data = data()
            if isinstance(data, aiohttp.Payload):
                kwargs["headers"] = {"Content-Type": data.content_type, **dict(kwargs.get("headers") or {})}
                kwargs["data"] = await data.as_bytes()
            with cassette.handle_failures(aiohttp.ServerTimeoutError, aiohttp.ClientConnectionError):
                return await cassette.send_request_async(
                    lambda: vcr_request(lambda: cassette, original)(session, method, url, **kwargs)
                )

    return wrapper


def _wrap_urllib(original: _Method, create_cassette: _CassetteFactory) -> _Method:
    def wrapper(handler: Any, connection: Any, request: Any, **kwargs: Any) -> Any:
        headers = dict(request.header_items())
        cassette = create_cassette(request.get_method(), request.full_url, headers, request.data or b"")
        if cassette is None:
            with _is_inside_transport.set(True):
                return original(handler, connection, request, **kwargs)
        stub = VCRHTTPSConnection if request.type == "https" else VCRHTTPConnection
        with _is_inside_transport.set(True), cassette.handle_failures(TimeoutError, urllib.error.URLError):
            connection_class = type(stub.__name__, (stub,), {"cassette": cassette})
            return cassette.send_request(lambda: original(handler, connection_class, request, **kwargs))

    return wrapper
