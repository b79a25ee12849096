import csv
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, TypedDict

import pytest
from pydantic import BaseModel, Field, PastDate, field_validator

from llm_contracts import Example, contract, evaluate, load_examples, prompt
from llm_contracts.testing import fake_model


class Team(Enum):
    BILLING = "billing"
    SUPPORT = "help desk"


class Invoice(BaseModel, strict=True):
    team: Team
    cents: int = Field(alias="totalCents")
    due: date | None = None

    @field_validator("cents")
    @classmethod
    def convert_to_cents(cls, dollars):
        return dollars * 100


@dataclass
class DataclassPair:
    team: Team
    size: int


class TypedDictPair(TypedDict):
    team: Team
    size: int


class TuplePair(NamedTuple):
    team: Team
    size: int


@pytest.fixture
def load_rows(tmp_path):
    def load(*rows, **options):
        with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
        return load_examples(tmp_path / "rows.csv", **options)

    return load


def build_function(parameter_type=str, return_type=str):
    @contract(attempts=1)
    def answer(value: parameter_type) -> return_type:
        return prompt("Answer.")

    return answer


def evaluate_row(function, examples, **options):
    with fake_model("a"):
        return evaluate(function, examples, **options).rows[0]


@pytest.mark.parametrize(
    ("annotation", "cell", "expected"),
    [
        (str, " 007 ", " 007 "),
        (str | None, "None", "None"),
        (Any, "007", "007"),
        (int, " 12345678901234567890 ", 12345678901234567890),
        (int, "3.0", 3),
        (float, "1e-3", 0.001),
        (Decimal, "0.12345678901234567890", Decimal("0.12345678901234567890")),
        (bool, " TRUE", True),
        (date, "2025-01-31 ", date(2025, 1, 31)),
        (Literal["spam", "ham"], " Spam ", "spam"),
        (Literal["mW", "MW"], "MW", "MW"),
        (Literal[1, 2], "2", 2),
        (Team, "Help Desk", Team.SUPPORT),
        (Team | None, "SUPPORT", Team.SUPPORT),
        (int | None, " ", None),
        (int | str, "007", "007"),
        (int | str, "7", 7),
        (Iterable[int], "[1]", [1]),
        (list[Team], '["Billing"]', [Team.BILLING]),
        (list[Decimal], "[0.12345678901234567891]", [Decimal("0.12345678901234567891")]),
        (DataclassPair, '{"team": "billing", "size": 1}', DataclassPair(Team.BILLING, 1)),
    ],
)
def test_cells_are_converted(load_rows, annotation, cell, expected):
    examples = load_rows(["id", "VALUE", "expected"], ["1", cell, cell])
    row = evaluate_row(build_function(annotation, annotation), examples)
    assert (row.arguments, row.expected) == ({"value": expected}, expected)
    assert type(row.arguments["value"]) is type(row.expected) is type(expected)


@pytest.mark.parametrize(
    ("annotation", "cell"),
    [
        *((int, cell) for cell in ("1.23E+17", "1,000", "1.000", "1_000", "1.5", "TRUE", "")),
        *((float, cell) for cell in ("1,5", "1.234,5", "nan", "1e999")),
        (Annotated[int, Field(gt=0)], "0"),
        (bool, "maybe"),
        (date, "01/02/2025"),
        (date, "86400"),
        (PastDate, "86400"),
        (Literal["mW", "MW"], "mw"),
        (list[str], "a, b"),
        (list[int], "[1, 2"),
        (list[int], "[true]"),
    ],
)
def test_a_cell_that_does_not_fit(load_rows, annotation, cell):
    examples = load_rows(["value", "expected"], [cell, "a"])
    with fake_model("a") as model, pytest.raises(ValueError, match=r"rows.csv, line 2 \(row 1\)") as raised:
        evaluate(build_function(annotation), examples)
    assert repr(cell) in str(raised.value)
    assert not model.requests


def test_empty_cells(load_rows):
    row = evaluate_row(build_function(), load_rows(["id", "value", "expected"], ["1", "", ""]))
    assert (row.arguments, row.correct) == ({"value": ""}, None)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [(str, "1.10", "1.10"), (Any, "[1]", [1]), (int | str, '"7"', "7"), (str | None, "null", None)],
)
def test_json_values(tmp_path, annotation, value, expected):
    (tmp_path / "rows.jsonl").write_text(f'{{"value": {value}, "expected": "a"}}', encoding="utf-8")
    row = evaluate_row(build_function(annotation), load_examples(tmp_path / "rows.jsonl"))
    assert row.arguments == {"value": expected}


def test_columns_for_fields(load_rows):
    function = build_function(str, Invoice)
    rows = ["value", "Team", "cents", "due"], ["a", "Billing", "2", "2025-01-31"]
    invoice = Invoice(team=Team.BILLING, totalCents=2, due=date(2025, 1, 31))
    assert evaluate_row(function, load_rows(*rows, expected=["team", "cents", "due"])).expected == invoice
    assert evaluate_row(function, load_rows(*rows, expected="cents")).expected == {"cents": 200}
    assert evaluate_row(function, [Example({"value": "a"}, invoice)]).expected.cents == 200
    with pytest.raises(ValueError, match="its fields are: 'team', 'cents', 'due'"):
        evaluate(function, load_rows(["value", "team", "x"], ["a", "b", "c"], expected=["team", "x"]))


@pytest.mark.parametrize("record_type", [DataclassPair, TypedDictPair, TuplePair])
def test_other_record_types(load_rows, record_type):
    function, rows = build_function(str, record_type), (["value", "team", "size"], ["a", "billing", "2"])
    for columns in ("team", ["team", "size"]):
        with fake_model(record_type(team=Team.BILLING, size=2)):
            assert evaluate(function, load_rows(*rows, expected=columns)).accuracy == 1


def test_type_variables_and_methods(load_rows):
    class Extractor:
        @contract(attempts=1)
        def extract[T](self, text, kind: type[T], **options) -> T:
            return prompt(text)

    examples = load_rows(["id", "text", "expected"], ["1", "007", "7"])
    row = evaluate_row(partial(Extractor().extract, kind=int), examples)
    assert (row.arguments, row.expected) == ({"text": "007"}, 7)
    row = evaluate_row(Extractor().extract, [Example({"text": "a", "kind": Team, "x": 1}, "billing")])
    assert row.expected is Team.BILLING


def test_inputs_that_do_not_match_the_parameters():
    function = build_function()
    for target, inputs, message in [
        (function, {"value": "a", "valeu": "b"}, "no parameter 'valeu'"),
        (function, {}, "requires 'value'"),
        (partial(function, "a"), {"value": "a"}, "already bound"),
        (contract(lambda value, /: prompt(value)), {"value": "a"}, "positional-only"),
    ]:
        with pytest.raises(ValueError, match=rf"examples\[0\]: .*{message}"):
            evaluate(target, [Example(inputs, "a")])


def test_only_a_score_function_allows_any_expected():
    function, examples = build_function(int), [Example({"value": "7"}, ["a", "b"])]
    row = evaluate_row(function, examples, score=lambda result, expected: result in expected)
    assert (row.arguments, row.correct) == ({"value": "7"}, True)
    with pytest.raises(ValueError, match="does not fit the return type"):
        evaluate(function, examples)
