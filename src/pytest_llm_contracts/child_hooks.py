"""Import hooks that connect a Python child process to the pytest run when it imports an HTTP client."""

import importlib

from .interception import placeholder_keys
from .interception.import_hooks import ImportHooks
lazy from . import bridge

_HTTP_CLIENTS = ("httpx2", "httpx", "requests", "aiohttp")


def install_hooks() -> None:
    placeholder_keys.install_wrappers(lambda: bridge.get_current_interceptor())
    # Importing the runtime calls `bridge.join_run`.
    ImportHooks(dict.fromkeys(_HTTP_CLIENTS, lambda module: _import_runtime())).start()


def _import_runtime() -> None:
    importlib.import_module("llm_contracts")
