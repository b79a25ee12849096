import asyncio
import sqlite3
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import pytest
from openai import OpenAI
from pydantic import BaseModel, field_validator
from server import build_tool_calls, build_verdicts, get_prompt_text

from llm_contracts import (
    BestOf,
    ConfigurationError,
    Example,
    Vote,
    batch,
    calibrate,
    checks,
    configure,
    contract,
    ensures,
    prompt,
    run,
    stream,
)
from llm_contracts.testing import fake_model


@pytest.fixture
def cache_path(tmp_path, server):
    server.set_numbered_replies()
    with configure(cache=tmp_path / "cache" / "answers.db"):
        yield tmp_path / "cache" / "answers.db"


def read_cache_files(cache_path):
    """Read in another process, since closing a descriptor would release this one's SQLite locks."""
    code = "import sys, pathlib; [sys.stdout.buffer.write(p.read_bytes()) for p in pathlib.Path(sys.argv[1]).iterdir()]"
    return subprocess.check_output([sys.executable, "-c", code, cache_path.parent])


@contract
def ask(task, **params) -> str:
    return prompt(task, **params)


def test_a_hit_sends_nothing(cache_path, server):
    first, second = run(ask, "Hi"), run(ask, "Hi")
    assert (second.value, len(server.requests)) == (first.value, 1)
    assert (second.usage.total_tokens, second.attempts[0].approach) == (0, "cached")
    assert "".join(update.delta for update in stream(ask, "Hi")) == first.value
    assert len(server.requests) == 1
    assert b"sk-test" not in read_cache_files(cache_path)


def build_image(data):
    return [
        {
            "role": "user",
            "content": [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}],
        }
    ]


def test_each_part_of_a_request_is_in_its_key(cache_path, server, start_server):
    other_server = start_server()
    other_server.set_replies("other server")
    calls = [
        lambda: ask("Hi"),
        lambda: ask("Hi", model="other"),
        lambda: ask("Hi", model="openai-responses:test-model"),
        lambda: ask("Hi", temperature=0),
        lambda: ask("Hi", client=OpenAI(base_url=other_server.url)),
        lambda: ask("Hi", client=OpenAI(default_headers={"x-provider": "other"})),
        lambda: ask("Hi", client=lambda messages: "first callable"),
        lambda: ask("Hi", client=lambda messages: "second callable"),
        lambda: ask([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]),
        lambda: ask(build_image("AAAA")),
        lambda: ask(build_image("BBBB")),
        lambda: ensures(str | None)(ask.__wrapped__)("Hi"),
        lambda: ensures(lambda result: result, "Be brief.")(ask)("Hi"),
        lambda: contract(examples=[Example({"task": "Ho"}, "Hum")])(ask)("Hi"),
    ]
    answers = [call() for call in calls]
    request_count = len(server.requests)
    assert len(set(answers)) == len(calls)
    assert ([call() for call in calls], len(server.requests)) == (answers, request_count)


def test_a_hit_that_now_fails_is_requested_again(cache_path, server):
    server.set_replies("old", "new")
    assert ask("Hi") == "old"
    strict = contract(attempts=1)(ensures(lambda result: result != "old")(ask))
    assert (strict("Hi"), strict("Hi"), len(server.requests)) == ("new", "new", 2)


def test_a_repaired_answer_is_stored_as_the_model_wrote_it(cache_path, server):
    class Price(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def to_cents(cls, amount):
            return 100 * amount

    server.set_replies("many", {"amount": 2})
    get_price = ensures(Price)(lambda: prompt("Price?"))
    assert (get_price().amount, get_price().amount, len(server.requests)) == (200, 200, 2)


def test_only_a_judged_answer_serves_a_judged_condition(cache_path, server):
    server.set_replies(
        lambda request: build_verdicts(True) if "rule_1" in get_prompt_text(request) else "Hello"
    )
    ask("Hi")
    for sentence in ("It is polite.", "It is polite.", "It is short."):
        ensures(sentence, hidden=True)(ask)("Hi")
    assert len(server.requests) == 5


def test_concurrent_samples(cache_path, server):
    @contract(strategy=Vote(3))
    async def count() -> int:
        return prompt("Count.")

    server.set_replies("1", "2", "2")
    assert (asyncio.run(count()), asyncio.run(count()), len(server.requests)) == (2, 2, 3)


def test_a_calibrated_answer_keeps_its_confidence(cache_path, server, tmp_path):
    count = contract(max_error_rate=0.1, calibration=tmp_path / "c.json")(
        ensures(int)(lambda text: prompt(text))
    )
    server.set_replies("1")
    calibrate(count, [Example({"text": "one"}, 1)] * 22)
    assert (run(count, "one").confidence, run(count, "one").confidence) == (1, 1)
    assert len(server.requests) == 5 * 23


def test_what_is_not_cached(cache_path, server):
    def look_up() -> str:
        return "Nothing."

    server.set_replies(
        lambda request: "Done." if "Nothing" in str(request) else build_tool_calls(("look_up", {}))
    )
    assert [len(run(ask, "Hi", tools=[look_up]).tool_calls) for _ in range(2)] == [1, 1]
    with fake_model("fake"):
        ask("Hi")
    server.set_replies("real", "Mail mara@example.com")
    assert ask("Hi") == "real"
    assert ensures(checks.no_pii(), fix=lambda result: "Mail her")(ask)("Who?") == "Mail her"
    assert b"mara@" not in read_cache_files(cache_path)


def test_a_batch_resumes_in_other_processes(cache_path, server):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        answers = [outcome.value for outcome in batch(ask, list("abcdef"), executor=pool)]
    assert [outcome.value for outcome in batch(ask, list("abcdefg"))][:6] == answers
    assert len(server.requests) == 7


def test_the_oldest_answers_are_evicted(cache_path, server, monkeypatch):
    monkeypatch.setattr("llm_contracts._storage.cache.MAX_SIZE_BYTES", 100_000)
    server.set_replies("word " * 4000)
    for task in [*map(str, range(10)), "9", "0"]:
        ask(task)
    assert len(server.requests) == 11


def test_a_deleted_cache_is_empty(cache_path):
    answer = ask("Hi")
    for path in cache_path.parent.iterdir():
        path.unlink()
    assert answer != ask("Hi") == ask("Hi")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        (None, "damaged"),
        ("CREATE TABLE users (name)", "another program"),
        ("CREATE TABLE answers (id); PRAGMA application_id = 1280068931; PRAGMA user_version = 2", "Upgrade"),
    ],
)
def test_an_unusable_file_is_an_error_and_is_unchanged(cache_path, server, statement, message):
    cache_path.parent.mkdir()
    if statement:
        with closing(sqlite3.connect(cache_path)) as connection:
            connection.executescript(statement)
    else:
        cache_path.write_bytes(b"not a database" * 100)
    content = cache_path.read_bytes()
    with pytest.raises(ConfigurationError, match=message):
        list(batch(ask, ["Hi"] * 3))
    assert (cache_path.read_bytes(), server.requests) == (content, [])


def test_the_plugin_bypasses_the_cache_and_replays_without_pacing(project):
    project.record_and_replay("""
        def test_ask(tmp_path, request):
            with configure(cache=tmp_path / "a.db", requests_per_minute=None if request.config.option.llm_modes else 0.001):
                assert ask("Hi") != ask("Hi")
            assert not list(tmp_path.iterdir())
    """)


def test_the_inputs_of_a_score_are_in_the_key(cache_path, server):
    @contract(strategy=BestOf(2, lambda result, target: -abs(result - target)))
    def choose(target: int) -> int:
        return prompt("A number?")

    server.set_replies("1", "9", "1", "9")
    assert ([choose(1), choose(9), choose(1)], len(server.requests)) == ([1, 9, 1], 4)
