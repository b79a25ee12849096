"""Measure CPU time per faked call, against Pydantic AI's `FunctionModel`, interleaving the libraries."""

import asyncio
from contextlib import nullcontext
from functools import partial

import contestants
from cpu import MESSAGES, RULES, Order, build_order_json, time_interleaved
from pydantic_ai import Agent, NativeOutput, PromptedOutput, ToolOutput
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from llm_contracts.testing import fake_model

CALL_COUNT = 100


def build_job(call, is_async, line_count, build_context=nullcontext):
    async def run_calls_async():
        return [await call() for _ in range(CALL_COUNT)]

    def run_calls():
        with build_context():
            answers = asyncio.run(run_calls_async()) if is_async else [call() for _ in range(CALL_COUNT)]
        assert len(answers[-1].lines) == line_count

    return run_calls


def build_peer_call(text, output_mode, is_async):
    """Return a call of an agent whose model answers with `text`."""

    # A sync function would run on a worker thread, and without `usage` the model would estimate it.
    async def build_response(messages, info):
        part = ToolCallPart(info.output_tools[0].name, text) if info.output_tools else TextPart(text)
        return ModelResponse([part], usage=RequestUsage(input_tokens=9, output_tokens=9))

    output_type = output_mode(contestants.build_validated_model(Order, RULES))
    agent = Agent(FunctionModel(build_response), output_type=output_type, name="benchmark")
    prompt_text = contestants.append_rules(MESSAGES, RULES)[-1]["content"]

    async def call_async():
        return (await agent.run(prompt_text)).output

    return call_async if is_async else lambda: agent.run_sync(prompt_text).output


def benchmark_calls(label, line_count, is_async):
    text = build_order_json(line_count)
    function = contestants.build_contracted_function(None, "m", Order, RULES, is_async=is_async)
    jobs = {
        "ours": build_job(
            partial(function, MESSAGES), is_async, line_count, partial(fake_model, *[text] * CALL_COUNT)
        )
    }
    for output_mode in (ToolOutput, NativeOutput, PromptedOutput):
        jobs[output_mode] = build_job(build_peer_call(text, output_mode, is_async), is_async, line_count)
    our_seconds, *peer_seconds = time_interleaved(jobs).values()
    cells = " | ".join(
        f"{1e6 * seconds / CALL_COUNT:,.0f} µs" for seconds in (our_seconds, min(peer_seconds))
    )
    print(f"| {label} | {cells} | {our_seconds / min(peer_seconds):.2f} |", flush=True)


def main():
    print("| Case | `fake_model` | `FunctionModel` | Ratio |\n|---|--:|--:|--:|")
    for label, line_count in (("Small answer", 1), ("100 items", 100)):
        for mode in ("sync", "async"):
            benchmark_calls(f"{label}, {mode}", line_count, is_async=mode == "async")


if __name__ == "__main__":
    main()
