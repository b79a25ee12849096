"""Invalid tool calls, paused turns, reasoning and usage, in the formats of hosted APIs."""

import json

import anthropic
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from server import (
    RawResponse,
    build_anthropic_message,
    build_completion,
    build_error,
    build_gemini_response,
    build_responses_response,
    build_sse_response,
    build_tool_calls,
    encode_chat_event,
)

from llm_contracts import PostconditionError, Usage, contract, ensures, prompt, run, stream, with_contract

SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "Rome"}}
SEARCH_RESULT = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
TOOL_ERROR = {"error": {"message": "Invalid call.", "code": "tool_use_failed"}}


def get_price(order: str) -> float:
    """Get the price of an order."""
    return 42.5


@contract(max_steps=3)
@ensures(lambda result: result == "ok")
def ask(**params) -> str:
    return prompt("Question", **params)


def build_chat_call(order, **fields):
    return {"function": {"name": "get_price", "arguments": json.dumps({"order": order})}, **fields}


def build_event_stream(*chunks):
    return RawResponse(list(chunks), headers={"content-type": "text/event-stream"})


@pytest.mark.parametrize("tools", [{}, {"tools": [get_price]}])
@pytest.mark.parametrize(
    ("model", "reply"),
    [
        ("google:m", build_gemini_response([], "MALFORMED_FUNCTION_CALL")),
        ("google:m", build_gemini_response([], "UNEXPECTED_TOOL_CALL")),
        ("m", build_completion(None, "function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("m", build_completion(None, "tool_calls")),
        ("m", RawResponse(TOOL_ERROR, 400)),
        ("anthropic:m", build_anthropic_message("ok", "schema_enforcement_failed")),
    ],
)
def test_invalid_generation_is_a_failed_attempt(server, model, reply, tools):
    server.set_replies(reply, "ok")
    outcome = run(ask, model=model, **tools)
    assert (outcome.value, len(outcome.attempts)) == ("ok", 2)


@pytest.mark.parametrize("model", ["m", "openai-responses:m", "anthropic:m", "google:m"])
def test_tool_call_without_declared_tools_is_a_failed_attempt(server, model):
    server.set_replies(build_tool_calls(("search", {})), "ok")
    assert run(ask, model=model).attempts[0].violations[0].name == "invalid tool call"


def test_invalid_tool_call_in_a_stream_is_a_failed_attempt(server):
    server.set_replies(build_event_stream(f"event: error\ndata: {json.dumps(TOOL_ERROR)}\n\n".encode()), "ok")
    assert list(stream(ask, tools=[get_price]))[-1].outcome.repaired


def test_tool_does_not_run_after_failed_schema_enforcement(server):
    block = {"type": "tool_use", "id": "t", "name": "get_price", "input": {"order": "A"}}
    server.set_replies(build_anthropic_message([block], "schema_enforcement_failed"), "ok")
    outcome = run(ask, model="anthropic:m", tools=[get_price])
    assert outcome.ok and not outcome.tool_calls


def test_paused_turn_is_joined_with_the_tool_call_that_follows(server):
    block = {"type": "tool_use", "id": "t", "name": "get_price", "input": {"order": "A"}}
    server.set_replies(
        build_anthropic_message([SEARCH], "pause_turn"),
        build_anthropic_message([SEARCH_RESULT, block], "tool_use"),
        "ok",
    )
    assert len(run(ask, model="anthropic:m", tools=[get_price]).attempts) == 1
    assert server.requests[2]["messages"][1]["content"] == [SEARCH, SEARCH_RESULT, block]


def test_text_before_a_pause_is_part_of_the_answer(server):
    server.set_replies(build_anthropic_message("o", "pause_turn"), "k")
    assert ask(model="anthropic:m") == "ok"


def test_repair_omits_the_paused_turn(server):
    server.set_replies(build_anthropic_message([SEARCH], "pause_turn"), "wrong", "ok")
    assert ask(model="anthropic:m") == "ok"
    assert "server_tool_use" not in json.dumps(server.requests[2])


def test_max_steps_limits_pauses(server):
    server.set_replies(build_anthropic_message([SEARCH], "pause_turn"))
    with pytest.raises(PostconditionError):
        ask(model="anthropic:m")
    assert len(server.requests) == 4


def test_streamed_compaction_is_sent_back(server):
    events = [
        {"type": "content_block_start", "index": 0, "content_block": {"type": "compaction", "content": None}},
        {"type": "content_block_delta", "index": 0, "delta": {"content": "Summary"}},
        {"type": "message_delta", "delta": {"stop_reason": "compaction"}},
    ]
    server.set_replies(build_sse_response(events), "ok")
    assert list(stream(ask, model="anthropic:m"))[-1].outcome.value == "ok"
    assert server.requests[1]["messages"][-1]["content"] == [{"type": "compaction", "content": "Summary"}]


def test_rejected_default_max_tokens_is_lowered_once(server):
    server.set_replies(build_error(400, "max_tokens: 32000 > 8192, which is the maximum"))
    with pytest.raises(anthropic.BadRequestError):
        ask(model="anthropic:m")
    assert [request["max_tokens"] for request in server.requests] == [32_000, 8192]


def test_large_max_tokens_is_sent(server):
    server.set_replies("ok")
    assert ask(model="anthropic:m", max_tokens=128_000) == "ok"


@settings(derandomize=True, max_examples=15, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.text(max_size=5), min_size=1, max_size=5))
def test_streamed_reasoning_is_sent_back_whole(server, fragments):
    detail = {"type": "reasoning.text", "index": 0}
    deltas = [{"reasoning": text, "reasoning_details": [detail | {"text": text}]} for text in fragments]
    deltas += [{"reasoning_details": [detail | {"signature": "s"}], "tool_calls": [build_chat_call("A")]}]
    server.set_replies(
        build_event_stream(*map(encode_chat_event, deltas), encode_chat_event(finish="stop")), "ok"
    )
    list(stream(ask, tools=[get_price]))
    message, text = server.requests[1]["messages"][1], "".join(fragments)
    assert message["reasoning"] == text
    assert message["reasoning_details"] == [detail | {"text": text, "signature": "s"}]


def test_plain_reasoning_is_sent_back_to_the_responses_api(server):
    reasoning = {"type": "reasoning", "id": "r", "content": [{"type": "reasoning_text", "text": "Plan"}]}
    call = {"type": "function_call", "call_id": "c", **build_chat_call("A")["function"]}
    server.set_replies(build_responses_response("", output=[reasoning, call]), "ok")
    ask(model="openai-responses:m", tools=[get_price])
    assert reasoning in server.requests[1]["input"]


def test_thinking_of_an_earlier_question_is_omitted(server):
    @ensures(lambda result: result == "ok", "Say ok.")
    def send_turn(history: list) -> str:
        return anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=with_contract(history))

    blocks = [{"type": "thinking", "thinking": "", "signature": "s"}, {"type": "text", "text": "ok"}]
    question = {"role": "user", "content": "Question"}
    server.set_replies("ok")
    send_turn([question, {"role": "assistant", "content": blocks}, question])
    assert server.requests[0]["messages"][1]["content"] == blocks[1:]


def test_generated_ids_are_unique_and_do_not_change_a_recording_key(server, project):
    replies = [
        build_completion(None, "tool_calls", tool_calls=[build_chat_call(order)], reasoning="Plan")
        for order in "AB"
    ]
    server.set_replies(*replies, "ok")
    project.record_and_replay("""
        def get_price(order: str) -> float:
            return 42.5

        @contract
        def find_price() -> str:
            return prompt("Question", tools=[get_price])

        def test_price():
            assert find_price() == "ok"
    """)
    messages = server.requests[2]["messages"]
    call_ids = [message["tool_calls"][0]["id"] for message in messages[1::2]]
    assert call_ids == [message["tool_call_id"] for message in messages[2::2]]
    assert len(set(call_ids)) == 2
    (path,) = project.files
    path.write_text(path.read_text().replace(call_ids[1], call_ids[0]))  # As an earlier release recorded it.
    project.replay(passed=1)


def test_usage_includes_reasoning_and_compaction(server):
    server.set_replies(
        build_completion("ok", usage={"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 9})
    )
    assert run(ask).usage == Usage(3, 6, 9)
    reply = build_anthropic_message("ok")
    usage = reply.body["usage"]
    usage["iterations"] = [
        {"type": "compaction", "input_tokens": 90, "output_tokens": 5},
        {"type": "message", **usage},
    ]
    server.set_replies(reply)
    assert run(ask, model="anthropic:m").usage == Usage(100, 10, 110)
