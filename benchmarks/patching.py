"""Compare a patch of the invalid value with a full regeneration, by correctness of the final answer.

The first answer is scripted: a list with one invalid count. A check that reports no path causes a full
regeneration.
"""

import argparse
import json
import random
from collections import Counter

from metered import MeteredTransport
from pydantic import BaseModel

from llm_contracts import ensures, prompt, run

COLOURS = ["red", "blue", "green", "black"]
PRODUCTS = ["cup", "hat", "pen", "box"]
COUNTS = {
    f"{colour} {product}": random.Random(colour + product).randrange(1, 99)
    for colour in COLOURS
    for product in PRODUCTS
}
CHECKS = {
    "patch": lambda result: all(stock.count > 0 for stock in result),
    "whole": lambda result: min(stock.count for stock in result) > 0,
}


class Stock(BaseModel):
    item: str
    count: int


def run_repair(model, check, invalid_item):
    items = [{"item": item, "count": 0 if item == invalid_item else count} for item, count in COUNTS.items()]
    transport = MeteredTransport(scripted_replies=[json.dumps(items)])

    @ensures(check, "Each count is the one in the list.")
    def take_stock() -> list[Stock]:
        stock_list = "\n".join(f"{item}: {count}" for item, count in COUNTS.items())
        return prompt(
            f"{stock_list}\n\nRecord this stock list.",
            client=transport.build_client(),
            model=model,
            temperature=0,
        )

    outcome = run(take_stock)
    is_correct = outcome.ok and {stock.item: stock.count for stock in outcome.value} == COUNTS
    return transport.usage + Counter(accepted=outcome.ok, true=is_correct)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2:1.7b")
    model = parser.parse_args().model
    for name, check in CHECKS.items():
        # A full regeneration is slow, so it runs on every third item only.
        invalid_items = list(COUNTS) if name == "patch" else list(COUNTS)[1::3]
        total = sum((run_repair(model, check, item) for item in invalid_items), Counter())
        print(f"{name}, of {len(invalid_items)}: {dict(total)}")
