"""Evaluation order, parameters and repair feedback of code checks."""

import functools

import pytest
from pydantic import BaseModel, ValidationInfo, field_validator

from llm_contracts import contract, ensures, prompt, requires, run


@contract
def ask_text(text="Hi") -> str:
    return prompt(text)


def test_code_checks_run_top_to_bottom_after_the_type():
    order = []

    @ensures(lambda result: not order.append(("top", result)))
    @ensures(int)
    @requires(lambda: not order.append("pre"))
    @ensures(lambda result: not order.append(("bottom", result)))
    def f():
        return "7"

    assert f() == 7
    assert order == ["pre", ("top", 7), ("bottom", 7)]


def test_checks_take_arguments_by_name_and_fill_descriptions(fake):
    class Cited(BaseModel):
        source: str

        @field_validator("source")
        @classmethod
        def known(cls, source, info: ValidationInfo):
            assert source in info.context
            return source

    @ensures(
        lambda given, limit, result, spare=1: len(result.source) <= limit and given,
        "At most {limit}, {as} is.",
    )
    def f(limit=1) -> Cited:
        return prompt("Cite", given=["a", "bb"])

    fake.set_replies({"source": "z"}, {"source": "bb"}, {"source": "a"})
    assert f().source == "a"
    assert "At most 1, {as} is." in fake.get_prompt_text(0)


def raises_value_error(result) -> None:
    if result == "bad":
        raise ValueError("it was bad")


def forgets_to_return(result):
    pass


def test_value_error_is_a_violation_and_none_or_a_generator_is_a_type_error(fake):
    fake.set_replies("bad", "good")
    assert ensures(raises_value_error)(ask_text)() == "good"
    assert "it was bad" in fake.get_prompt_text(1)
    with pytest.raises(TypeError, match="never returns True"):
        ensures(forgets_to_return)(ask_text)()
    with pytest.raises(TypeError, match="generator"):
        ensures(lambda result: (c == "x" for c in result))(ask_text)()


def test_a_crashing_check_propagates_unless_an_earlier_one_failed(fake):
    first = ensures(lambda result: result[0] > 0)(ensures(list[int])(ask_text))
    fake.set_replies("[]", "[1]")
    with pytest.raises(IndexError):
        first()
    fake.set_replies("[]", "[1]")
    assert ensures(lambda result: result)(first)() == [1]
    fake.set_replies("[]")
    assert not run(ensures(lambda result: result, soft=True)(first)).ok


SECRET = "s3cret-global"


def asserts(result, password) -> None:
    assert password in result, "mention it"


def compares(result, expected):
    return result == expected


@pytest.mark.parametrize(
    "check",
    [
        lambda result, password: password in result,
        lambda result: SECRET in result,
        lambda result, password: all(word in result for word in [password, SECRET]),
        lambda result, password: len(result + password) < 0 or (result + SECRET).isdigit(),
        lambda result, password: [c + password for c in result] == [],
        lambda result, len=SECRET.__add__: len(result) == 0,
        (lambda hidden: lambda result: result == hidden)(SECRET),
        functools.partial(compares, expected=SECRET),
        asserts,
    ],
)
def test_requests_contain_no_path_argument_global_or_closure_value(server, check):
    @ensures(check)
    def f(password) -> str:
        return prompt("Hi")

    server.set_replies("no")
    assert not run(f, "s3cret-argument").ok
    assert "s3cret" not in str(server.requests)
    assert __name__ not in str(server.requests)


@pytest.mark.parametrize(
    ("check", "expected_feedback"),
    [
        (lambda result: result is not None and len(result) > 5, "len(result) was 2, must be over 5"),
        (lambda result: sorted(result, key=lambda n: -n)[0] < 2, "sorted(result, key=lambda n: -n)[0] < 2"),
        (lambda result: all(n % 2 for n in result), "n % 2 was 0"),
        (lambda result: not any(n > 3 for n in result), "n was 4"),
        (lambda result: 10 <= sum(result) <= 20, "sum(result) was 5, must be at least 10, at most 20"),
        ((lambda result: result, lambda result: max(result) == 9)[1], "max(result) was 4, must be exactly 9"),
        (eval("lambda result: False"), "a check whose source is not available"),
    ],
)
def test_repair_feedback_explains_the_failed_check(fake, check, expected_feedback):
    fake.set_replies("[1, 4]")
    assert not run(ensures(check)(ensures(list[int])(ask_text))).ok
    assert expected_feedback in fake.get_prompt_text(1)
