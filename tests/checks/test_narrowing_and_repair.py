"""The effect of a check on the request schema, the repair prompt and the recording's match key."""

import json
from typing import NamedTuple

import pytest
from pydantic import BaseModel, model_validator
from server import build_error, get_prompt_text

from llm_contracts import ToolCall, checks, configure, contract, ensures, prompt, run


class Citation(BaseModel):
    document: str
    also: str | None = None


class Cited(BaseModel):
    citations: list[Citation]
    related: list[Citation] = []


def cite(check, given, model=None, **options):
    @ensures(check, at="citations[*].document", **options)
    def answer() -> Cited:
        return prompt("Cite.", given=given, model=model)

    return run(answer)


def find_enums(data):
    if isinstance(data, dict):
        return [data["enum"]] if "enum" in data else find_enums(list(data.values()))
    return (
        [enum_values for child in data for enum_values in find_enums(child)] if isinstance(data, list) else []
    )


GOOD = {"citations": [{"document": "b"}]}


@pytest.mark.parametrize("model", ["m", "openai-responses:m", "anthropic:m", "google:m"])
def test_choices_narrow_the_schema_only_at_their_selector(server, model):
    server.set_replies(GOOD)
    assert cite(checks.one_of(lambda given: given), {"a": "One.", "b": "Two."}, model).ok
    assert find_enums(server.requests[0]) == [["a", "b"]]
    assert "Two." not in json.dumps(server.requests[0])


def test_a_plain_value_and_a_list_are_narrowed_and_null_stays(server):
    @ensures(checks.one_of([1, 2]))
    def pick() -> list[int] | None:
        return prompt("Pick.")

    server.set_replies({"value": None})
    assert pick() is None
    options = server.requests[0]["response_format"]["json_schema"]["schema"]["properties"]["value"]["anyOf"]
    assert options == [{"type": "array", "items": {"type": "integer", "enum": [1, 2]}}, {"type": "null"}]


@pytest.mark.parametrize("options", [{"hidden": True}, {"repair": False}])
def test_an_undisclosed_check_adds_nothing_to_the_request(server, options):
    server.set_replies({"citations": [{"document": "secreto"}]})
    assert not cite(checks.one_of("given"), ["secret1"], **options).ok
    assert "secret1" not in json.dumps(server.requests)


@pytest.mark.parametrize("given", [["b", *map(str, range(5000))], ["b", "x" * 8000], ["b", 'say "hi"']])
def test_the_schema_gets_all_choices_or_none(server, given):
    server.set_replies(GOOD)
    assert cite(checks.one_of("given"), given).ok
    assert not find_enums(server.requests[0])
    assert server.requests[0]["response_format"]["json_schema"]["strict"]


@pytest.mark.parametrize("mode", [None, "json_schema"])
def test_a_rejected_narrowing_falls_back_to_the_plain_schema(server, mode):
    configure(mode=mode)
    server.set_replies(build_error(400, "Schema is too complex."), GOOD)
    assert len(cite(checks.one_of("given"), ["a", "b"]).attempts) == 1
    assert server.requests[1]["response_format"]["type"] == "json_schema"
    assert not find_enums(server.requests[1])


def test_a_source_is_evaluated_once_and_a_repair_names_the_nearest_choice(server):
    source_calls = []
    given = [f"report-{number}" for number in range(1000)] + ["handbook"]
    server.set_replies(*({"citations": [{"document": name}]} for name in ("hand book", "handbook")))
    assert cite(checks.one_of(lambda given: source_calls.append(1) or given), given).ok
    assert 'citations[0].document: "hand book" is not allowed, so write "handbook"' in get_prompt_text(
        server.requests[1]
    )
    assert source_calls == [1]


class Booking(BaseModel):
    name: str | None
    time: str | None
    guests: list[str] = []


TEXT = "Mara Silva wants a table at 7:30pm, with Li and Jonathan."
COPIED = {
    "ready-made": checks.quoted_from("text"),
    "each value": lambda result, text: all(
        v is None or v in text for v in [result.name, result.time, *result.guests]
    ),
    "by a dump": lambda result, text: all(
        v in text for v in [*result.model_dump(exclude={"guests"}).values(), *result.guests] if v
    ),
}


def book(check, task=TEXT):
    @ensures(check)
    def booking(text) -> Booking:
        return prompt(task)

    return run(booking, TEXT)


@pytest.mark.parametrize("check", COPIED.values(), ids=COPIED)
@pytest.mark.parametrize("reply", [{"time": "7:30pm"}, {"name": None, "time": "7:30pm", "guests": []}])
def test_a_repair_requests_the_invalid_field_and_keeps_the_valid_ones(server, check, reply):
    server.set_replies({"name": "Mara Silva", "time": "7:30 PM", "guests": ["Li"]}, reply)
    assert book(check).value == Booking(name="Mara Silva", time="7:30pm", guests=["Li"])
    assert server.requests[1]["response_format"]["json_schema"]["schema"]["required"] == ["time"]
    assert 'time: "7:30 PM" is not in the text, so write "7:30pm"' in get_prompt_text(server.requests[1])
    assert "or else write null" in get_prompt_text(server.requests[1])
    assert not find_enums(server.requests)


@pytest.mark.parametrize("check", COPIED.values(), ids=COPIED)
@pytest.mark.parametrize(
    "reply",
    [
        {"guests[0]": None, "guests[2]": "Jonathan"},
        {"name": None, "time": None, "guests": ["Li", "Jonathan"]},
    ],
)
def test_an_invented_item_can_be_omitted(fake, check, reply):
    fake.set_replies({"name": None, "time": None, "guests": ["Zed", "Li", "Jonathon"]}, reply)
    assert book(check).value.guests == ["Li", "Jonathan"]


@pytest.mark.parametrize("check", COPIED.values(), ids=COPIED)
def test_a_repair_suggests_nothing_from_an_undisclosed_source(server, check):
    server.set_replies({"name": "Mara Silvo", "time": None})
    assert not book(check, task="A table for NAME.").ok
    assert "Silva" not in json.dumps(server.requests)


def test_a_repair_suggests_the_nearest_span_of_a_long_source(fake):
    text = "Some filler words here. " * 5000 + "Signed by Jonathan Okafor. " + "More filler. " * 5000
    fake.set_replies("Jonathon Okafor", "Jonathan Okafor")
    assert ensures(checks.quoted_from("text"))(lambda text: prompt(text))(text) == "Jonathan Okafor"
    assert 'so write "Jonathan Okafor"' in fake.get_prompt_text(1)


def test_at_temperature_0_no_request_is_sent_twice(server):
    @contract(attempts=3)
    @ensures(lambda result: result == "never", hidden=True)
    def ask() -> str:
        return prompt("Hi", temperature=0)

    server.set_numbered_replies()
    run(ask)
    assert len(set(map(get_prompt_text, server.requests))) == 3
    assert "never" not in json.dumps(server.requests)


def test_a_custom_check(fake):
    class Known(checks.Check):
        """Name a city that we serve."""

        looks_at, source = "strings", "cities"

        def __call__(self, result, source):
            return result in source, "is not served"

        def mend(self, result, source):
            return result.title()

    @ensures(Known())
    def route(cities) -> list[str]:
        return prompt("Where?")

    fake.set_replies(["lima", "Oslo"], {"[1]": None})
    assert route({"Lima"}) == ["Lima"]
    assert "Name a city that we serve." in fake.get_prompt_text(0)


APP = """
    @ensures(checks.one_of("given"), at="[*]")
    @ensures(checks.words(at_most=3), at="[*]")
    def pick() -> list[str]:
        return prompt("Pick.", given={"a", "b"})

    def test_pick():
        assert pick() == ["a"]
"""


def test_a_recording_matches_after_a_template_change_but_not_a_check_change(project, monkeypatch):
    project.server.set_replies(["c"], {"[0]": "a"})
    project.record_and_replay(APP)
    assert "at most" not in json.dumps([recording["request"] for recording in project.recordings])
    for old, new in [("at_most=3", "at_most=4"), ('"b"}', '"b", "d"}')]:
        project.edit(old, new)
        project.replay(failed=1)
        project.edit(new, old)
    monkeypatch.setattr(
        "llm_contracts._prompt_templates.format_word_limits_rule", lambda *limits: "Be brief."
    )
    project.replay(passed=1)


class Deal(NamedTuple):
    buyer: str | None
    seller: str | None = None


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    ("output", "reply", "patch", "value"),
    [
        (Deal, ["Zed", "Li"], {"[0]": None}, Deal(None, "Li")),
        (list[str | None], ["Zed", "Li"], {"[0]": None}, [None, "Li"]),
        (tuple[str, str], ["Zed", "Li"], {"[0]": "Li"}, ("Li", "Li")),
        (dict[int, str], {"1": "Zed", "0": "Li"}, {"1": "Li"}, {1: "Li", 0: "Li"}),
    ],
)
def test_no_value_moves_to_another_index(fake, drop, output, reply, patch, value):
    fake.set_replies(reply, patch)
    ask = ensures(checks.quoted_from("text", drop=drop))(ensures(output)(lambda text: prompt(text)))
    assert ask("Li sold it") == value


def test_a_repeated_item_comes_only_from_a_full_answer(fake):
    fake.set_replies([5, 7, 6], {"[2]": 5}, [5, 7, 5])
    ask = ensures(checks.numbers_from("text"))(ensures(list[int])(lambda text: prompt(text)))
    assert ask("tea 5, cake 7, coffee 5") == [5, 7, 5]


class Place(BaseModel):
    city: str
    country: str | None = None
    guest: str | None = None
    slug: str = ""

    @model_validator(mode="after")
    def with_slug(self):
        self.slug = f"id:{self.city}"
        return self


def extract_place(*decorators, given=None):
    function = ensures(Place)(lambda text: prompt(text, given=given))
    for decorator in decorators:
        function = decorator(function)
    return run(function, "Annabel flies to ROME")


def test_a_derived_field_is_updated_after_normalization(fake):
    fake.set_replies({"city": "Rome"})
    assert extract_place(ensures(checks.quoted_from("text"), at="city")).value.slug == "id:ROME"


def test_a_revision_that_blanks_a_valid_field_is_requested_again(fake):
    first = {"city": "Paris", "country": "France", "guest": "Annabel"}
    fake.set_replies(first, {"city": "Rome", "guest": None}, {"city": "Rome", "guest": "Annabel"})
    assert extract_place(ensures(lambda result: result.city != "Paris")).value == Place(
        city="Rome", guest="Annabel"
    )
    assert "id:" not in fake.get_prompt_text(1)


def test_requests_contain_no_fix_output_or_undisclosed_word(server):
    server.set_replies({"city": "?", "guest": "Anne"})
    fix = ensures(lambda result: result != "?", at="city", fix=lambda result: "FROM-DB")
    assert not extract_place(fix, ensures(checks.quoted_from("text"), at="city")).ok
    assert not extract_place(ensures(checks.quoted_from("given"), at="guest"), given="fired: Anna").ok
    assert not any(
        word in get_prompt_text(request) for request in server.requests for word in ("FROM-DB", '"Anna"')
    )


def test_the_results_of_tools_as_a_source(fake):
    def look_up(name: str) -> str:
        return "She lives in Lima."

    fake.set_replies(ToolCall("look_up", {"name": "Oslo"}), "Oslo", "lima")
    ask = ensures(checks.quoted_from("tool_calls"))(lambda: prompt("Where?", tools=[look_up]))
    assert ask() == "Lima"


def test_a_value_with_only_a_case_mismatch_is_not_offered_omission(fake):
    fake.set_replies({"name": "MARA SILVA", "time": None}, {"name": "Mara Silva"})
    assert book(COPIED["each value"]).value.name == "Mara Silva"
    assert 'name: write "Mara Silva", in exactly that spelling' in fake.get_prompt_text(1)
    assert "or else" not in fake.get_prompt_text(1)
