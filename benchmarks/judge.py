"""Measure a real model as the judge, against BEGIN's human labels of whether a reply is attributable."""

import argparse
import csv
import random

from labelled import fetch_data_set
from metered import MeteredTransport

from llm_contracts import Example, build_judge, configure, evaluate

SENTENCE = "All information in the answer is supported by the knowledge."
LABELS = {"Fully attributable": True, "Not fully attributable": False}
ROW_COUNTS = {"dev": 24, "test": 60}


class FixedSeedTransport(MeteredTransport):
    """A shared `MeteredTransport` numbers its seeds, so its cache keys would depend on the thread order."""

    def handle_request(self, request):
        with MeteredTransport() as transport:
            return transport.handle_request(request)


def sample_examples(split, row_count):
    """Return a seeded sample of `split` whose labels alternate. A larger sample extends a smaller one."""
    rows = list(csv.DictReader(fetch_data_set(f"begin_{split}.tsv").splitlines(), dialect="excel-tab"))
    random.Random(0).shuffle(rows)
    classes = [[row for row in rows if row["begin_label"].strip() == label] for label in LABELS]
    return [
        Example({"result": row["response"], "knowledge": row["knowledge"]}, expected)
        for pair in zip(*classes, strict=False)
        for row, expected in zip(pair, LABELS.values(), strict=True)
    ][:row_count]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm3:3b")
    parser.add_argument("--split", default="test", choices=ROW_COUNTS, help="tune on dev, report on test")
    parser.add_argument("--rows", type=int)
    options = parser.parse_args()
    client = FixedSeedTransport().build_client()
    configure(judge_model=options.model, judge_client=client, judge_params={"temperature": 0})
    examples = sample_examples(options.split, options.rows or ROW_COUNTS[options.split])
    evaluation = evaluate(build_judge(SENTENCE), examples, concurrency=4)
    low, high = evaluation.interval
    counts = evaluation.confusion
    print(
        f"accuracy: {evaluation.accuracy:.0%} of {len(examples)} rows (95% interval {low:.0%} to {high:.0%})"
    )
    print(f"false passes: {counts[False, True]} of {counts[False].total()}")
    print(f"false refusals: {counts[True, False]} of {counts[True].total()}")
    print(f"no clear verdict: {sum(not row.outcome.ok for row in evaluation.rows)}")
    print(f"tokens per row: {evaluation.usage.total_tokens / len(examples):.0f}")


if __name__ == "__main__":
    main()
