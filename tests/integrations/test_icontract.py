"""icontract's decorators, applied below an llm_contracts decorator."""

import icontract
import pytest
from server import get_prompt_text

from llm_contracts import PreconditionError, contract, prompt, run


@contract
@icontract.require(lambda topic: topic.strip())
@icontract.ensure(lambda result: result.islower(), "Use lower case.")
@icontract.ensure(lambda result, topic: topic in result)
def explain(topic: str) -> str:
    return prompt(topic)


def test_icontract_conditions_are_repaired_and_reported(server):
    server.set_replies("NO", "the sky")
    outcome = run(explain, "sky")
    assert outcome.value == "the sky"
    assert [violation.rule for violation in outcome.attempts[0].violations] == [
        "Use lower case.",
        "topic in result",
    ]
    assert outcome.attempts[0].violations[0].location.startswith(f"{__file__}:")
    assert "Use lower case." in get_prompt_text(server.requests[0])
    with pytest.raises(PreconditionError):
        explain(" ")


def test_icontract_still_handles_snapshots_and_custom_errors():
    @contract
    @icontract.require(lambda items: items is not None, error=KeyError)
    @icontract.snapshot(lambda items: len(items), name="size")
    @icontract.ensure(lambda OLD, items: len(items) == OLD.size + 1)
    def grow(items, times):
        items += [0] * times

    grow([], 1)
    with pytest.raises(KeyError):
        grow(None, 1)
    with pytest.raises(icontract.ViolationError):
        grow([], 2)


def test_a_condition_that_could_not_see_the_answer_is_an_error(server):
    with pytest.raises(TypeError, match="Declare it with @ensures"):
        contract(icontract.ensure(lambda result: result is not None, error=KeyError)(lambda: prompt("Hi")))()
