import asyncio
import enum
import json
import os
from concurrent.futures import ProcessPoolExecutor
from datetime import date
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path

import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from server import RawResponse, build_error, build_verdicts, get_prompt_text

from llm_contracts import (
    PostconditionError,
    RefusalError,
    Reply,
    ToolCall,
    batch,
    checks,
    configure,
    contract,
    ensures,
    evaluate,
    load_examples,
    prompt,
    run,
    with_contract,
)
from llm_contracts.testing import fake_model

KEY = "sk-live0123456789abcdef"


class Size(enum.Enum):
    LARGE = "large"


class Order(BaseModel):
    size: Size
    due: date


@contract(attempts=1, fallback=lambda outcome: 0)
def count(text: str, order: Order | None = None, api_key: str = "") -> int:
    return prompt(f"{text} {order!r}")


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_a_logged_failure_becomes_an_example(tmp_path):
    path = tmp_path / "logs" / "failures.jsonl"
    with configure(failure_log=path), fake_model(1, "many") as production:
        assert [count("fine"), count("007\u2028", Order(size="large", due="2030-01-02"), "hunter2")] == [1, 0]
    [record] = read_lines(path)
    assert (record["function"], record["outcome"]["attempts"][0]["reply"]) == ("count", "many")
    assert "hunter2" not in path.read_text()
    with fake_model(7):
        assert evaluate(count, load_examples(path)).rows[0].correct is None
    path.write_text(json.dumps(record | {"expected": 7}))
    with fake_model(7) as test:
        assert evaluate(count, load_examples(path)).accuracy == 1
    assert test.requests[0] == production.requests[1]


def test_a_provider_error_is_logged_without_credentials(tmp_path, server):
    server.set_replies(build_error(400, f"Bad request from {KEY}"))
    with configure(failure_log=tmp_path / "f.jsonl"), pytest.raises(openai.BadRequestError):
        count(f"My key is {KEY}")
    assert read_lines(tmp_path / "f.jsonl")[0]["outcome"]["error"]["type"] == "BadRequestError"
    assert KEY not in (tmp_path / "f.jsonl").read_text()


def test_processes_append_whole_lines(tmp_path, server):
    server.set_replies("many")
    texts = [letter * 100_000 for letter in "abcdefgh"]
    with configure(failure_log=tmp_path / "f.jsonl"), ProcessPoolExecutor(2, get_context("spawn")) as pool:
        list(batch(count, texts, executor=pool))
    assert sorted(record["inputs"]["text"] for record in read_lines(tmp_path / "f.jsonl")) == texts


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="It needs a device that is always full.")
def test_a_full_disk_does_not_change_the_result(caplog):
    with configure(failure_log="/dev/full"), fake_model("many"):
        assert count("Hi") == 0
    assert "No space left" in caplog.text


def test_to_dict():
    def look_up(password: str) -> Path:
        return Path("found")

    get_order = ensures(Order)(lambda: prompt("Order?", tools=[look_up]))
    with fake_model(
        ToolCall("look_up", {"password": "hunter2"}), "none", {"size": "large", "due": "2030-01-02"}
    ):
        data = run(get_order).to_dict()
    assert json.loads(json.dumps(data)) == data
    assert (data["ok"], data["value"], data["error"]) == (True, {"size": "large", "due": "2030-01-02"}, None)
    assert [len(attempt["violations"]) for attempt in data["attempts"]] == [1, 0]
    assert data["tool_calls"][0]["arguments"] == {"password": "[redacted]"}


def test_to_dict_withholds_confidential_text():
    function = ensures(checks.no_pii())(
        ensures(lambda result: "swordfish" in result, hidden=True)(lambda: prompt("Hi"))
    )
    with fake_model(lambda messages: "Mail mara@example.com"):
        data = run(function).to_dict()
    assert (data["ok"], data["value"], data["error"]["type"]) == (False, None, "PostconditionError")
    assert "mara@" not in str(data)
    assert "swordfish" not in str(data)


@pytest.mark.parametrize(
    ("status", "error", "is_fatal"),
    [
        (429, {"message": "You exceeded your current quota.", "code": "insufficient_quota"}, True),
        (402, {"message": "Payment required."}, True),
        (400, {"message": "Your credit balance is too low to access the API."}, True),
        (
            429,
            {"message": "Quota exceeded.", "details": [{"quotaId": "GenerateRequestsPerDayPerProject"}]},
            True,
        ),
        (
            429,
            {"message": "You exceeded your current quota.", "details": [{"quotaId": "RequestsPerMinute"}]},
            False,
        ),
    ],
)
@pytest.mark.parametrize("retry_on", [(), openai.APIError])
def test_a_batch_stops_on_an_exhausted_quota(server, status, error, is_fatal, retry_on):
    server.set_replies(RawResponse({"error": error}, status, {"x-should-retry": "false"}))
    outcomes = batch(
        contract(retry_on=retry_on, attempts=1)(lambda text: prompt(text)), ["Hi"] * 10, concurrency=2
    )
    if is_fatal:
        with pytest.raises(openai.APIStatusError):
            list(outcomes)
        assert len(server.requests) <= 2
    else:
        assert len(list(outcomes)) == 10


@pytest.fixture
def start_times(monkeypatch):
    """Replace the waits with a record of the times at which they would end, in seconds from the first."""
    times = [0]

    async def sleep_async(seconds):
        times.append(round(seconds, -1))

    monkeypatch.setattr("llm_contracts._pacing._next_start_time", 0)
    monkeypatch.setattr(
        "llm_contracts._engine.pacing.time",
        type("Time", (), {"sleep": lambda seconds: seconds and times.append(round(seconds, -1))}),
    )
    monkeypatch.setattr("llm_contracts._engine.pacing.anyio", type("Anyio", (), {"sleep": sleep_async}))
    with configure(requests_per_minute=1):
        yield times


def test_sync_and_async_requests_repairs_and_judges_share_one_rate(server, start_times):
    @ensures("It is odd.")
    async def count_async() -> int:
        return prompt("Count.")

    @contract
    def count_directly() -> int:
        return openai.OpenAI().chat.completions.create(model="m", messages=with_contract("Count."))

    server.set_replies("many", "1", build_verdicts(True), "many", "1")
    assert (asyncio.run(count_async()), count_directly(), count("Hi")) == (1, 1, 1)
    assert [later - earlier for earlier, later in pairwise(start_times)] == [60] * 5


def test_a_wait_does_not_exceed_the_timeout(server, start_times):
    server.set_replies("1")
    count("Hi")
    with pytest.raises(PostconditionError, match="timeout"):
        contract(timeout=10)(lambda: prompt("Hi"))()
    assert (start_times, len(server.requests)) == ([0], 1)


@pytest.mark.parametrize("options", [{"requests_per_minute": 0}, {"cache": True}, {"failure_log": "."}])
def test_invalid_settings(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        configure(**options)


@given(st.text(), st.floats(), st.integers(1, 20))
def test_a_template_renders_as_the_f_string(text, number, width):
    with fake_model("Hello") as model:
        contract(lambda: prompt(t"{{a}} {text} {text!r:>{width}} {number:.2f} {width=}"))()
    assert model.requests[0].messages[0]["content"] == f"{{a}} {text} {text!r:>{width}} {number:.2f} {width=}"


def test_templates_in_messages_and_descriptions(server):
    name, inner = "Li", t"{1 + 1}"

    @ensures(lambda result: result, t"Greet {name}.")
    def greet() -> str:
        parts = [{"type": "text", "text": t"I am {name}."}]
        messages = with_contract(
            [{"role": "system", "content": t"Use {inner} words."}, {"role": "user", "content": parts}]
        )
        return openai.OpenAI().chat.completions.create(model="m", messages=messages)

    server.set_replies("Hello")
    greet()
    assert all(
        text in get_prompt_text(server.requests[0]) for text in ("Use 2 words.", "I am Li.", "Greet Li.")
    )


def test_logged_arguments_load_unchanged(tmp_path):
    class User(BaseModel):
        name: str = Field(validation_alias="userName")

    @contract(attempts=1)
    def greet(user: User, note: str | None, **options) -> int:
        return prompt(f"{user!r} {note!r} {options}")

    with configure(failure_log=tmp_path / "f.jsonl"), fake_model("many", "many") as model:
        run(greet, User(userName="Li"), "", tone=["warm", 1])
        evaluate(greet, load_examples(tmp_path / "f.jsonl"))
    assert model.requests[0] == model.requests[1]
    assert len(read_lines(tmp_path / "f.jsonl")) == 1


def test_a_refusal_of_a_confidential_function_is_withheld(tmp_path):
    with (
        configure(failure_log=tmp_path / "f.jsonl"),
        fake_model(Reply(refusal="Not mara@example.com.")),
        pytest.raises(RefusalError),
    ):
        ensures(checks.no_pii())(lambda: prompt("Hi"))()
    assert "mara@" not in (tmp_path / "f.jsonl").read_text()


def test_a_batch_continues_if_the_next_model_has_quota(server):
    server.set_replies(lambda request: build_error(402, "Pay.") if request["model"] == "first" else "many")
    function = contract(models=["first", "second"], retry_on=openai.APIError)(
        ensures(int)(lambda text: prompt(text))
    )
    assert [outcome.ok for outcome in batch(function, ["a", "b"], concurrency=1)] == [False, False]
