"""A union of objects parses to the intended member, or fails."""

from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from server import get_prompt_text

from llm_contracts import contract, ensures, prompt, run


class Cat(BaseModel):
    name: str
    lives: int = 9


class Dog(BaseModel):
    name: str
    breed: str = Field("mutt", min_length=3)


class Fish(BaseModel):
    name: str
    tanks: list[str] = Field(default_factory=list)


class Puppy(Cat):
    toys: int = 0


class Approve(BaseModel):
    reason: str


class Reject(BaseModel):
    reason: str


class Refund(BaseModel):
    kind: Literal["refund"]
    amount: int


class Reply(BaseModel):
    kind: Literal["reply"]
    text: str


def parse_replies(server, output_type, *replies):
    server.set_replies(*replies)
    return run(contract(attempts=len(replies))(ensures(output_type)(lambda: prompt("Hi"))))


@pytest.mark.parametrize(
    ("output_type", "reply", "value"),
    [
        (Cat | Dog, {"value": {"name": "a", "breed": None}}, Dog(name="a")),
        (Dog | Cat, {"value": {"name": "a", "lives": None}}, Cat(name="a")),
        (Cat | Fish, {"value": {"name": "a", "tanks": None}}, Fish(name="a")),
        (Cat | Dog, {"Dog": {"name": "a"}}, Dog(name="a")),
        (
            list[Cat | Dog],
            [{"name": "a", "breed": None}, {"Name": "b", "lives": 1}],
            [Dog(name="a"), Cat(name="b", lives=1)],
        ),
        (Puppy | Cat, {"name": "a", "lives": 2, "toys": None}, Puppy(name="a", lives=2)),
        (Cat | Puppy, {"name": "a", "lives": 2}, Cat(name="a", lives=2)),
        (Puppy | Cat, {"name": "a", "lives": 2}, Cat(name="a", lives=2)),
    ],
)
def test_the_intended_union_member_is_selected(server, output_type, reply, value):
    assert parse_replies(server, output_type, reply).value == value


@pytest.mark.parametrize(
    ("output_type", "reply", "reason"),
    [
        (Cat | Dog, {"name": "a", "breed": 5}, "keys of Dog"),
        (Cat | Dog, {"name": "a", "breed": "x"}, "keys of Dog"),
        (Cat | Dog, {"name": "a"}, "could be Cat or Dog"),
        (Approve | Reject, {"Reject": {"reason": "x"}}, "could be Approve or Reject"),
        (Refund | Reply, {"kind": "other"}, 'kind: must be exactly one of "refund", "reply"'),
    ],
)
def test_no_other_union_member_is_substituted(server, output_type, reply, reason):
    assert reason in str(parse_replies(server, output_type, reply).error)


@pytest.mark.parametrize(
    "output_type", [Refund | Reply, Annotated[Refund | Reply, Field(discriminator="kind")]]
)
@pytest.mark.parametrize("reply", [{"kind": "refund", "amount": "lots"}, {"kind": "refund"}])
def test_feedback_covers_only_the_selected_union_member(server, output_type, reply):
    outcome = parse_replies(server, output_type, reply, {"kind": "refund", "amount": 1})
    assert [violation.paths for violation in outcome.attempts[0].violations] == [(("amount",),)]
    assert "text: Field required" not in get_prompt_text(server.requests[1])
