"""Rerunning a body, applying patches, and selecting the answer."""

import json
from typing import Annotated

import pytest
from openai import OpenAI
from pydantic import BaseModel, Field

from llm_contracts import (
    BestOf,
    PostconditionError,
    Reflect,
    Vote,
    contract,
    ensures,
    prompt,
    run,
    with_contract,
)


def test_a_plain_body_runs_once_unless_it_opts_in():
    paid = []

    @ensures(lambda result: result == "done")
    def refund(amount):
        paid.append(amount)
        return "pending"

    with pytest.raises(PostconditionError, match="add @contract"):
        refund(40)
    assert paid == [40]
    assert len(run(contract(refund), 40).attempts) == 3
    assert len(run(contract(strategy=Vote(2))(refund), 40).attempts) == 2


def test_a_body_that_returns_a_response_is_run_again(server):
    @ensures(lambda result: result == "good")
    def ask() -> str:
        return OpenAI().chat.completions.create(model="m", messages=[{"role": "user", "content": "Hi"}])

    server.set_replies("bad", "good")
    assert ask() == "good"


@pytest.mark.parametrize("pages", [iter(["a", "b"]), map(str, "ab")])
def test_a_body_is_not_rerun_on_an_exhausted_iterator(server, pages):
    @ensures(lambda result: result == "good")
    def summarise(pages) -> str:
        return OpenAI().chat.completions.create(
            model="m", messages=with_contract("Sum up: " + "".join(pages))
        )

    server.set_replies("bad", "good")
    with pytest.raises(TypeError, match="used up `pages`"):
        summarise(pages)
    assert len(server.requests) == 1


class Row(BaseModel):
    kind: str
    currency: str
    account: str
    memo: str
    amount: float


@ensures(lambda result: all(row.amount > 0 for row in result), "Amounts are positive.")
def list_rows() -> list[Row]:
    return prompt("List them.")


def build_table(memo):
    common = {"kind": "card", "currency": "USD", "account": "main"}
    return [{**common, "memo": memo(n), "amount": -8 if n == 7 else 1} for n in range(20)]


@pytest.mark.parametrize("memo", [lambda n: f"shop {n}", lambda n: f"shop {n}" + " and more" * 20])
def test_a_patch_identifies_its_item(fake, memo):
    fake.set_replies(build_table(memo), "?")
    run(list_rows)
    assert "shop 7" in fake.get_prompt_text(1)


def test_a_node_with_the_schema_of_the_root_never_replaces_it(fake):
    whole = build_table(str)
    fake.set_replies(whole, [whole[0]])
    assert not run(list_rows).ok


def test_a_failed_patch_requests_the_full_answer_with_the_first_violation(fake):
    fake.set_replies(
        build_table(str), "?", build_table(str)[:7] + build_table(str)[6:7] + build_table(str)[8:]
    )
    assert len(list_rows()) == 20
    prompt_text = fake.get_prompt_text(2)
    assert "Most important: Amounts are positive." in prompt_text
    assert "[7]" not in prompt_text


def build_review(done, **revision):
    return json.dumps({"review": "Hm.", "done": done, **revision})


@pytest.mark.parametrize(
    ("reviews", "value"),
    [
        ([build_review(False, revision=None), build_review(True, revision=None)], None),
        ([build_review(True, revision=None)], None),
        ([build_review(True, revision=None), build_review(True, revision=5)], 5),
        ([build_review(True)], 5),
    ],
)
def test_reflect_can_revise_to_none(fake, reviews, value):
    @contract(strategy=Reflect("It is right."))
    def age() -> int | None:
        return prompt("How old?")

    fake.set_replies("5", *reviews)
    assert age() == value


def test_best_of_scores_each_answer_with_its_own_given_and_never_takes_nan(server):
    scores = iter([float("nan"), 9, 1])

    @contract(strategy=BestOf(3, lambda result, given: given))
    def ask() -> str:
        return OpenAI().chat.completions.create(model="m", messages=with_contract("Hi", given=next(scores)))

    server.set_numbered_replies()
    assert ask() == "reply 2"
    with pytest.raises(ValueError, match="NaN"):
        contract(strategy=BestOf(2, lambda result: float("nan")))(lambda: prompt("Hi"))()


def test_a_full_answer_that_blanks_valid_rows_is_not_a_patch(fake):
    fake.set_replies(build_table(str), [row | {"memo": "unchanged", "amount": 1} for row in build_table(str)])
    assert not run(list_rows).ok


def test_a_placeholder_is_not_a_revision(fake):
    fake.set_replies("A poem.", build_review(True, revision="No changes needed."))
    assert contract(strategy=Reflect("It rhymes."))(lambda: prompt("Write."))() == "A poem."


def test_with_no_annotation_the_checks_get_the_text_of_a_response(server):
    @ensures(lambda result: "Pluto" not in result)
    def ask():
        return OpenAI().chat.completions.create(model="m", messages=with_contract("Hi"))

    server.set_replies("Pluto", "Mars")
    assert ask() == "Mars"


class Part(BaseModel):
    count: int


class Basket(BaseModel):
    parts: list[Part] | None


def basket(*counts):
    return {"parts": [{"count": count} for count in counts]}


@pytest.mark.parametrize("lossy_reply", [basket(2), basket(), {"parts": None}])
def test_a_rewrite_may_omit_only_the_invalid_items(server, lossy_reply):
    @ensures(lambda result: result > 0, at="parts[*].count")
    def ask() -> Basket:
        return prompt("List.")

    server.set_replies(basket(1, 0, 3), lossy_reply, basket(1, 2, 3))
    assert ask().model_dump() == basket(1, 2, 3)
    assert "assistant" not in str(server.requests[2])  # The third answer is a fresh one.
    server.set_replies(basket(1, 0, 3), basket(1, 3))
    assert ask().model_dump() == basket(1, 3)


def test_a_list_that_is_wrong_as_a_whole_may_shrink(fake):
    @ensures(lambda result: len(result.parts) < 2)
    @ensures(lambda result: all(part.count for part in result.parts))
    def ask() -> Basket:
        return prompt("List.")

    fake.set_replies(basket(1, 0, 3), basket(3))
    assert ask().model_dump() == basket(3)


@pytest.mark.parametrize(
    ("output_type", "wrong", "lossy_reply"),
    [
        (list[Annotated[int, Field(gt=0)]], [1, 2, -4], [4]),
        (Basket, basket(1, "many"), basket(3)),
        (Basket, basket(1, "many", 3, 4), basket(1, 2, 3)),
        (dict[str, dict[str, int]], {"stock": {"a": 1, "b": "many"}}, {"stock": {"b": 2}}),
        (Basket, {"parts": [{"count": 1}, {"count": 2}, {}]}, basket(3)),
        (list[Basket], [basket(1, 2), basket("many")], [basket(), basket(3)]),
    ],
)
def test_a_rewrite_after_a_type_error_may_not_lose_items(fake, output_type, wrong, lossy_reply):
    fake.set_replies(wrong, lossy_reply)
    assert not run(contract(attempts=2)(ensures(output_type)(lambda: prompt("List.")))).ok


def test_an_unevaluated_check_may_require_a_shorter_list(fake):
    @ensures(lambda result: all(number > 0 for number in result) and len(result) <= 2)
    def ask() -> list[int]:
        return prompt("List.")

    fake.set_replies([1, 2, -3, 4, 5], [1, 2])
    assert ask() == [1, 2]
