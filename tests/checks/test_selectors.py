"""`at=` selectors, with lambdas and with built-in checks."""

import pickle
from dataclasses import dataclass
from typing import Any, NamedTuple, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, Field, RootModel, field_validator
from server import build_chat_stream, build_tool_calls, get_prompt_text

from llm_contracts import (
    PostconditionError,
    PreconditionError,
    ToolCall,
    checks,
    contract,
    ensures,
    prompt,
    requires,
    run,
    stream,
)


class Line(BaseModel):
    name: str = Field(alias="itemName")
    note: str | None = None


class Order(BaseModel):
    lines: list[Line]
    extras: dict[str, int] = {}
    gift: Line | None = None


def ask(output, *decorators, text="Bolt and Nut"):
    def body(text):
        return prompt(f"Text: {text}")

    function = contract(attempts=1)(ensures(output)(body))
    for decorator in decorators:
        function = decorator(function)
    return run(function, text)


@pytest.mark.parametrize(
    ("at", "parts"),
    [
        ("lines[*].name", ["a", "b"]),
        ("lines[-1].name", ["b"]),
        ("lines[*].note", ["n"]),
        ("gift.name", []),
        ("extras[*]", [1]),
        ('extras["x"]', [1]),
    ],
)
def test_a_check_gets_each_selected_node_once(fake, at, parts):
    checked_values = []
    fake.set_replies({"lines": [{"itemName": "a"}, {"itemName": "b", "note": "n"}], "extras": {"x": 1}})
    assert ask(Order, ensures(lambda result: not checked_values.append(result), at=at)).ok
    assert checked_values == parts


@pytest.mark.parametrize("at", ["line", "lines.name", "lines[*].name[*]", "lines[*].itemName", "", "a..b", 3])
def test_a_selector_that_does_not_match_the_type_is_an_error(at):
    with pytest.raises(TypeError, match="at="):

        @ensures(lambda result: result, at=at)
        def order() -> Order: ...


def test_a_type_that_is_declared_above_is_checked_before_any_request(fake):
    @ensures(Order)
    @ensures(lambda result: result, at="lines")
    def good() -> str:
        return prompt("Hi")

    @ensures(lambda result: result, at="lines")
    def bad() -> str:
        return prompt("Hi")

    with pytest.raises(TypeError, match="has no field 'lines'"):
        bad()
    assert not fake.requests
    fake.set_replies({"lines": [{"itemName": "a"}]})
    assert good().lines


def test_a_selected_node_that_the_type_does_not_guarantee_must_exist(fake):
    class Loose(TypedDict):
        name: NotRequired[str]

    fake.set_replies({})
    assert ask(Loose, ensures(lambda result: False, at="name")).ok
    assert "name: is missing" in str(ask(dict[str, Any], ensures(lambda result: True, at="name")).error)


def test_a_violation_names_the_path_as_the_model_wrote_it(fake):
    fake.set_replies({"lines": [{"itemName": "a"}, {"itemName": "long"}]})
    [violation] = ask(Order, ensures(lambda result: len(result) < 2, at="lines[*].name")).best.violations
    assert violation.reason == "lines[1].itemName: len(result) was 4, must be under 2"
    assert violation.paths == (("lines", 1, "itemName"),)


@dataclass(frozen=True)
class Frozen:
    names: tuple[str, ...]


class Pair(NamedTuple):
    name: str
    count: int


@pytest.mark.parametrize(
    ("output", "at", "reply", "value"),
    [
        (Frozen, "names[*]", {"names": ["bolt"]}, Frozen(("Bolt",))),
        (list[Pair], "[*].name", [["nut", 1]], [Pair("Nut", 1)]),
        (RootModel[list[str]], "[*]", ["nut"], RootModel[list[str]](["Nut"])),
        (dict[str, set[str]], None, {"k": ["nut"]}, {"k": {"Nut"}}),
        (Order, None, {"lines": [{"itemName": "NUT"}]}, Order(lines=[Line(itemName="Nut")])),
    ],
)
def test_normalization_applies_inside_any_type(fake, output, at, reply, value):
    fake.set_replies(reply)
    assert ask(output, ensures(checks.quoted_from("text"), at=at)).value == value


def test_other_checks_run_once_on_the_normalized_value_and_no_validator_changes_it_twice(fake):
    class Price(BaseModel):
        name: str
        cents: int

        @field_validator("cents")
        @classmethod
        def from_dollars(cls, value):
            return value * 100

    checked_values = []
    fake.set_replies({"name": "bolt", "cents": 2})
    spy = ensures(lambda result: not checked_values.append((result.name, result.cents)))
    assert ask(Price, ensures(checks.quoted_from("text"), at="name"), spy).ok
    assert checked_values == [("Bolt", 200)]


def test_a_fix_gets_only_the_failing_nodes(fake):
    fake.set_replies(["ok", "BAD"])
    fixed = ensures(lambda result: result.islower(), at="[*]", fix=lambda result: result.lower() + "!")
    assert ask(list[str], fixed).value == ["ok", "bad!"]


def test_unique_compares_the_selected_nodes(fake):
    fake.set_replies({"lines": [{"itemName": "a"}, {"itemName": "a", "note": "other"}]})
    assert ask(Order, ensures(checks.unique(), at="lines")).ok
    assert 'more than once: "a"' in str(ask(Order, ensures(checks.unique(), at="lines[*].name")).error)


@pytest.mark.parametrize(
    ("check", "stops"), [(checks.words(at_least=2, at_most=3), True), (checks.quoted_from("text"), False)]
)
def test_early_stops_only_on_a_permanent_violation(server, check, stops):
    @contract(attempts=1)
    @ensures(check, at="[*]", early=True)
    def quotes(text) -> list[str]:
        return prompt(text)

    server.set_replies(build_chat_stream(['["ON', 'E two", "o', "ne two thr", "ee four", " five", '"]']))
    received_values = []
    try:
        received_values.extend(update.delta for update in stream(quotes, "one two three four five"))
    except PostconditionError:
        assert stops
    assert (" five" not in received_values) == stops


@requires(checks.one_of("given"), at="order")
@requires(lambda result: result > 0, at="amounts[*]")
def refund(order: str, amounts: list[float]) -> str:
    return "Refunded."


def test_a_tools_argument_is_rejected_with_the_choices_and_never_normalized(server):
    @contract
    def support() -> str:
        return prompt("Help.", tools=[refund], given={"A17", "B2"})

    server.set_replies(
        *(build_tool_calls(("refund", {"order": order, "amounts": [1]})) for order in ("a17", "A17")), "Done."
    )
    outcome = run(support)
    assert [call.arguments["order"] for call in outcome.tool_calls] == ["A17"]
    assert 'order: "a17" is not allowed, so write "A17" or "B2"' in get_prompt_text(server.requests[1])
    assert "enum" not in str(server.requests[0]["tools"])


def test_selectors_and_builtin_checks_in_preconditions():
    @requires(checks.no_pii())
    def forward(text):
        return text

    assert forward("Hello") == "Hello"
    with pytest.raises(PreconditionError, match="e-mail") as raised:
        forward("I am li@example.com")
    assert "e-mail" in str(pickle.loads(pickle.dumps(raised.value)))
    with pytest.raises(TypeError, match="at="):
        requires(checks.no_pii())(lambda first, second: None)
    with pytest.raises(TypeError, match="must start with one of: text"):
        requires(checks.no_pii(), at="txt")(forward)


def test_an_iterator_does_not_pass_unchecked():
    with pytest.raises(TypeError, match="Make it a list"):
        requires(checks.no_pii())(lambda lines: None)(iter(["li@example.com"]))


def test_a_source_is_reevaluated_after_a_tool_has_run(fake):
    documents = ["old"]

    def search() -> str:
        documents[:] = ["new"]
        return "new"

    fake.set_replies(ToolCall("search", {}), "old", "new")
    assert (
        ensures(checks.one_of("given"))(lambda: prompt("Find it.", tools=[search], given=documents))()
        == "new"
    )
