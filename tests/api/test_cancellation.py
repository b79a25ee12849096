"""After a timeout or a closed batch, no request is sent and no connection stays open."""

import asyncio
import socket
import threading
import time

import openai
import pytest
from server import RawResponse, build_error, get_prompt_text

from llm_contracts import batch, configure, contract, ensures, prompt, run

SLOW_FAILURE = RawResponse({}, 500, {"retry-after-ms": "1"}, delay_seconds=0.3)


@pytest.fixture(autouse=True)
def _preload_sdk(server):
    """Make one call, because the first imports the SDK, which would exceed a short timeout."""
    server.set_replies("ok")
    contract(lambda: prompt("Hi"))()


def test_the_sdk_does_not_retry_after_a_timeout(server):
    @contract(timeout=0.2)
    async def on_a_sync_client() -> str:
        return prompt("Hi", client=openai.OpenAI())

    for call in (
        lambda: run(contract(timeout=0.2)(lambda: prompt("Hi"))),
        lambda: asyncio.run(run(on_a_sync_client)),
    ):
        server.set_replies(SLOW_FAILURE)
        assert "timeout" in str(call().error)
        time.sleep(0.8)
        assert len(server.requests) <= 1


def test_an_inner_call_stops_with_the_outer_one(server):
    always_failing = ensures(lambda result: False)(lambda: prompt("Hi"))
    server.set_replies(lambda request: time.sleep(0.3) or "ok")
    assert "timeout" in str(run(contract(timeout=0.2)(lambda: always_failing())).error)
    assert len(server.requests) == 1


def test_a_call_that_timed_out_closes_its_connection():
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{unresponsive_socket.getsockname()[1]}")
        ask = contract(timeout=0.3)(lambda number: prompt("Hi", client=client))
        assert not any(outcome.ok for outcome in batch(ask, range(8), concurrency=4))
        unresponsive_socket.settimeout(5)
        for _ in range(8):
            with unresponsive_socket.accept()[0] as connection:
                connection.settimeout(5)
                assert b"POST" in b"".join(iter(lambda: connection.recv(65536), b""))


def test_a_closed_batch_starts_no_further_attempt(server):
    server.set_replies(
        lambda request: time.sleep(0 if get_prompt_text(request).startswith("0") else 0.4) or "bad"
    )
    outcomes = batch(ensures(lambda result: False)(lambda number: prompt(str(number))), range(100))
    next(outcomes)
    outcomes.close()
    time.sleep(0.1)
    request_count = len(server.requests)
    time.sleep(0.8)
    assert len(server.requests) == request_count


@pytest.mark.parametrize(
    "rejection", [build_error(401, "no"), build_error(400, "API key not valid. Please pass a valid API key.")]
)
def test_a_batch_yields_completed_outcomes_before_an_authentication_error(server, rejection):
    server.set_replies(
        lambda request: (
            (time.sleep(0.3) or rejection) if get_prompt_text(request) == "1" else get_prompt_text(request)
        )
    )
    outcomes = []
    with pytest.raises(openai.APIStatusError):
        outcomes.extend(batch(contract(lambda number: prompt(str(number))), range(100)))
    assert sum(outcome.ok for outcome in outcomes) == len(server.requests) - 1 < 99
    assert all(outcome.value == str(number) for number, outcome in enumerate(outcomes) if outcome.ok)


def test_a_retained_configuration_applies_to_other_threads(server):
    _ = configure(model="kept")
    thread = threading.Thread(target=contract(lambda: prompt("Hi")))
    thread.start()
    thread.join()
    assert server.requests[-1]["model"] == "kept"
