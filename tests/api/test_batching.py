import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import anyio
import openai
import pytest
from server import RawResponse, build_completion, build_error, build_tool_calls

from llm_contracts import PostconditionError, PreconditionError, batch, configure, contract, prompt, requires


@requires(lambda text: text)
def ask_number(text, suffix="") -> int:
    return prompt(text + suffix)


@requires(lambda text: text)
async def ask_number_async(text, suffix="") -> int:
    return prompt(text + suffix)


def echo_first_word(request):
    word = request["messages"][0]["content"].split()[0]
    return build_error(int(word[1:]), "no") if word[0] == "!" else word


@pytest.fixture(params=["sync", "asyncio", "trio"])
def run_batch(request):
    def run_batch(inputs, limit=None, collected=None, **options):
        results = [] if collected is None else collected

        async def consume():
            async for outcome in batch(partial(ask_number_async, suffix=" !"), inputs, **options):
                results.append(outcome)
                if len(results) == limit:
                    break

        if request.param != "sync":
            anyio.run(consume, backend=request.param)
        else:
            for outcome in itertools.islice(
                batch(partial(ask_number, suffix=" !"), inputs, **options), limit
            ):
                results.append(outcome)
        return results

    return run_batch


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(2)])
def test_each_failure_is_reported_in_its_outcome(server, run_batch, executor):
    server.set_replies(echo_first_word)
    with configure(model="chosen"):
        results = run_batch(["1", "x", "", "!404", 5, "6"], executor=executor)
    kinds = [type(outcome.error) for outcome in results[1:-1]]
    assert kinds == [PostconditionError, PreconditionError, openai.NotFoundError, TypeError]
    assert (results[0].value, results[-1].value) == (1, 6)
    assert {request["model"] for request in server.requests} == {"chosen"}


def test_calls_run_concurrently_up_to_the_limit_and_yield_in_order(server, run_batch):
    barrier, running, peak = threading.Barrier(3, timeout=20), set(), []

    def reply(request):
        running.add(id(request))
        barrier.wait()
        peak.append(len(running))
        running.remove(id(request))
        return echo_first_word(request)

    server.set_replies(reply)
    assert [outcome.value for outcome in run_batch(map(str, range(12)), concurrency=3)] == list(range(12))
    assert max(peak) == 3


@pytest.mark.filterwarnings("ignore:Async generator:ResourceWarning")  # The loop is left with `break`.
def test_inputs_are_read_lazily(server, run_batch):
    server.set_replies(echo_first_word)
    counter = itertools.count()
    run_batch(map(str, counter), limit=3, concurrency=2)
    assert next(counter) <= 3 + 8


def test_memory_does_not_grow_with_the_input_count():
    def peak(count):
        tracemalloc.start()
        assert all(outcome.ok for outcome in batch(contract(lambda n: "x" * 10_000 + str(n)), range(count)))
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(10)
    assert peak(2000)[0] < 2000 * 10_000 / 4


def test_an_authentication_error_stops_the_batch(server, run_batch):
    server.set_replies(echo_first_word)
    results = []
    with pytest.raises(openai.AuthenticationError):
        run_batch(["1", *["!401"] * 500], collected=results, concurrency=2)
    assert [outcome.value for outcome in results] == [1]
    assert len(server.requests) < 6


def test_an_error_in_the_inputs_loses_no_finished_call(server, run_batch):
    server.set_replies(echo_first_word)
    results = []
    with pytest.raises(ZeroDivisionError):
        run_batch((str(6 // n) for n in (2, 1, 0)), collected=results)
    assert [outcome.value for outcome in results] == [3, 6]


@pytest.mark.parametrize(("inputs", "concurrency"), [("text", 1), ([], 0)])
def test_invalid_arguments_fail_immediately(inputs, concurrency):
    with pytest.raises((TypeError, ValueError), match="Put it in a list|at least 1"):
        batch(ask_number, inputs, concurrency=concurrency)


PROGRAM = """
import multiprocessing, openai, os, sys
from concurrent.futures import ProcessPoolExecutor
from pydantic import BaseModel
from llm_contracts import *

class Count(BaseModel):
    n: int

@ensures(lambda result: result.n > 0)
def count(text) -> Count:
    return prompt(text)

if __name__ == "__main__":
    configure(model="chosen", client=openai.OpenAI(base_url=sys.argv[2], api_key="the-parents-key"))
    executor = None
    if sys.argv[1] == "spawn":
        executor = ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))
    if sys.argv[1] == "dask":
        from distributed import Client
        cluster = Client(n_workers=1, host="127.0.0.1", dashboard_address=None, scheduler_port=0)
        executor = cluster.get_executor()
    for outcome in batch(count, ['{"n":1}', "!404", '{"n":0}', '{"n":2}'], executor=executor):
        print(repr(outcome.value) if outcome.ok else getattr(outcome.error, "status_code", type(outcome.error).__name__))
"""


@pytest.fixture
def program_command(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return [sys.executable, str(tmp_path / "program.py")]


@pytest.mark.parametrize("executor", ["spawn", "dask"])
def test_other_processes_get_the_model_and_use_their_own_key(server, start_server, program_command, executor):
    configured_server = start_server()
    configured_server.set_replies(echo_first_word)
    result = subprocess.run(
        [*program_command, executor, configured_server.url], capture_output=True, text=True, timeout=200
    )
    assert result.stdout.split() == ["Count(n=1)", "404", "PostconditionError", "Count(n=2)"], result.stderr
    assert {request["model"] for request in configured_server.requests} == {"chosen"}
    assert {headers["authorization"] for headers in configured_server.headers} == {
        "Bearer sk-test-0123456789"
    }
    assert server.requests == []


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_does_not_wait_for_running_calls(server, program_command):
    server.set_replies(RawResponse(build_completion("late").body, delay_seconds=100))
    restore_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        [*program_command, "threads", server.url], stderr=subprocess.PIPE, preexec_fn=restore_sigint
    ) as process:
        while len(server.requests) < 4 and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert b"KeyboardInterrupt" in process.communicate(timeout=30)[1]


@pytest.mark.parametrize("is_terminal", [True, False])
def test_the_progress_bar_shows_on_a_terminal_only(server, capsys, monkeypatch, is_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    server.set_replies("1", "x", "2", "x")
    list(batch(ask_number, ["a", "b", "c"], concurrency=1))
    stderr = capsys.readouterr().err
    assert (
        all(fragment in stderr for fragment in ("passed=1", "repaired=1", "failed=1", "tokens=90"))
        if is_terminal
        else not stderr
    )


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_an_async_batch_cancels_its_calls(backend):
    started, cancelled = [], []

    @contract
    async def wait(number) -> int:
        started.append(number)
        try:
            await anyio.sleep_forever()
        finally:
            cancelled.append(number)

    async def main():
        with anyio.move_on_after(0.05):
            await anext(batch(wait, range(9), concurrency=3))
        await anyio.wait_all_tasks_blocked()
        assert sorted(started) == sorted(cancelled) == [0, 1, 2]

    anyio.run(main, backend=backend)


def test_an_executor_under_trio(server):
    async def main():
        with ThreadPoolExecutor() as pool:
            return [
                outcome.value async for outcome in batch(ask_number_async, ["1", "2", "3"], executor=pool)
            ]

    server.set_replies(echo_first_word)
    assert anyio.run(main, backend="trio") == [1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_worker_is_not_in_its_parents_loop(server):
    async def main():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            return [outcome.value async for outcome in batch(ask_number_async, ["1"], executor=pool)]

    server.set_replies(echo_first_word)
    assert anyio.run(main, backend="trio") == [1]


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_closing_a_batch_lets_a_running_tool_finish(server, backend):
    steps = []

    async def main():
        is_halfway, can_resume = anyio.Event(), anyio.Event()

        async def transfer() -> str:
            is_halfway.set()
            await can_resume.wait()
            steps.append("credit")
            return "Done."

        @contract
        async def pay(text) -> str:
            if text == "first":
                await is_halfway.wait()
                return "Nothing to do."
            return prompt(text, tools=[transfer])

        outcomes = batch(pay, ["first", "second"])
        await anext(outcomes)
        await outcomes.aclose()
        can_resume.set()
        await anyio.wait_all_tasks_blocked()

    server.set_replies(build_tool_calls(("transfer", {})), "Paid.")
    anyio.run(main, backend=backend)
    assert (steps, len(server.requests)) == (["credit"], 1)
