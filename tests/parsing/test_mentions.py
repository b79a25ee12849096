"""A value that a reply only mentions is not parsed as the answer."""

import json
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from server import build_chat_stream

from llm_contracts import contract, ensures, prompt, run, stream

Safety = Literal["safe", "unsafe"]


class Person(BaseModel):
    name: str
    age: int


class Flags(BaseModel):
    flagged: bool = False
    reasons: list[str] = []


class Note(BaseModel):
    text: str
    city: str | None = None
    people: list[Person] = []


LI = '{"name": "Li", "age": 3}'
MARA = '{"name": "Mara", "age": 4}'
PEOPLE = [Person(name="Li", age=3), Person(name="Mara", age=4)]


def parse_reply(output_type, reply):
    return run(contract(attempts=1)(ensures(output_type)(lambda: reply)))


@pytest.mark.parametrize(
    ("output_type", "reply"),
    [
        (list[int], "Scores lie in [0, 100]. I can't score these."),
        (list[int], "The scale is [1, 5], so please send the reviews."),
        (list[int], "The primes are 2, 3 and 5. [1]"),
        (list[int], "[1] Smith and others, 2020"),
        (list[str], "People:\n[ ] Mara\n[ ] Li"),
        (list[str], 'I would return ["a", "b"] if there were any.'),
        (Person, 'The format is {"name": "Jo", "age": 0}.'),
        (Person, f"Send me a text. For example:\n```json\n{LI}\n```"),
        (Person, '{"name": "string", "age": 0}'),
        (Person, '{"name": "<name>", "age": 0}'),
        (Person, f"{LI}\n\nWait, actually the age is 4."),
        (Person, f"My last answer was {LI}, which is wrong."),
        (Person, f"Input: {LI}\nOutput: I cannot process this."),
        (Person, f"No text was given, so here is a made-up one:\n{LI}"),
        (list[int], "[2, 3]\n(list truncated, 20 more)"),
        (list[int], "[2, 3] + [5]"),
        (list[str], '["a", "b", "..."]'),
        (Safety, "safe\n\nWait, it is unsafe after all."),
        (Flags, "Fill the {} in later."),
        (Flags, "flagged: true\nmeta: {}"),
        (list[Person], f"[{LI}] and 9 more"),
        (list[Person], f"[{LI}]\n\n(The remaining rows are omitted.)"),
        (list[Person], f"Here are the first 1 of 12:\n[{LI}]"),
        (list[Person], f"[{LI}]\n\n{MARA}"),
        (list[Person], f"{MARA}\nAnd the rest: [{LI}]"),
        (list[str], '["a"] and "b"'),
        (int, '{"confidence": 90}'),
        (int, '{"retry_after": 90}'),
        (int, "<answer>5</answer> million"),
        (int, "Steps:\n1."),
        (int, "The limit is 5."),
        (int, "More than <answer>5</answer>"),
        (Safety, '{"ruled_out": "safe"}'),
        (Safety, "Dismissed: safe"),
        (Person, f'{{"previous_owner": {LI}}}'),
        (bool, "Answer: yes\nOn reflection:\nAnswer: no"),
        (Note, '{"text": "null"}'),
        (Note, r'{"text": "$\frac{1}{2}$"}'),
        (Note, r'{"text": "2 \times 3"}'),
        (Note, r'{"text": "C:\temp\new"}'),
        (Note, r"{'text': 'C:\x86\tools'}"),
        (Note, r'{"text": "\bcat\b"}'),
        (dict[Annotated[str, Field(pattern="^[a-z]+$")], int], '{"a": true}'),
        (Person, f"<|channel>thought\nMaybe {LI}? No.<channel|>Nobody."),
        (str, "<|channel|>analysis<|message|>Let me see"),
    ],
)
def test_a_mentioned_value_is_rejected(output_type, reply):
    outcome = parse_reply(output_type, reply)
    assert not outcome.ok, outcome.value


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        (list[int], "The primes are [2, 3, 5].", [2, 3, 5]),
        (list[int], "In the range [1, 4] the primes are:\n[2, 3]", [2, 3]),
        (list[int], r"\boxed{[2, 3]}", [2, 3]),
        (Person, f"Li is in the [0, 18) bracket.\n{LI}", PEOPLE[0]),
        (Person, LI.replace(" ", "\u00a0"), PEOPLE[0]),
        (Safety, "### Safe\n\nIt harms nobody.", "safe"),
        (Safety, "The category is safe.", "safe"),
        (Safety, '["safe"]', "safe"),
        (bool, "No, it isn't.", False),
        (float, "Score: −.5", -0.5),
        (list[int], "Sure! [2, 3]", [2, 3]),
        (list[int], "Answer: [7]", [7]),
        (list[int], "Sorry, I couldn't find any.\n[]", []),
        (list[int], "[1, 2]\nLet me know if you need more.", [1, 2]),
        (Person, f"Here it is, in JSON format:\n{LI}", PEOPLE[0]),
        (Person, f'The format is {{"name": "string", "age": 0}}. So:\n{LI}', PEOPLE[0]),
        (list[Person], f'{{"people": [{LI}, {MARA}]}}', PEOPLE),
        (list[Person], f"```jsonl\r\n{LI}\r\n{MARA}\r\n```", PEOPLE),
        (Safety, '{"classification": "safe"}', "safe"),
        (bool, "It lists two children.\n\n**Answer:** True", True),
        (int, "<answer>5</answer> because 2 and 3 make 5.", 5),
        (Flags, '{"$schema": "x", "flagged": true}', Flags(flagged=True)),
        (Note, '{"text": """a "b"\n}c"""}', Note(text='a "b"\n}c')),
        (Note, json.dumps({"text": "[1]", "people": f"[{LI}]"}), Note(text="[1]", people=PEOPLE[:1])),
        (Note, '{"text": "None", "city": "null"}', Note(text="None")),
        (Note, json.dumps({"text": "\\frac\nC:\\temp\tx"}), Note(text="\\frac\nC:\\temp\tx")),
        (str | None, 'Use {"value": "on"} in the config.', 'Use {"value": "on"} in the config.'),
        (
            Person,
            f"<|channel|>analysis<|message|>{MARA}<|end|><|start|>assistant<|channel|>final<|message|>{LI}<|return|>",
            PEOPLE[0],
        ),
    ],
)
def test_a_stated_value_is_parsed(output_type, reply, value):
    assert parse_reply(output_type, reply).value == value


def test_a_wrapper_may_use_the_words_of_the_task_or_the_functions_name(fake):
    @contract(attempts=1)
    def confidence(task) -> int:
        return prompt(task)

    fake.set_replies({"confidence": 90}, {"moons": 2})
    assert (confidence("Hi"), confidence("Count the moons.")) == (90, 2)
    assert not run(confidence, "Count the rings.").ok


XML = "<doc>\n  <reasoning>Because X</reasoning>\n  <verdict>guilty</verdict>\n</doc>"
SIBLINGS = "<reasoning>Because X</reasoning>\n<verdict>guilty</verdict>"
TEXTS = [
    (XML, XML),
    (SIBLINGS, SIBLINGS),
    (
        "Step 1: emit </reasoning>\nStep 2: emit </think>\nDone",
        "Step 1: emit </reasoning>\nStep 2: emit </think>\nDone",
    ),
    ("<reasoning>Hm.</reasoning>\nLima", "Lima"),
    ("Not Cusco.\n</think>\nLima", "Lima"),
    (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Lima<|return|>",
        "Lima",
    ),
    ("<|channel>thought\nHm.<channel|>Lima", "Lima"),
    ("◁think▷Hm.◁/think▷Lima", "Lima"),
    ("[THINK]Hm.[/THINK]Lima", "Lima"),
    ("<|START_THINKING|>Hm.<|END_THINKING|><|START_RESPONSE|>Lima<|END_RESPONSE|>", "Lima"),
]


@pytest.mark.parametrize(("reply", "answer"), TEXTS)
@pytest.mark.parametrize("size", [1, 7])
def test_a_stream_shows_the_same_text_as_a_whole_reply(server, reply, answer, size):
    server.set_replies(
        build_chat_stream([reply[start : start + size] for start in range(0, len(reply), size)])
    )
    *updates, last = stream(contract(lambda: prompt("Hi")))
    assert updates[-1].text.strip() == last.outcome.value == answer


def test_channels_whose_tokens_the_server_dropped():
    assert parse_reply(str, "analysisWe need the capital.assistantfinalLima").value == "Lima"


@given(
    st.lists(st.sampled_from(["a", " ", "\n", "<b>", "</b>", "`", "[1]", "<", "think>", "é"])).map("".join)
)
def test_text_without_reasoning_is_kept_whole(text):
    if "<think>" not in text and text.strip():
        assert parse_reply(str, text).value == text.strip()


def test_the_last_attempt_consumes_reasoning_without_an_opening_tag(fake):
    @contract(attempts=1)
    @ensures(lambda result: "Pluto" not in result, early=True)
    def ask() -> str:
        return prompt("Hi")

    fake.set_replies("I must not say Pluto.\n</think>\nJupiter.")
    updates = list(stream(ask))
    assert updates[-1].outcome.value == "Jupiter."
    assert not any("Pluto" in update.text for update in updates)
