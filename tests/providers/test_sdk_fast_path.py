"""The fast path skips the openai SDK's `create`. No server, tracer or mock may observe a difference."""

import asyncio
import functools
from unittest import mock

import anthropic
import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from openai.resources.chat import Completions
from openai.resources.responses import Responses
from server import (
    RawResponse,
    build_anthropic_message,
    build_chat_stream,
    build_completion,
    build_error,
    build_responses_response,
    build_sse_response,
)

from llm_contracts import PostconditionError, ProviderError, contract, prompt, run, stream

MODELS = {"m": Completions, "openai-responses:m": Responses}


@contract
def ask(task, **params) -> list[str]:
    return prompt(task, **params)


@contract
async def ask_async(task, **params) -> list[str]:
    return prompt(task, **params)


def spy_on(monkeypatch, owner, name):
    """Wrap the method `name` of `owner`, as a tracing tool does."""
    original, spied_calls = getattr(owner, name), []

    @functools.wraps(original)
    def wrapper(*args, **keywords):
        spied_calls.append((args, keywords))
        return original(*args, **keywords)

    monkeypatch.setattr(owner, name, wrapper)
    return spied_calls


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    text=st.text(),
    params=st.fixed_dictionaries(
        {"model": st.sampled_from(list(MODELS))},
        optional={
            "temperature": st.none() | st.floats(0, 2) | st.just(openai.omit),
            "metadata": st.dictionaries(st.text(max_size=5), st.text(max_size=5), max_size=2),
            "extra_body": st.none()
            | st.just({"temperature": 1, "top_k": (1, 2)})
            | st.just({"a": openai.omit}),
            "extra_headers": st.just({"x-team": "a"}),
            "extra_query": st.just({"version": "1"}),
            "timeout": st.just(30),
        },
    ),
)
def test_the_fast_path_and_the_sdk_send_the_same_request(server, text, params):
    def capture_request():
        server.set_replies({"value": ["a"]})
        client = openai.OpenAI(organization="org", admin_api_key="admin", default_query={"tenant": "t"})
        assert ask(text, client=client, **params) == ["a"]
        server.headers[0].pop("x-stainless-raw-response", None)
        return server.paths, server.requests, server.headers

    short = capture_request()
    with pytest.MonkeyPatch.context() as patch:
        spied_calls = spy_on(patch, MODELS[params["model"]], "create")
        assert capture_request() == short
    assert len(spied_calls) == 1


@pytest.mark.parametrize(
    "name", ["chat.completions.create", "chat.completions.with_raw_response.create", "post", "request"]
)
def test_a_method_that_was_replaced_on_the_client_sees_the_messages(server, monkeypatch, name):
    server.set_replies({"value": []})
    client = openai.OpenAI()
    *parents, method = name.split(".")
    spied_calls = spy_on(monkeypatch, functools.reduce(getattr, parents, client), method)
    ask("Hi there", client=client)
    assert "'content': 'Hi there" in repr(spied_calls)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "url_suffix", ["", "/", "/v1", "/v1/", "/a%20b/c", "?v=1", "/v1?v=1", "/v1#top", "#top"]
)
@pytest.mark.parametrize("host", ["127.0.0.1", "user:pass@127.0.0.1"])
def test_any_base_url_resolves_as_in_the_sdk(server, monkeypatch, model, host, url_suffix):
    client = openai.OpenAI(base_url=f"http://{host}:{server.server_port}{url_suffix}")
    server.set_replies(build_error(400, "Stop here."))
    for _ in range(2):
        with pytest.raises(openai.BadRequestError):
            ask("Hi", client=client, model=model)
        spy_on(monkeypatch, MODELS[model], "create")
    short, long = zip(server.paths, (headers["authorization"] for headers in server.headers), strict=True)
    assert short == long


MOCKED = {
    "m": (
        Completions,
        lambda text: openai.types.chat.ChatCompletion.construct(**build_completion(text).body),
    ),
    "openai-responses:m": (
        Responses,
        lambda text: openai.types.responses.Response.construct(**build_responses_response(text).body),
    ),
    "anthropic:m": (
        anthropic.resources.Messages,
        lambda text: anthropic.types.Message.construct(**build_anthropic_message(text).body),
    ),
}


@pytest.mark.parametrize("model", MOCKED)
@pytest.mark.parametrize("timeout", [None, 30])
def test_a_mock_applies_only_while_it_is_installed(server, model, timeout):
    resource, response = MOCKED[model]
    function = contract(timeout=timeout)(ask)
    server.set_replies(["real"])
    for word in ("first", "second"):
        with mock.patch.object(resource, "create", return_value=response(f'["{word}"]')) as create:
            assert function("Hi", model=model, temperature=0) == [word]
        assert "extra_body" not in create.call_args.kwargs
        assert function("Hi", model=model, temperature=0) == ["real"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("model", MOCKED)
def test_a_tracer_sees_a_stream(server, monkeypatch, model):
    server.set_replies(["a"])
    assert list(stream(ask, "Hi", model=model))[-1].outcome.value == ["a"]
    spied_calls = spy_on(monkeypatch, MOCKED[model][0], "create")
    outcome = list(stream(ask, "Hi", model=model))[-1].outcome
    assert (outcome.value, outcome.usage.total_tokens, len(spied_calls)) == (["a"], 15, 1)


def test_a_failed_traced_stream_is_not_an_answer(server, monkeypatch):
    async def get_last_outcome():
        return [update async for update in stream(ask_async, "Hi")][-1].outcome

    spy_on(monkeypatch, openai.resources.chat.AsyncCompletions, "create")
    server.set_replies(build_chat_stream(['["a"]'], finish=None), ["b"])
    assert asyncio.run(get_last_outcome()).value == ["b"]
    server.set_replies(build_sse_response([{"error": {"message": "Overloaded."}}]))
    with pytest.raises(ProviderError, match="Overloaded"):
        asyncio.run(get_last_outcome())


def test_a_timeout_in_a_stream_that_a_tracer_wraps_in_a_generator(server, monkeypatch):
    original = Completions.create
    monkeypatch.setattr(
        Completions, "create", lambda *args, **keywords: (c for c in original(*args, **keywords))
    )
    server.set_replies(build_chat_stream(['["a', '"]'], delay_seconds=1))
    outcome = list(stream(contract(timeout=0.3)(ask), "Hi"))[-1].outcome
    assert isinstance(outcome.error, PostconditionError)


def test_an_incomplete_traced_response_is_a_provider_error(server, monkeypatch):
    spy_on(monkeypatch, Completions, "create")
    server.set_replies(RawResponse(b'{"choices": ['))
    with pytest.raises(ProviderError, match="not JSON"):
        ask("Hi")


def test_a_client_subclass_keeps_its_overrides(server):
    class Gateway(openai.OpenAI):
        def _prepare_url(self, url):
            return super()._prepare_url("/team" + url)

    server.set_replies({"value": []})
    ask("Hi", client=Gateway())
    assert server.paths == ["/v1/team/chat/completions"]


@pytest.mark.parametrize("model", MODELS)
def test_a_misspelt_parameter_is_an_error_and_nothing_is_sent(server, model):
    with pytest.raises(TypeError, match="temprature"):
        ask("Hi", model=model, temprature=0)
    assert server.requests == []


@pytest.mark.parametrize("call", [run, lambda _, *args: asyncio.run(run(ask_async, *args))])
def test_the_sdk_still_retries(server, call):
    server.set_replies(build_error(500, "Busy.", retry_after_ms="1"), {"value": ["a"]})
    outcome = call(ask, "Hi")
    assert (outcome.value, len(outcome.attempts), len(server.requests)) == (["a"], 1, 2)
