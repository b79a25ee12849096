"""False passes and false refusals of `checks.no_pii`, on labelled text and on generated values.

Presidio's synthetic data set: Microsoft, presidio-research, MIT. It is fetched on first use, and never
committed. To measure another version of the library, put its `src` on PYTHONPATH.
"""

import argparse
import json
import random
import uuid
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import quote

import labelled

from llm_contracts import checks

PRESIDIO_PATH = (
    "microsoft/presidio-research/c49124672f4a751efbb6b06f0f806d9502701dcd/data/synth_dataset_v2.json"
)
LABELS = ("EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE")
TIMESTAMP_FORMATS = (
    "%Y%m%d%H%M%S",
    "%Y%m%d-%H%M%S",
    "%Y-%m-%dT%H:%M:%S.%fZ",
    "%Y-%m-%d %H:%M:%S %z",
    "%d/%m/%Y %H:%M",
    "%Y-%m-%d_%H-%M-%S",
)


def generate_timestamp(generator):
    return datetime.fromtimestamp(generator.uniform(1e9, 2e9), UTC).strftime(
        generator.choice(TIMESTAMP_FORMATS)
    )


def generate_coordinates(generator):
    precision = generator.randint(3, 8)
    degrees = (generator.uniform(-90, 90), generator.uniform(-180, 180))
    return generator.choice([" ", ", ", ","]).join(f"{value:.{precision}f}" for value in degrees)


GENERATORS = {
    "UUIDs": lambda generator: uuid.UUID(int=generator.getrandbits(128), version=4),
    "Hashes": lambda generator: generator.randbytes(generator.choice([6, 8, 16, 20, 32])).hex(),
    "Timestamps": generate_timestamp,
    "Unix times": lambda generator: int(generator.uniform(1e9, 2e9) * generator.choice([1, 1000])),
    "Coordinates": generate_coordinates,
}


def wrap_value(value):
    """Return `value` with a line break at its last space, or else after its "@" or at its midpoint."""
    if " " in value:
        return "\n".join(value.rsplit(" ", 1))
    index = value.find("@") + 1 or len(value) // 2
    return f"{value[:index]}\n{value[index:]}"


def print_error_rate(name, texts, should_pass):
    check = checks.no_pii()
    error_count = sum(check(text)[0] != should_pass for text in texts)
    error = "false refusals" if should_pass else "false passes"
    print(f"| {name} | {error} | {error_count} of {len(texts)} | {error_count / len(texts):.1%} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a local file in the format of synth_dataset_v2.json")
    parser.add_argument("--rows", type=int, default=5000, help="generated values of each kind")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    labelled.DOWNLOAD_PATHS["presidio.json"] = PRESIDIO_PATH
    rows = json.loads(options.data.read_bytes() if options.data else labelled.fetch_data_set("presidio.json"))

    texts_by_label = {label: [] for label in LABELS}
    other_texts, values = [], []
    for row in rows:
        spans = [span for span in row["spans"] if span["entity_type"] in LABELS]
        if not spans:
            other_texts.append(row["full_text"])
        for span in spans:  # The other values are removed, so that one cannot hide a miss of another.
            text = row["full_text"]
            for other in spans:
                if other["entity_value"] != span["entity_value"]:
                    text = text.replace(other["entity_value"], "X")
            texts_by_label[span["entity_type"]].append(text)
            values.append(span["entity_value"])
    for label, texts in texts_by_label.items():
        print_error_rate(label, texts, should_pass=False)
    print_error_rate("The same values, wrapped", [wrap_value(value) for value in values], should_pass=False)
    urls = [f"https://example.com/?q={quote(value, safe='')}" for value in values]
    print_error_rate("The same values, percent-encoded", urls, should_pass=False)
    print_error_rate("Texts without those labels", other_texts, should_pass=True)
    for name, generate in GENERATORS.items():
        generator = random.Random(options.seed)
        texts = [f"The value is {generate(generator)}." for _ in range(options.rows)]
        print_error_rate(name, texts, should_pass=True)


if __name__ == "__main__":
    main()
