"""Schemas, format negotiation, and the responses of real providers and SDKs."""

import asyncio
import json
import multiprocessing
import os
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import anthropic
import jsonschema
import openai
import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field, JsonValue
from server import (
    RawResponse,
    build_anthropic_message,
    build_completion,
    build_error,
    build_responses_response,
    get_prompt_text,
)

from llm_contracts import (
    ProviderError,
    RefusalError,
    Reply,
    Usage,
    configure,
    contract,
    ensures,
    hookimpl,
    plugins,
    prompt,
    run,
    with_contract,
)


@contract
def ask_text() -> str:
    return prompt("Hi")


@contract
async def ask_text_async() -> str:
    return prompt("Hi")


class Box[T](BaseModel):
    content: T


class Tree(BaseModel):
    name: str = Field(description="Größe, 名前")
    left: Tree | None = Field(None, description="The left branch")
    twin: list[Tree] = Field(description="More")


class Settings(BaseModel):
    retries: int = 3
    tags: list[str] = Field(default_factory=lambda: ["new"])
    note: str | None = None


class Capped(BaseModel):
    limit: int | None = 5


class Measure(BaseModel):
    value: float | None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


def assert_strict(schema):
    assert not {"oneOf", "default", "uniqueItems", "prefixItems", "discriminator"} & schema.keys()
    assert "$ref" not in schema or len(schema) == 1
    if schema.get("type") == "object":
        assert (schema["additionalProperties"], schema["required"]) == (False, list(schema["properties"]))
    subschemas = [
        *schema.get("properties", {}).values(),
        *schema.get("$defs", {}).values(),
        *schema.get("anyOf", ()),
    ]
    for subschema in subschemas + ([schema["items"]] if "items" in schema else []):
        assert_strict(subschema)


@pytest.mark.parametrize(
    ("output_type", "is_strict", "reply", "value"),
    [
        (Box[int], True, {"content": 1}, Box[int](content=1)),
        (Box[dict[str, int]], False, {"content": {"a": 1}}, Box[dict[str, int]](content={"a": 1})),
        (Tree, True, {"name": "a", "left": None, "twin": []}, Tree(name="a", twin=[])),
        (Settings, True, {"retries": None, "tags": None, "note": None}, Settings()),
        (Capped, False, {}, Capped(limit=5)),
        (Capped, False, {"limit": None}, Capped(limit=None)),
        (set[int], True, {"value": [1, 2]}, {1, 2}),
        (tuple[int, date], False, {"value": [1, "2026-01-02"]}, (1, date(2026, 1, 2))),
        (
            Annotated[Cat | Dog, Field(discriminator="kind")],
            True,
            {"value": {"kind": "dog"}},
            Dog(kind="dog"),
        ),
        (list[Tree], True, {"value": []}, []),
        (Literal["a", "b"], True, {"value": "b"}, "b"),
        (Measure | None, True, {"value": {"value": 1.5}}, Measure(value=1.5)),
        (Measure | None, True, {"value": None}, None),
        (dict[str, int] | None, False, {"value": {"value": 1}}, {"value": 1}),
        (JsonValue, False, {"value": [1]}, [1]),
        (Decimal, True, {"value": 1.1}, Decimal("1.1")),
        (dict[str, int], False, {"value": 1}, {"value": 1}),
    ],
)
def test_the_schema_that_is_sent(server, output_type, is_strict, reply, value):
    server.set_replies(reply)
    assert ensures(output_type)(ask_text)() == value
    sent_schema = server.requests[0]["response_format"]["json_schema"]
    assert (sent_schema["strict"], sent_schema["schema"]["type"]) == (is_strict, "object")
    assert sent_schema["name"].replace("_", "").isalnum()
    jsonschema.validate(reply, sent_schema["schema"])
    if is_strict:
        assert_strict(sent_schema["schema"])


def test_the_schema_in_the_prompt(server):
    server.set_replies("?")
    run(ensures(Box[Tree])(ask_text))
    prompt_schema = (
        'Tree = {"name": string (Größe, 名前), "left": Tree | null (The left branch), "twin": [Tree] (More)}'
    )
    assert prompt_schema in get_prompt_text(server.requests[0])


def get_response_formats(server):
    return [request.get("response_format", {}).get("type") for request in server.requests]


def test_a_rejected_format_falls_back_and_is_remembered(server):
    rejection = build_error(400, "This response_format type is unavailable now")
    server.set_replies(
        lambda request: (
            rejection if "response_format" in request and request["model"] == "test-model" else "1"
        )
    )
    number = contract(attempts=1)(ensures(int)(ask_text))
    assert number() == number() == 1
    with configure(model="other"):
        number()
    assert get_response_formats(server) == ["json_schema", "json_object", None, None, "json_schema"]


def test_one_rejected_schema_does_not_downgrade_the_others(server):
    server.set_replies(build_error(400, "Invalid schema for response_format 'Answer'"), "1")
    assert ensures(int)(ask_text)() == ensures(float)(ask_text)()
    assert get_response_formats(server) == ["json_schema", "json_object", "json_schema"]


@pytest.mark.parametrize(
    ("mode", "message"), [("auto", "temperature is too high"), ("json_object", "response_format")]
)
def test_other_errors_and_pinned_modes_do_not_fall_back(server, mode, message):
    server.set_replies(build_error(400, message))
    with configure(mode=mode), pytest.raises(openai.BadRequestError):
        ensures(int)(ask_text)()
    assert get_response_formats(server) == [mode.replace("auto", "json_schema")]


@pytest.mark.parametrize(
    "response",
    [
        build_completion(
            [
                {"type": "thinking", "thinking": [{"type": "text", "text": "5?"}]},
                {"type": "text", "text": "4"},
            ]
        ),
        build_completion(
            "4", finish="", refusal="", tool_calls=[], function_call={"name": "", "arguments": ""}
        ),
        build_completion("4", finish=None, reasoning="5?", reasoning_content="6?"),
        build_completion("<think>\n5?\n</think>\n\n4 "),
    ],
)
def test_forms_of_a_good_response(server, response):
    server.set_replies(response)
    assert ask_text() == "4"


@pytest.mark.parametrize(
    ("response", "raised", "words"),
    [
        (RawResponse({"choices": None}), ProviderError, "no choices"),
        (RawResponse({"choices": []}), ProviderError, "no choices"),
        (RawResponse({"error": {"message": "overloaded"}}), ProviderError, "overloaded"),
        (RawResponse(b"<html>Sign in</html>"), ProviderError, "not JSON"),
        (build_completion("half", finish="error"), ProviderError, "did not finish"),
        (build_completion("half", finish="content_filter"), RefusalError, "content_filter"),
        (build_completion(None, refusal="I won't"), RefusalError, "I won't"),
    ],
)
def test_responses_without_an_answer(server, response, raised, words):
    server.set_replies(response)
    with pytest.raises(raised, match=words):
        ask_text()
    assert len(server.requests) == 1


def test_an_answer_only_in_the_reasoning_is_bad_and_missing_usage_is_unknown(server):
    server.set_replies(build_completion(None, reasoning_content="4", usage=None), "4")
    outcome = run(ask_text)
    assert "only reasoning" in str(outcome.attempts[0].violations[0])
    assert (outcome.value, outcome.usage, outcome.attempts[1].usage) == ("4", Usage(), Usage(10, 5, 15))


def test_azure_and_async_clients(server):
    server.set_replies("Hi")
    options = {"azure_endpoint": server.root_url, "api_key": "k", "api_version": "2026-01-01"}
    with configure(client=openai.AzureOpenAI(**options)):
        assert ask_text() == "Hi"
    with configure(client=openai.AsyncAzureOpenAI(**options)):
        assert asyncio.run(ask_text_async()) == "Hi"
        with pytest.raises(TypeError, match="not async"):
            ask_text()
    assert all("/deployments/test-model/" in path for path in server.paths)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_new_loops_and_forks_get_their_own_client(server):
    server.set_replies("Hi")
    assert asyncio.run(ask_text_async()) == asyncio.run(ask_text_async()) == ask_text() == "Hi"
    with multiprocessing.get_context("fork").Pool(2) as pool:
        assert pool.starmap(ask_text, [()] * 4) == ["Hi"] * 4
    assert ask_text() == "Hi"


SDKS = {
    "chat": (
        lambda messages: openai.OpenAI().chat.completions.create(model="m", messages=messages),
        build_completion("[1]", finish="length"),
        build_completion(None, refusal="No"),
    ),
    "responses": (
        lambda messages: openai.OpenAI().responses.create(model="m", input=messages),
        build_responses_response(
            "[1]", status="incomplete", incomplete_details={"reason": "max_output_tokens"}
        ),
        build_responses_response({"type": "refusal", "refusal": "No"}),
    ),
    "anthropic": (
        lambda messages: anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=messages),
        build_anthropic_message("[1]", "max_tokens"),
        build_anthropic_message([], "refusal"),
    ),
    "langchain": (
        lambda messages: ChatOpenAI(model="m").invoke(messages),
        build_completion("[1]", finish="length"),
        build_completion(None, refusal="No"),
    ),
}


@pytest.mark.parametrize("sdk", SDKS)
def test_response_objects(server, sdk):
    send, truncated, refusal = SDKS[sdk]
    numbers = ensures(list[int])(lambda: send(with_contract("Count")))
    server.set_replies(truncated, "[1, 2]")
    outcome = run(numbers)
    assert (outcome.value, outcome.usage) == ([1, 2], Usage(20, 10, 30))
    assert "cut off" in json.dumps(server.requests[1])
    server.set_replies(refusal)
    with pytest.raises(RefusalError):
        numbers()


def test_a_response_may_be_the_result_itself(server):
    @ensures(lambda result: result.choices[0].message.content.islower(), "Lower case.")
    def raw() -> openai.types.chat.ChatCompletion:
        return SDKS["chat"][0](with_contract("Hi"))

    server.set_replies("NO", "yes")
    assert raw().choices[0].message.content == "yes"
    assert get_prompt_text(server.requests[0]) == "Hi\n\nLower case."


def test_a_plugin_can_read_another_sdk():
    class Plugin:
        @hookimpl
        def llm_contracts_read(self, response):
            return Reply(response.decode(), Usage(1, 2, 3)) if isinstance(response, bytes) else None

    plugins().register(plugin := Plugin())
    try:
        outcome = run(ensures(int)(lambda: b"**7**"))
    finally:
        plugins().unregister(plugin)
    assert (outcome.value, outcome.usage.total_tokens) == (7, 3)
