"""Runs of fences and brackets are scanned in bulk, and mean the same at any length."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llm_contracts import contract, ensures, prompt, run, stream
from llm_contracts.testing import fake_model


def parse_reply(output_type, reply):
    return run(contract(attempts=1)(ensures(output_type)(lambda: reply)))


@contract(attempts=1)
def ask() -> str:
    return prompt("Hi")


@given(
    st.lists(st.sampled_from(["```", " \t```py", "``````", "``", "a ```", "` ` `", "~~~", ""]), max_size=9)
)
def test_a_reasoning_block_is_literal_after_an_odd_number_of_fence_lines(lines):
    reply = "\n".join(["Start", *lines, "<THINK>hidden</THINK>", "End"])
    is_fenced = sum(line.lstrip().startswith("```") for line in lines) % 2 == 1
    with fake_model(reply):
        updates = list(stream(ask))
    assert ("hidden" in updates[-1].outcome.value) == is_fenced
    assert "".join(update.delta for update in updates) == updates[-1].outcome.value


@pytest.mark.parametrize("unit", ["`", "```\n", "` ", "~", '"', "'", "`~\"' \n", "<", "}", "] "])
def test_an_answer_is_found_between_long_runs(unit):
    filler = unit * 5000
    assert parse_reply(dict[str, int], f'{filler}\n{{"a": 1}}\n{filler}').value == {"a": 1}
    assert not parse_reply(dict[str, int], filler).ok


@pytest.mark.parametrize(
    ("suffix", "is_fragment"),
    [(", x]", True), ("}} ,\n x}", True), ("} [1,2) ] , }", True), ("}}, x", False), ("} x, }", False)],
)
def test_a_comma_before_an_unmatched_bracket_marks_a_fragment(suffix, is_fragment):
    assert parse_reply(dict[str, int], f'{{"a": 1}}\n{suffix}').ok != is_fragment
