"""Text chunks skip google-genai's conversion. No server, caller or tracer may observe a difference."""

import asyncio
import gc
from contextlib import contextmanager
from unittest import mock

import pytest
from google import genai
from google.genai import errors, models, types
from google.oauth2.credentials import Credentials
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from server import build_error, build_gemini_response, build_sse_response, build_text_stream

from llm_contracts import contract, prompt, stream

ERROR_EVENT = {"error": {"code": 503, "message": "Overloaded.", "status": "UNAVAILABLE"}}


def look_up(item: str) -> str:
    return "In stock."


@contract(attempts=1)
def ask(**params) -> str:
    return prompt("Hi", model="google:m", **params)


@contract(attempts=1)
async def ask_async(**params) -> str:
    return prompt("Hi", model="google:m", **params)


@pytest.fixture(params=["sync", "async"])
def read_updates(request):
    async def read_async(params):
        return [update async for update in stream(ask_async, **params)]

    with asyncio.Runner() as runner:
        if request.param == "sync":
            yield lambda **params: list(stream(ask, **params))
        else:
            yield lambda **params: runner.run(read_async(params))


def spy_on(owner, name):
    return mock.patch.object(owner, name, autospec=True, side_effect=getattr(owner, name))


@contextmanager
def trace_streams():
    with (
        spy_on(models.Models, "generate_content_stream"),
        spy_on(models.AsyncModels, "generate_content_stream"),
    ):
        yield


def count_conversions():
    response_class = types.GenerateContentResponse
    return mock.patch.object(response_class, "_from_response", wraps=response_class._from_response)


def build_event(parts, finish=None, **candidate_fields):
    event = build_gemini_response(parts, finish).body
    event["candidates"][0] |= candidate_fields
    return event


def build_text_event(text, is_thought, token_count):
    usage = {"promptTokenCount": 10, "candidatesTokenCount": token_count, "futureCount": 1}
    return build_event([{"text": text, "thought": is_thought}]) | {"usageMetadata": usage, "responseId": "r"}


OTHER_EVENTS = [
    build_event([{"functionCall": {"name": "look_up", "args": {"item": "a"}}}]),
    build_event([{"text": "signed", "thoughtSignature": "U0lHTkVE"}]),
    build_event([{"codeExecutionResult": {"outcome": "OUTCOME_OK"}}]),
    build_event([{"text": "new", "futureField": 1}]),
    build_event([{"text": None}]),
    build_event([{"text": 5}]),
    build_event("checkpoint", continuationToken="VE9LRU4="),
    build_event("", "CONTINUATION", continuationToken="TkVYVA=="),
    *(build_event("end", finish) for finish in ("STOP", "MAX_TOKENS", "SAFETY")),
    {"candidates": [{"content": {"parts": [{"text": "bare"}]}}]},
    {"candidates": []},
    {"promptFeedback": {"blockReason": "SAFETY"}},
    {},
    ERROR_EVENT,
]
TEXT_EVENTS = st.builds(build_text_event, st.text("ab é\n", max_size=3), st.booleans(), st.integers(0, 99))


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(events=st.lists(TEXT_EVENTS | st.sampled_from(OTHER_EVENTS), max_size=8), is_finished=st.booleans())
def test_the_fast_path_and_the_sdk_read_the_same_stream(server, read_updates, events, is_finished):
    def capture_call():
        first_response = build_sse_response([*events, build_event("", "STOP")] if is_finished else events)
        server.set_replies(first_response, "The last reply.")
        try:
            updates = read_updates(tools=[look_up])
        except Exception as error:
            return type(error), str(error), server.requests
        outcome = updates[-1].outcome
        deltas = [update.delta for update in updates]
        return deltas, outcome.ok and outcome.value, outcome.usage, server.requests, server.headers

    fast_result = capture_call()
    with trace_streams():
        assert capture_call() == fast_result


@pytest.mark.parametrize("is_vertex", [False, True])
def test_the_sdk_converts_only_the_first_and_last_chunks(server, read_updates, is_vertex):
    vertex_options = {"vertexai": True, "project": "p", "location": "l", "credentials": Credentials("token")}
    client = genai.Client(http_options={"base_url": server.root_url}, **(vertex_options if is_vertex else {}))
    server.set_replies("word " * 20)
    with count_conversions() as convert:
        outcome = read_updates(client=client)[-1].outcome
    assert (outcome.value.split(), outcome.usage.total_tokens, convert.call_count) == (["word"] * 20, 15, 2)
    with trace_streams(), count_conversions() as convert:
        read_updates(client=client)
    assert convert.call_count == 27
    assert (server.paths[0], server.headers[0]) == (server.paths[1], server.headers[1])


def test_a_method_that_was_replaced_on_the_client_sees_the_sdks_chunks(server):
    client, chunks = genai.Client(), []
    generate = client.models.generate_content_stream
    client.models.generate_content_stream = lambda **kwargs: (
        chunks.append(chunk) or chunk for chunk in generate(**kwargs)
    )
    server.set_replies("A long enough reply.")
    assert list(stream(ask, client=client))[-1].outcome.ok
    assert {type(chunk) for chunk in chunks} == {types.GenerateContentResponse}


def test_the_sdk_resumes_a_failed_stream_and_adds_up_its_usage(server, read_updates):
    events = [build_event("One ", continuationToken="VE9LRU4="), build_text_event("two ", False, 7)]
    server.set_replies(build_sse_response([*events, ERROR_EVENT]), "three and four")
    outcome = read_updates()[-1].outcome
    assert (outcome.value, outcome.usage.output_tokens) == ("One two three and four", 12)


def test_the_sdk_retries_a_request_and_raises_an_error_event(server, read_updates):
    client = genai.Client(http_options={"retry_options": {"attempts": 2, "initial_delay": 0, "jitter": 0}})
    failed_stream = build_sse_response([build_event("a"), build_event("b"), ERROR_EVENT])
    server.set_replies(build_error(503, "Busy."), failed_stream)
    with pytest.raises(errors.ServerError, match="Overloaded"):
        read_updates(client=client)
    assert len(server.requests) == 2


def test_closing_a_stream_disconnects_without_garbage_collection(server):
    server.set_replies(build_text_stream(":streamGenerateContent", ["word "] * 2000, delay_seconds=0.01))
    gc.disable()
    try:
        updates = stream(ask)
        assert [next(updates).delta for _ in range(3)] == ["word "] * 3
        updates.close()
        assert server.disconnected.wait(10)
    finally:
        gc.enable()
