"""Values that a body or a fix built are validated against their type, with each validator run once."""

import dataclasses
from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

import pytest
from pydantic import (
    AfterValidator,
    AnyUrl,
    BaseModel,
    BeforeValidator,
    Field,
    RootModel,
    field_validator,
    model_validator,
)

from llm_contracts import contract, ensures, prompt, run

Cents = Annotated[int, Field(le=50), AfterValidator(lambda dollars: dollars * 100)]


@dataclasses.dataclass
class Visit:
    day: date
    kind: Literal["new", "return"] = "new"


class Item(BaseModel):
    price: Cents
    count: int = Field(1, gt=0)
    tags: Annotated[list[str], BeforeValidator(lambda text: text.split(","))] = []
    link: AnyUrl | None = None
    file: Path | None = None
    parent: Item | None = None
    legacy: int = None


def run_with_return_value(output_type, value):
    return run(ensures(output_type)(lambda: value))


@pytest.mark.parametrize(
    ("output_type", "value"),
    [
        (Visit, Visit("soon")),
        (Visit, Visit(date(2030, 1, 2), "other")),
        (list[Visit], [Visit(None)]),
        (dict[str, Visit | None], {"a": Visit([])}),
        (Item, Item.model_construct(price="many")),
        (Item, Item.model_construct()),
        (Item, Item(price=1).model_copy(update={"count": 0})),
        (Item, Item(price=1, parent=Item.model_construct(price=1, count="x"))),
        (RootModel[list[int]], RootModel[list[int]].model_construct(["x"])),
    ],
)
def test_an_invalid_instance_is_an_invalid_answer(output_type, value):
    assert run_with_return_value(output_type, value).attempts[0].violations[0].kind == "type"


def test_a_valid_instance_is_returned_unchanged():
    item = Item(price=2, tags="a,b", link="http://127.0.0.1/a", file="a.txt", parent=Item(price=3))
    assert run_with_return_value(Item, item).value is item
    assert (item.price, item.parent.price) == (200, 300)


def test_a_dataclass_is_converted_without_being_built_again():
    @dataclasses.dataclass(frozen=True)
    class Sale:
        day: date
        price: Cents

        def __post_init__(self):
            constructed.append(self)

    constructed = []
    sale = run_with_return_value(Sale, Sale("2030-01-02", 3)).value
    assert (sale.day, sale.price, len(constructed)) == (date(2030, 1, 2), 300, 1)


def test_a_fix_does_not_revalidate_validated_values(fake):
    validated = []

    class Line(BaseModel):
        price: Cents
        name: str

        @field_validator("name")
        @classmethod
        def has_letters(cls, name):
            validated.append(name)
            assert name.isalpha()
            return name

    def line() -> Line:
        return prompt("Hi")

    def run_with_name_fix(name):
        fixed = ensures(
            lambda result: result.name != "X", fix=lambda old: old.model_copy(update={"name": name})
        )
        return run(contract(attempts=1)(fixed(line)))

    fake.set_replies({"price": 2, "name": "X"})
    assert dict(run_with_name_fix("y").value) == {"price": 200, "name": "y"}
    assert validated == ["X", "y"]
    assert not run_with_name_fix("4").ok


@pytest.mark.parametrize("fix", [sorted, lambda result: result.sort()])
def test_a_fix_may_work_in_place(fake, fix):
    @ensures(lambda result: result is None or result == sorted(result), fix=fix)
    def prices() -> list[Cents] | None:
        return prompt("Hi")

    fake.set_replies([3, 1])
    assert prices() == [100, 300]


def remove_duplicates(tags):
    tags[:] = dict.fromkeys(tags)


def keep_if_short(tags) -> list[str] | None:
    return tags if len(tags) < 3 else None


@pytest.mark.parametrize(
    ("fix", "value"),
    [
        (remove_duplicates, ["a"]),
        (list.sort, ["a"]),
        (lambda tags: tags.pop(), ["a", "b"]),
        (lambda tags: None, None),
        (keep_if_short, None),
    ],
)
@pytest.mark.parametrize("at", [None, '["tags"]'])
def test_what_a_fix_in_place_returns_is_not_the_answer(fake, fix, value, at):
    def wrap_tags(tags):
        return {"tags": tags} if at else tags

    output_type = dict[str, list[str] | None] if at else list[str] | None
    short = ensures(lambda result: result is None or len(result) < 3, fix=fix, at=at)
    fake.set_replies(wrap_tags(["a", "b", "c"]), wrap_tags(["a"]))
    assert short(ensures(output_type)(lambda: prompt("Hi")))() == wrap_tags(value)


def test_each_check_gets_its_own_fix(fake):
    def ask() -> str:
        return prompt("Hi")

    for word in ("Pluto", "Mars"):
        ask = ensures(lambda result, word=word: word not in result, fix=lambda _, word=word: word[0])(ask)
    fake.set_replies("Pluto")
    assert ask() == "P"


def test_an_iterable_is_validated_and_survives_its_checks(fake):
    class Readings(BaseModel):
        values: Iterable[int]

    @ensures(lambda result: all(value > 0 for value in result.values))
    def readings() -> Readings:
        return prompt("Hi")

    fake.set_replies({"values": [1, "x"]}, {"values": [1, -2]}, {"values": [1, 2]})
    assert readings().values == [1, 2]
    assert ensures(lambda result: sum(result))(ensures(Iterable[int])(lambda: iter([1, 2])))() == [1, 2]


class Taxed(BaseModel):
    total: int

    @model_validator(mode="after")
    def add_tax(self):
        assert self.total >= 0
        self.total *= 2
        return self


def test_a_models_validator_may_reject_an_instance_but_does_not_change_it_again():
    assert run_with_return_value(Taxed, Taxed(total=10)).value.total == 20
    assert [
        taxed.total for taxed in run_with_return_value(list[Taxed], [Taxed(total=1), {"total": 2}]).value
    ] == [2, 4]
    assert not run_with_return_value(Taxed, Taxed.model_construct(total=-1)).ok


class Bill(BaseModel):
    price: Cents
    payee: str
    lines: list[int]
    text: str


@pytest.mark.parametrize("text", ["short", "long " * 100])
def test_a_repair_starts_from_what_the_model_wrote_and_not_from_the_fix(fake, text):
    @ensures(lambda result: result.payee != "X", fix=lambda old: old.model_dump() | {"payee": "PRIVATE"})
    @ensures(lambda result: all(line > 0 for line in result.lines))
    def bill() -> Bill:
        return prompt("Hi")

    whole = {"price": 1, "payee": "X", "lines": [1, -1], "text": text}
    fake.set_replies(whole, whole | {"lines": [1, 2]} if text == "short" else {"lines[1]": 2})
    assert bill().model_dump() == {"price": 100, "payee": "PRIVATE", "lines": [1, 2], "text": text}
    assert "PRIVATE" not in fake.get_prompt_text(1)


def test_the_node_that_a_fix_removed_is_not_the_answer(fake):
    @ensures(lambda result: "secret" not in result, fix=lambda mapping: mapping.pop("secret"))
    def ask() -> dict:
        return prompt("Hi")

    fake.set_replies({"a": 1, "secret": {"word": "x"}})
    assert ask() == {"a": 1}
