"""Measure CPU time per call and per stream on an in-process transport, interleaving the libraries."""

import asyncio
import json
import logging
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import cycle

import contestants
import httpx2
from openai import AsyncOpenAI, OpenAI, not_given
from pydantic import BaseModel
from pydantic_core import from_json, to_json
lazy from instructor.cache import DiskCache

from llm_contracts import configure, stream

ROUND_COUNT = 7
MESSAGES = [{"role": "user", "content": "List what was bought."}]
HISTORY = [
    {"role": ("user", "assistant")[n % 2], "content": f"Turn {n}. " * 20} for n in range(20)
] + MESSAGES
RULES = [("Quantities are positive.", lambda result: all(line.quantity > 0 for line in result.lines))]


class Line(BaseModel):
    item: str
    quantity: int
    price: float


class Order(BaseModel):
    customer: str
    lines: list[Line]


OUTPUT_FORMAT = {"type": "json_schema", "json_schema": {"name": "Order", "schema": Order.model_json_schema()}}


def build_order_json(line_count, quantity=1):
    lines = [{"item": f"part {n}", "quantity": quantity, "price": n + 0.25} for n in range(line_count)]
    return json.dumps({"customer": "Ana", "lines": lines})


def build_mock_client(bodies, is_async=False, content_type="application/json"):
    bodies = cycle(bodies)
    transport = httpx2.MockTransport(
        lambda request: httpx2.Response(200, content=next(bodies), headers={"content-type": content_type})
    )
    sdk_class, http_class = (AsyncOpenAI, httpx2.AsyncClient) if is_async else (OpenAI, httpx2.Client)
    return sdk_class(
        base_url="http://127.0.0.1/v1", api_key="none", http_client=http_class(transport=transport)
    )


def build_completion(text):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    usage = {"prompt_tokens": 9, "completion_tokens": 9, "total_tokens": 18}
    body = {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": usage,
    }
    return json.dumps(body).encode()


def time_interleaved(jobs, clock=time.process_time, round_count=ROUND_COUNT):
    """Return the median duration of each of `jobs` over `round_count` rounds, after one warm-up round."""
    times = {name: [] for name in jobs}
    for _ in range(round_count + 1):
        for name, job in jobs.items():
            start_time = clock()
            job()
            times[name].append(clock() - start_time)
    return {name: statistics.median(durations[1:]) for name, durations in times.items()}


def build_tool_call_completion(text, name="Order"):
    """Return a completion with `text` as tool arguments, for Instructor's default and cheapest mode."""
    body = json.loads(build_completion(None))
    function = {"name": name, "arguments": text}
    body["choices"][0]["message"]["tool_calls"] = [{"id": "t", "type": "function", "function": function}]
    return json.dumps(body).encode()


def build_floor_function(client, request_count, is_async):
    """Return the least work that a call can do: the SDK's lowest-level `post`, Pydantic and the check."""
    url = f"{client.base_url}chat/completions"
    options = dict.fromkeys(("headers", "max_retries", "timeout", "post_parser"), not_given)

    def post_messages(messages):
        content = to_json({"model": "m", "messages": messages, "response_format": OUTPUT_FORMAT})
        return client.post(url, content=content, cast_to=httpx2.Response, options=options)

    def parse_response(response):
        order = Order.model_validate_json(from_json(response.content)["choices"][0]["message"]["content"])
        RULES[0][1](order)
        return order

    def call_model(messages):
        return [parse_response(post_messages(messages)) for _ in range(request_count)][-1]

    async def call_model_async(messages):
        return [parse_response(await post_messages(messages)) for _ in range(request_count)][-1]

    return call_model_async if is_async else call_model


def build_job(call, call_count, messages=MESSAGES, is_async=False):
    async def run_calls_async():
        return [await call(messages) for _ in range(call_count)]

    def run_calls():
        answers = asyncio.run(run_calls_async()) if is_async else [call(messages) for _ in range(call_count)]
        assert answers[-1].lines[-1].quantity == 1

    return run_calls


def print_row(label, format_seconds, our_seconds, peer_seconds, floor_seconds=None):
    floor_cell = f"{floor_seconds / peer_seconds:.2f}" if floor_seconds else ""
    cells = [format_seconds(our_seconds), format_seconds(peer_seconds), f"{our_seconds / peer_seconds:.2f}"]
    print(f"| {label} | {' | '.join(cells)} | {floor_cell} |", flush=True)


def format_microseconds(seconds, call_count):
    return f"{1e6 * seconds / call_count:,.0f} µs"


def build_instructor_functions(replies, is_async=False, **params):
    return [
        contestants.build_instructor_function(
            build_mock_client(list(map(build_body, replies)), is_async),
            "m",
            Order,
            RULES,
            is_async=is_async,
            mode=mode,
            **params,
        )
        for mode, build_body in (("TOOLS", build_tool_call_completion), ("JSON_SCHEMA", build_completion))
    ]


def benchmark_calls(label, replies, call_count, messages=MESSAGES, is_async=False, peer="Instructor"):
    client = build_mock_client(list(map(build_completion, replies)), is_async)
    functions = [
        contestants.build_contracted_function(client, "m", Order, RULES, is_async=is_async),
        build_floor_function(client, len(replies), is_async),
    ]
    if peer == "Instructor":
        functions += build_instructor_functions(replies, is_async)
    else:
        functions.append(contestants.build_pydantic_ai_function(client, "m", Order, RULES))
    jobs = [build_job(function, call_count, messages, is_async) for function in functions]
    our_seconds, floor_seconds, *peer_seconds = time_interleaved(dict(enumerate(jobs))).values()
    format_seconds = partial(format_microseconds, call_count=call_count)
    print_row(label, format_seconds, our_seconds, min(peer_seconds), floor_seconds)


def benchmark_cache_hits(label, reply, call_count):
    replies = [reply, *[""] * contestants.MAX_ATTEMPTS]  # A second cache miss would raise.
    client = build_mock_client(list(map(build_completion, replies)))
    with tempfile.TemporaryDirectory() as directory, configure(cache=f"{directory}/answers.db"):
        functions = [
            contestants.build_contracted_function(client, "m", Order, RULES),
            *build_instructor_functions(replies, cache=DiskCache(directory)),
        ]
        jobs = [build_job(function, call_count) for function in functions]
        our_seconds, *peer_seconds = time_interleaved(dict(enumerate(jobs))).values()
    print_row(label, partial(format_microseconds, call_count=call_count), our_seconds, min(peer_seconds))


def benchmark_stream(kilobytes, with_peer):
    text = build_order_json(kilobytes * 1000 // 53)

    def encode_event(delta, finish_reason=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = {
            "id": "c",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": "m",
            "choices": [choice],
        }
        return f"data: {json.dumps(chunk)}\n\n".encode()

    chunks = [
        encode_event({"role": "assistant"}),
        *(encode_event({"content": text[n : n + 4]}) for n in range(0, len(text), 4)),
    ]
    chunks += [encode_event({}, "stop"), b"data: [DONE]\n\n"]
    client = build_mock_client(
        (iter(chunks) for _ in range(ROUND_COUNT * 3)), content_type="text/event-stream"
    )
    function = contestants.build_contracted_function(client, "m", Order, RULES)

    def consume_our_stream():
        *_, last_update = stream(function, MESSAGES)
        assert last_update.outcome.ok

    def consume_sdk_stream():
        with client.chat.completions.stream(model="m", messages=MESSAGES, response_format=Order) as events:
            assert events.get_final_completion().choices[0].message.parsed

    durations = time_interleaved(
        {"ours": consume_our_stream} | ({"sdk": consume_sdk_stream} if with_peer else {}), round_count=3
    )
    peer_cells = (
        f"{1e3 * durations['sdk']:.0f} ms | {durations['ours'] / durations['sdk']:.2f}"
        if with_peer
        else " | "
    )
    print(
        f"| {kilobytes} KB stream (peer: the SDK's `.stream()`) | "
        f"{1e3 * durations['ours']:.0f} ms | {peer_cells} | |",
        flush=True,
    )


SETUP_SOURCE = """
import httpx2, openai, pydantic
class Order(pydantic.BaseModel):
    customer: str
transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=%r, headers={"content-type": "application/json"}))
client = openai.OpenAI(base_url="http://127.0.0.1/v1", api_key="none", http_client=httpx2.Client(transport=transport))
"""  # noqa: E501
FIRST_CALL_SOURCES = {
    "ours": "from llm_contracts import ensures, prompt; "
    "ensures(Order)(lambda: prompt('Hi', client=client, model='m'))()",
    "instructor": "import instructor; instructor.from_openai(client, mode=instructor.Mode.JSON_SCHEMA)"
    ".create(model='m', response_model=Order, messages=[{'role': 'user', 'content': 'Hi'}])",
    "floor": "response = client.post('chat/completions', cast_to=httpx2.Response, "
    "body={'schema': Order.model_json_schema()}); "
    "Order.model_validate_json(response.json()['choices'][0]['message']['content'])",
}


def benchmark_first_result():
    # The warm-up round writes any missing bytecode.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    setup_source = SETUP_SOURCE % build_completion(build_order_json(1))
    jobs = {
        name: partial(
            subprocess.run, [sys.executable, "-c", setup_source + source], check=True, env=environment
        )
        for name, source in FIRST_CALL_SOURCES.items()
    }
    durations = time_interleaved(jobs, get_child_process_time, round_count=9)
    print_row("New process to first result", "{:.2f} s".format, *durations.values())


def get_child_process_time():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    logging.disable()
    print("| Case | Ours | Peer | Ratio | Floor |\n|---|--:|--:|--:|--:|")
    for mode in ("sync", "async"):
        benchmark_calls(f"Small answer, {mode}", [build_order_json(1)], 100, is_async=mode == "async")
        benchmark_calls(f"100 items, {mode}", [build_order_json(100)], 100, is_async=mode == "async")
    benchmark_calls("1,000 items", [build_order_json(1000)], 10)
    benchmark_calls("Two repairs", [build_order_json(1, 0), build_order_json(1, -1), build_order_json(1)], 50)
    benchmark_calls("20-turn history", [build_order_json(1)], 50, HISTORY)
    benchmark_cache_hits("Cache hit, small answer", build_order_json(1), 100)
    benchmark_cache_hits("Cache hit, 100 items", build_order_json(100), 100)
    benchmark_first_result()
    benchmark_stream(20, with_peer=True)
    benchmark_stream(200, with_peer=False)
    # This case runs last: once Pydantic AI is imported, every contracted call tracks its agents.
    benchmark_calls(
        "Small answer, async (peer: Pydantic AI)",
        [build_order_json(1)],
        100,
        is_async=True,
        peer="Pydantic AI",
    )


if __name__ == "__main__":
    main()
