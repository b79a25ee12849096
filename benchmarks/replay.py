"""Compare replay time with pytest-recording and cassetter, and each one's overhead on unrelated suites."""

import argparse
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

from cpu import build_completion, build_tool_call_completion

# Plugin name -> (record flag, marker, `vcr_config` that enables body matching).
PLUGINS = {
    "llm_contracts": ("--llm-record", "llm(min_pass=0.9)", ""),
    "recording": ("--record-mode=once", "vcr", '{"match_on": ["method", "uri", "body"]}'),
    "cassetter": (
        "--record-mode=once",
        "filterwarnings()",
        '{"match_on": ["json_body"], "intercept": ["httpx2"]}',
    ),
    None: ("-q", "filterwarnings()", ""),
}
# TOML loads faster than the default YAML. Each row's marker selects it, by the name of its cassette.
CASSETTER_ROW_MARKER = 'pytest.mark.vcr(f"{test}.toml")'
SUITE_TEMPLATE = """
import httpx2, openai, pytest
from pydantic import BaseModel
class Answer(BaseModel):
    word: str
client = openai.OpenAI(base_url="{url}", api_key="none", http_client={http_client})
{ask}
{config}
@pytest.mark.{marker}
@pytest.mark.parametrize("test", [pytest.param(test, marks={row_marks}) for test in range({tests})])
def test_it(test):
    for call in range({calls}):
        text = f"Question {{test}}.{{call}}\\n" + "Some words of context.\\n" * 88
        assert "Yes" in ask([{{"role": "user", "content": text}}])
"""
DIRECT_SOURCE = """
ask = lambda messages: client.chat.completions.create(model="m", messages=messages).choices[0].message.content
"""
CONTRACTED_SOURCE = """
from llm_contracts import ensures, prompt
answer = ensures(Answer)(lambda messages: prompt(messages, client=client, model="m"))
ask = lambda messages: answer(messages).word
"""
INSTRUCTOR_SOURCE = """
import instructor
patched = instructor.from_openai(client, mode=instructor.Mode.TOOLS)
ask = lambda messages: patched.create(model="m", messages=messages, response_model=Answer).word
"""
ANSWER = '{"word": "Yes"}'
# The lower bound for replay time: no plugin, and the response in memory.
MOCK_CLIENT_SOURCE = f"""httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(
    200, content={build_completion(ANSWER)!r}, headers={{"content-type": "application/json"}})))"""
# Times only the test loop, which excludes start-up and the SDK's first import.
TIMER_SOURCE = """
import time, pytest
@pytest.hookimpl(wrapper=True)
def pytest_runtestloop(session):
    getattr(session.items[0].module, "client", None) and session.items[0].module.client.chat.completions
    started = time.process_time()
    yield
    open("seconds", "w").write(str(time.process_time() - started))
    return True
"""


class Case(NamedTuple):
    test_count: int
    call_count: int
    is_typed: bool
    plugins: tuple[str | None, ...] = ("llm_contracts", "cassetter", None)


CASES = {
    "typed": Case(200, 3, True, tuple(PLUGINS)),
    "typed-rows": Case(500, 1, True),
    "direct": Case(200, 3, False, tuple(PLUGINS)),
    "direct-rows": Case(500, 1, False),
    "large-cassette": Case(1, 1000, False, ("llm_contracts", "cassetter")),
    "scaling": Case(1, 10_000, False, ("llm_contracts",)),
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        has_tools = b'"tools"' in self.rfile.read(int(self.headers["content-length"]))
        body = build_tool_call_completion(ANSWER, "Answer") if has_tools else build_completion(ANSWER)
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def run_pytest(directory, plugin, *flags):
    """Run pytest in `directory`, and return the CPU seconds of the test loop and of the whole process."""
    start_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    command = [sys.executable, "-m", "pytest", "-q", *(["-p", plugin] if plugin else []), *flags]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OTEL_SDK_DISABLED": "true"}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Otherwise each run recompiles the plugins.
    result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr
    process_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start_seconds
    return float((directory / "seconds").read_text()), process_seconds


def create_project(root, name, source):
    directory = root / name
    directory.mkdir()
    for file_name, text in {
        "pytest.ini": "[pytest]",
        "conftest.py": TIMER_SOURCE,
        "test_suite.py": source,
    }.items():
        (directory / file_name).write_text(text)
    return directory


def build_suite(url, case, plugin):
    """Return the source of the tests of `case` for `plugin`. With None, the response is in memory."""
    _, marker, config = PLUGINS[plugin]
    if not case.is_typed:
        call_source = DIRECT_SOURCE
    elif plugin in ("llm_contracts", None):
        call_source = CONTRACTED_SOURCE
    else:
        call_source = INSTRUCTOR_SOURCE
    return SUITE_TEMPLATE.format(
        url=url,
        http_client=None if plugin else MOCK_CLIENT_SOURCE,
        ask=call_source,
        config=config and f'@pytest.fixture(scope="module")\ndef vcr_config():\n    return {config}',
        marker=marker,
        row_marks=CASSETTER_ROW_MARKER if plugin == "cassetter" else (),
        tests=case.test_count,
        calls=case.call_count,
    )


def benchmark_replay(root, url, name, case, round_count):
    directories = {}
    for plugin in case.plugins:
        directories[plugin] = create_project(root, f"{name}-{plugin}", build_suite(url, case, plugin))
        if plugin:
            run_pytest(directories[plugin], plugin, PLUGINS[plugin][0])
    runs = [
        [run_pytest(directory, plugin)[0] for plugin, directory in directories.items()]
        for _ in range(round_count)
    ]
    median_seconds = dict(zip(directories, map(statistics.median, zip(*runs, strict=True)), strict=True))
    unit_count, unit = (case.test_count, "test") if case.test_count > 1 else (case.call_count, "call")
    cells = dict.fromkeys(PLUGINS, "")
    for plugin, seconds in median_seconds.items():
        cells[plugin] = f"{1e3 * seconds / unit_count:.2f} ms"
        if plugin not in ("llm_contracts", None):
            cells[plugin] += f" ({seconds / median_seconds['llm_contracts']:.2f}x)"
    calls = f"{case.call_count:,} {'typed' if case.is_typed else 'direct'} call{'s' * (case.call_count > 1)}"
    label = f"{case.test_count:,} tests of {calls}" if case.test_count > 1 else f"{calls} in one cassette"
    print(f"| {label}, per {unit} | {' | '.join(cells.values())} |", flush=True)


def measure_unrelated_suite(root, label, source, plugins, round_count):
    directory = create_project(root, label.replace(" ", "_"), source)
    runs = [[run_pytest(directory, plugin)[1] for plugin in plugins] for _ in range(round_count)]
    *plugin_seconds, baseline_seconds = map(min, zip(*runs, strict=True))
    print(
        f"| {label} | {' | '.join(f'{seconds / baseline_seconds - 1:+.1%}' for seconds in plugin_seconds)} |",
        flush=True,
    )


def measure_unrelated_suites(root, url, round_count):
    plugins = list(PLUGINS)
    source = 'import pytest\n@pytest.mark.parametrize("n", range(2000))\ndef test_it(n):\n    assert n >= 0'
    measure_unrelated_suite(root, "2,000 other tests", source, plugins, round_count)
    source = SUITE_TEMPLATE.format(
        url=url,
        http_client=None,
        ask=DIRECT_SOURCE,
        config="",
        marker="filterwarnings()",
        row_marks=(),
        tests=500,
        calls=1,
    )
    measure_unrelated_suite(root, "500 other tests that call an SDK", source, plugins, round_count)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    case_names = [*CASES, "unrelated"]
    parser.add_argument("--cases", nargs="+", choices=case_names, default=case_names)
    parser.add_argument(
        "--rounds", type=int, default=5, help="runs of each case; unrelated has 3 times as many"
    )
    arguments = parser.parse_args()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/v1"
    print("| Case | Ours | pytest-recording | cassetter | No plugin |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as root:
        for name in arguments.cases:
            if name == "unrelated":
                measure_unrelated_suites(Path(root), url, 3 * arguments.rounds)
            else:
                benchmark_replay(Path(root), url, name, CASES[name], arguments.rounds)


if __name__ == "__main__":
    main()
