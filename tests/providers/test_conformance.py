"""Every feature on every API, through its real SDK."""

import asyncio
import itertools
import json
import time
from dataclasses import dataclass
from typing import Any

import anthropic
import openai
import pytest
from google import genai
from pydantic import BaseModel, Field
from server import (
    RawResponse,
    build_anthropic_message,
    build_completion,
    build_error,
    build_gemini_response,
    build_responses_response,
    build_text_stream,
    build_tool_calls,
    build_verdicts,
    get_prompt_text,
)

from llm_contracts import (
    BestOf,
    Reflect,
    RefusalError,
    Usage,
    Vote,
    batch,
    contract,
    ensures,
    prompt,
    requires,
    run,
    stream,
)


@dataclass
class Api:
    prefix: str
    path: str
    clients: tuple
    schema_in: Any
    cut_off: RawResponse
    refusal: RawResponse


APIS = {
    "chat": Api(
        "openai:",
        "/chat/completions",
        (openai.OpenAI, openai.AsyncOpenAI),
        lambda body: body.get("response_format", {}).get("json_schema", {}).get("schema"),
        build_completion("Li", "length"),
        build_completion(None, refusal="No."),
    ),
    "responses": Api(
        "openai-responses:",
        "/responses",
        (openai.OpenAI, openai.AsyncOpenAI),
        lambda body: body.get("text", {}).get("format", {}).get("schema"),
        build_responses_response(
            "Li", status="incomplete", incomplete_details={"reason": "max_output_tokens"}
        ),
        build_responses_response({"type": "refusal", "refusal": "No."}),
    ),
    "anthropic": Api(
        "anthropic:",
        "/messages",
        (anthropic.Anthropic, anthropic.AsyncAnthropic),
        lambda body: body.get("output_config", {}).get("format", {}).get("schema"),
        build_anthropic_message("Li", "max_tokens"),
        build_anthropic_message([], "refusal"),
    ),
    "gemini": Api(
        "google:",
        ":streamGenerateContent",
        (genai.Client, genai.Client),
        lambda body: body.get("generationConfig", {}).get("responseJsonSchema"),
        build_gemini_response("Li", "MAX_TOKENS"),
        RawResponse({"promptFeedback": {"blockReason": "SAFETY"}}),
    ),
}
PNG, PDF = "aW1hZ2UgYnl0ZXMh", "JVBERi0xLjQgZmlsZQ=="
IMAGE = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}}
FILE = {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{PDF}"}}
lower = ensures(lambda result: result.islower(), "Lower case.")


class City(BaseModel):
    name: str = Field(max_length=5)
    size: int = Field(1, gt=0)


class Asker:
    def __init__(self, api, is_async):
        self.api, self.is_async = api, is_async

    def function(self, *decorators, task="Hi", **options):
        options.setdefault("model", self.api.prefix + "m")

        def body(text=task):
            return prompt(text, **options)

        async def async_body(text=task):
            return prompt(text, **options)

        function = async_body if self.is_async else body
        for decorator in reversed(decorators or [contract]):
            function = decorator(function)
        return function

    def __call__(self, *decorators, **options):
        outcome = run(self.function(*decorators, **options))
        return asyncio.run(outcome) if self.is_async else outcome

    def collect(self, items, limit=None):
        async def collect():
            collected = []
            async for item in items:
                collected.append(item)
                if len(collected) == limit:
                    await items.aclose()
            return collected

        if self.is_async:
            return asyncio.run(collect())
        collected = [item for _, item in zip(range(limit or 10_000), items, strict=False)]
        items.close()
        return collected


@pytest.fixture(params=APIS)
def api(request, server):
    return APIS[request.param]


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def ask(request, api):
    return Asker(api, request.param)


def test_a_native_schema_a_repair_and_the_usage(server, ask):
    server.set_replies({"name": "Arequipa"}, {"name": "Lima"})
    outcome = ask(ensures(City), temperature=0.5)
    assert (outcome.value, outcome.usage) == (City(name="Lima"), Usage(20, 10, 30))
    first, second = server.requests
    assert list(ask.api.schema_in(first)["properties"]) == ["name", "size"]
    assert "maxLength 5" in get_prompt_text(first)
    assert '"temperature": 0.5' in json.dumps(first)
    assert "Arequipa" in get_prompt_text(second)


def test_a_user_client_also_behind_a_proxy(server, ask):
    class Proxy:
        def __init__(self, client):
            self._client = client

        def __getattr__(self, name):
            return getattr(self._client, name)

    model = "openai-responses:m" if "responses" in ask.api.prefix else "m"
    server.set_replies("hello")
    assert ask(client=ask.api.clients[ask.is_async](), model=model).value == "hello"
    function = ask.function(client=Proxy(ask.api.clients[ask.is_async]()), model=model)
    assert ask.collect(stream(function))[-1].outcome.value == "hello"
    assert ask.api.path in server.paths[-1]


def test_finish_reasons(server, ask):
    server.set_replies(ask.api.cut_off, "Lima")
    assert [attempt.reply for attempt in ask().attempts] == ["Li", "Lima"]
    server.set_replies(ask.api.refusal)
    with pytest.raises(RefusalError):
        ask()


def test_a_rejected_schema_falls_back(server, ask):
    server.set_replies(build_error(400, "The schema is too complex."), {"name": "Lima"})
    assert len(ask(ensures(City)).attempts) == 1
    assert ask.api.schema_in(server.requests[1]) is None


def test_a_patch(server, ask):
    cities = [{"name": f"c{number}", "size": 0 if number == 7 else 1} for number in range(30)]
    server.set_replies(cities, {"[7]": {"name": "c7", "size": 9}})
    assert [city.size for city in ask(ensures(list[City])).value] == [1] * 7 + [9] + [1] * 22


def test_the_judge_gets_the_task_with_its_attachments_and_given(server, ask):
    task = [
        {"role": "system", "content": "Be kind."},
        {"role": "user", "content": [{"type": "text", "text": "Look."}, IMAGE, FILE]},
    ]
    server.set_replies(build_verdicts(True), "A cat.", build_verdicts(True))
    judged_conditions = requires("It is safe."), ensures("It agrees with the given notes.")
    assert ask(*judged_conditions, task=task, given={"note": "WHISKERS"}).value == "A cat."
    assert all(word in json.dumps(request) for request in server.requests for word in (PNG, PDF, "Be kind."))
    assert ["WHISKERS" in json.dumps(request) for request in server.requests] == [False, False, True]
    assert len(set(server.paths)) == 1


def test_strategies(server, ask):
    server.set_replies("a", "bb", "bb")
    assert ask(contract(strategy=Vote(3))).value == "bb"
    server.set_replies("a", "bb")
    assert ask(contract(strategy=BestOf(2, len))).value == "bb"
    server.set_replies("a", {"review": "Short.", "done": True, "revision": "bb"})
    assert ask(contract(strategy=Reflect("It is long."))).value == "bb"


def test_a_stream(server, ask):
    server.set_replies("NOT YET", "right now")
    *updates, last = ask.collect(stream(ask.function(lower)))
    assert "".join(update.delta for update in updates) == "NOT YETright now"
    assert (last.outcome.value, last.outcome.usage) == ("right now", Usage(20, 10, 30))
    server.set_replies(build_text_stream(ask.api.path, ["half"], is_finished=False))
    assert not ask.collect(stream(ask.function(lower)))[-1].outcome.ok


def test_abandoning_a_stream_disconnects(server, ask):
    server.set_replies(build_text_stream(ask.api.path, ["more"] * 3000, delay_seconds=0.01))
    assert len(ask.collect(stream(ask.function()), limit=2)) == 2
    assert server.disconnected.wait(10)


def test_a_batch(server, ask):
    server.set_replies(get_prompt_text)
    assert [outcome.value for outcome in ask.collect(batch(ask.function(), list("abc")))] == list("abc")
    server.set_replies(build_error(401, "no"))
    with pytest.raises(Exception, match="401"):
        ask.collect(batch(ask.function(), list("abc")))


def test_a_timeout(server, ask):
    server.set_replies("warm")
    ask()
    server.set_replies(lambda request: time.sleep(2) or "late")
    assert "timeout" in str(ask(contract(timeout=0.2)).error)


def test_models_escalate_to_another_provider_without_the_firsts_headers(server, api):
    first = "anthropic:small" if api.prefix.startswith("openai") else "small"
    server.set_replies("NO", "yes")
    ask = Asker(api, is_async=False)
    escalating = contract(models=[first, api.prefix + "large"])
    assert ask(escalating, lower, model=None, max_tokens=9, extra_headers={"x-secret": "1"}).value == "yes"
    assert ["x-secret" in headers for headers in server.headers] == [True, False]
    assert "large" in server.paths[1] + json.dumps(server.requests[1])


def test_a_tool_turn_and_a_prefill_keep_their_order(server, api):
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "FOUND"},
    ]
    ask = Asker(api, is_async=False)
    server.set_replies('"name": "Arequipa"}', '"name": "Lima"}')
    assert ask(ensures(City), task=[*history, {"role": "assistant", "content": "{"}]).value == City(
        name="Lima"
    )
    turns = [
        request.get("messages") or request.get("input") or request["contents"] for request in server.requests
    ]
    assert all(request_data[-1]["role"] in ("assistant", "model") for request_data in turns)
    assert "FOUND" in json.dumps(turns[0][-2])


def test_record_replay_and_swapping_the_model(project, api, monkeypatch):
    project.server.set_replies("x", {"value": 4}, build_verdicts(True), "streamed")
    project.write(f"""
        def test_it():
            assert ensures("It is even.")(ensures(int)(lambda: prompt("Count", model="{api.prefix}m")))() == 4
            assert list(stream(contract(lambda: prompt("Hi", model="{api.prefix}m"))))[-1].outcome.ok
    """)
    project.record(passed=1)
    assert not any(
        word in project.cassette_text
        for word in ("Reply with", "0123456789", 'additionalProperties": false,\n')
    )
    project.server.set_replies({"value": 4}, build_verdicts(True), "streamed")
    project.run("--llm-live", "--llm-model=other", passed=1)
    assert all(
        "other" in path + json.dumps(request_data)
        for path, request_data in zip(project.server.paths, project.server.requests, strict=True)
    )
    for name in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(
        "llm_contracts._prompt_templates.format_instructions",
        lambda rules, form: "Quite another text." if form else "",
    )
    project.replay(passed=1)
    project.edit("Count", "Guess")
    project.replay(failed=1)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_tools_with_a_guard_and_a_repair(server, ask, is_streamed):
    paid = []

    @requires(lambda amount: amount <= 42, "Refund at most 42.")
    def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        return "PAID"

    excessive_call, valid_call = (
        build_tool_calls(("refund", {"amount": 100})),
        build_tool_calls(("refund", {"amount": 42})),
    )
    server.set_replies(excessive_call, valid_call, "DONE", valid_call, "done")
    if is_streamed:
        updates = ask.collect(stream(ask.function(lower, tools=[refund])))
        assert [tool_call.result for update in updates for tool_call in update.tool_calls] == ["PAID"]
        outcome = updates[-1].outcome
    else:
        outcome = ask(lower, tools=[refund])
    assert (outcome.value, paid, len(outcome.attempts), outcome.usage.total_tokens) == ("done", [42], 2, 75)
    assert [tool_call.arguments for tool_call in outcome.refused_tool_calls] == [{"amount": 100}]
    assert "Pay money back." in json.dumps(server.requests[0]["tools"])
    turns = [
        request.get("messages") or request.get("input") or request["contents"] for request in server.requests
    ]
    assert all(later[: len(earlier)] == earlier for earlier, later in itertools.pairwise(turns))
    last = json.dumps(turns[-1])
    assert (last.count("Refund at most 42."), last.count("PAID"), last.count("U0lHTkVE")) == (1, 2, 3)


def test_tools_are_executed_in_replay(project, api, monkeypatch):
    project.server.set_replies(
        build_tool_calls(("refund", {"amount": 100})),
        build_tool_calls(("refund", {"amount": 4})),
        "DONE",
        "done",
    )
    project.record_and_replay(f"""
        @requires(lambda amount: amount <= 42, "Refund at most 42.")
        def refund(amount: int):
            return "PAID"

        def test_it():
            ensures(lambda result: result.islower())(lambda: prompt("Hi", model="{api.prefix}m", tools=[refund]))()
    """)
    monkeypatch.setattr(
        "llm_contracts._prompt_templates.format_rejected_tool_call", lambda violations: "Quite another text."
    )
    monkeypatch.setattr(
        "llm_contracts._prompt_templates.format_revision_request", lambda *args: "And yet another."
    )
    text = project.replay("--llm-mutate", passed=1).text
    assert "1x refused refund: Refund at most 42." in text
    assert "`refund` accepts a negative `amount`" in text
    assert "100 times larger `amount`" not in text
    for old, new in (("PAID", "SENT"), ("amount: int", "amount: float")):
        project.edit(old, new)
        assert "--- recorded" in project.replay(failed=1).text
        project.edit(new, old)
