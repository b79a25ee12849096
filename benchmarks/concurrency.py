"""Measure CPU time per call under concurrency, over HTTP to a server in another process."""

import asyncio
import json
import multiprocessing
import os
import re
import resource
import socket
import statistics
import time
from functools import partial

import contestants
from cpu import MESSAGES, RULES, Order, build_completion, build_order_json
from openai import AsyncOpenAI

from llm_contracts import batch

REPLY_TEXT = build_order_json(1)
# One response body that is valid for the OpenAI, Anthropic and Gemini APIs.
RESPONSE_BODY = json.dumps(
    json.loads(build_completion(REPLY_TEXT))
    | {
        "content": [{"type": "text", "text": REPLY_TEXT}],
        "candidates": [{"content": {"parts": [{"text": REPLY_TEXT}]}}],
    }
).encode()
RESPONSE_HEADERS = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(
    RESPONSE_BODY
)
CONTRACTED_FUNCTIONS = {
    model: contestants.build_contracted_function(None, model, Order, RULES, is_async=True)
    for model in ("m", "anthropic:m", "google:m")
}


def run_server(listener):
    async def handle_connection(reader, writer):
        try:
            while True:
                request_headers = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", request_headers)[1]))
                await asyncio.sleep(0.05)
                writer.write(RESPONSE_HEADERS + RESPONSE_BODY)
        except asyncio.IncompleteReadError, ConnectionError:
            writer.close()

    async def main():
        await (await asyncio.start_server(handle_connection, sock=listener, backlog=2048)).serve_forever()

    asyncio.run(main())


async def time_concurrent_calls(call, call_count):
    await call()  # The warm-up call builds the client.
    start_time = time.process_time()
    await asyncio.gather(*(call() for _ in range(call_count)))
    return time.process_time() - start_time


async def time_gather(call_count, model="m"):
    return await time_concurrent_calls(lambda: CONTRACTED_FUNCTIONS[model](MESSAGES), call_count)


async def time_batch(call_count):
    await CONTRACTED_FUNCTIONS["m"](MESSAGES)
    start_time = time.process_time()
    assert all(
        [
            outcome.ok
            async for outcome in batch(CONTRACTED_FUNCTIONS["m"], [MESSAGES] * call_count, concurrency=100)
        ]
    )
    return time.process_time() - start_time


async def time_bare_sdk(call_count):
    async with AsyncOpenAI() as client:
        return await time_concurrent_calls(
            lambda: client.chat.completions.create(model="m", messages=MESSAGES), call_count
        )


def run_benchmark(benchmark, call_count):
    return asyncio.run(benchmark(call_count))


def run_in_subprocess(benchmark, call_count):
    """Run `benchmark` in a new process, so that garbage collection does not traverse the other SDKs."""
    with multiprocessing.Pool(1) as pool:
        return pool.apply(run_benchmark, (benchmark, call_count))


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    listener = socket.create_server(("127.0.0.1", 0), backlog=2048)
    base_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    os.environ |= dict.fromkeys(("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), base_url)
    os.environ |= dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"), "none")
    multiprocessing.Process(target=run_server, args=(listener,), daemon=True).start()
    benchmarks = {
        "bare SDK": time_bare_sdk,
        "ours": time_gather,
        "ours, batch": time_batch,
        "ours, Anthropic": partial(time_gather, model="anthropic:m"),
        "ours, Gemini": partial(time_gather, model="google:m"),
    }
    print(f"| calls | {' | '.join(benchmarks)} |\n|--:|{'--:|' * len(benchmarks)}")
    for call_count in (50, 500, 5000):
        runs = [
            [run_in_subprocess(benchmark, call_count) for benchmark in benchmarks.values()] for _ in range(3)
        ]
        cells = [
            f"{1e3 * statistics.median(durations) / call_count:.2f} ms"
            for durations in zip(*runs, strict=True)
        ]
        print(f"| {call_count:,} | {' | '.join(cells)} |", flush=True)
