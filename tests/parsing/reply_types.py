"""The output types that replies.jsonl names. Its replies are model-written and model-labelled."""

from datetime import date
from typing import Literal

from pydantic import BaseModel, ConfigDict

Difficulty = Literal["easy", "medium", "hard"]


class Tweet(BaseModel):
    model_config = ConfigDict(extra="forbid")
    isPolitical: bool
    isOffensive: bool


class Answer(BaseModel):
    thought: str
    answer: str
    difficulty: Difficulty


class Entities(BaseModel):
    """Every field has a default, so any unrelated object validates as 'nothing found'."""

    person: list[str] = []
    location: list[str] = []
    date: list[str] = []


class Line(BaseModel):
    item: str
    quantity: int
    price: float


class Invoice(BaseModel):
    number: str
    due: date
    lines: list[Line]
    note: str | None = None


class Node(BaseModel):
    name: str
    children: list[Node] = []


TYPES = {
    "Tweet": Tweet,
    "Answer": Answer,
    "Entities": Entities,
    "Line": Line,
    "Invoice": Invoice,
    "Node": Node,
    "Difficulty": Difficulty,
    "bool": bool,
    "int": int,
    "float": float,
    "list[int]": list[int],
    "list[str]": list[str],
    "list[Line]": list[Line],
    "dict[str,int]": dict[str, int],
}
