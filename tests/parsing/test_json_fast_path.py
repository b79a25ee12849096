"""Unfenced JSON takes the fast path, and must parse to the same result as fenced JSON."""

import json
from dataclasses import replace
from datetime import date
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field, create_model, field_validator

from llm_contracts import Repair, contract, ensures, hookimpl, plugins, prompt, run


class Part(BaseModel):
    note: str | None = None
    count: int
    size: float = Field(1.5, alias="grö.ße")
    kind: Literal["a+b", "c d"] = "c d"


class Crate(BaseModel):
    parts: list[Part] = []
    is_open: bool = False
    due: date | None = None
    stock: dict[str, int] = {}


def parse_reply(output_type, reply):
    return run(contract(attempts=1)(ensures(output_type)(lambda: reply)))


def build_object_strategy(**fields):
    """Return a strategy for JSON objects with `fields` in order: some omitted, rarely one extra or repeated."""
    members = [value.map(f'"{name}": {{}}'.format) for name, value in fields.items()]
    in_order = st.tuples(*(st.one_of(member, member, st.none()) for member in members))
    extra_members = st.sampled_from([False] * 5 + [True]).flatmap(
        lambda has_extra: st.one_of(*members, st.just('"other": 1')) if has_extra else st.none()
    )
    return st.builds(
        lambda declared_members, extra_member, comma: (
            "{" + comma.join(filter(None, [*declared_members, extra_member])) + "}"
        ),
        in_order,
        extra_members,
        st.sampled_from([",", ", ", " ,\r\n\t"] * 3 + [" ", ",,"]),
    )


def sample_weighted(good, *edge_cases):
    return st.sampled_from([*good * (3 * len(edge_cases) // len(good)), *edge_cases])


WHOLE = sample_weighted(
    ["0", "-0", "7", "-999999999999999999"], "1.0", "1.5", "true", '"3"', "1e2", "9" * 30, "007", "null"
)
FLOAT = sample_weighted(
    ["2", "0.10", "-3.25"], "9007199254740993", "1e999", "0." + "0" * 400 + "1", "NaN", "1.", "false"
)
TEXT = sample_weighted(
    ['"x"', '"\\u00e9\\n:"', '"é 😀"', "null"],
    '"null"',
    '"\\ud800"',
    '"\\ud83d\\ude00"',
    '"C:\\temp\\b"',
    "5",
)
PARTS = build_object_strategy(
    note=TEXT, count=WHOLE, **{"grö.ße": FLOAT}, kind=sample_weighted(['"a+b"'], '"aab"', '"C D"')
)
CRATES = build_object_strategy(
    parts=st.lists(PARTS, max_size=2).map(lambda parts: f"[{','.join(parts)}]"),
    is_open=sample_weighted(["true"], "1", '"yes"'),
    due=sample_weighted(['"2024-02-03"', "null"], "86400", '"86400"', '"2024-13-01"'),
    stock=build_object_strategy(a=WHOLE, b=WHOLE),
)


@settings(max_examples=400)
@given(CRATES)
def test_fenced_and_unfenced_json_parse_equally(text):
    unfenced, fenced = parse_reply(Crate, text), parse_reply(Crate, f"```json\n{text}\n```")
    assert (unfenced.ok, unfenced.best.value) == (fenced.ok, fenced.best.value)
    assert not unfenced.ok or unfenced.best.answer == fenced.best.answer


@pytest.mark.parametrize(
    "text",
    [
        '{"count": 1, "count": 2}',
        '{"count": true}',
        '{"note": "a" "count": 1}',
        '{"count": 1, "grö.ße": 1e999}',
    ],
)
def test_input_that_pydantic_alone_would_accept_or_misparse(text):
    assert not parse_reply(Part, text).ok


def test_an_envelope_is_not_part_of_the_answer(fake):
    fake.set_replies('{ "value" : [1, 2]\n}', '{"value": [1], "value": [2]}')
    ask = contract(attempts=1)(ensures(list[int])(lambda: prompt("Hi")))
    assert (run(ask).best.answer, run(ask).ok) == ("[1,2]", False)


def test_a_validator_runs_once_also_where_it_rejects():
    observed = []

    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def is_even(cls, number):
            observed.append(number)
            assert number % 2 == 0
            return number

    assert [parse_reply(Even, f'{{"number": {number}}}').ok for number in (2, 3)] == [True, False]
    assert observed == [2, 3]


def test_a_type_too_large_for_the_fast_path_is_still_parsed():
    output_type, value = int, 1
    for _ in range(30):
        output_type, value = list[output_type], [value]
    wide = create_model("Wide", deep=(output_type, ...), **{f"field_{n}": (str, "") for n in range(300)})
    assert parse_reply(wide, json.dumps({"deep": value})).value.deep == value


def test_a_long_number_is_not_split():
    assert not parse_reply(list[float], "[12345678901234567891]").ok
    assert parse_reply(list[int], "[1, 2,]").value == [1, 2]
    assert not parse_reply(list[int], "[1 2]").ok


def test_an_attempt_exposes_its_answer_to_every_observer():
    observed = []

    class RetainingPlugin:
        @hookimpl
        def llm_contracts_attempt_finished(self, attempt):
            observed.append(vars(attempt)["answer"])

    ask = ensures(Part)(lambda: '{ "count": 1 }')
    observed.append(vars(run(ask).best)["answer"])
    plugins().register(plugin := RetainingPlugin())
    try:
        ask()
    finally:
        plugins().unregister(plugin)
    assert observed == ['{"count":1}'] * 2


def test_a_plain_call_has_the_same_attempt_with_and_without_pluggy(monkeypatch):
    planned_attempts, original_plan = [], Repair.plan

    def record_plan(self, attempts):
        planned_attempts.extend(attempts[-1:])
        return original_plan(self, attempts)

    class ActivePlugin:
        @hookimpl
        def llm_contracts_call_started(self):
            pass

    monkeypatch.setattr(Repair, "plan", record_plan)
    get_part = ensures(Part)(lambda: '{ "count": 1 }')
    fast_value = get_part()
    plugins().register(plugin := ActivePlugin())
    try:
        assert get_part() == fast_value
    finally:
        plugins().unregister(plugin)
    fast, general = planned_attempts
    assert json.loads(fast.answer) == json.loads(general.answer) == {"count": 1}
    assert replace(fast, answer=general.answer, original_answer=general.answer) == general
