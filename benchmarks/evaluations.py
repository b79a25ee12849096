"""Time the recording and replay of `evaluate`, and compare replay with pydantic-evals under cassetter."""

import argparse
import statistics
import tempfile
import threading
import time
from http.server import ThreadingHTTPServer
from pathlib import Path

from replay import PLUGINS, Handler, create_project, run_pytest

RECORDING_CONCURRENCY = 16
# Each suite builds its rows inside the test, so that the timer includes them.
COMMON_TEMPLATE = """
import asyncio, openai, pytest
from pydantic import BaseModel
class Answer(BaseModel):
    word: str
client = openai.{client_class}(base_url="{url}", api_key="none")
texts = [f"Question {{index}}\\n" + "Some words of context.\\n" * 88 for index in range({row_count})]
"""
EVALUATE_TEMPLATE = """
from llm_contracts import Example, contract, evaluate, prompt
@contract
{keyword} answer(text: str) -> Answer:
    return prompt(text, client=client, model="m")
def test_it():
    examples = [Example({{"text": text}}, Answer(word="Yes")) for text in texts]
    assert {runner}(evaluate(answer, examples{options})).accuracy == 1
"""
PYDANTIC_EVALS_TEMPLATE = """
from pydantic_ai import Agent, NativeOutput, PromptedOutput, ToolOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected
model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
agent = Agent(model, output_type={output_class}(Answer, name="Answer"), name="benchmark")
async def answer(text):
    return (await agent.run(text)).output
@pytest.fixture(scope="module")
def vcr_config():
    return {{"match_on": ["json_body"], "intercept": ["httpx2"]}}
@pytest.mark.vcr("rows.{cassette_format}")
def test_it():
    cases = [Case(inputs=text, expected_output=Answer(word="Yes")) for text in texts]
    dataset = Dataset(name="benchmark", cases=cases, evaluators=[EqualsExpected()])
    report = dataset.evaluate_sync(answer, max_concurrency={concurrency}, progress=False)
    assert not report.failures and report.averages().assertions == 1
"""
# No other output mode, cassette format or concurrency was measurably faster.
PEER_SETTINGS = {"output_class": "PromptedOutput", "cassette_format": "toml", "concurrency": 32}


class SlowHandler(Handler):
    def do_POST(self):
        time.sleep(1)
        super().do_POST()


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # The default backlog of 5 delays concurrent connections.


def start_server(handler_class):
    """Serve `handler_class` on loopback in a daemon thread, and return the base URL."""
    server = Server(("127.0.0.1", 0), handler_class)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


def build_evaluate_source(url, row_count, is_async, options=""):
    client_class, keyword, runner = (
        ("AsyncOpenAI", "async def", "asyncio.run") if is_async else ("OpenAI", "def", "")
    )
    return (COMMON_TEMPLATE + EVALUATE_TEMPLATE).format(
        client_class=client_class,
        url=url,
        row_count=row_count,
        keyword=keyword,
        runner=runner,
        options=options,
    )


def build_peer_source(url, row_count, settings):
    return (COMMON_TEMPLATE + PYDANTIC_EVALS_TEMPLATE).format(
        client_class="AsyncOpenAI", url=url, row_count=row_count, **settings
    )


def record_project(root, name, plugin, source):
    directory = create_project(root, name, source)
    run_pytest(directory, plugin, PLUGINS[plugin][0])
    return directory


def benchmark_recording(root, row_count):
    url = start_server(SlowHandler)
    print(f"| Recording {row_count:,} rows | Wall time |\n|---|--:|")
    for label, is_async in {"sync": False, "async": True}.items():
        source = build_evaluate_source(url, row_count, is_async, f", concurrency={RECORDING_CONCURRENCY}")
        start_time = time.perf_counter()
        record_project(root, f"recording-{label}", "llm_contracts", source)
        print(f"| `evaluate`, {label} | {time.perf_counter() - start_time:.1f} s |", flush=True)


def benchmark_replay(root, url, row_count, round_count, include_peer=False):
    # The sync and the async function replay one cassette.
    sync_source, async_source = (build_evaluate_source(url, row_count, mode) for mode in (False, True))
    directory = record_project(root, f"replay-{row_count}", "llm_contracts", sync_source)
    suites = {
        "`evaluate`, sync": (directory, "llm_contracts", sync_source),
        "`evaluate`, async": (directory, "llm_contracts", async_source),
    }
    if include_peer:
        source = build_peer_source(url, row_count, PEER_SETTINGS)
        suites["pydantic-evals"] = (record_project(root, "peer", "cassetter", source), "cassetter", source)
    runs = {label: [] for label in suites}
    for _ in range(round_count):
        for label, (directory, plugin, source) in suites.items():
            (directory / "test_suite.py").write_text(source)
            runs[label].append(run_pytest(directory, plugin))
    for label, timings in runs.items():
        test_seconds, process_seconds = map(statistics.median, zip(*timings, strict=True))
        row_ms = 1e3 * test_seconds / row_count
        print(f"| {label} | {row_count:,} | {row_ms:.2f} ms | {process_seconds:.1f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500, help="rows to record, and to compare with the peer")
    parser.add_argument("--scaling-rows", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--rounds", type=int, default=3, help="replays in the comparison, for the median")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        url = start_server(Handler)
        print("| Replay | Rows | CPU per row | CPU of the process |\n|---|--:|--:|--:|")
        benchmark_replay(Path(root), url, arguments.rows, arguments.rounds, include_peer=True)
        for row_count in sorted(set(arguments.scaling_rows) - {arguments.rows}):
            benchmark_replay(Path(root), url, row_count, round_count=1)
        print()
        benchmark_recording(Path(root), arguments.rows)


if __name__ == "__main__":
    main()
