"""API-specific behaviour, and provider selection."""

import asyncio
import base64
import json
import subprocess
import sys
from typing import Literal

import anthropic
import openai
import pytest
from google import genai
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field, PositiveInt, create_model
from server import (
    RawResponse,
    build_anthropic_message,
    build_completion,
    build_text_stream,
    build_verdicts,
    encode_aws_frame,
    get_prompt_text,
)

from llm_contracts import (
    ConfigurationError,
    RefusalError,
    configure,
    contract,
    ensures,
    prompt,
    run,
    stream,
    with_contract,
)


class Item(BaseModel):
    kind: Literal["item"]
    code: str = Field(pattern="^[A-Z]+$", max_length=5)
    count: int = Field(1, ge=0)
    tags: list[str] = Field([], min_length=2, max_length=4)


class Node(BaseModel):
    children: list[Node]


def capture_request(server, output_type, model, task="Hi", **params):
    server.set_replies("?")
    run(contract(attempts=1)(ensures(output_type)(lambda: prompt(task, model=model, **params))))
    return server.requests[0]


def test_responses_stores_nothing_unless_asked(server):
    assert capture_request(server, str, "openai-responses:m")["store"] is False
    payload = capture_request(server, Item, "openai-responses:m", store=True, text={"verbosity": "low"})
    assert (payload["store"], payload["text"]["verbosity"], payload["text"]["format"]["strict"]) == (
        True,
        "low",
        True,
    )


def test_anthropic_gets_a_separate_system_prompt_and_a_supported_schema(server):
    payload = capture_request(
        server,
        Item,
        "anthropic:m",
        [{"role": "system", "content": "Be kind."}, {"role": "user", "content": "Hi"}],
    )
    assert (payload["system"], payload["max_tokens"]) == ([{"type": "text", "text": "Be kind."}], 32_000)
    schema = payload["output_config"]["format"]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["kind", "code"], False)
    assert not any(
        word in json.dumps(schema) for word in ("minimum", "maxLength", "maxItems", "anyOf", '"minItems": 2')
    )


@pytest.mark.parametrize(
    "output_type",
    [Node, dict[str, int], create_model("Many", **{f"f{n}": (int | None, ...) for n in range(17)})],
)
def test_what_anthropic_cannot_express_is_left_to_the_prompt(server, output_type):
    payload = capture_request(server, output_type, "anthropic:m")
    assert "output_config" not in payload
    assert "Reply with JSON" in get_prompt_text(payload)


def test_gemini_gets_only_the_keywords_that_it_lists(server):
    schema = capture_request(server, Item, "google:m")["generationConfig"]["responseJsonSchema"]
    assert schema["properties"]["kind"]["enum"] == ["item"]
    assert not any(word in json.dumps(schema) for word in ("pattern", "maxLength", "const", "default"))


def test_anthropic_on_bedrock_and_vertex(server):
    server.set_replies("hello")
    for client in (
        anthropic.AnthropicBedrock(
            aws_access_key="a", aws_secret_key="b", aws_region="us-east-1", base_url=server.root_url
        ),
        anthropic.AnthropicVertex(region="r", project_id="p", access_token="t", base_url=server.root_url),
    ):
        assert contract(lambda client=client: prompt("Hi", client=client))() == "hello"


@pytest.mark.parametrize("model", ["smollm2:1.7b", "anthropic/claude-x"])
def test_other_colons_and_slashes_are_part_of_the_name(server, model):
    assert capture_request(server, str, model)["model"] == model
    assert server.paths == ["/v1/chat/completions"]


def test_a_model_prefix_never_overrides_an_explicit_client(server):
    with pytest.raises(ConfigurationError, match="openai:anthropic:m"):
        capture_request(server, str, "anthropic:m", client=openai.OpenAI())
    with configure(model="anthropic:m"), pytest.raises(ConfigurationError):
        capture_request(server, str, None, client=openai.OpenAI())
    assert not server.requests


def test_a_judge_on_another_provider(server):
    server.set_replies("hello", build_verdicts(True))
    with configure(judge_model="google:j"):
        assert ensures("It is kind.")(lambda: prompt("Hi", extra_headers={"x-secret": "1"}))() == "hello"
    assert ":generateContent" in server.paths[1]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_callable_needs_no_model_and_judges_too(is_async, monkeypatch):
    monkeypatch.delenv("LLM_CONTRACTS_MODEL", raising=False)
    replies, received_messages = iter(["many", build_completion("4").body, build_verdicts(True)]), []

    def model(messages):
        received_messages.append(messages)
        return next(replies)

    async def async_model(messages):
        return model(messages)

    @ensures("It is even.")
    async def count() -> int:
        return prompt("Count.", client=async_model if is_async else model)

    assert asyncio.run(count()) == 4
    assert [message["role"] for message in received_messages[1]] == ["user", "assistant", "user"]


def test_unsupported_features_of_a_callable_provider():
    ask = contract(lambda **params: prompt("Hi", client=lambda messages: object(), **params))
    for call, words in (
        (ask, "llm_contracts_read"),
        (lambda: list(stream(ask)), "whole replies"),
        (lambda: ask(seed=1), "seed"),
    ):
        with pytest.raises(TypeError, match=words):
            call()


def test_langchains_messages_and_model(server):
    history = [SystemMessage("Be kind."), HumanMessage("Hi"), AIMessage("Hello."), HumanMessage("Count.")]
    server.set_replies("4")
    assert ensures(int)(lambda: ChatOpenAI(model="m").invoke(with_contract(history)))() == 4
    assert ensures(int)(lambda: prompt(history, client=ChatOpenAI(model="m").invoke))() == 4
    assert all(
        [m["role"] for m in payload["messages"]] == ["system", "user", "assistant", "user"]
        for payload in server.requests
    )


@pytest.mark.parametrize(
    "part",
    [
        {"type": "input_image", "image_url": "data:image/png;base64,UElYRUxT"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UElYRUxT"}},
        {
            "type": "tool_result",
            "content": [{"type": "document", "source": {"type": "text", "data": "PIXELS"}}],
        },
        {"inline_data": {"mime_type": "image/png", "data": b"PIXELS"}},
        {"image": {"format": "png", "source": {"bytes": b"PIXELS"}}},
    ],
)
def test_the_judge_gets_an_attachment_in_any_dialect(server, part):
    server.set_replies(build_verdicts(True))
    ensures("It fits the picture.")(
        lambda: with_contract([{"role": "user", "content": [part]}]) and "A cat."
    )()
    assert "UElYRUxT" in json.dumps(server.requests[0])


def test_a_body_with_its_own_gemini_client(server):
    client = genai.Client()
    task = [{"role": "user", "parts": [{"text": "Count."}]}]
    server.set_replies("many", "4")
    assert (
        ensures(int)(lambda: client.models.generate_content(model="m", contents=with_contract(task)))() == 4
    )
    assert [turn["role"] for turn in server.requests[1]["contents"]] == ["user", "model", "user"]


def test_only_the_sdk_in_use_is_imported(server):
    server.set_replies("hello")
    program = (
        "import sys; from llm_contracts import *; contract(timeout=30)(lambda: prompt('Hi', model='anthropic:m'))();"
        "print({'openai', 'google.genai', 'pytest', 'vcr'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


def test_llm_model_names_the_functions_that_it_could_not_swap(project):
    project.write("""
        @contract
        def local() -> str:
            return prompt("Hi", client=lambda messages: "hello")

        def test_it():
            ask("a"), local()
    """)
    assert "choose their own: test_app.local\n" in project.run("--llm-live", "--llm-model=other").text


def test_cached_tokens_cost_less(project):
    costs = []
    for cached in (0, 9000):
        usage = {
            "prompt_tokens": 10_000,
            "completion_tokens": 1,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        project.server.set_replies(build_completion("hello", usage=usage, model="gpt-4o"))
        project.write("def test_it():\n    ask('a')")
        project.run("--llm-live", "--llm-report=report.json")
        costs.append(json.loads((project.path / "report.json").read_text())["totals"]["dollars"])
    assert costs[1] < 0.6 * costs[0]


def test_headers_go_to_the_provider_that_they_were_written_for(server):
    server.set_replies("hello", build_verdicts(True))
    with configure(client=openai.OpenAI(), judge_model="j"):
        ensures("It is kind.")(lambda: prompt("Hi", model="anthropic:m", extra_headers={"x-secret": "1"}))()
    assert ["x-secret" in headers for headers in server.headers] == [True, False]


def test_the_judge_inherits_the_calls_data_policy(server):
    server.set_replies("hello", build_verdicts(True))
    ensures("It is kind.")(lambda: prompt("Hi", extra_body={"provider": {"zdr": True}, "seed": 1}))()
    assert (server.requests[1]["provider"], "seed" in server.requests[1]) == ({"zdr": True}, False)
    with (
        configure(judge_client=anthropic.Anthropic()),
        pytest.raises(ConfigurationError, match="judge_model"),
    ):
        ensures("It is kind.")(lambda: prompt("Hi"))()


def test_a_continuation_is_never_parsed_without_its_prefix(server):
    server.set_replies("5")
    task = [{"role": "user", "content": "How many?"}, {"role": "assistant", "content": "-"}]
    assert not run(ensures(PositiveInt)(lambda: prompt(task, model="anthropic:m"))).ok


def test_bedrocks_binary_stream_and_its_guardrail(server):
    client = anthropic.AnthropicBedrock(
        aws_access_key="a", aws_secret_key="b", aws_region="r", base_url=server.root_url
    )
    ask = contract(lambda: prompt("Hi", client=client))
    payload = [chunk.partition(b"data: ")[2] for chunk in build_text_stream("/messages", ["hel", "lo"]).body]
    frames = [encode_aws_frame({"bytes": base64.b64encode(event).decode()}) for event in payload]
    server.set_replies(RawResponse(frames, headers={"content-type": "application/vnd.amazon.eventstream"}))
    updates = list(stream(ask))
    assert ([update.delta for update in updates[:-1]], updates[-1].outcome.value) == (["hel", "lo"], "hello")
    server.set_replies(
        RawResponse(build_anthropic_message("Sorry.").body | {"amazon-bedrock-guardrailAction": "INTERVENED"})
    )
    with pytest.raises(RefusalError):
        ask()


def test_gemini_gets_results_in_the_order_of_their_calls(server):
    tool_calls = [
        {"id": city, "function": {"name": "weather", "arguments": json.dumps({"city": city})}}
        for city in "ab"
    ]
    results = [{"role": "tool", "tool_call_id": city, "content": city} for city in "ba"]
    task = [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": tool_calls}, *results]
    parts = capture_request(server, str, "google:m", task)["contents"][-1]["parts"]
    assert [part["functionResponse"]["response"]["output"] for part in parts] == ["a", "b"]
