"""Questions that later format versions store in another way. The replies were scripted; 8796cec recorded them."""

from decimal import Decimal

import openai
from pydantic import BaseModel, Field

from llm_contracts import Reflect, contract, ensures, prompt, requires, with_contract


class Price(BaseModel):
    amount: Decimal = Field(max_digits=5, decimal_places=2)


class Writer:
    limit = 3

    @ensures(lambda result: result, "At most {self.limit} words.")
    @ensures("It has under {self.limit} commas.")
    def write(self) -> str:
        return prompt("write")


def test_decimal_limits():
    assert ensures(Price, "In {unit}.")(lambda unit: prompt("price"))("euros").amount == Decimal("1.5")


def test_dotted_placeholders():
    assert Writer().write() == "hello"


def test_judged_arguments():
    @requires("It is on topic.")
    def ask(text, apiKey, **options) -> str:
        return prompt(text)

    assert ask("topic", "made-up-key-1", depth=2) == "hello"


def test_review_that_keeps_an_optional_answer():
    assert contract(strategy=Reflect("Right."))(ensures(int | None)(lambda: prompt("number")))() == 5


def test_fields_and_headers_that_are_now_hidden_or_kept():
    body = {"client_secret": "made-up-2", "api_base": "http://user:made-up-3@127.0.0.1/x"}
    headers = {"azureml-model-deployment": "small"}
    ask = contract(lambda: prompt("hidden", extra_body=body, extra_headers=headers, extra_query={"api-version": "1"}))
    assert ask() == "hello"


def test_def_without_a_description():
    def is_long(result):
        return len(result) > 2

    @ensures(is_long)
    def own() -> str:
        return openai.OpenAI().chat.completions.create(model="m", messages=with_contract("own"))

    assert own() == "hello"
