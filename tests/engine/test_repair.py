"""A repair returns what the model wrote, and loses nothing that passed."""

import datetime
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from server import build_completion, build_verdicts, get_prompt_text

from llm_contracts import checks, contract, ensures, prompt, run


def run_replies(fake_or_server, output_type, replies, *decorators, text="Task"):
    fake_or_server.set_replies(*replies)
    function = ensures(output_type)(lambda text: prompt(text))
    for decorator in decorators:
        function = decorator(function)
    return run(function, text)


def are_positive(result):
    return all(number > 0 for number in (result.values() if isinstance(result, dict) else result))


class Counts(BaseModel):
    counts: list[int]

    @field_validator("counts")
    @classmethod
    def validate_counts(cls, counts):
        assert are_positive(counts)
        return counts


@pytest.mark.parametrize(
    ("output_type", "check", "replies"),
    [
        (list[int], are_positive, [[1, 0, 3], [2], [1, 2, 3]]),
        (list[int], lambda result: are_positive(result), [[1, 0, 3], [2], [1, 2, 3]]),
        (list[int], lambda result: all(n > 0 for n in result), [[1, 0, 3], [7, 2, 9], [1, 2, 3]]),
        (list[int], checks.unique(), [[1, 2, 1, 3], [1], [1, 2, 3]]),
        (list[list[int]], lambda result: result[1][0], [[[1], [0]], [[2], [2]], [[1], [2]]]),
        (dict[str, int], are_positive, [{"a": 1, "b": 0}, {"b": 2}, {"a": 1, "b": 2}]),
        (Counts, lambda: True, [{"counts": [1, 0, 3]}, {"counts": [2]}, {"counts": [1, 2, 3]}]),
    ],
)
def test_a_revision_that_drops_valid_items_is_requested_again(fake, output_type, check, replies):
    outcome = run_replies(fake, output_type, replies, ensures(check))
    assert [attempt.approach for attempt in outcome.attempts] == ["fresh", "revise", "stress"]
    assert (outcome.value.model_dump() if output_type is Counts else outcome.value) == replies[-1]


def test_a_lossy_revision_for_a_judged_condition_is_retried_with_the_violation(server):
    replies = [[1, 0, 3], build_verdicts(False, reason="one is zero"), [2], [1, 2, 3], build_verdicts(True)]
    assert run_replies(server, list[int], replies, ensures("All are positive.")).value == [1, 2, 3]
    assert "one is zero" in get_prompt_text(server.requests[3])


@pytest.mark.parametrize(
    ("check", "at", "first", "second"),
    [
        (lambda result: len(result) < 3, None, [1, 2, 3], [1, 3]),
        (checks.unique(), None, [1, 1, 3], [1, 3]),
        (checks.unique(), "[*]", [1, 1, 3], [1, 3]),
    ],
)
def test_a_list_that_a_violation_names_may_shrink(fake, check, at, first, second):
    outcome = run_replies(fake, list[int], [first, second], ensures(check, at=at))
    assert (outcome.value, len(outcome.attempts)) == (second, 2)


class Roster(BaseModel):
    names: list[str]
    ages: list[int]


def test_a_patch_misaligns_no_list_and_a_full_answer_may_shorten_both(fake):
    whole = {"names": ["Ann", "Li"], "ages": [30, 50]}
    replies = [{"names": ["Ann", "Zed", "Li"], "ages": [30, 99, 50]}, {"names[1]": None}, whole]
    check = ensures(checks.quoted_from("text"), at="names[*]")
    assert run_replies(fake, Roster, replies, check, text="Ann and Li").value == Roster(**whole)


@pytest.mark.parametrize(
    ("truncated", "reply", "is_accepted"),
    [
        ('{"value": ["a", "b", "c', ["a", "b"], False),
        ('{"value": ["a", "b", "c', ["a", "b", "cd"], True),
        ('Sure [see below]:\n["a", "b", "c', ["a"], False),
        ('{"value": ["a", "b", "b", "b", "b', ["a", "b"], True),
    ],
)
def test_a_truncated_list_is_not_replaced_by_a_shorter_one(server, truncated, reply, is_accepted):
    assert run_replies(server, list[str], [build_completion(truncated, "length"), reply]).ok is is_accepted
    assert "shorter" not in get_prompt_text(server.requests[1])


@pytest.mark.parametrize(
    ("choice", "reply", "is_accepted"),
    [
        *[
            (choice, reply, False)
            for choice, reply in [("mW", "MW"), ("mg", "Mg"), ("Gb", "GB"), ("mm", "MM")]
        ],
        *[
            (choice, reply, False)
            for choice, reply in [("5 mbar", "5 Mbar"), ("mbar", "Mbar"), ("Maße", "Masse")]
        ],
        *[
            (choice, reply, True)
            for choice, reply in [("no", "No"), ("B", "b"), ("Rome", "ROME"), ("US", "us")]
        ],
    ],
)
def test_letter_case_is_normalized_only_where_it_has_no_meaning(fake, choice, reply, is_accepted):
    outcomes = [
        run_replies(fake, Literal[choice, "other"], [reply]),
        run_replies(fake, str, [reply], ensures(checks.one_of([choice]))),
        run_replies(fake, str, [reply], ensures(checks.quoted_from("text")), text=f"It is {choice} here."),
    ]
    assert [outcome.ok and outcome.value for outcome in outcomes] == [is_accepted and choice] * 3


@pytest.mark.parametrize(
    ("output_type", "reply"),
    [
        (int, "3\nAnswer: 4"),
        (dict[int, str], '{"1": "a", "01": "b"}'),
        (list[dict[float, str]], '[{"1": "a", "1.0": "b"}]'),
        (dict[datetime.time, str], '{"10:00": "a", "10:00:00": "b"}'),
        (Counts, '{"counts": [0]}\n\n{"counts": [2]}'),
        (list[str], r'["Saved in C:\temp"]'),
        (list[str | None], '["None"]'),
    ],
)
def test_an_ambiguous_reply_is_rejected(fake, output_type, reply):
    assert not run_replies(fake, output_type, [reply], text="Set SameSite=None.").ok


def remove_all(result):
    result.clear()


@pytest.mark.parametrize("fix", [remove_all, lambda result: [0], lambda result: 1 / 0])
def test_a_soft_fix_that_breaks_the_answer_is_undone(fake, fix):
    output_type = Annotated[list[int], Field(min_length=1)]
    soft = ensures(lambda result: len(result) < 2, soft=True, fix=fix)
    assert run_replies(fake, output_type, [[1, 2]], soft, ensures(are_positive)).value == [1, 2]


def test_a_soft_drop_that_breaks_a_hard_check_is_undone(fake):
    soft = ensures(checks.quoted_from("text", drop=True), soft=True)
    hard = ensures(lambda result: len(result) == 2)
    assert run_replies(fake, list[str], [["Task", "x"]], soft, hard, contract(attempts=1)).value == [
        "Task",
        "x",
    ]


def test_a_fix_whose_none_has_two_meanings_is_an_error(fake):
    check = ensures(lambda result: result is None, fix=lambda result: result.sort())
    with pytest.raises(TypeError, match="-> None"):
        run_replies(fake, list[int] | None, [[1, 2]], check)
