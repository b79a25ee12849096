"""Compare repair with resampling on a real model, by accepted answers and their token usage."""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import contestants
from metered import MeteredTransport
from tasks import load_tasks

from llm_contracts import run

FUNCTION_BUILDERS = {
    "repair": contestants.build_contracted_function,
    "resampling": contestants.build_resampling_function,
}


def score_task(model, seed, task):
    scores = {}
    for name, build_function in FUNCTION_BUILDERS.items():
        transport = MeteredTransport(seed)
        call = build_function(
            transport.build_client(), model, str, task.rules, temperature=0.7, max_tokens=200
        )
        outcome = run(call, task.prompt)
        scores[name] = transport.usage + Counter(
            accepted=outcome.ok, first_attempt=outcome.ok and not outcome.repaired
        )
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="smollm2:1.7b")
    parser.add_argument("--set", default="sentences", choices=["sentences", "ifeval"])
    parser.add_argument("--half", default="report", choices=["tune", "report"])
    options = parser.parse_args()
    selected_tasks, totals = load_tasks(options.set, options.half), defaultdict(Counter)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(
            partial(score_task, options.model), range(len(selected_tasks)), selected_tasks
        ):
            for name, score in scores.items():
                totals[name] += score
    print(f"{options.model}, {len(selected_tasks)} tasks of {options.set}")
    print("| contestant | at once | accepted | tokens per accepted answer |\n|---|--:|--:|--:|")
    for name, total in totals.items():
        tokens_per_answer = round(total["tokens"] / total["accepted"]) if total["accepted"] else "-"
        print(f"| {name} | {total['first_attempt']} | {total['accepted']} | {tokens_per_answer} |")


if __name__ == "__main__":
    main()
