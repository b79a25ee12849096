"""The two labelled tasks of `few_shot.py`: 30 intents of banking77, and the slots of restaurant8k."""

import csv
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import labelled

from llm_contracts import Example

INTENT_COUNT = 30


@dataclass
class Task:
    question: str
    output_type: Any
    training: list[Example]
    held_out: list[Example]
    """The rows of the data set's test file."""
    count_errors: Callable[[Any, Any], tuple[int, int]]
    """Returns the number of correct values, and the number of wrong or missing ones."""

    def select_rows(self, split, row_count):
        """Return disjoint rows for each `split`: "report", "tune" or "calibrate"."""
        if split == "calibrate":
            return labelled.select_split(self.held_out, "tune", None)[::-1][:row_count]
        return labelled.select_split(self.held_out, split, row_count)

    def select_fixed_examples(self, count):
        return random.Random(0).sample(self.training, count)


def load_banking77():
    training, held_out = (
        [
            Example({"text": row["text"].strip()}, row["category"])
            for row in csv.DictReader(labelled.fetch_data_set(name).splitlines(keepends=True))
        ]
        for name in ("banking77_train.csv", "banking77.csv")
    )
    intents = sorted(
        random.Random(0).sample(sorted({example.expected for example in training}), INTENT_COUNT)
    )
    return Task(
        "Classify this message to a bank:",
        Literal[tuple(intents)],
        [example for example in training if example.expected in intents],
        [example for example in held_out if example.expected in intents],
        lambda answer, expected: (1, 0) if answer == expected else (0, 1),
    )


def count_booking_errors(answer, expected):
    """Count each field with a value or a label once."""
    pairs = [(getattr(answer, field, None), label) for field, label in expected]
    matches = [
        bool(value and label and labelled.is_label_match(value, label))
        for value, label in pairs
        if value or label
    ]
    return sum(matches), len(matches) - sum(matches)


def load_restaurant8k():
    def build_example(row):
        labels = {field: variants[0] for field, variants in reversed(row.labels)}
        return Example(
            {"text": row.source}, labelled.Booking(**dict.fromkeys(labelled.Booking.model_fields) | labels)
        )

    training, held_out = (
        list(map(build_example, labelled.load_bookings(name)))
        for name in ("restaurant8k_train.json", "restaurant8k.json")
    )
    return Task(
        "Extract the booking details from this request:",
        labelled.Booking,
        training,
        held_out,
        count_booking_errors,
    )


TASK_LOADERS = {"banking77": load_banking77, "restaurant8k": load_restaurant8k}
