"""Measure CPU time per call for each feature, interface and provider, over HTTP to the test server."""

import asyncio
import gc
import logging
import multiprocessing
import os
import re
import sys
import tempfile
import time
from pathlib import Path

from cpu import RULES, Order, build_order_json
from replay import create_project, run_pytest

from llm_contracts import batch, ensures, prompt, stream

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from server import Server, build_tool_calls, build_verdicts, get_prompt_text

MODELS = ("openai:m", "openai-responses:m", "anthropic:m", "google:m")
FEATURES = ("answer", "repair", "judge", "tool")
INTERFACES = ("sync", "async", "batch", "async batch", "stream", "async stream", "replay")
SIZES = (10, 100)
CALL_COUNT = 16


def build_reply(request):
    text = get_prompt_text(request)
    feature, size = re.search(r"Order (\w+) (\d+)", text).groups()
    if "rule_1" in str(request):
        return build_verdicts(True)
    if feature == "tool" and "In stock" not in str(request):
        return build_tool_calls(("look_up", {"item": "part"}))
    is_first_attempt = len(request.get("messages") or request.get("input") or request["contents"]) == 1
    return build_order_json(int(size), quantity=0 if feature == "repair" and is_first_attempt else 1)


def look_up(item: str) -> str:
    return "In stock."


def build_function(feature, model, is_async=False):
    def build_prompt(size) -> Order:
        return prompt(f"Order {feature} {size}", model=model, tools=[look_up] if feature == "tool" else [])

    async def build_prompt_async(size) -> Order:
        return build_prompt(size)

    function = ensures(RULES[0][1], RULES[0][0])(build_prompt_async if is_async else build_prompt)
    return ensures("The order is complete.")(function) if feature == "judge" else function


def time_per_call(job):
    job(1)  # The warm-up call builds the client.
    gc.collect()  # Otherwise the collection that an SDK's import triggers may fall in the measurement.
    start_time = time.process_time()
    job(CALL_COUNT)
    return (time.process_time() - start_time) / CALL_COUNT


def time_in_process(interface, feature, model, size):
    function = build_function(feature, model, is_async=interface.startswith("async"))

    async def run_calls_async(call_count):
        if interface == "async batch":
            assert all([outcome.ok async for outcome in batch(function, [size] * call_count)])
        elif interface == "async stream":
            for _ in range(call_count):
                assert [update async for update in stream(function, size)][-1].outcome.ok
        else:
            for _ in range(call_count):
                await function(size)

    def run_calls(call_count):
        if interface == "batch":
            assert all(outcome.ok for outcome in batch(function, [size] * call_count))
        elif interface == "stream":
            for _ in range(call_count):
                assert list(stream(function, size))[-1].outcome.ok
        else:
            for _ in range(call_count):
                function(size)

    with asyncio.Runner() as runner:
        return time_per_call(
            (lambda call_count: runner.run(run_calls_async(call_count)))
            if interface.startswith("async")
            else run_calls
        )


def time_replay(interface, feature, model, size):
    source = f"""
import sys, time
sys.path.append({str(Path(__file__).parent)!r})
from interfaces import build_function, time_per_call
function = build_function({feature!r}, {model!r})
def test_it():
    open("per_call", "w").write(str(time_per_call(lambda count: [function({size}) for _ in range(count)])))
"""
    with tempfile.TemporaryDirectory() as root:
        directory = create_project(Path(root), "suite", source)
        run_pytest(directory, "llm_contracts", "--llm-record")
        run_pytest(directory, "llm_contracts")
        return float((directory / "per_call").read_text())


def main():
    logging.disable()
    server = Server()
    server.set_replies(build_reply)
    multiprocessing.get_context("fork").Process(target=server.serve_forever, daemon=True).start()
    os.environ |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "none")
    os.environ |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), server.root_url)
    os.environ["OPENAI_BASE_URL"] = server.url
    print(f"| ms for {SIZES[0]} / {SIZES[1]} items | {' | '.join(MODELS)} |\n|---|--:|--:|--:|--:|")
    for interface in sys.argv[1:] or INTERFACES:
        time_interface = time_replay if interface == "replay" else time_in_process
        for feature in FEATURES:
            cells = [
                " / ".join(f"{1e3 * time_interface(interface, feature, model, size):.1f}" for size in SIZES)
                for model in MODELS
            ]
            print(f"| {feature}, {interface} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
