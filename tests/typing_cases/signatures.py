# pyright: reportUnnecessaryTypeIgnoreComment=error, reportUnknownLambdaType=none, enableExperimentalFeatures=true
"""Checked by mypy and pyright, never run. An ignore that turns out to be needless is an error."""

from typing import Literal, assert_type

from openai import OpenAI
from openai.types.chat import ChatCompletion
from pydantic import BaseModel

from llm_contracts import (
    Outcome,
    Violation,
    Vote,
    batch,
    contract,
    ensures,
    prompt,
    requires,
    run,
    stream,
    with_contract,
)
from llm_contracts.testing import check_answer, fake_model


class Answer(BaseModel):
    text: str


@requires(lambda question: question.strip())
@ensures(lambda result: result.text, "Not empty.", soft=True)
@ensures("The answer is polite.")
@contract(strategy=Vote(3))
def ask(question: str, *, style: str = "short") -> Answer:
    return prompt(question + style, temperature=0)


@ensures(lambda result: result.text)
@ensures(Answer)
def extract(text: str) -> ChatCompletion:
    return OpenAI().chat.completions.create(model="m", messages=with_contract(text))


@ensures(list[Answer])
async def extract_all(text: str) -> str:
    return text


@ensures(Literal["yes", "no"])
def decide(text: str) -> str:
    return text


class Bot:
    @contract
    async def count(self, text: str) -> int:
        return prompt(text)

    @ensures(Answer)
    def answer(self, text: str) -> str:
        return text


async def main() -> None:
    assert_type(ask("?", style="long"), Answer)
    assert_type(extract("?"), Answer)
    assert_type(await extract_all("?"), list[Answer])
    assert_type(decide("?"), Literal["yes", "no"])
    assert_type(await Bot().count("?"), int)
    assert_type(Bot().answer("?"), Answer)
    assert_type(run(ask, "?"), Outcome[Answer])
    assert_type(await run(Bot().count, "?"), Outcome[int])
    assert_type(next(stream(ask, "?")).outcome, Outcome[Answer] | None)
    assert_type(await anext(batch(Bot().count, ["?"])), Outcome[int])
    ask(1)  # type: ignore[arg-type]
    extract(txt="?")  # type: ignore[call-arg]
    run(ask, 1)  # type: ignore[call-overload]


@contract
def count_words(text: str) -> int:
    return prompt(text)


def use_fake_model() -> None:
    with fake_model(1, "2", verdicts={}) as model:
        assert_type(count_words("a"), int)
    assert_type(model.requests[0].model, str | None)
    assert_type(check_answer(count_words, 1, "a"), list[Violation])
    check_answer(count_words, 1, "a", given=None)
    check_answer(count_words, 1, 2)  # type: ignore[call-overload]
