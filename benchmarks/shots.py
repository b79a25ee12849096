"""CPU per call with the nearest of many labelled examples, against the same call without examples."""

import csv
import random
import statistics
import time

import httpx2
import labelled
from openai import OpenAI

from llm_contracts import Example, contract, prompt

COMPLETION = {"choices": [{"message": {"content": "card_arrival"}, "finish_reason": "stop"}]}
ROUND_COUNT, CALL_COUNT = 7, 200


def load_rows(name):
    return list(csv.DictReader(labelled.fetch_data_set(name).splitlines(keepends=True)))


def build_function(examples):
    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=COMPLETION))
    client = OpenAI(
        base_url="http://127.0.0.1:9/v1", api_key="none", http_client=httpx2.Client(transport=transport)
    )

    @contract(examples=examples)
    def classify(text: str) -> str:
        return prompt(f"Classify: {text}", client=client, model="m")

    return classify


def measure_seconds(function, texts):
    start = time.process_time()
    for text in texts:
        function(text)
    return (time.process_time() - start) / len(texts)


def main():
    examples = [Example({"text": row["text"]}, row["category"]) for row in load_rows("banking77_train.csv")]
    texts = [row["text"] for row in random.Random(0).sample(load_rows("banking77.csv"), CALL_COUNT)]
    functions = {
        count: build_function(random.Random(0).sample(examples, count) or None) for count in (0, 100, 10_000)
    }
    first_seconds = {count: measure_seconds(function, texts[:1]) for count, function in functions.items()}
    rounds = [
        {count: measure_seconds(function, texts) for count, function in functions.items()}
        for _ in range(ROUND_COUNT)
    ]
    medians = {count: statistics.median(seconds[count] for seconds in rounds) for count in functions}
    print("| examples | first call | each later call | ratio |")
    for count, seconds in medians.items():
        ratio = seconds / medians[0]
        print(f"| {count:,} | {first_seconds[count]:.2f} s | {1e6 * seconds:.0f} µs | {ratio:.2f} |")


if __name__ == "__main__":
    main()
