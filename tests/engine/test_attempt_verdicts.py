"""`Attempt.verdicts`: the judge's verdicts on each attempt's final answer."""

import dataclasses
import logging
import pickle

import pytest
from server import build_verdicts

from llm_contracts import PostconditionError, Reflect, Verdict, contract, ensures, prompt, requires, run


def list_verdicts(attempt):
    return [(verdict.rule, verdict.holds, verdict.reason) for verdict in attempt.verdicts]


def test_each_attempt_has_its_own_verdicts_with_passes(server):
    @requires("The name is real.")
    @ensures("It greets {name}.")
    @ensures("It is polite.")
    def greet(name) -> str:
        return prompt("Greet.")

    server.set_replies(
        build_verdicts(True),
        "Oi, Li.",
        build_verdicts(True, False, reason="first"),
        "Hello, Li.",
        build_verdicts(True, True, reason="second"),
    )
    first, second = pickle.loads(pickle.dumps(run(greet, "Li"))).attempts
    assert list_verdicts(first) == [("It greets Li.", True, "first"), ("It is polite.", False, "first")]
    assert second.verdicts == (
        Verdict("It greets Li.", True, "second"),
        Verdict("It is polite.", True, "second"),
    )
    with pytest.raises(dataclasses.FrozenInstanceError):
        first.verdicts[0].holds = False


def test_a_condition_that_was_not_judged_has_no_verdict(server):
    @ensures(lambda result: result != "Oi.")
    @ensures("It is polite.", soft=True)
    def greet() -> str:
        return prompt("Greet.")

    server.set_replies("Oi.", "Hello.", "Unclear.")
    assert {attempt.verdicts for attempt in run(greet).attempts} == {()}


@pytest.mark.parametrize(
    ("is_soft", "fix", "expected_value", "expected_verdicts"),
    [
        (False, str.upper, "OI.", [("It is polite.", True, "fixed")]),
        (True, str.upper, "OI.", [("It is polite.", True, "fixed")]),
        (False, lambda result: result * 9, "Oi." * 9, []),  # The code check fails, so no judge sees it.
        (True, lambda result: result * 9, "Oi.", [("It is polite.", False, "original")]),  # It is undone.
    ],
)
def test_the_verdicts_are_on_the_answer_after_a_fix(server, is_soft, fix, expected_value, expected_verdicts):
    @contract(attempts=1)
    @ensures(lambda result: len(result) < 9)
    @ensures("It is polite.", soft=is_soft, fix=fix)
    def greet() -> str:
        return prompt("Greet.")

    server.set_replies("Oi.", build_verdicts(False, reason="original"), build_verdicts(True, reason="fixed"))
    [attempt] = run(greet).attempts
    assert (attempt.value, list_verdicts(attempt)) == (expected_value, expected_verdicts)


def test_an_unchanged_review_keeps_the_verdicts(server):
    @contract(strategy=Reflect("Is it kind?"))
    @ensures("It is polite.")
    def greet() -> str:
        return prompt("Greet.")

    server.set_replies("Hello.", build_verdicts(True), {"review": "Fine.", "done": True})
    first, review = run(greet).attempts
    assert list_verdicts(review) == list_verdicts(first) == [("It is polite.", True, "because")]
    assert len(server.requests) == 3


def test_a_hidden_verdict_is_in_declaration_order_and_in_no_text(server, caplog):
    @contract(attempts=1)
    @ensures("It omits SECRET.", hidden=True)
    @ensures("It is polite.")
    def greet() -> str:
        return prompt("Greet.")

    server.set_replies("Oi.", build_verdicts(False), build_verdicts(True, reason="No SECRET."))
    with caplog.at_level(logging.DEBUG, "llm_contracts"), pytest.raises(PostconditionError) as raised:
        greet()
    [attempt] = raised.value.outcome.attempts
    assert list_verdicts(attempt) == [
        ("It omits SECRET.", True, "No SECRET."),
        ("It is polite.", False, "because"),
    ]
    assert "SECRET" not in f"{raised.value} {raised.value.outcome} {attempt.verdicts} {caplog.text}"
