"""Declaring and enforcing a contract."""

import asyncio
import dataclasses
import enum
import inspect
import pickle
import subprocess
import sys
import threading
import typing
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal, NewType

import icontract
import openai
import pytest
from pydantic import BaseModel, Field, ValidationError
from server import build_completion, build_error, get_prompt_text

from llm_contracts import (
    ConfigurationError,
    ContractError,
    JudgeError,
    PostconditionError,
    PreconditionError,
    ProviderError,
    RefusalError,
    Usage,
    contract,
    ensures,
    prompt,
    requires,
    run,
    with_contract,
)


class Answer(BaseModel):
    answer: str
    difficulty: Literal["easy", "hard"]


GOOD = {"answer": "Jupiter", "difficulty": "easy"}
LONG = {"answer": "it is surely Jupiter", "difficulty": "easy"}


@requires(lambda question: question.strip())
@ensures(lambda result: len(result.answer.split()) <= 2, "At most two words.")
def ask(question: str) -> Answer:
    """Asks."""
    return prompt(f"Answer: {question}")


@contract
def ask_text(text="Hi") -> str:
    return prompt(text)


def test_an_invalid_answer_is_repaired(server):
    server.set_replies(LONG, GOOD)
    outcome = run(ask, "Largest planet?")
    assert outcome.value == Answer(**GOOD)
    assert [len(attempt.violations) for attempt in outcome.attempts] == [1, 0]
    assert outcome.usage == Usage(20, 10, 30)
    first, second = map(get_prompt_text, server.requests)
    assert "At most two words." in first
    assert '"easy" | "hard"' in first
    assert "it is surely Jupiter" in second
    assert "len(result.answer.split()) was 4, must be at most 2" in second


def test_the_error_names_the_function_the_rule_and_each_attempt(fake):
    fake.set_replies(LONG, "no idea", LONG)
    with pytest.raises(PostconditionError) as caught:
        ask("?")
    message = str(caught.value)
    assert "ask() could not keep its contract: no answer passed in 3 attempts" in message
    assert f"declared at {__file__}:" in message
    assert "Attempt 2: 'no idea'" in message
    assert isinstance(caught.value, icontract.ViolationError)
    outcome = pickle.loads(pickle.dumps(caught.value)).outcome
    assert (outcome.ok, len(outcome.attempts), outcome.best.value) == (False, 3, Answer(**LONG))
    with pytest.raises(PostconditionError):
        _ = outcome.value


@pytest.mark.parametrize(
    "declared_type", [RefusalError, JudgeError, ProviderError, PreconditionError, ConfigurationError]
)
def test_errors_pickle(declared_type):
    copy = pickle.loads(pickle.dumps(declared_type("why")))
    assert (type(copy), str(copy)) == (declared_type, "why")
    assert isinstance(copy, ContractError)


def test_a_violated_precondition_sends_nothing(fake):
    with pytest.raises(PreconditionError, match=r"question.strip\(\) was ''") as caught:
        run(ask, "  ")
    assert caught.value.outcome.attempts == ()
    assert fake.requests == []


def test_a_decorated_function_keeps_its_metadata_and_pickles():
    assert (ask.__name__, ask.__doc__) == ("ask", "Asks.")
    assert str(inspect.signature(ask)).startswith("(question: str)")
    assert pickle.loads(pickle.dumps(ask)) is ask

    @ensures(Answer)
    async def typed(text: str) -> dict: ...

    assert inspect.iscoroutinefunction(typed)
    assert inspect.signature(typed).return_annotation is typing.get_type_hints(typed)["return"] is Answer


@dataclasses.dataclass
class Point:
    x: int


class Movie(typing.TypedDict):
    title: str
    year: typing.NotRequired[int]


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.mark.parametrize(
    ("declared_type", "bad", "good", "value"),
    [
        (Point, '{"x": "a"}', '{"x": 1}', Point(1)),
        (Movie, "{}", '{"title": "Up"}', {"title": "Up"}),
        (list[Movie] | None, "[{}]", '{"value": [{"title": "Up"}]}', [{"title": "Up"}]),
        (Colour, "green", '{"value": "red"}', Colour.RED),
        (Literal[1, 2], "3", "2", 2),
        (int | None, "many", '{"value": null}', None),
        (Point | Answer, "{}", '{"value": {"x": 2}}', Point(2)),
        (NewType("Age", int), "old", "7", 7),
        (typing.TypeAliasType("Numbers", list[float]), "[true]", "[1.5]", [1.5]),
        (Annotated[str, Field(max_length=3)], "long", "ok", "ok"),
        (tuple[int, str], "[1]", '[1, "a"]', (1, "a")),
        (bool, "maybe", "No.", False),
    ],
)
def test_output_types(fake, declared_type, bad, good, value):
    fake.set_replies(bad, good)
    assert ensures(declared_type)(ask_text)() == value
    assert len(fake.requests) == 2


def test_methods(fake):
    class Bot:
        limit = 3

        @ensures(lambda self, result: len(result) <= self.limit)
        def method(self) -> str:
            return prompt("Hi")

        @contract
        @classmethod
        def shared(cls) -> int:
            return prompt("Hi")

    fake.set_replies("long", "12")
    assert run(Bot().method).value == "12"
    assert Bot.shared() == 12
    assert not run(ensures(lambda result: result == "x")(Bot().method)).ok


def test_decorating_does_not_mutate_the_function_and_shares_one_retry_loop(fake):
    fake.set_replies("long")
    assert not run(ensures(lambda result: len(result) < 3)(ask_text)).ok
    assert len(fake.requests) == 3
    assert ask_text() == "long"


def test_repair_is_bounded_and_does_not_mutate_the_callers_messages(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    messages = [{"role": "system", "content": "Be kind"}, {"role": "user", "content": [image]}]
    before = repr(messages)
    server.set_numbered_replies()
    run(contract(attempts=6)(ensures(lambda result: result == "x", "Say x.")(ask_text)), messages)
    assert repr(messages) == before
    for number, request in enumerate(server.requests):
        assert request.keys() == {"model", "messages"}
        assert request["messages"][1]["content"][0] == image
        assert get_prompt_text(request).count("reply ") <= 1
        assert all(f"reply {older}" not in get_prompt_text(request) for older in range(number))


def test_params_reach_the_api_and_the_body_runs_once(server):
    runs = []

    @contract
    def f() -> int:
        runs.append(1)
        return prompt("Hi", model="other", temperature=0.2, extra_body={"top_k": 3})

    server.set_replies("x", "1")
    assert (f(), runs) == (1, [1])
    assert [(r["model"], r["temperature"], r["top_k"]) for r in server.requests] == [("other", 0.2, 3)] * 2


def test_only_an_invalid_answer_is_retried(server):
    server.set_replies(build_error(404, "no such model"))
    with pytest.raises(openai.NotFoundError):
        ask_text()
    assert len(server.requests) == 1

    @contract
    def outer() -> Answer:
        return ask("?")

    server.set_replies(LONG)
    with pytest.raises(PostconditionError, match=r"^ask\(\)"):
        run(outer)
    assert len(server.requests) == 3


def test_exceptions_and_iterators_from_a_body_pass_through():
    with pytest.raises(StopIteration):
        contract(lambda: next(iter([])))()
    assert list(contract(lambda: iter([1, 2]))()) == [1, 2]


def test_a_truncated_reply_is_an_invalid_answer(server):
    server.set_replies(build_completion("Once upon a", finish="length"), "The end.")
    assert ask_text() == "The end."


def test_a_validation_error_counts_only_for_the_declared_type():
    replies = iter(["{}", Answer(**GOOD).model_dump_json()])
    assert contract(ensures(Answer)(lambda: Answer.model_validate_json(next(replies))))() == Answer(**GOOD)
    with pytest.raises(ValidationError):
        ensures(Point)(lambda: Answer.model_validate_json("{}"))()


def test_a_body_with_a_user_client_runs_once_per_attempt(server):
    client = openai.OpenAI()

    @ensures(lambda result: len(result.answer) < 9, "Be brief.")
    @ensures(Answer)
    def f():
        return client.chat.completions.create(model="m", messages=with_contract("Largest planet?"))

    server.set_replies(LONG, GOOD)
    assert run(f).usage.total_tokens == 30
    assert [message["role"] for message in server.requests[1]["messages"]] == ["user", "assistant", "user"]
    assert "Be brief." in get_prompt_text(server.requests[0])


@pytest.mark.parametrize("returned", [GOOD, Answer(**GOOD), Answer(**GOOD).model_dump_json()])
def test_a_body_may_return_a_dict_an_instance_or_json(returned):
    outcome = run(ensures(Answer)(lambda: returned))
    assert (outcome.value, outcome.usage) == (Answer(**GOOD), Usage(None, None, None))


def test_a_type_with_no_schema_is_checked_but_cannot_be_requested(fake):
    lock = threading.Event()
    assert ensures(threading.Event)(lambda: lock)() is lock
    with pytest.raises(TypeError, match="no JSON Schema"):
        ensures(threading.Event)(ask_text)()


def test_contracts_hold_under_gather_threads_and_recursion(fake):
    async def is_short(result):
        await asyncio.sleep(0)
        return len(result) < 3

    @ensures(is_short)
    async def f() -> str:
        return prompt("Hi")

    async def main():
        return await asyncio.gather(*(f() for _ in range(30)), return_exceptions=True)

    fake.set_replies("long")
    assert {type(result) for result in asyncio.run(main())} == {PostconditionError}
    with ThreadPoolExecutor(8) as pool:
        assert not any(pool.map(lambda _: run(ask, "?").ok, range(16)))

    @ensures(lambda result: result != 2)
    def count(n) -> int:
        return n and count(n - 1) + 1

    with pytest.raises(PostconditionError):
        count(4)


def test_contracts_are_enforced_under_dash_o_and_import_no_sdk_or_test_tool():
    program = """
import sys
from llm_contracts import *
assert False
outcome = run(ensures(lambda result: result > 0)(lambda: -1))
print(outcome.ok, {"openai", "pytest", "vcr"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-O", "-c", program], capture_output=True, text=True)
    assert result.stdout == "False set()\n", result.stderr


def test_a_sync_client_does_not_block_the_loop(server):
    client = openai.OpenAI()

    @contract
    async def f() -> str:
        return prompt("Hi", client=client)

    async def main():
        return await asyncio.gather(f(), f(), f())

    barrier = threading.Barrier(3, timeout=20)
    server.set_replies(lambda request: str(barrier.wait()))
    assert sorted(asyncio.run(main())) == ["0", "1", "2"]


def test_late_and_unresolvable_annotations(fake):
    source = """
from __future__ import annotations
from typing import TYPE_CHECKING
from pydantic import BaseModel
from llm_contracts import contract, prompt
if TYPE_CHECKING:
    from nowhere import Thing

@contract
def late(thing: Thing) -> list[Later]:
    return prompt("Hi")

@contract
def missing() -> Thing:
    return prompt("Hi")

def local():
    @contract
    def inner() -> Inner:
        return prompt("Hi")
    class Inner(BaseModel):
        x: int
    return inner

class Later(BaseModel):
    x: int
"""
    module = {}
    exec(source, module)
    fake.set_replies('[{"x": 1}]')
    assert module["late"](None)[0].x == module["local"]()().x == 1
    with pytest.raises(NameError, match="outside TYPE_CHECKING"):
        module["missing"]()
