"""Reply parsing is lenient, but rejects ambiguous input."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import to_jsonable_python
from reply_types import TYPES, Answer, Difficulty, Entities, Invoice, Line, Node, Tweet
from server import build_completion

from llm_contracts import contract, ensures, prompt, run

ROWS = [
    json.loads(line) for line in (Path(__file__).parent / "replies.jsonl").read_text("utf-8").splitlines()
]
BOLT = '{"item": "bolt", "quantity": 4, "price": 0.25}'
LINE = Line(item="bolt", quantity=4, price=0.25)


def parse_reply(output_type, reply):
    return run(contract(attempts=1)(ensures(output_type)(lambda: reply)))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: row["kind"])
def test_malformed_reply_corpus(server, row):
    server.set_replies(build_completion(row["reply"], row["finish_reason"]))
    outcome = run(contract(attempts=1)(ensures(TYPES[row["type"]])(lambda: prompt("Hi"))))
    if row.get("reject"):
        assert not outcome.ok
    else:
        assert to_jsonable_python(outcome.value) == row["value"]


class Report(BaseModel):
    title: str
    found: Entities | None = None
    parts: list[Entities] = []


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"]
    tricks: list[str] = []


Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        (Line, f"It's [my best guess] :-[ so here: {BOLT}", LINE),
        (Line, f'The draft {{"item": "nut" is wrong.\n</think>{BOLT}', LINE),
        (Line, f"<THINKING>{{</THINKING>\n<answer>{BOLT}</answer><think>[1, </think>", LINE),
        (Line, f"{BOLT}}}", LINE),
        (Line, f"See [1] and [the docs](http://x/y). {BOLT} [2]", LINE),
        (Line, f'{{"item": string, "quantity": integer, "price": number}}\n{BOLT}', LINE),
        (Line, f'{{"result": {{"Line": [{BOLT}]}}}}', LINE),
        (Line, "{“item”: “bolt”, quantity: 4.0, # each\n 'price': 2.5e-1, /* ok */ }", LINE),
        (
            Answer,
            '{"answer": {"thought": "t", "answer": "a", "difficulty": " HARD"}}',
            Answer(thought="t", answer="a", difficulty="hard"),
        ),
        (
            list[str],
            "[‘it’s’, 'say \"hi\"', \"it\\'s\", 'http://a#b']",
            ["it’s", 'say "hi"', "it's", "http://a#b"],
        ),
        (list[int], "```json[1, 2]```", [1, 2]),
        (list[Line], f'{{"lines": [{BOLT}]}}', [LINE]),
        (dict[str, int], '{"counts": {"A b": 1, "a_b": 2}}', {"A b": 1, "a_b": 2}),
        (dict[str, Any], '{"a": {"b": 1.5}}', {"a": {"b": 1.5}}),
        (
            Report,
            '{"Title": "t", "found": {"Entities": {"Person": ["A"]}}}',
            Report(title="t", found=Entities(person=["A"])),
        ),
        (
            Report,
            '{"title": "t", "parts": [{"LOCATION": ["B"]}]}',
            Report(title="t", parts=[Entities(location=["B"])]),
        ),
        (
            list[Pet],
            '[{"Kind": "Dog", "Tricks": ["sit"]}, {"kind": "cat"}]',
            [Dog(kind="dog", tricks=["sit"]), Cat(kind="cat")],
        ),
        (Entities | Line, BOLT, LINE),
        (Difficulty, "Difficulty: `medium`", "medium"),
        (Difficulty, '"Easy."', "easy"),
        (Difficulty, 'Here you go:\n```json\n"hard"\n```', "hard"),
        (Difficulty, "Not easy, I think.</think>\nhard", "hard"),
        (Literal["A-", "A", "very good"], "a", "A"),
        (Literal["A-", "A", "very good"], "Very_Good", "very good"),
        (int, "The answer is **42**.", 42),
        (int, "9007199254740993.0", 9007199254740993),
        (float, "-0.5.", -0.5),
        (bool, '{"answer": "no"}', False),
        (int, '{"type": "integer", "value": 8}', 8),
        (Difficulty, '{"difficulty": "easy", "explanation": "It is a sum."}', "easy"),
        (list[str], "None were found: []", []),
        (date, "2026-03-04", date(2026, 3, 4)),
        (Decimal, "0.12345678901234567890123", Decimal("0.12345678901234567890123")),
        (list[int | str], '["1", 2]', ["1", 2]),
        (list[int | float], "[1, 2.5]", [1, 2.5]),
        (str | None, "Paris", "Paris"),
        (Annotated[int, BeforeValidator(lambda text: text.removeprefix("#"))], '"#7"', 7),
        (str, "\ufeff<think>Hm.</think>\r\n Paris \n", "Paris"),
        (str, "Hm, Lyon?\n</think>\n\nParis", "Paris"),
        (str, "Wrap it in <think>...</think> tags.", "Wrap it in <think>...</think> tags."),
        (str, "Close it with </think> and go on", "Close it with </think> and go on"),
        (str, "Like so:\n```\n<think>\nhm\n</think>\n```", "Like so:\n```\n<think>\nhm\n</think>\n```"),
    ],
)
def test_an_unambiguous_reply_is_parsed(output_type, reply, value):
    assert parse_reply(output_type, reply).value == value


@pytest.mark.parametrize(
    ("output_type", "reply", "reason"),
    [
        (
            Line,
            f'{BOLT} Sorry, I meant {{"item": "bolt", "quantity": 4.5, "price": 1}}',
            "more than one answer",
        ),
        (Line, f'{BOLT} and {{"item": "nu', "unfinished"),
        (Line, f"[{BOLT}, {BOLT}]", "object"),
        (Line, f"[{BOLT},", "unfinished"),
        (Line, f'{{"error": {BOLT}}}', "required"),
        (Line, '{"item": "bolt", "Item": "nut", "quantity": 4, "price": 1}', "given twice"),
        (Line, "{item: 'a', 'item': 'b', quantity: 4, price: 1}", "duplicate key"),
        (Line, '{"item": "bolt", "quantity": true, "price": 1}', "quantity: must be a finite number"),
        (Line, '{"item": "bolt", "quantity": 1, "price": "NaN"}', "price: must be a finite number"),
        (Line, '{"item": "bolt", "quantity": 1, "price": 1e999}', "finite"),
        (Line, '{"item": "bolt", "quantity": 1e999999999, "price": 1}', "finite"),
        (Line, '{"item": "C:\\dir", "quantity": 1, "price": 1}', "invalid escape"),
        (list[str], r'["C:\x86"]', "backslash twice"),
        (list[str], r"['C:\xdata']", "backslash twice"),
        (Entities, '{"person": ["A"]}, "location": ["B"]}', "in pieces"),
        (Entities, '{"people": ["A"], "location": []}', 'unknown key "people"'),
        (Entities, '{"person": null}', "person"),
        (Entities, '{"error": {}}', "unknown key"),
        (Report, '{"title": "t", "parts": [{"note": "none"}]}', r"parts[0]: unknown key"),
        (Node, '"name": 5, "children": [{"name": "leaf"}]}', "in pieces"),
        (Node, '{"children": [{"name": "leaf"}]}', "name: Field required"),
        (Node, '{name = 5, children = [{"name": "leaf"}]', "unfinished"),
        (Invoice, '{"number": "1", "due": 86400, "lines": []}', "ISO 8601"),
        (Tweet, '{"isPolitical": true, "isOffensive": false, "why": "x"}', "why"),
        (list[int], "[1, 2, // and 97 more\n]", "left out"),
        (list[int], "[1, 2], 3]", "in pieces"),
        (list[int], "[[,]]", "invalid JSON"),
        (list[int], "I found none, see [1].", "only mentioned"),
        (list[str], "- [ ] buy milk", "JSON"),
        (list[int], "```python\nprimes = []\nfill(primes)\n```", "no JSON"),
        (Entities, "Use this code: record = {}", "no JSON"),
        (bool, '{"answer": true, "value": false}', "boolean"),
        (int, '{"type": "error", "value": 500}', "integer"),
        (float, "9007199254740993", "more digits"),
        (int, "1,234", "alone"),
        (int, "3 or 4", "alone"),
        (int, "Error: 404", "alone"),
        (int, '{"error": 404}', "integer"),
        (bool, '{"success": false}', "boolean"),
        (bool, "Yes and no", "alone"),
        (Difficulty, "easy?", "exactly one of"),
        (Difficulty, "```\neasy\n``` or ```\nhard\n```", "more than one"),
        (Difficulty, "Not this:\n```\neasy\n```", "exactly one of"),
        (Literal["A-", "B"], "A", "exactly one of"),
        (Literal[0, 1], "true", "exactly one of"),
        (str, "<think>It could be Paris", "never ends"),
        (str, "<think>Paris</think>", "only reasoning"),
    ],
)
def test_an_unparsable_reply_is_rejected(output_type, reply, reason):
    outcome = parse_reply(output_type, reply)
    assert not outcome.ok, outcome.value
    assert reason in str(outcome.error)


def test_a_returned_dict_is_validated_by_the_same_rules():
    assert parse_reply(Entities, {"Person": ["A"]}).value == Entities(person=["A"])
    assert not parse_reply(Entities, {"error": "no"}).ok


def test_recoveries_are_visible():
    assert parse_reply(Line, BOLT).attempts[0].recoveries == ()
    assert parse_reply(Line, "So: {'Item': 'bolt', 'quantity': '4', 'price': 1}").attempts[0].recoveries == (
        "left out the text around the answer",
        "read loosely written JSON",
        "read the key 'Item' as 'item'",
        "read a number from a string",
    )


@pytest.mark.parametrize(
    "unit", ["{", "[", "`", '"', "{}", "[1]", "<think>", "</think>", "{'", "[/*", "[a", " ", "*"]
)
def test_a_megabyte_of_noise_is_rejected(unit):
    noise = unit * (1_000_000 // len(unit))
    assert not parse_reply(Line, noise).ok
    assert not parse_reply(Line, '{"a": ' + noise + "}").ok


def test_the_documented_limits():
    assert "nested more than 128" in str(parse_reply(list[Any], "[" * 150 + "]" * 150).error)
    assert "longer than 16,000,000" in str(parse_reply(str, "x" * 16_000_001).error)
    assert parse_reply(list[Any], "[" * 120 + "]" * 120).ok


TRICKY = st.sampled_from(
    ["</think>", "<think>", "```", "}", "],", "//", "/*", "'", '"', "\\", "’,", "True", "...", "\n"]
)
TEXT = st.lists(st.text(max_size=5) | TRICKY, max_size=4).map("".join)
LINES = st.builds(
    Line, item=TEXT, quantity=st.integers(), price=st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.one_of(
    st.tuples(st.just(Line), LINES),
    st.tuples(st.just(list[Line]), st.lists(LINES, max_size=3)),
    st.tuples(st.just(list[str]), st.lists(TEXT, max_size=3)),
    st.tuples(st.just(Entities), st.builds(Entities, person=st.lists(TEXT, max_size=2))),
)
SERIALIZERS = st.sampled_from(
    [
        json.dumps,
        lambda data: json.dumps(data, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        lambda data: json.dumps(data, indent=1).replace(",\n", ", // note\n"),
        lambda data: json.dumps(data)[:-1] + "," * bool(data) + json.dumps(data)[-1],
        lambda data: json.dumps({"result": data}),
        repr,
    ]
)
WRAPPERS = st.sampled_from(
    [
        "@",
        "\ufeff@",
        "```json\n@\n```",
        "```\n@",
        "Here's {it} [below]:\n@\nDone.",
        "<a>@</a>",
        "<think>{[</think>@",
        "hm</think>@",
    ]
)


@given(VALUES, SERIALIZERS, WRAPPERS)
def test_any_value_round_trips_in_any_serialization_and_wrapper(typed_value, serialize, wrapper):
    output_type, value = typed_value
    assert parse_reply(output_type, wrapper.replace("@", serialize(to_jsonable_python(value)))).value == value


@given(VALUES, SERIALIZERS, st.floats(0, 1, exclude_max=True))
def test_any_strict_prefix_is_rejected(typed_value, serialize, fraction):
    output_type, value = typed_value
    text = serialize(to_jsonable_python(value))
    assert not parse_reply(output_type, text[: int(len(text) * fraction)]).ok


@given(
    st.sampled_from(list(TYPES.values())),
    st.lists(TRICKY | st.sampled_from([*'{[:1e-a"', BOLT])).map("".join),
)
def test_no_reply_crashes_the_parser(output_type, reply):
    assert len(parse_reply(output_type, reply).attempts) == 1


@pytest.mark.parametrize("value", [[], [1]])
def test_a_short_list_directly_after_unmarked_reasoning_is_the_answer(value):
    assert parse_reply(list[int], f"hm</think>{value}").value == value
