"""Writing tasks with rules: model-written sentences, and a sample of IFEval."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass

from labelled import fetch_data_set, select_split

from llm_contracts import checks

Rule = tuple[str | None, Callable[[str], object]]


@dataclass
class Task:
    prompt: str
    rules: list[Rule]


TOPICS = [
    "volcanoes", "sourdough bread", "the Moon", "chess", "honey bees", "libraries", "bicycles",
    "winter", "jazz", "coral reefs", "trains", "coffee", "deserts", "the violin", "penguins", "bridges",
    "recycling", "lighthouses", "marathons", "rainforests", "origami", "glaciers", "vaccines",
    "pottery", "owls", "the internet", "tea", "museums", "earthquakes", "gardening",
]  # fmt: skip

TEXT_RULES: list[Rule] = [
    ("Use at most 10 words.", lambda result: len(result.split()) <= 10),
    ("Use at least 25 words.", lambda result: len(result.split()) >= 25),
    ("Use at most 70 characters.", lambda result: len(result) <= 70),
    ("Write in lower case only.", lambda result: result == result.lower()),
    ("Use no commas.", lambda result: result.count(",") == 0),
    ('Include the word "yesterday".', lambda result: "yesterday" in result.lower()),
    ('Do not use the word "the".', lambda result: "the" not in result.lower().split()),
    ("End with an exclamation mark.", lambda result: result.rstrip('"').endswith("!")),
    ("Include a number written in digits.", lambda result: any(c.isdigit() for c in result)),
    ('Start with the word "Imagine".', lambda result: result.lstrip('"').startswith("Imagine")),
    ("Make it a question.", lambda result: result.rstrip('"').endswith("?")),
    ('Do not use the word "and".', lambda result: "and" not in result.lower().split()),
]
CONTRADICTORY_PAIRS = [{0, 1}, {1, 2}, {3, 9}, {7, 10}]


def generate_text_task(rng: random.Random) -> Task:
    while set(pair := rng.sample(range(len(TEXT_RULES)), 2)) in CONTRADICTORY_PAIRS:
        pass
    rules = [TEXT_RULES[index] for index in pair]
    return Task(f"Write one sentence about {rng.choice(TOPICS)}.", rules)


def generate_sentence_tasks():
    rng = random.Random("text")
    return [generate_text_task(rng) for _ in range(120)]


def load_ifeval_tasks():
    """Yield the IFEval prompts whose instructions are all checkable in code and fit a short answer."""
    for row in map(json.loads, fetch_data_set("ifeval.jsonl").splitlines()):
        rules = list(map(build_rule, row["instruction_id_list"], row["kwargs"], strict=True))
        if all(rules) and len(row["prompt"]) < 220:
            yield Task(f"{row['prompt']}\nKeep it under 50 words.", rules)


def build_rule(instruction_id, options) -> Rule | None:
    match instruction_id.partition(":")[2]:
        case "no_comma":
            check = checks.excludes(",")
        case "existence":
            check = checks.contains(*options["keywords"])
        case "forbidden_words":
            check = checks.excludes(*options["forbidden_words"])
        case "english_lowercase":
            return "Write in lower case only.", lambda result: result.islower()
        case "english_capital":
            return "Write in capitals only.", lambda result: result.isupper()
        case "quotation":
            return "Put it all in double quotes.", lambda result: result[0] == result[-1] == '"'
        case _:
            return None
    return None, check


def load_tasks(name: str, split: str) -> list[Task]:
    return (
        generate_sentence_tasks()[split == "report" :: 2]
        if name == "sentences"
        else select_split(load_ifeval_tasks(), split, 14)
    )
