import asyncio
import dataclasses
import enum
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from multiprocessing import get_context
from typing import Literal

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai import OpenAI, RateLimitError
from pydantic import AliasChoices, BaseModel, Field, RootModel, SecretStr, computed_field

from llm_contracts import (
    PostconditionError,
    PreconditionError,
    Reflect,
    RefusalError,
    Reply,
    ToolCall,
    Usage,
    Vote,
    batch,
    checks,
    contract,
    ensures,
    prompt,
    requires,
    run,
    stream,
    with_contract,
)
from llm_contracts.testing import check_answer, fake_model


class Guests(BaseModel):
    people: list[str]


@ensures(checks.quoted_from("text"))
def extract_guests(text: str) -> Guests:
    return prompt(text, temperature=0)


@contract
def ask(text: str) -> str:
    return prompt(text)


@contract
async def ask_async(text: str) -> str:
    return prompt(text)


def build_function(output_type, **options):
    return contract(**options)(ensures(output_type)(lambda: prompt("Go.")))


def test_an_invalid_answer_is_repaired():
    with fake_model(Guests(people=["Zed"]), {"people": ["Mara"]}) as model:
        outcome = run(extract_guests, "Mara came.")
    assert (outcome.value.people, outcome.repaired) == (["Mara"], True)
    first, second = model.requests
    assert (first.model, first.params) == (None, {"temperature": 0})
    assert "Zed" in second.messages[-1]["content"]
    assert outcome.usage.total_tokens == outcome.usage.input_tokens + outcome.usage.output_tokens > 0


def test_named_models_and_clients_receive_nothing(server):
    @contract(models=["anthropic:small", "large"])
    def count() -> int:
        return prompt("Count.", client=OpenAI())

    with fake_model("many", 3) as model:
        assert count() == 3
    assert [request.model for request in model.requests] == ["anthropic:small", "large"]
    assert not server.requests
    server.set_replies("real")
    assert ask("Hi") == "real"


class Color(enum.StrEnum):
    RED = "red"


class Aliased(BaseModel, extra="forbid"):
    first: int = Field(validation_alias=AliasChoices("one", "uno"), serialization_alias="FIRST")
    second: SecretStr = Field(exclude=True)

    @computed_field
    def double(self) -> int:
        return 2 * self.first


@dataclasses.dataclass
class Invoice:
    total: Decimal
    due: date
    tags: set[str]


@pytest.mark.parametrize(
    ("output_type", "value"),
    [
        (Color, Color.RED),
        (Literal["a", "b"], "b"),
        (int | None, None),
        (bool, False),
        (list[str], []),
        (tuple[int, str], (1, "a")),
        (dict[int, date], {1: date(2030, 1, 2)}),
        (Aliased, Aliased(one=1, second="x")),
        (list[Invoice], [Invoice(Decimal("1.10"), date(2030, 1, 2), {"a", "b"})]),
        (RootModel[list[int]], RootModel[list[int]]([1])),
    ],
)
def test_a_value_of_the_return_type_is_returned(output_type, value):
    with fake_model(value):
        assert build_function(output_type)() == value


@given(st.dictionaries(st.text("abc", min_size=1), st.lists(st.integers() | st.none())))
def test_plain_data_round_trips(data):
    with fake_model(data):
        assert build_function(dict[str, list[int | None]])() == data


def test_every_interface():
    async def collect_async():
        updates = [update async for update in stream(ask_async, "3")]
        outcomes = [outcome.value async for outcome in batch(ask_async, ["4", "5"])]
        return [await ask_async("6"), updates[-1].outcome.value, *outcomes]

    with fake_model(lambda messages: f"Number {messages[-1]['content']}"), ThreadPoolExecutor() as pool:
        assert [update.delta for update in stream(ask, "1")] == ["Numb", "er 1", ""]
        assert pool.submit(ask, "2").result() == "Number 2"
        assert asyncio.run(collect_async()) == ["Number 6", "Number 3", "Number 4", "Number 5"]


def test_a_batch_gets_the_replies_in_order_even_after_the_block():
    replies = [f"reply {index}" for index in range(50)]
    with fake_model(*replies):
        outcomes = batch(ask, ["Hi"] * 50)
    assert [outcome.value for outcome in outcomes] == replies


def test_a_stream_created_before_the_block_is_faked():
    updates = stream(ask, "Hi")
    with fake_model("Hello"):
        assert list(updates)[-1].outcome.value == "Hello"


def test_nested_blocks():
    with fake_model("outer"):
        with fake_model("inner"):
            assert ask("Hi") == "inner"
        assert ask("Hi") == "outer"


def test_strategies_and_budgets():
    with fake_model(1, 2, 2):
        assert build_function(int, strategy=Vote(3))() == 2
    with (
        fake_model(Reply("many", Usage(50, 50, 100))),
        pytest.raises(PostconditionError, match="token_budget"),
    ):
        build_function(int, token_budget=100)()


def test_errors_and_timeouts():
    with fake_model(ConnectionError("down")), pytest.raises(ConnectionError, match="down"):
        ask("Hi")
    with fake_model(TimeoutError, 4):
        assert build_function(int, retry_on=TimeoutError)() == 4
    with fake_model(Reply(refusal="No.")), pytest.raises(RefusalError):
        ask("Hi")
    with fake_model(lambda messages: time.sleep(0.5)), pytest.raises(PostconditionError, match="timeout"):
        build_function(int, timeout=0.01)()


def test_tools_run_after_their_guards():
    refunds = []

    @requires(lambda amount: amount <= 50)
    def refund(amount: int) -> str:
        refunds.append(amount)
        return "Refunded."

    @contract
    def support() -> str:
        return prompt("Refund.", tools=[refund])

    calls = [ToolCall("refund", {"amount": amount}) for amount in (900, 10, 20)]
    with fake_model(calls[0], calls[1:], "Done.") as model:
        outcome = run(support)
    assert (outcome.value, refunds, len(outcome.refused_tool_calls)) == ("Done.", [10, 20], 1)
    assert model.requests[-1].messages[-1]["content"] == "Refunded."


@requires("It is a question.")
@ensures("It is in {language}.")
@ensures("It is polite.")
def reply_politely(text: str, language: str = "English") -> str:
    return prompt(text)


def test_verdicts():
    with fake_model("Hello") as model:
        assert reply_politely("Hi?") == "Hello"
    assert len(model.requests) == 1
    for sentence in ("It is in {language}.", "It is in English."):
        with fake_model(lambda messages: "Salut", verdicts={sentence: False}):
            outcome = run(reply_politely, "Hi?")
        assert [violation.rule for violation in outcome.attempts[-1].violations] == ["It is in English."]
    with fake_model(verdicts={"It is a question.": False}), pytest.raises(PreconditionError):
        reply_politely("Hi.")


def test_an_undeclared_sentence_is_an_error():
    with (
        pytest.raises(AssertionError, match="Did you mean 'It is polite.'"),
        fake_model("Hello", verdicts={"It is polite": False}),
    ):
        reply_politely("Hi?")


@pytest.mark.parametrize(
    "function",
    [
        build_function(int, retry_on=Exception, fallback=lambda outcome: 0),
        build_function(str, strategy=Vote(3)),
        ensures(lambda result: ask("Again"), soft=True, repair=False)(build_function(str)),
        lambda: list(batch(ask, ["a", "b"])),
    ],
)
def test_nothing_hides_an_exhausted_script(function):
    with fake_model("many"), pytest.raises(AssertionError, match="no reply left for request 2"):
        function()


@pytest.mark.parametrize("build_messages", [with_contract, lambda text: [{"role": "user", "content": text}]])
def test_a_body_with_its_own_client_sends_nothing(server, build_messages):
    @contract(retry_on=Exception, fallback=lambda outcome: "")
    def ask_directly() -> str:
        return OpenAI().chat.completions.create(model="m", messages=build_messages("Hi"))

    with fake_model("Hello"), pytest.raises(AssertionError, match="client of its own"):
        ask_directly()
    assert not server.requests


def test_a_process_pool_sends_nothing(server):
    with (
        fake_model("Hello"),
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
        pytest.raises(AssertionError, match="process"),
    ):
        list(batch(ask, ["Hi"], executor=pool))
    assert not server.requests


def test_invalid_scripts():
    with pytest.raises(TypeError, match="RateLimitError takes arguments"):
        fake_model(RateLimitError)
    with pytest.raises(TypeError, match="must be the last"):
        fake_model(lambda messages: "a", "b")
    with pytest.raises(TypeError, match="verdicts must map"):
        fake_model(verdicts={"It is polite.": "no"})


def test_check_answer_runs_only_the_type_and_the_code_checks():
    @requires(lambda limit: False)
    @ensures("It is prime.")
    @ensures(lambda result, limit: result < limit, fix=lambda result: 0)
    def choose(limit: int = 5) -> int:
        raise AssertionError

    assert check_answer(choose, 4) == check_answer(choose, "```json\n8\n```", limit=9) == []
    assert [violation.kind for violation in check_answer(choose, 8)] == ["check"]
    assert [violation.kind for violation in check_answer(choose, "many")] == ["type"]
    assert [violation.kind for violation in check_answer(ask, "", "Hi")] == ["incomplete"]
    assert check_answer(extract_guests, Guests(people=["Zed"]), "Mara came.")[0].paths == (("people", 0),)
    with pytest.raises(TypeError, match="missing a required argument"):
        check_answer(ask, "Hello")


def test_check_answer_with_async_checks_and_reserved_values():
    async def is_given(result, given, tool_calls):
        return result == given + len(tool_calls)

    @ensures(is_given)
    async def choose() -> int:
        return prompt("Go.", given=1)

    assert not check_answer(choose, 2, given=1, tool_calls=[ToolCall("look_up", {})])
    assert check_answer(choose, 2, given=1)
    with pytest.raises(TypeError, match="Pass given="):
        check_answer(choose, 1)


def test_an_sdk_call_in_a_tool_sends_nothing(server):
    def search() -> str:
        return str(OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}]))

    with (
        fake_model(ToolCall("search", {}), "Done."),
        pytest.raises(AssertionError, match="client of its own"),
    ):
        contract(lambda: prompt("Go.", tools=[search]))()
    assert not server.requests


def test_a_request_to_the_application_is_sent(server):
    server.set_replies("Hello")
    with fake_model():
        assert httpx2.post(f"{server.url}/chat/completions", json={"messages": []}).status_code == 200


@pytest.mark.parametrize("answer", [None, {"a": 1}, 5])
def test_a_text_function_takes_only_text(answer):
    assert [violation.kind for violation in check_answer(ask, answer, "Hi")] == ["type"]
    with fake_model(answer), pytest.raises(AssertionError, match="must be a str"):
        ask("Hi")


def test_reflect():
    with fake_model("Draft", {"review": "Fine.", "done": True, "revision": None}):
        assert build_function(str, strategy=Reflect("Be brief."))() == "Draft"


def test_null_selects_a_default_as_on_chat_completions():
    class Pet(BaseModel):
        breed: str = "mixed"

    with fake_model({"breed": None}):
        assert build_function(Pet)().breed == "mixed"
