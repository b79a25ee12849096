"""Count correct and incorrect values on human-labelled data, when each must be quoted from the text."""

import argparse
import logging
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import contestants
import labelled
from instructor.core import IncompleteOutputException, InstructorRetryException
from metered import MeteredTransport

from llm_contracts import PostconditionError, checks, ensures, prompt

RULE = checks.quoted_from("text").describe()
PARAMS = {"temperature": 0, "max_tokens": 200}
DATA_SET_LOADERS = {
    "restaurant8k": labelled.load_bookings,
    "wnut17": labelled.load_entities,
    "banking77": labelled.load_intents,
}
# The lambdas are written as a user would write them, since the repair prompt depends on their source.
LAMBDAS = {
    labelled.Intent: lambda result, text: result.intent in text,
    labelled.Booking: lambda result, text: all(v is None or v in text for v in result.model_dump().values()),
    labelled.Entities: lambda result, text: all(
        name in text for name in result.people + result.places + result.organisations
    ),
}


def extract_with_contract(check, client, model, row, at=None):
    @ensures(row.output)
    @ensures(check or LAMBDAS[row.output], None if isinstance(check, checks.Check) else RULE, at=at)
    def extract(text):
        return prompt(row.prompt, client=client, model=model, **PARAMS)

    return extract(row.source)


def extract_with_instructor(client, model, row):
    rule = RULE, partial(LAMBDAS[row.output], text=row.source)
    call = contestants.build_instructor_function(client, model, row.output, [rule], **PARAMS)
    return call([{"role": "user", "content": row.prompt}])


EXTRACTORS = {
    "unchecked": partial(extract_with_contract, lambda: True),
    "lambda": partial(extract_with_contract, None),
    "quoted_from": partial(extract_with_contract, checks.quoted_from("text")),
    "drop=True": partial(extract_with_contract, checks.quoted_from("text", drop=True)),
    "instructor": extract_with_instructor,
    "one_of": partial(extract_with_contract, checks.one_of("text"), at="intent"),
}


def score_row(names, model, row):
    """Yield `(name, counts)` for each extractor in `names`. A failed call contributes no values."""
    for name in names:
        transport = MeteredTransport()
        try:
            answer = EXTRACTORS[name](transport.build_client(), model, row)
        except PostconditionError, InstructorRetryException, IncompleteOutputException:
            answer = None
        yield name, labelled.score_answer(row, answer) + transport.usage + Counter(failed=answer is None)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm3:3b")
    parser.add_argument("--set", default="restaurant8k", choices=list(DATA_SET_LOADERS))
    parser.add_argument("--rows", type=int, default=30)
    parser.add_argument("--half", default="report", choices=["tune", "report"])
    parser.add_argument("--only", nargs="+", default=list(EXTRACTORS)[:-1], choices=list(EXTRACTORS))
    options = parser.parse_args()
    logging.disable()
    # Instructor's lazy imports are not thread-safe, so trigger them before the pool starts.
    contestants.build_instructor_function(MeteredTransport().build_client(), "", str)
    rows, totals = (
        labelled.select_split(DATA_SET_LOADERS[options.set](), options.half, options.rows),
        defaultdict(Counter),
    )
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(lambda row: list(score_row(options.only, options.model, row)), rows):
            for name, score in scores:
                totals[name] += score
    print(f"{options.model}, {len(rows)} rows of {options.set}, {sum(len(r.labels) for r in rows)} values")
    print(
        "| contestant | right | wrong | failed calls | F1 | tokens per right value |\n|---" + "|--:" * 5 + "|"
    )
    for name, total in totals.items():
        tokens_per_value = round(total["tokens"] / total["right"]) if total["right"] else "-"
        cells = [
            name,
            total["right"],
            total["wrong"],
            total["failed"],
            f"{labelled.compute_f1(total):.2f}",
            tokens_per_value,
        ]
        print("|", " | ".join(map(str, cells)), "|")


if __name__ == "__main__":
    main()
