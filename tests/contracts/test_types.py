"""Generic return types, and the features of Python 3.15 in users' code."""

import runpy
from typing import Annotated, TypeForm

import pytest
import typing_extensions
from pydantic import BaseModel, Field

from llm_contracts import checks, contract, ensures, prompt, run


class Person(BaseModel):
    name: str


class Employee(Person):
    age: int


class Page[T](BaseModel):
    items: list[T]


ANN = {"name": "Ann", "age": 30}


def extract_one[T: Person](schema: type[T]) -> T:
    return prompt("Extract.")


def extract_many[T](schema: TypeForm[T]) -> Annotated[list[T], Field(min_length=1)] | None:
    return prompt("Extract.")


def extract_page[T](schema: type[T]) -> Page[T]:
    return prompt("Extract.")


@pytest.mark.parametrize(
    ("function", "reply", "expected"),
    [
        (extract_one, ANN, Employee(**ANN)),
        (extract_many, [ANN], [Employee(**ANN)]),
        (extract_page, {"items": [ANN]}, Page[Employee](items=[Employee(**ANN)])),
    ],
)
def test_a_type_variable_is_resolved_from_an_argument(fake, function, reply, expected):
    fake.set_replies(reply)
    assert contract(function)(Employee) == expected


def test_a_type_variable_is_resolved_from_the_instance_or_is_an_error(fake):
    class Extractor[T]:
        @contract
        def extract(self) -> T:
            return prompt("Extract.")

    class PersonExtractor(Extractor[Person]):
        pass

    fake.set_replies(ANN)
    with pytest.raises(TypeError, match=r"type\[T\]"):
        Extractor().extract()
    assert not fake.requests
    assert (Extractor[Employee]().extract(), PersonExtractor().extract()) == (
        Employee(**ANN),
        Person(name="Ann"),
    )


def test_a_plain_generic_function_keeps_its_argument():
    def echo[T](value: T) -> T:
        return value

    assert [contract(echo)(value) for value in (1, "a", [2])] == [1, "a", [2]]


def test_a_list_of_checks_raises_with_the_correct_syntax():
    with pytest.raises(TypeError, match="its own decorator"):
        ensures([checks.unique(), checks.no_pii()])(extract_one)


def test_a_frozendict_is_checked_and_fixed(fake):
    @ensures(checks.quoted_from("text"))
    def extract(text: frozendict[str, str]) -> frozendict[str, str]:
        return prompt(text["body"])

    fake.set_replies({"who": "MARA"})
    result = extract(frozendict(body="Mara came."))
    assert (type(result), result) == (frozendict, {"who": "Mara"})


def test_a_typed_dict_of_typing_extensions(fake):
    class Movie(typing_extensions.TypedDict):
        title: str

    fake.set_replies({"title": ""}, {"title": "Up"})
    assert ensures(lambda result: result, at="title")(ensures(Movie)(lambda: prompt("?")))() == {
        "title": "Up"
    }


def test_lazy_imports_in_annotations_checks_and_bodies(fake, tmp_path):
    (path := tmp_path / "app.py").write_text("""
lazy import re
lazy from decimal import Decimal
lazy from llm_contracts import ensures, prompt
type Prices = list[Decimal]

@ensures(lambda result: len(re.sub("0", "", str(result[0]))) < 2)
def get_prices() -> Prices:
    return prompt("?")
""")
    fake.set_replies([123], [5])
    outcome = run(runpy.run_path(str(path))["get_prices"])
    assert (outcome.value, "was 3" in outcome.attempts[0].violations[0].reason) == ([5], True)
