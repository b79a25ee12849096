"""A prefill is joined with its reply, whether or not the server repeats it."""

import pytest

from llm_contracts import ensures, prompt, run


def run_with_prefill(output_type, prefill):
    messages = [{"role": "user", "content": "Answer."}, {"role": "assistant", "content": prefill}]
    return run(ensures(output_type)(lambda: prompt(messages)))


@pytest.mark.parametrize(
    ("reply", "expected"), [("[]]", [[]]), ("[1],[2]]", [[1], [2]]), ("[[1],[2]]", [[1], [2]]), ("]", [])]
)
def test_a_continuation_may_start_like_the_prefill(server, reply, expected):
    server.set_replies(reply)
    assert run_with_prefill(list[list[int]], "[").value == expected


def test_a_reply_that_may_repeat_the_prefill_is_not_an_answer(server):
    server.set_replies("12")
    assert not run_with_prefill(int, "1").ok
