"""Public data sets that people labelled. They are fetched on first use, and never committed.

banking77: Casanueva et al., 2020, PolyAI, CC BY 4.0.
restaurant8k: Coope et al., 2020, PolyAI, CC BY 4.0.
WNUT 17: Derczynski et al., 2017, CC BY 4.0.
BEGIN: Dziri et al., 2022, Google, CC BY 4.0.
IFEval: Zhou et al., 2023, Google, Apache 2.0.
"""

import csv
import json
import os
import random
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.request import urlretrieve

from pydantic import BaseModel

DATA_DIRECTORY = Path(__file__).parent / ".data"
DOWNLOAD_PATHS = {
    "banking77.csv": "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b"
    "/banking_data/test.csv",
    "restaurant8k.json": "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b"
    "/span_extraction/restaurant8k/test.json",
    "banking77_train.csv": "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b"
    "/banking_data/train.csv",
    "restaurant8k_train.json": "PolyAI-LDN/task-specific-datasets/57ec275d8078af65b7731c2a98be812d844a6d6b"
    "/span_extraction/restaurant8k/train_0.json",
    "begin_dev.tsv": "google/BEGIN-dataset/6e65f0d5a1ed1b9574643a7640ff1678d4e979b5/wow/begin_dev_wow.tsv",
    "begin_test.tsv": "google/BEGIN-dataset/6e65f0d5a1ed1b9574643a7640ff1678d4e979b5/wow/begin_test_wow.tsv",
    "wnut17.conll": "leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603"
    "/emerging.test.annotated",
    "ifeval.jsonl": "Rohan2002/IFEval/3bed600b37af70315479217d383f0e36efdb4730"
    "/resources/prompt_instructions.jsonl",
}


def fetch_data_set(name):
    if not (path := DATA_DIRECTORY / name).exists():
        DATA_DIRECTORY.mkdir(parents=True, exist_ok=True)
        os.replace(
            urlretrieve(f"https://raw.githubusercontent.com/{DOWNLOAD_PATHS[name]}", f"{path}.part")[0], path
        )
    return path.read_text(encoding="utf-8")


def select_split(rows, split, row_count):
    """Return up to `row_count` rows of `split`, deterministically. The two splits are disjoint."""
    rows = list(rows)
    random.Random(0).shuffle(rows)
    return rows[split == "report" :: 2][:row_count]


@dataclass
class Row:
    source: str | list[str]
    prompt: str
    output: type[BaseModel]
    labels: list[tuple[str, list[str]]]
    """For each expected value, its field name and its labelled variants."""


class Booking(BaseModel):
    date: str | None
    time: str | None
    people: str | None
    first_name: str | None
    last_name: str | None


def load_bookings(name="restaurant8k.json"):
    for row in json.loads(fetch_data_set(name)):
        text = row["userInput"].get("text", "")
        # A shorter text, such as "13", answers a question that the prompt omits.
        if len(text.split()) >= 5:
            spans = [(label["slot"], label["valueSpan"]) for label in row.get("labels", ())]
            labels = [(slot, [text[span.get("startIndex", 0) : span["endIndex"]]]) for slot, span in spans]
            if labels or random.Random(text).random() < 0.2:  # Half of the requests have no label.
                yield Row(text, f"Extract the booking details from this request: {text}", Booking, labels)


class Entities(BaseModel):
    people: list[str]
    places: list[str]
    organisations: list[str]


def load_entities():
    fields = {"person": "people", "location": "places", "group": "organisations"}
    fields["corporation"] = fields["group"]
    for block in fetch_data_set("wnut17.conll").strip().split("\n\n"):
        tagged_tokens = [line.split("\t") for line in block.splitlines()]
        text = " ".join(word for word, _ in tagged_tokens)
        if 8 <= len(tagged_tokens) <= 30 and not re.search("http|@|&", text):
            labels = [
                (fields[entity_type], [" ".join(word for word, _ in words)])
                for entity_type, words in groupby(tagged_tokens, key=lambda pair: pair[1][2:])
                if entity_type in fields
            ]
            if labels or random.Random(text).random() < 0.1:  # Most posts have no entity.
                yield Row(text, f"Text: {text}\n\nExtract the named entities.", Entities, labels)


class Intent(BaseModel):
    intent: str


def load_intents():
    """Yield the rows of every seventh intent, so that the prompt stays short."""
    rows = list(csv.DictReader(fetch_data_set("banking77.csv").splitlines(keepends=True)))
    names = sorted({row["category"] for row in rows})[5::7]
    for row in rows:
        if row["category"] in names:
            prompt = f"The intents are: {', '.join(names)}.\n\nWhich one has this message? {row['text']}"
            yield Row(names, prompt, Intent, [("intent", [row["category"]])])


def iter_field_values(answer):
    """Yield `(field, value)` for each non-empty value of `answer`, with lists flattened."""
    for field, value in answer:
        yield from ((field, item) for item in (value if isinstance(value, list) else [value]) if item)


def is_label_match(value, label):
    """Compare `value` and `label` by word overlap, since labels vary in extent: "six", but "5 people"."""
    value_words, label_words = (Counter(re.findall(r"\w+", text.casefold())) for text in (value, label))
    return 4 * (value_words & label_words).total() >= value_words.total() + label_words.total() > 0


def score_answer(row, answer):
    counts, unmatched_labels = Counter(labelled=len(row.labels)), list(row.labels)
    for field, value in iter_field_values(answer or ()):
        matches = [
            label
            for label in unmatched_labels
            if label[0] == field and any(is_label_match(value, variant) for variant in label[1])
        ]
        counts["right" if matches else "wrong"] += 1
        if matches:
            unmatched_labels.remove(matches[0])
    return counts


def compute_f1(counts):
    return 2 * counts["right"] / (counts["right"] + counts["wrong"] + counts["labelled"])
