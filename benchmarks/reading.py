"""Measure CPU time to parse or reject replies of 1 and 10 MB. The time should be linear in the size."""

import time

from cpu import Order, build_order_json

from llm_contracts import contract, ensures, run

REPLY_BUILDERS = {
    "clean JSON": lambda size: build_order_json(size // 57),
    "fenced, with prose": lambda size: f"Here it is:\n```json\n{build_order_json(size // 57)}\n```",
    "Python literals": lambda size: build_order_json(size // 57).replace('"', "'"),
    "cut off": lambda size: build_order_json(size // 57)[:-9],
    "only `{`": lambda size: "{" * size,
    "only backticks": lambda size: "`" * size,
    "only fence lines": lambda size: "```\n" * (size // 4),
    "backticks, tildes, quotes and spaces": lambda size: "```~~~ \"'\n" * (size // 10),
    "only `}`": lambda size: "}" * size,
    "only `[a]`": lambda size: "[a]" * (size // 3),
}


def time_parsing(reply):
    start_time = time.process_time()
    run(contract(attempts=1)(ensures(Order)(lambda: reply)))
    return time.process_time() - start_time


if __name__ == "__main__":
    time_parsing(build_order_json(1))
    print("| reply | 1 MB | 10 MB |\n|---|--:|--:|")
    for name, build_reply in REPLY_BUILDERS.items():
        print(
            f"| {name} | {time_parsing(build_reply(10**6)):.2f} s | "
            f"{time_parsing(build_reply(10**7)):.2f} s |",
            flush=True,
        )
