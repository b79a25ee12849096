"""Time each feature at a typical input size and at ten times that. Linear work has a ratio of about 10."""

import ast
import json
import random
import tempfile
import time
from pathlib import Path

from cpu import Order, build_completion, build_mock_client, build_order_json
from replay import create_project, run_pytest

from llm_contracts import checks, contract, ensures, prompt, requires, stream

WORDS = [f"{random.Random(n).randbytes(3).hex()}x{n}" for n in range(20_000)]


def generate_text(word_count):
    """Return `word_count` pseudo-random words, of about 12 characters each."""
    return " ".join(random.Random(0).choices(WORDS, k=word_count))


def time_check(check, text, answer):
    function = ensures(check)(ensures(type(answer))(lambda text: answer))
    start_time = time.process_time()
    function(text)
    return time.process_time() - start_time


def time_quoted_from(scale):
    words = generate_text(8500 * scale).split()
    values = ["  ".join(words[n : n + 3]) for n in range(0, len(words), 85)]  # Each needs normalizing.
    return time_check(checks.quoted_from("text"), " ".join(words), values)


def time_numbers_from(scale):
    text = " ".join(f"costs ${n * 7:,}.50" for n in range(6000 * scale))
    return time_check(checks.numbers_from("text"), text, [n * 7 + 0.5 for n in range(100 * scale)])


def time_tool_calls(scale):
    def look_up(order: str) -> str:
        return "Shipped."

    response = json.loads(build_completion(None))
    tool_calls = [
        {"id": f"t{n}", "function": {"name": "look_up", "arguments": '{"order": "A1"}'}}
        for n in range(50 * scale)
    ]
    response["choices"][0]["message"]["tool_calls"] = tool_calls
    client = build_mock_client([json.dumps(response).encode(), build_completion("Done.")])
    start_time = time.process_time()
    contract(lambda: prompt("Help.", client=client, model="m", tools=[look_up]))()
    return time.process_time() - start_time


def time_call(function):
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def time_guarded_tools(scale):
    def get_page() -> str:
        return generate_text(2000)

    @requires(checks.quoted_from("tool_calls"), at="link")
    def open_link(link: str) -> str:
        return generate_text(2000)

    arguments = [json.dumps({"link": link}) for link in generate_text(20 * scale).split()]
    functions = [
        {"name": "get_page", "arguments": "{}"},
        *({"name": "open_link", "arguments": a} for a in arguments),
    ]
    response = json.loads(build_completion(None))
    response["choices"][0]["message"]["tool_calls"] = [
        {"id": f"t{n}", "function": f} for n, f in enumerate(functions)
    ]
    client = build_mock_client([json.dumps(response).encode(), build_completion("Done.")])
    return time_call(contract(lambda: prompt("Help.", client=client, model="m", tools=[get_page, open_link])))


def time_stream(scale, early=False):
    text = build_order_json(100 * scale)
    deltas = [{"delta": {"content": text[start : start + 4]}} for start in range(0, len(text), 4)]
    choices = [*deltas, {"delta": {}, "finish_reason": "stop"}]
    body = "".join(f"data: {json.dumps({'choices': [{'index': 0, **choice}]})}\n\n" for choice in choices)
    client = build_mock_client([body.encode()], content_type="text/event-stream")
    function = ensures(Order)(lambda: prompt("List.", client=client, model="m"))
    if early:
        return time_call(lambda: list(stream(ensures(checks.excludes("secret"), early=True)(function))))
    return time_call(lambda: sum(update.partial is None for update in stream(function)))


def time_patch(scale):
    words = WORDS[: 1000 * scale]
    client = build_mock_client(
        [build_completion(json.dumps([*words, "invented"])), build_completion(f'{{"[{len(words)}]": null}}')]
    )
    function = ensures(list[str])(lambda text: prompt(text, client=client, model="m"))
    return time_call(lambda: ensures(checks.quoted_from("text"))(function)(" ".join(words)))


def time_under_pytest(source, *flags):
    """Return the CPU seconds of the tests in `source`. Their client is a function, so nothing is recorded."""
    with tempfile.TemporaryDirectory() as root:
        directory = create_project(
            Path(root), "suite", "import pytest\nfrom llm_contracts import *\n" + source
        )
        return run_pytest(directory, "llm_contracts", *flags)[0]


def time_class_fixtures(scale):
    fixture_source = "@pytest.fixture(scope='class')\ndef answer():\n    return ask('Hi')\n"
    return time_under_pytest(
        CONTRACT_SOURCE
        + fixture_source
        + "".join(f"class Test{n}:\n    def test_it(self, answer): pass\n" for n in range(200 * scale))
    )


def time_data_set(scale, *flags):
    source = f"""
@pytest.mark.llm(min_pass=0.8, by="wording")
@pytest.mark.parametrize("wording", "ab")
@pytest.mark.parametrize("row", range({100 * scale}))
def test_it(row, wording):
    assert ask(f"Ann Bob{{row}}") and row % 10
"""
    return time_under_pytest(CONTRACT_SOURCE + source, *flags)


def time_html_diff(scale):
    from pytest_llm_contracts.reports.html.calls import render_diff

    original = build_order_json(300 * scale)
    start_time = time.process_time()
    render_diff(original, original.replace("part 7", "piece 7"))
    return time.process_time() - start_time


CONTRACT_SOURCE = """
@contract
def ask(text) -> list[str]:
    return prompt(text, client=lambda messages: repr(text.split()))
"""
CASES = {
    "`quoted_from`, 100 KB and 100 values": time_quoted_from,
    "`numbers_from`, 100 KB and 100 values": time_numbers_from,
    "`one_of`, 1,000 values and choices": lambda n: time_check(
        checks.one_of("text"), WORDS[: 1000 * n], WORDS[: 1000 * n]
    ),
    "`unique`, 1,000 items": lambda n: time_check(checks.unique(), "", WORDS[: 1000 * n]),
    "`no_pii`, 100 KB": lambda n: time_check(checks.no_pii(), "", "Order 4821 came on 3 May. " * 4000 * n),
    "`words`, 100 KB": lambda n: time_check(checks.words(at_least=1), "", generate_text(8500 * n)),
    "`parses`, 10 KB": lambda n: time_check(checks.parses(ast.parse), "", "x = f(1)\n" * 1100 * n),
    "50 tool calls": time_tool_calls,
    "20 tool calls guarded by `quoted_from`": time_guarded_tools,
    "An early check on a stream of 100 items": lambda n: time_stream(n, early=True),
    "`update.partial` on a stream of 100 items": time_stream,
    "A patch of a list of 1,000 items": time_patch,
    "200 class-scoped fixtures": time_class_fixtures,
    "A data set of 200 rows": time_data_set,
    "The same with `--llm-mutate`": lambda n: time_data_set(n, "--llm-mutate"),
    "The HTML diff of 300 items": time_html_diff,
}

if __name__ == "__main__":
    print("| case | CPU | at ten times the size |\n|---|--:|--:|")
    for name, case in CASES.items():
        if "fixtures" not in name and "rows" not in name and "mutate" not in name:
            case(1)  # The warm-up run triggers lazy imports.
        print(f"| {name} | {case(1):.3f} s | {case(10):.3f} s |", flush=True)
