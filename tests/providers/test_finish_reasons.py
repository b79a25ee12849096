"""A reply is an answer only if its finish reason is a success and it requests no further action."""

import types

import anthropic
import openai
import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel
from server import build_anthropic_message, build_chat_stream, build_completion, build_responses_response

from llm_contracts import PostconditionError, ProviderError, RefusalError, contract, prompt, stream


@contract(attempts=1)
def ask() -> str:
    return prompt("Hi")


@contract(attempts=1)
def call_sdk(send) -> str:
    return send()


def send_responses_request():
    return openai.OpenAI().responses.create(model="m", input="Hi")


def send_anthropic_request():
    return anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=[])


@pytest.mark.parametrize("finish_reason", ["stop", "STOP", "eos", "end_turn", "stop_sequence", None])
def test_successful_finish_reasons(server, finish_reason):
    server.set_replies(build_completion("Hi", finish_reason))
    assert ask() == "Hi"


@pytest.mark.parametrize(
    ("finish_reason", "raised"),
    [
        ("RECITATION", RefusalError),
        ("content_filter: PROHIBITED_CONTENT", RefusalError),
        ("repetition", PostconditionError),
        ("TIMEOUT", ProviderError),
        ("never_heard_of", ProviderError),
    ],
)
def test_any_other_finish_reason_is_reported(server, finish_reason, raised):
    server.set_replies(build_completion("It was the best of ti", finish_reason))
    with pytest.raises(raised, match=finish_reason):
        ask()
    server.set_replies(build_chat_stream(["It was"], finish_reason))
    with pytest.raises(raised, match=finish_reason):
        _ = list(stream(ask))[-1].outcome.value


def build_message(text, **extra_fields):
    return {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": text}],
        **extra_fields,
    }


@pytest.mark.parametrize(
    ("send", "reply", "words"),
    [
        (
            send_anthropic_request,
            build_anthropic_message("It was", "schema_enforcement_failed"),
            "schema_enforcement_failed",
        ),
        (
            send_responses_request,
            build_responses_response("It was", status="incomplete", incomplete_details={"reason": "steered"}),
            "steered",
        ),
        (send_responses_request, build_responses_response("It was", status="in_progress"), "in_progress"),
        *[
            (
                send_responses_request,
                build_responses_response(
                    "", output=[build_message("On it."), {"type": output_type, "call_id": "1"}]
                ),
                "tool call",
            )
            for output_type in (
                "function_call",
                "custom_tool_call",
                "shell_call",
                "mcp_approval_request",
                "future_call",
            )
        ],
    ],
)
def test_responses_of_other_apis_that_are_not_answers(server, send, reply, words):
    server.set_replies(reply)
    with pytest.raises((ProviderError, PostconditionError), match=words):
        call_sdk(send)


def test_commentary_is_not_part_of_the_answer(server):
    server.set_replies(
        build_responses_response(
            "", output=[build_message("Let me see.", phase="commentary"), build_message("Lima")]
        )
    )
    assert call_sdk(send_responses_request) == "Lima"
    parts = [{"type": "text", "text": "Let me see.", "phase": "commentary"}, {"type": "text", "text": "Lima"}]
    assert call_sdk(lambda: AIMessage(parts)) == "Lima"


class Flags(BaseModel):
    flagged: bool = False


@pytest.mark.parametrize("output_type", [str, int, Flags, list[str]])
@pytest.mark.parametrize("response", [types.SimpleNamespace(text="Hi"), {"candidates": [{"text": "Hi"}]}])
def test_an_unknown_response_is_an_error_immediately(output_type, response):
    runs = []

    @contract
    def call() -> output_type:
        runs.append(1)
        return response

    with pytest.raises(TypeError, match="llm_contracts_read"):
        call()
    assert runs == [1]
