"""Requests that an API rejects for a parameter or a prefill, default retries, and `judge_params`."""

import json

import openai
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from server import build_error, build_verdicts

from llm_contracts import configure, contract, ensures, prompt, run, stream

MODELS = ["m", "openai-responses:m", "anthropic:m", "google:m"]
PREFILLED = [{"role": "user", "content": "Capital?"}, {"role": "assistant", "content": '{"name": '}]
TOOLS_ERROR = "Function tools with reasoning_effort are not supported for m in /v1/chat/completions."


class City(BaseModel):
    name: str


def get_price(order: str) -> float:
    """Get the price of an order."""
    return 1.0


@contract
def ask(task="Question", **params) -> str:
    return prompt(task, **params)


def reply_strictly(request):
    """Reject every parameter that current hosted models reject."""
    for name in ("temperature", "top_p", "topP"):
        if name in request.get("generationConfig", request):
            return build_error(400, f"Unsupported parameter: '{name}' is not supported with this model.")
    if "max_tokens" in request and request["model"] == "chat":
        return build_error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    if "tools" in request and request.get("model") == "chat" and request.get("reasoning_effort") != "none":
        return build_error(400, TOOLS_ERROR)
    if (request.get("messages") or request.get("input") or request["contents"])[-1]["role"] != "user":
        return build_error(400, "This model does not support assistant message prefill.")
    return "ok"


@pytest.mark.parametrize("model", MODELS)
def test_rejected_parameter_is_dropped_cached_noted_and_logged_once(server, caplog, model):
    server.set_replies(reply_strictly)
    outcomes = [run(ask, model=model, temperature=0) for _ in range(2)]
    assert len(server.requests) == 3
    for outcome in outcomes:
        assert [attempt.recoveries for attempt in outcome.attempts] == [
            ("request adapted: dropped temperature",)
        ]
    assert caplog.text.count("dropped temperature") == 1


@pytest.mark.parametrize("model", MODELS)
def test_stream_is_adapted(server, model):
    server.set_replies(reply_strictly)
    assert list(stream(ask, model=model, temperature=0, top_p=0.5))[-1].outcome.value == "ok"


def test_rejection_is_specific_to_endpoint_model_and_reasoning_settings(server, start_server):
    server.set_replies(reply_strictly)
    ask(model="m", temperature=0)
    other_server = start_server()
    other_server.set_replies("ok")
    server.set_replies("ok")
    ask(model="other", temperature=0)
    ask(model="m", temperature=0, reasoning_effort="none")
    ask(model="m", temperature=0, client=openai.OpenAI(base_url=other_server.url))
    assert [request["temperature"] for request in server.requests + other_server.requests] == [0, 0, 0]


@pytest.mark.parametrize(
    "message",
    [
        "Unsupported value: 'temperature' does not support 0 with this model.",
        "`temperature` is deprecated for this model.",
        "temperature: Extra inputs are not permitted",
        "`temperature` may only be set to 1 when thinking is enabled.",
        "invalid temperature: only 1 is allowed for this model",
        "This model doesn't support the temperature field.",
        "Unrecognized request argument supplied: temperature",
        json.dumps({"loc": ["body", "temperature"], "msg": "Extra inputs are not permitted"}),
    ],
)
def test_only_the_named_parameter_is_dropped(server, message):
    server.set_replies(build_error(400, message), "ok")
    ask(temperature=0, top_p=0.5)
    assert server.requests[1].keys() == {"model", "messages", "top_p"}


@pytest.mark.parametrize(
    "message",
    [
        "Invalid 'temperature': decimal above maximum value. Expected a value <= 2, but got 7 instead.",
        "temperature: range: 0..1",
        "max_tokens is too large: 9. This model supports at most 8 completion tokens.",
        "Unsupported parameter: 'stop' is not supported with this model.",
    ],
)
def test_other_rejections_are_raised(server, message):
    server.set_replies(build_error(400, message), "ok")
    with pytest.raises(openai.BadRequestError):
        ask(temperature=7, max_tokens=9, stop=["."])


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(["unsupported", "temperature", "max_tokens", "prefill", "schema", ":"])))
def test_persistent_rejection_ends_and_is_not_cached(server, words):
    server.set_replies(build_error(400, " ".join(words)))
    with pytest.raises(openai.BadRequestError):
        ask(PREFILLED, temperature=0, max_tokens=9)
    assert len(server.requests) <= 4
    assert {"temperature", "max_tokens"} <= server.requests[0].keys()


@pytest.mark.parametrize(
    ("name", "alias"), [("max_tokens", "max_completion_tokens"), ("max_completion_tokens", "max_tokens")]
)
def test_token_limit_is_renamed(server, name, alias):
    server.set_replies(build_error(422, f"{name}: Extra inputs are not permitted"), "ok")
    ask(**{name: 9})
    assert server.requests[1][alias] == 9
    assert name not in server.requests[1]


def test_reasoning_is_disabled_only_for_tools_and_never_against_the_caller(server):
    server.set_replies(reply_strictly)
    ask(model="chat", tools=[get_price])
    ask(model="chat")
    assert [request.get("reasoning_effort") for request in server.requests] == [None, "none", None]
    with pytest.raises(openai.BadRequestError, match="openai-responses:"):
        ask(model="chat", tools=[get_price], reasoning_effort="high")


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("reply", ['"Rome"}', '{"name": "Rome"}'])
def test_rejected_prefill_is_continued(server, model, reply):
    @contract
    def find_city() -> City:
        return prompt(PREFILLED, model=model)

    server.set_replies(reply_strictly, reply)
    assert find_city() == City(name="Rome")


@pytest.mark.parametrize("model", ["chat", *MODELS[1:]])
def test_adaptations_do_not_change_the_recorded_request(project, model):
    project.write(f"""
        def get_price(order: str) -> float:
            "Get the price of an order."

        @contract
        def complete(**params) -> str:
            return prompt({PREFILLED}, model={model!r}, temperature=0, top_p=1, max_tokens=9, **params)

        def test_complete():
            assert complete() == complete(tools=[get_price]) == "ok"
    """)
    project.server.set_replies("ok")
    project.record(passed=1)
    expected = project.recordings
    for path in project.files:
        path.unlink()
    project.server.set_replies(reply_strictly)
    project.record(passed=1)
    assert len(project.server.requests) > 2
    actual_text, expected_text = (
        json.dumps([recording["request"] for recording in recordings], sort_keys=True)
        for recordings in (project.recordings, expected)
    )
    assert actual_text == expected_text
    project.replay(passed=1)
    project.replay(passed=1, in_subprocess=True)


@pytest.mark.parametrize("model", MODELS)
def test_default_client_retries_429_and_503(server, model):
    server.set_replies(*(build_error(status, "Busy", retry_after_ms="1") for status in (429, 503)), "ok")
    assert len(run(ask, model=model).attempts) == 1
    assert len(server.requests) == 3


@ensures("The answer is polite.")
def greet(**params) -> str:
    return prompt("Greet.", **params)


def test_judge_params_apply_to_the_judge_alone(server):
    server.set_replies("Hello", build_verdicts(True))
    with configure(judge_params={"seed": 1, "extra_body": {"min_p": 0.1}}):
        greet(temperature=1, extra_body={"provider": {"zdr": True}})
    answer_request, judge_request = server.requests
    assert answer_request.keys() == {"model", "messages", "temperature", "provider"}
    assert judge_request.keys() == {"model", "messages", "response_format", "seed", "min_p", "provider"}


def test_judge_params_are_adapted(server):
    server.set_replies("Hello", reply_strictly, build_verdicts(True))
    with configure(judge_params={"temperature": 0}):
        assert run(greet).attempts[0].recoveries == ("judge's request adapted: dropped temperature",)


def test_judge_headers_are_not_sent_to_another_provider(server):
    @contract(models=["m", "anthropic:m"])
    @ensures("The answer is polite.")
    def greet_with_fallback() -> str:
        return prompt("Greet.")

    server.set_replies("Go", build_verdicts(False), "Hello", build_verdicts(True))
    with configure(judge_params={"extra_headers": {"x-team": "a"}}):
        greet_with_fallback()
    assert [headers.get("x-team") for headers in server.headers] == [None, "a", None, None]


@pytest.mark.parametrize("params", ["temperature", {1: 2}, {"model": "m"}, {"stream": True}])
def test_invalid_judge_params_are_rejected(params):
    with pytest.raises((TypeError, ValueError), match="judge_params"):
        configure(judge_params=params)


@pytest.mark.parametrize("limit", ["must be <= 2", "must be between 0 and 2", "is out of range"])
def test_an_unsupported_value_outside_a_range_is_raised(server, limit):
    server.set_replies(build_error(400, f"Unsupported value: 'temperature' {limit}"), "Hi")
    with pytest.raises(openai.BadRequestError):
        contract(lambda: prompt("Hi", temperature=5))()
