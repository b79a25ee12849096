import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from openai import OpenAI
from pydantic import BaseModel, field_validator

from llm_contracts import (
    Example,
    ToolCall,
    checks,
    contract,
    ensures,
    evaluate,
    load_examples,
    prompt,
    stream,
    with_contract,
)
from llm_contracts.testing import fake_model

type Team = Literal["billing", "shipping"]
TEAMS = {
    "My card was charged twice": "billing",
    "The parcel is late": "shipping",
    "Send the invoice": "billing",
    "My parcel was crushed and is late": "shipping",
}
EXAMPLES = [Example({"text": text}, team) for text, team in TEAMS.items()]


def build_classifier(examples=EXAMPLES, shots=2, **params):
    @contract(examples=examples, shots=shots)
    def classify(text: str) -> Team:
        return prompt(f"Classify: {text}", **params)

    return classify


def get_shown_inputs(request):
    return [message["content"].rpartition("\n\n")[2] for message in request.messages[:-1:2]]


def test_the_nearest_example_is_last_and_the_schema_first():
    with fake_model("shipping") as model:
        assert build_classifier()("crushed parcel") == "shipping"
    assert [(message["role"], message["content"]) for message in model.requests[0].messages] == [
        ("user", 'Reply with JSON only: {"value": "billing" | "shipping"}\n\nThe parcel is late'),
        ("assistant", '{"value":"shipping"}'),
        ("user", "My parcel was crushed and is late"),
        ("assistant", '{"value":"shipping"}'),
        ("user", "Classify: crushed parcel"),
    ]


@pytest.mark.parametrize(
    ("text", "nearest"),
    [
        ("请退款", "我要退款"),
        ("荷物が遅い", "荷物はどこですか"),
        ("พัสดุหาย", "พัสดุมาช้า"),
        ("СЧЁТ", "где счёт"),
        ("कार्ड", "मेरा कार्ड"),
    ],
)
def test_any_script(text, nearest):
    texts = ["other", "我要退款", "荷物はどこですか", "พัสดุมาช้า", "где счёт", "मेरा कार्ड"]
    with fake_model("billing") as model:
        build_classifier([Example({"text": text}, "billing") for text in texts], 1)(text)
    assert get_shown_inputs(model.requests[0]) == [nearest]


CLASSIFY = build_classifier()


@given(st.text() | st.sampled_from(['"', "a AND (", "terms:*", "NEAR(", "", "-late ^2"]))
def test_an_input_is_never_query_syntax(text):
    with fake_model("billing") as model:
        CLASSIFY(text)
    assert len(set(get_shown_inputs(model.requests[0]))) == 2


@pytest.mark.parametrize("examples", [EXAMPLES, lambda text: EXAMPLES])
def test_an_evaluated_row_is_not_shown_to_itself(examples):
    classify = build_classifier(examples, shots=3)
    with fake_model(*TEAMS.values(), "billing") as model:
        assert evaluate(classify, EXAMPLES).accuracy == 1
        classify("Send the invoice")
    for text, request in zip(TEAMS, model.requests, strict=False):
        assert set(get_shown_inputs(request)) == TEAMS.keys() - {text}
    assert "Send the invoice" in get_shown_inputs(model.requests[-1])


def test_an_async_retriever_and_a_stream():
    async def retrieve(text):
        return [Example({"text": f"like {text}"}, "Bonjour")]

    @contract(examples=retrieve)
    async def translate(text: str) -> str:
        return prompt([{"role": "system", "content": "Translate."}, {"role": "user", "content": text}])

    async def collect():
        return [update.delta async for update in stream(translate, "Hi")]

    with fake_model("Salut") as model:
        assert "".join(asyncio.run(collect())) == "Salut"
    assert [message["content"] for message in model.requests[0].messages] == [
        "Translate.",
        "like Hi",
        "Bonjour",
        "Hi",
    ]


class Guests(BaseModel):
    people: list[str]


def build_extractor(*examples):
    @ensures(checks.quoted_from("text"))
    @contract(examples=examples)
    def extract(text: str, client: object, api_key: str = "") -> Guests:
        return prompt(text, tools=[] if client is None else [client])

    return extract


def test_repairs_and_tool_rounds_keep_the_examples():
    def look_up() -> str:
        return "Nothing."

    extract = build_extractor(Example({"text": "Li came.", "api_key": "hunter2"}, {"people": ["Li"]}))
    for tool, tool_calls in ((None, []), (look_up, [ToolCall("look_up", {})])):
        with fake_model(*tool_calls, {"people": ["Zed"]}, {"people": ["Mara"]}) as model:
            assert extract("Mara came.", tool).people == ["Mara"]
        assert {request.messages[1]["content"] for request in model.requests} == {'{"people":["Li"]}'}
        assert "hunter2" not in str(model.requests)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (Example({"text": "Li came."}, {"people": ["Zed"]}), r"(?s)examples\[1\].*breaks the contract.*Zed"),
        (Example({"text": "Li came."}, {"people": 1}), r"examples\[1\].*does not fit"),
        (Example({"text": "Li came."}), "no complete expected value"),
    ],
)
def test_an_invalid_example_is_an_error_before_any_request(example, message):
    extract = build_extractor(Example({"text": "Mara came."}, Guests(people=["Mara"])), example)
    with fake_model(), pytest.raises(ValueError, match=message):
        extract("Hi", None)


def test_the_model_is_shown_the_value_before_validation():
    class Price(BaseModel):
        amount: int

        @field_validator("amount")
        @classmethod
        def to_cents(cls, amount):
            return 100 * amount

    def build_function(expected):
        return contract(examples=[Example({"text": "$1"}, expected)])(
            ensures(Price)(lambda text: prompt(text))
        )

    with fake_model({"amount": 2}) as model:
        assert build_function({"amount": 1})("$2").amount == 200
        with pytest.raises(ValueError, match="plain data"):
            build_function(Price(amount=1))("$2")
    assert model.requests[0].messages[1]["content"] == '{"amount":1}'


def test_examples_are_validated_once_and_the_body_never_runs_on_them(tmp_path):
    (tmp_path / "rows.csv").write_text("Id;Text;Expected\n1;one;1\n2;two;2\n")
    bodies, results = [], []

    @contract(examples=load_examples(tmp_path / "rows.csv"))
    @ensures(lambda result: not results.append(result))
    def count(text: str) -> int:
        bodies.append(text)
        return prompt(text)

    with fake_model(lambda messages: 3), ThreadPoolExecutor() as pool:
        assert list(pool.map(count, ["three"] * 4)) == [3] * 4
    assert (bodies, sorted(results)) == (["three"] * 4, [1, 2, 3, 3, 3, 3])


@pytest.mark.parametrize(
    "options", [{"shots": 2}, {"examples": []}, {"examples": "train.csv"}, {"examples": EXAMPLES, "shots": 0}]
)
def test_invalid_options(options):
    with pytest.raises((TypeError, ValueError), match="Bad contract"):
        contract(**options)(lambda text: prompt(text))


@pytest.mark.parametrize("prefix", ["openai", "openai-responses", "anthropic", "google"])
def test_every_provider(server, prefix):
    server.set_replies("shipping")
    assert build_classifier(model=f"{prefix}:m")("crushed parcel") == "shipping"
    body = server.requests[0]
    turns = body.get("messages") or body.get("input") or body["contents"]
    assert [turn["role"] == "user" for turn in turns] == [True, False, True, False, True]
    assert "was crushed" in json.dumps(turns[2])


def test_with_contract(server):
    @contract(examples=EXAMPLES, shots=1)
    def classify(text: str) -> Team:
        return OpenAI().chat.completions.create(model="m", messages=with_contract(text))

    server.set_replies("neither", "billing")
    assert classify("invoice") == "billing"
    assert [request["messages"][1]["content"] for request in server.requests] == ['"billing"'] * 2


@pytest.mark.parametrize("prefix", ["openai", "openai-responses", "anthropic", "google"])
def test_the_shown_examples_are_in_a_recording_key_without_the_layout(project, prefix):
    project.server.set_replies("many", "1")
    project.record_and_replay(f"""
        EXAMPLES = [Example({{"text": "one"}}, 1), Example({{"text": "two"}}, 2)]

        @contract(examples=EXAMPLES, shots=1)
        def count(text: str) -> int:
            return prompt(text, model="{prefix}:m")

        def test_count():
            assert count("one") == 1
    """)
    assert "Reply with JSON" not in project.cassette_text
    project.edit('"two"}, 2', '"two"}, 3')
    project.replay(passed=1)
    project.edit('"one"}, 1', '"one"}, 4')
    project.replay(failed=1)
