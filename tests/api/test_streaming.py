import asyncio
import json
from typing import Literal

import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from server import RawResponse, build_chat_stream, build_error, build_verdicts, encode_chat_event

from llm_contracts import (
    ProviderError,
    RefusalError,
    Usage,
    configure,
    contract,
    ensures,
    prompt,
    stream,
    with_contract,
)

SSE = {"content-type": "text/event-stream"}
DONE = b"data: [DONE]\n\n"


@pytest.fixture(params=["sync", "async", "async on a sync client"])
def collect_updates(request, server):
    """Return a function that streams a prompt under `decorators` and returns the first `limit` updates."""

    def collect_updates(*decorators, limit=None):
        def body():
            return prompt("Hi")

        async def async_body():
            return prompt("Hi", client=None if request.param == "async" else openai.OpenAI())

        function = body if request.param == "sync" else async_body
        for decorator in (contract, *decorators):
            function = decorator(function)
        updates = []

        async def consume():
            async for update in stream(function):
                updates.append(update)
                if len(updates) == limit:
                    break

        if request.param != "sync":
            asyncio.run(consume())
            return updates
        for update in stream(function):
            updates.append(update)
            if len(updates) == limit:
                break
        return updates

    return collect_updates


class Step(BaseModel):
    text: str
    kind: Literal["do", "wait"] = "do"


def test_a_violated_contract_starts_the_next_attempt_in_the_same_stream(server, collect_updates):
    server.set_replies("LOUD!", "quiet", build_verdicts(True))
    updates = collect_updates(ensures(lambda result: result.islower()), ensures("Calm."))
    assert [(u.attempt, u.delta, u.text) for u in updates] == [
        (1, "LOUD", "LOUD"),
        (1, "!", "LOUD!"),
        (2, "quie", "quie"),
        (2, "t", "quiet"),
        (2, "", "quiet"),
    ]
    assert [update.outcome for update in updates[:-1]] == [None] * 4
    assert (updates[-1].outcome.value, updates[-1].outcome.usage) == ("quiet", Usage(30, 15, 45))


def test_exhausting_the_attempts_yields_a_failed_outcome(server, collect_updates):
    server.set_replies("x")
    assert not collect_updates(ensures(int))[-1].outcome.ok


def test_updates_expose_the_partial_value(server, collect_updates):
    server.set_replies(build_chat_stream(["```json\n", '{"text": "Bo', 'il"}', "\n```"]))
    assert [u.partial for u in collect_updates(ensures(Step))] == [
        None,
        {"text": "Bo"},
        *[{"text": "Boil"}] * 3,
    ]


def test_items_arrive_once_each_as_they_finish(server, collect_updates):
    server.set_replies(build_chat_stream(['{"value": [{"text": "a\\', '"],"', '}, {"te', 'xt": "b"}', "]}"]))
    updates = collect_updates(ensures(list[Step]))
    assert [list(u.items) for u in updates] == [[], [], [Step(text='a"],')], [Step(text="b")], [], []]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text('a"\\[],{ é', max_size=4), max_size=4),
    st.integers(1, 9),
    st.sampled_from(["@", "See [a]: @"]),
)
def test_items_and_text_survive_any_chunking(server, items, size, wrapper):
    text = wrapper.replace("@", json.dumps(items, ensure_ascii=False))
    response_bytes = b"".join(
        build_chat_stream([f"<think>[1]</think>{text}"[i : i + size] for i in range(0, 200, size)]).body
    )
    response_bytes = response_bytes.replace(b"\n", b"\r\n")
    server.set_replies(
        RawResponse(
            [response_bytes[i : i + 37 * size] for i in range(0, len(response_bytes), 37 * size)], headers=SSE
        )
    )
    updates = list(stream(ensures(list[str])(lambda: prompt("Hi"))))
    assert [item for update in updates for item in update.items] == updates[-1].outcome.value == items
    assert "".join(update.delta for update in updates) == text


@pytest.mark.parametrize(
    ("output_type", "start", "check", "good"),
    [
        (str, "It is ", lambda result: "darn" not in result, "fine"),
        (Step, '{"text": "', lambda result: "darn" not in result.text, {"text": "fine"}),
    ],
)
def test_an_early_check_disconnects_and_withholds_the_chunk(
    server, collect_updates, output_type, start, check, good
):
    server.set_replies(build_chat_stream([start, "da", "rn", *["more"] * 3000], delay_seconds=0.01), good)
    updates = collect_updates(ensures(output_type), ensures(check, early=True))
    assert [update.delta for update in updates if update.attempt == 1] == [start, "da"]
    assert updates[-1].outcome.ok
    assert server.disconnected.wait(10)


def test_abandoning_a_stream_closes_the_connection(server, collect_updates):
    server.set_replies(build_chat_stream(["more"] * 3000, delay_seconds=0.01))
    assert len(collect_updates(limit=2)) == 2
    assert server.disconnected.wait(10)


def test_reasoning_is_not_answer_text(server, collect_updates):
    thinking = [{"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}]
    deltas = [
        {"reasoning_content": "hm"},
        {"content": thinking},
        {"content": "<thi"},
        {"content": "nk>hm</th"},
    ]
    deltas += [{"content": "ink>\n\n"}, {"content": "<"}, {"content": "b>4"}]
    server.set_replies(RawResponse([b": WAITING\n\n", *map(encode_chat_event, deltas), DONE], headers=SSE))
    updates = collect_updates()
    assert ([update.delta for update in updates], updates[-1].outcome.value) == (["<b>4", ""], "<b>4")


@pytest.mark.parametrize(
    "unfinished",
    [
        build_chat_stream(["12"], finish=None),
        build_chat_stream(["12"], finish="length"),
        RawResponse([encode_chat_event({"content": "12"}), b'data: {"cho'], headers=SSE),
    ],
)
def test_an_unfinished_stream_is_not_an_answer(server, collect_updates, unfinished):
    server.set_replies(unfinished, "123")
    assert collect_updates(ensures(int))[-1].outcome.value == 123


@pytest.mark.parametrize(
    ("final_chunk", "raised"),
    [
        (b'event: error\ndata: {"message": "oops"}\n\n', ProviderError),
        (b'data: {"error": {"message": "oops"}}\n\n', ProviderError),
        (encode_chat_event(finish="content_filter"), RefusalError),
        (encode_chat_event({"refusal": "No"}), RefusalError),
    ],
)
def test_a_stream_error_is_raised(server, collect_updates, final_chunk, raised):
    server.set_replies(RawResponse([encode_chat_event({"content": "4"}), final_chunk, DONE], headers=SSE))
    with pytest.raises(raised):
        collect_updates()


def test_a_malformed_tool_call_in_a_stream_is_a_failed_attempt(server, collect_updates):
    chunks = [encode_chat_event({"content": "4"}), encode_chat_event({"tool_calls": [{"index": 0}]}), DONE]
    server.set_replies(RawResponse(chunks, headers=SSE), "123")
    outcome = collect_updates(ensures(int))[-1].outcome
    assert (outcome.value, len(outcome.attempts)) == (123, 2)


def test_a_provider_that_rejects_stream_options(server, collect_updates):
    server.set_replies(build_error(422, "stream_options: extra inputs are not permitted"), "Hi")
    with configure(mode="json_object"):
        assert len(collect_updates()[-1].outcome.attempts) == 1


def test_the_timeout_covers_a_slow_stream(server, collect_updates):
    server.set_replies(build_chat_stream(["more"] * 3000, delay_seconds=0.01))
    assert "timeout" in str(collect_updates(contract(timeout=0.3))[-1].outcome.error)


@pytest.mark.parametrize("body", [lambda: with_contract("Hi"), lambda: "text"])
def test_a_body_with_a_user_client_cannot_stream(body):
    with pytest.raises(TypeError, match="return prompt"):
        list(stream(contract(body)))
