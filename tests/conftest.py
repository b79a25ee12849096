import json
import re
import subprocess
import threading
from contextlib import ExitStack

import pytest
from hypothesis import settings
from server import Server, get_prompt_text

from llm_contracts import configure
from llm_contracts.testing import fake_model

collect_ignore = ["format_1", "format_2"]  # Users' projects, each of which a test runs as a whole.

settings.register_profile("quick", derandomize=True, max_examples=150, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _disable_outer_plugin(monkeypatch):
    """Stop the outer pytest run's plugin from intercepting requests to the scripted server."""
    monkeypatch.setattr("pytest_llm_contracts.bridge.runs", [])
    monkeypatch.delenv("LLM_CONTRACTS_PYTEST")


@pytest.fixture(autouse=True)
def _disable_opentelemetry_plugin(request, monkeypatch):
    """Keep the plugin idle, as in most programs, even if another test has imported OpenTelemetry."""
    if not re.search("opentelemetry|README", request.path.read_text("utf-8")):
        monkeypatch.setattr(
            "llm_contracts._integrations.opentelemetry.OpenTelemetryPlugin._llm_contracts_is_idle",
            lambda self: True,
        )


@pytest.fixture
def start_server():
    servers = []

    def start():
        servers.append(Server())
        threading.Thread(target=servers[-1].serve_forever, args=(0.005,), daemon=True).start()
        return servers[-1]

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server, monkeypatch):
    server = start_server()
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.root_url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-0123456789")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")
    monkeypatch.setenv("GOOGLE_GEMINI_BASE_URL", server.root_url)
    monkeypatch.setenv("GEMINI_API_KEY", "gemini-0123456789")
    monkeypatch.setenv("LLM_CONTRACTS_MODEL", "test-model")
    # A later server may get this one's port, and must not inherit its cached rejections.
    monkeypatch.setattr("llm_contracts._providers.negotiation._rejection_cache", set())
    yield server
    configure(model=None, client=None, judge_model=None, judge_client=None, mode=None)


class Fake(ExitStack):
    """A `fake_model` block that lasts until the end of the test, and is scripted like `Server`."""

    def set_replies(self, *replies):
        """Reset the request log and queue `replies`. The last one repeats."""
        self.close()
        self.requests = self.enter_context(fake_model(*replies[:-1], lambda messages: replies[-1])).requests

    def get_prompt_text(self, index):
        """Return the text of all messages of the request at `index`."""
        return get_prompt_text({"messages": self.requests[index].messages})


@pytest.fixture
def fake():
    with Fake() as fake:
        fake.requests = fake.enter_context(fake_model()).requests
        yield fake


PRELUDE = """
import asyncio, os, pytest
from llm_contracts import *

@contract
def ask(text: str) -> str:
    return prompt(text)

@contract
async def ask_async(text: str) -> str:
    return prompt(text)
"""


class Project:
    """A user's project in a temporary directory."""

    def __init__(self, pytester, server):
        self.pytester, self.server, self.path = pytester, server, pytester.path
        self.plugins = []

    def write(self, source, name="test_app"):
        import textwrap

        (self.path / f"{name}.py").write_text(PRELUDE + textwrap.dedent(source), encoding="utf-8")

    def edit(self, old, new, name="test_app"):
        file = self.path / f"{name}.py"
        assert old in file.read_text(encoding="utf-8")
        file.write_text(file.read_text(encoding="utf-8").replace(old, new), encoding="utf-8")

    def run(self, *args, in_subprocess=False, **outcomes):
        run = self.pytester.runpytest_subprocess if in_subprocess else self.pytester.runpytest_inprocess
        plugins = ["llm_contracts", "asyncio", "no:cacheprovider", *self.plugins]
        if any(arg.startswith("-n") for arg in args):
            plugins.append("xdist")
        result = run(
            *(f"-p{name}" for name in plugins), "-o", "asyncio_default_fixture_loop_scope=function", *args
        )
        result.text = result.stdout.str() + result.stderr.str()
        if outcomes:
            result.assert_outcomes(**outcomes)
        return result

    def record(self, *args, **outcomes):
        return self.run("--llm-record", *args, **outcomes)

    def replay(self, *args, **outcomes):
        """Run pytest in replay mode, and assert that the server received no request."""
        request_count = len(self.server.requests)
        result = self.run(*args, **outcomes)
        assert len(self.server.requests) == request_count
        return result

    def record_and_replay(self, source, *args, passed=1, **options):
        self.write(source)
        self.record(*args, passed=passed, **options)
        return self.replay(*args, passed=passed, **options)

    def run_git(self, *arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        subprocess.run(["git", *identity, *arguments], cwd=self.path, check=True, capture_output=True)

    def commit_files(self):
        for arguments in (["init"], ["add", "."], ["commit", "--allow-empty", "-m", "Record"]):
            self.run_git(*arguments)

    @property
    def files(self):
        return {
            path: path.read_bytes() for path in sorted(self.path.glob("cassettes/**/*")) if path.is_file()
        }

    @property
    def cassette_text(self):
        return b"".join(self.files.values()).decode()

    @property
    def recordings(self):
        return [
            recording for content in self.files.values() for recording in json.loads(content)["recordings"]
        ]


@pytest.fixture(scope="session")
def _preload_modules():
    """Import modules that are slow or unsafe to import twice: pytester unloads an inner run's imports."""
    import importlib

    names = "openai.resources anthropic.resources vcr vcr.stubs.aiohttp_stubs fastapi.testclient genai_prices.data"
    for name in [
        *names.split(),
        "anyio._backends._asyncio",
        "anyio._backends._trio",
        "httpcore2",
        "httpcore",
        "langchain_core.tracers.context",
        "google.genai",
    ]:
        importlib.import_module(name)


@pytest.fixture
def project(pytester, server, monkeypatch, _preload_modules):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")  # Loading all that is installed takes seconds.
    pytester.makeini("[pytest]")
    server.set_numbered_replies()
    return Project(pytester, server)
