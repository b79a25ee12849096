"""`quoted_from`, `excludes` and `one_of` compare what the model generated, whatever type it became."""

import dataclasses
import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    HttpUrl,
    SecretStr,
    create_model,
    model_validator,
)

from llm_contracts import ToolCall, checks, contract, ensures, prompt, run


def run_check(fake, check, output, answer, text="", **options):
    fake.set_replies(answer if isinstance(answer, str) else json.dumps(answer))

    @contract(attempts=1)
    @ensures(check, **options)
    @ensures(output)
    def extract(text):
        return prompt(text)

    return run(extract, text)


@pytest.mark.parametrize("options", [{}, {"at": "item"}])
@pytest.mark.parametrize(
    ("item_type", "valid", "invalid"),
    [
        (HttpUrl, "https://a.example", "https://b.example"),
        (Path, "src/app.py", "src/App.py"),
        (date, "2024-03-05", "2024-03-06"),
        (datetime, "2024-03-05 10:00", "2024-03-05 11:00"),
        (UUID, UUID(int=10).hex, UUID(int=11).hex),
        (Decimal, "12.50", "13.50"),
        (bytes, "alpha", "beta"),
        (SecretStr, "alpha", "beta"),
        (Annotated[str, AfterValidator(lambda name: f"id_{name}")], "alpha", "beta"),
    ],
)
def test_quoted_from_checks_converted_string(fake, item_type, valid, invalid, options):
    output = create_model("Row", name=str, item=item_type)
    check, text = checks.quoted_from("text"), f"ANN sent {valid} today."
    assert run_check(fake, check, output, {"name": "Ann", "item": valid}, text, **options).ok
    outcome = run_check(fake, check, output, {"name": "Ann", "item": invalid}, text, **options)
    assert outcome.attempts[0].violations[0].paths == (("item",),)


@dataclasses.dataclass
class Payment:
    name: str
    currency: str = "$"
    identifier: str = dataclasses.field(default_factory=lambda: uuid4().hex)


class Person(BaseModel):
    name: str
    slug: str = ""
    created: datetime = Field(default_factory=datetime.now)
    tags: list[str] = ["new"]

    @model_validator(mode="after")
    def derive_slug(self):
        self.slug = f"person_{self.name}"
        return self


@pytest.mark.parametrize("name", ["Ann", "ann"])
@pytest.mark.parametrize("output", [Payment, Person])
def test_quoted_from_skips_values_that_model_did_not_generate(fake, output, name):
    outcome = run_check(fake, checks.quoted_from("text"), list[output], [{"name": name}], "Ann paid.")
    assert outcome.value[0].name == "Ann"


def test_quoted_from_checks_generated_value_that_equals_default(fake):
    answer = {"name": "Ann", "currency": "$"}
    assert not run_check(fake, checks.quoted_from("text"), Payment, answer, "Ann paid.").ok


@pytest.mark.parametrize("convert", [lambda urls: urls, lambda urls: urls[::-1]])
def test_drop_never_keeps_invalid_converted_item(fake, convert):
    output = Annotated[list[HttpUrl], AfterValidator(convert)]
    urls = ["https://a.example/x", "https://b.example/y"]
    outcome = run_check(fake, checks.quoted_from("text", drop=True), output, urls, f"See {urls[0]}")
    assert list(map(str, outcome.value)) == urls[:1]


def test_quoted_from_checks_converted_items_of_set(fake):
    urls = ["https://a.example/x", "https://a.example/x", "https://b.example/y"]
    assert not run_check(fake, checks.quoted_from("text"), set[HttpUrl], urls, urls[0]).ok


def test_quoted_from_checks_field_that_validator_renamed(fake):
    class Row(BaseModel):
        names: Annotated[list[str], BeforeValidator(lambda names: [*names[0].split(","), *names[1:]])]

    assert not run_check(fake, checks.quoted_from("text"), Row, {"names": ["Ann,Zed"]}, "Ann paid.").ok


@pytest.mark.parametrize(
    ("item_type", "choice", "valid", "invalid"),
    [
        (str, UUID(int=1), str(UUID(int=1)), str(UUID(int=2))),
        (date, "2024-01-01", "2024-01-01", "2024-01-02"),
        (HttpUrl, "https://a.example", "https://a.example", "https://b.example"),
        (float, Decimal("0.1"), 0.1, 0.2),
        (Annotated[str, AfterValidator(lambda code: f"id_{code}")], "north", "north", "south"),
    ],
)
def test_one_of_compares_generated_value(fake, item_type, choice, valid, invalid):
    check = checks.one_of([choice])
    assert run_check(fake, check, list[item_type], [valid]).ok
    assert not run_check(fake, check, list[item_type], [invalid]).ok


@pytest.mark.parametrize("items", [[9, 1], ["z", "a"]])
def test_one_of_rejects_item_that_validator_moved(fake, items):
    output = Annotated[list[type(items[0])], AfterValidator(sorted)]
    assert not run_check(fake, checks.one_of(items[1:]), output, items).ok


@pytest.mark.parametrize(
    ("item_type", "excluded", "item", "is_valid"),
    [
        (str, "\n", "One line.", True),
        (str, "\n", "Two\nlines.", False),
        (str, "™", "Use HTML.", True),
        (str, "™", "Acme™", False),
        (str, "…", "Wait...", True),
        (str, "GPT-4", "GPT\u20114", False),
        (SecretStr, "hunter", "hunter2", False),
        (HttpUrl, "bücher", "https://bücher.example/", False),
        (bytes, "'", "plain", True),
    ],
)
def test_excludes_compares_generated_value(fake, item_type, excluded, item, is_valid):
    assert run_check(fake, checks.excludes(excluded), list[item_type], [item]).ok is is_valid


def test_keys_of_tool_result_are_part_of_source(fake):
    def get_sales() -> dict[str, int]:
        return {"Lisbon": 7}

    @ensures(checks.quoted_from("tool_calls"))
    def find_city() -> str:
        return prompt("Which city?", tools=[get_sales])

    fake.set_replies(ToolCall("get_sales", {}), "Lisbon")
    assert find_city() == "Lisbon"
