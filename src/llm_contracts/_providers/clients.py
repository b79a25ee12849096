"""The default clients, configured from each SDK's environment variables.

A client is never shared between event loops, or with a forked child process.
"""

import importlib
import os
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

lazy from anyio import Semaphore
lazy from anyio.lowlevel import current_token

from .._config import describe_other_block
from .._effects import Invoke, Steps
from .._errors import ConfigurationError
from . import gemini
from .pools import build_pooled_client_class
from .registry import CALLABLE, detect_sdk


@dataclass(frozen=True)
class _SdkConfig:
    module: str
    install_extra: str
    key_variables: tuple[str, ...]
    base_url_variable: str
    credential_variables: tuple[str, ...] = ()


_SDKS = {
    "openai": _SdkConfig("openai", "", ("OPENAI_API_KEY",), "OPENAI_BASE_URL"),
    "anthropic": _SdkConfig(
        "anthropic",
        "anthropic",
        ("ANTHROPIC_API_KEY",),
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE"),
    ),
    "google": _SdkConfig(
        "google.genai",
        "google",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        ("GOOGLE_GENAI_USE_VERTEXAI",),
    ),
}
_async_clients: dict[tuple[Any, ...], tuple[Any, AsyncIterator[None], Any]] = {}
_MAX_CONCURRENT_STARTS = 8
# google-genai does not retry by default. These match the defaults of the openai and anthropic SDKs.
_GOOGLE_RETRY_OPTIONS = {"attempts": 3, "initial_delay": 0.5, "max_delay": 8, "jitter": 0.25}


@dataclass(frozen=True)
class Endpoint:
    """The substitute for a client in another process: its base URL, and never its API key."""

    sdk: str
    base_url: str
    has_custom_auth: bool = False
    """Whether it authenticates without its SDK's standard API key, as Azure, Bedrock and Vertex do."""


def to_picklable_client(client: Any) -> Any:
    """Return the value to send to another process for `client`. A callable is returned unchanged."""
    if client is None or type(client) is Endpoint or (sdk := detect_sdk(client)) == CALLABLE:
        return client
    if sdk == "google":
        return Endpoint(sdk, gemini.get_base_url(client), bool(client._api_client.vertexai))
    is_cloud = "Azure" in type(client).__name__ or (
        sdk == "anthropic" and not type(client).__name__.endswith("Anthropic")
    )
    return Endpoint(sdk, str(client.base_url), is_cloud)


def get_default_client(
    name: str, endpoint: Endpoint | None, is_async: bool, choose_key: Callable[[str | None], str | None]
) -> Steps[Any]:
    sdk = _SDKS[name]
    if endpoint and endpoint.has_custom_auth:
        raise ConfigurationError(
            f"The client for {endpoint.base_url} cannot be sent to another process. Call configure() there."
        )
    base_url = endpoint.base_url if endpoint else os.environ.get(sdk.base_url_variable) or None
    key = next(filter(None, map(os.environ.get, sdk.key_variables)), None)
    other_credentials = tuple(filter(None, map(os.environ.get, sdk.credential_variables)))
    if not other_credentials:
        key = choose_key(key)
        if key is None and base_url is None:
            raise ConfigurationError(
                f"No API key is set. Set {sdk.key_variables[-1]}, or {sdk.base_url_variable} for a "
                "local server, or pass client= to configure() or prompt()."
                + describe_other_block("client", "judge_client")
            )
        key = key or "none"
    client_key = (name, base_url, key, other_credentials, os.getpid())
    if is_async:
        return (yield Invoke(partial(_get_async_client, client_key)))
    return _get_sync_client(client_key)


def _build_client(name: str, base_url: str | None, key: str | None, is_async: bool) -> Any:
    try:
        module = importlib.import_module(_SDKS[name].module)
    except ImportError:
        raise ConfigurationError(
            f'A model of "{name}:" needs: pip install "pytest-llm-contracts[{_SDKS[name].install_extra}]"'
        ) from None
    if name == "google":
        return module.Client(
            api_key=key, http_options={"base_url": base_url, "retry_options": _GOOGLE_RETRY_OPTIONS}
        )
    class_name = {"openai": "OpenAI", "anthropic": "Anthropic"}[name]
    client_class = getattr(module, f"Async{class_name}" if is_async else class_name)
    http_client = build_pooled_client_class(module.DefaultAsyncHttpxClient)() if is_async else None
    return client_class(base_url=base_url, api_key=key, http_client=http_client)


@lru_cache(maxsize=16)
def _get_sync_client(client_key: tuple[Any, ...]) -> Any:
    return _build_client(client_key[0], client_key[1], client_key[2], is_async=False)


async def _get_async_client(client_key: tuple[Any, ...]) -> Any:
    cache_key = (current_token(), *client_key)
    if cache_key not in _async_clients:
        for cached_key in list(_async_clients):  # A manually closed event loop has not finalized its clients.
            if getattr(cached_key[0].native_token, "is_closed", bool)():
                _async_clients.pop(cached_key, None)
        client = _build_client(client_key[0], client_key[1], client_key[2], is_async=True)

        async def close_at_shutdown() -> AsyncIterator[None]:
            # A loop finalizes its async generators at shutdown, the last chance to close the client.
            try:
                yield
            finally:
                _async_clients.pop(cache_key, None)
                await (client.aio.aclose() if client_key[0] == "google" else client.close())

        _async_clients[cache_key] = client, close_at_shutdown(), Semaphore(_MAX_CONCURRENT_STARTS)
        await anext(_async_clients[cache_key][1])
    client, _, start_semaphore = _async_clients[cache_key]
    # Limit concurrent starts. Thousands at once would block the loop until the first ones time out.
    async with start_semaphore:
        return client
