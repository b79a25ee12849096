"""The environment variables of a covered test and of its child processes.

A Python child process connects to the run, so its model calls are recorded and replayed. In replay mode,
every child also gets placeholder keys, and base URLs of a local server that fails the test.
"""

import contextlib
import functools
import json
import os
import subprocess
import threading
from collections.abc import Callable, Collection, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Literal, NoReturn

from ..protocol import IPC_DIRECTORY_VARIABLE, PLACEHOLDER_KEY, RequestBlocked
from . import placeholder_keys

type ChildMode = Literal["record", "replay"] | None

_STARTUP_DIRECTORY = str(Path(__file__).with_name("child_startup"))
_KEY_VARIABLES = (
    *(
        f"{name}_API_KEY"
        for name in ("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GEMINI", "GOOGLE", "CO", "COHERE")
    ),
    *(
        f"{name}_API_KEY"
        for name in ("GROQ", "MISTRAL", "OPENROUTER", "DEEPSEEK", "XAI", "TOGETHER", "FIREWORKS")
    ),
    *("AZURE_OPENAI_AD_TOKEN", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK"),
)
_URL_VARIABLES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL")
_URL_VARIABLES_IF_SET = ("OPENAI_API_BASE", "AZURE_OPENAI_ENDPOINT")
_CHILD_CALLED_MODEL_MESSAGE = (
    "A child process called a model, and it cannot be recorded, since it does not run in this Python "
    "environment. Nothing was sent. Mark the test with @pytest.mark.llm(live=True) to allow the call."
)


def get_key_variable(endpoint: str) -> str:
    """Return the variable that usually holds the key for the API of `endpoint`."""
    if endpoint.startswith("/v1/messages"):
        return "ANTHROPIC_API_KEY"
    if endpoint.startswith("/deployments/"):
        return "AZURE_OPENAI_API_KEY"
    return "GEMINI_API_KEY" if ":" in endpoint else "OPENAI_API_KEY"


class Environment:
    def __init__(self, block_request: Callable[[str], NoReturn]) -> None:
        self._block_request = block_request
        self._child_mode: ChildMode = None
        self._restore_keys: Callable[[], None] = lambda: None
        self._overridden_names: Collection[str] = ()
        self._is_popen_wrapped = False
        self._cleanup = contextlib.ExitStack()

    def update(self, key_names: Collection[str], child_mode: ChildMode) -> None:
        """Configure the environment for the current scope. Missing `key_names` get the placeholder."""
        self._restore_keys()
        self._restore_keys = placeholder_keys.add_placeholders(placeholder_keys.find_missing_keys(key_names))
        self._child_mode = child_mode
        # `os.system` and multiprocessing use the C-level environment, which `os.putenv` sets without
        # changing `os.environ`.
        for name in self._overridden_names:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
        overrides = self._build_overrides(os.environ)
        self._overridden_names = overrides.keys()
        for name, value in overrides.items():
            os.putenv(name, value)
        if child_mode and not self._is_popen_wrapped:
            self._wrap_popen()

    def close(self) -> None:
        self.update((), None)
        self._cleanup.close()

    def _build_overrides(self, environment: Mapping[str, str]) -> dict[str, str]:
        if self._child_mode is None:
            return {}
        python_path = os.pathsep.join(filter(None, [_STARTUP_DIRECTORY, environment.get("PYTHONPATH")]))
        overrides = {
            "PYTHONPATH": python_path,
            IPC_DIRECTORY_VARIABLE: os.environ.get(IPC_DIRECTORY_VARIABLE, ""),
        }
        if self._child_mode == "replay":
            overrides |= {name: PLACEHOLDER_KEY for name in _KEY_VARIABLES if environment.get(name)}
            url_variables = [*_URL_VARIABLES, *filter(environment.get, _URL_VARIABLES_IF_SET)]
            overrides |= dict.fromkeys(url_variables, self._blocking_server_url)
        return overrides

    def _wrap_popen(self) -> None:
        """Apply the overrides in `Popen`, since a test may pass `env`, such as a copy of `os.environ`."""
        original_init: Any = subprocess.Popen.__init__

        @functools.wraps(original_init)
        def wrapper(*args: Any, **kwargs: Any) -> None:
            if self._child_mode:
                environment = os.environ if kwargs.get("env") is None else kwargs["env"]
                kwargs["env"] = {**environment, **self._build_overrides(environment)}
            original_init(*args, **kwargs)

        self._cleanup.callback(setattr, subprocess.Popen, "__init__", original_init)
        subprocess.Popen.__init__ = wrapper  # type: ignore[method-assign]
        self._is_popen_wrapped = True

    @functools.cached_property
    def _blocking_server_url(self) -> str:
        block_request = self._block_request

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                with contextlib.suppress(RequestBlocked):
                    block_request(_CHILD_CALLED_MODEL_MESSAGE)
                self.rfile.read(int(self.headers.get("content-length") or 0))
                self.send_response(400)
                self.end_headers()
                self.wfile.write(json.dumps({"error": {"message": _CHILD_CALLED_MODEL_MESSAGE}}).encode())

            def log_message(self, format: str, *args: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(
            target=server.serve_forever, args=(0.05,), name="llm-contracts-refusal", daemon=True
        ).start()
        self._cleanup.callback(server.server_close)
        self._cleanup.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/v1"
