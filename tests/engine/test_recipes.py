"""Edge cases of the recipes in the docs."""

import asyncio
import functools
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic_ai import Agent
from server import RawResponse, build_completion, build_error, build_tool_calls, build_verdicts

from llm_contracts import (
    ProviderError,
    Vote,
    checks,
    configure,
    contract,
    ensures,
    prompt,
    requires,
    run,
    with_contract,
)

SHADOW = {"soft": True, "repair": False}


def test_a_shadow_rule_does_not_affect_the_answer(server):
    @contract(strategy=Vote(3))
    @ensures(lambda result: len(result) < 5, **SHADOW)
    @ensures(lambda result: result.missing, **SHADOW)
    @ensures(checks.one_of(["JUPITER"]), **SHADOW)
    def ask() -> str:
        return prompt("Which?")

    server.set_replies("Jupiter", "Mars", "Jupiter")
    outcome = run(ask)
    assert outcome.value == "Jupiter"
    assert [v.reason for v in outcome.best.violations] == [
        "len(result) was 7, must be under 5",
        "raised AttributeError",
    ]


def test_a_tool_of_a_second_run_is_not_repeated(server):
    paid = []

    def refund() -> str:
        paid.append(1)
        return "Paid."

    @ensures(lambda result: result == "good")
    async def support() -> str:
        plan = await Agent("openai-chat:m").run(**with_contract("Plan.").for_pydantic_ai())
        return (await Agent("openai-chat:m", tools=[refund]).run(plan.output)).output

    server.set_replies("A plan.", build_tool_calls(("refund", {})), "bad")
    outcome = asyncio.run(run(support))
    assert (outcome.ok, paid) == (False, [1])


def test_an_agents_text_that_was_truncated_is_not_an_answer(server):
    @contract
    def price() -> str:
        return (
            create_agent(ChatOpenAI(model="m"), [])
            .invoke({"messages": with_contract("?")})["messages"][-1]
            .text
        )

    server.set_replies(build_completion("It cost 4", "length"), "It cost 42.5")
    assert price() == "It cost 42.5"


def test_an_error_that_litellm_reports_as_finish_reason_stop(server):
    body = build_completion("It cost 4").body
    body["choices"][0]["provider_specific_fields"] = {"native_finish_reason": "error"}
    server.set_replies(RawResponse(body))
    with pytest.raises(ProviderError, match="error"):
        contract(lambda: prompt("?"))()


def test_a_function_that_asks_for_the_model_gets_each_in_turn():
    @contract(models=["cheap", "strong"])
    @ensures(lambda result: result == "strong")
    def ask() -> str:
        return prompt("Hi", client=lambda messages, model: model)

    assert ask() == "strong"


def build_outage_error(status=503):
    return build_error(status, "Down.", x_should_retry="false")


def run_with_failover(*decorators, models="ab", **policy):
    function = contract(models=list(models), retry_on=openai.InternalServerError, **policy)(
        lambda: prompt("Hi")
    )
    return functools.reduce(lambda function, decorator: decorator(function), decorators, function)


def get_requested_models(server):
    return "".join(request["model"] for request in server.requests)


def test_each_model_is_tried_and_a_rejected_request_costs_nothing(server):
    server.set_replies(*[build_outage_error()] * 4, "Hello.")
    outcome = run(run_with_failover(models="abcde"))
    assert (outcome.value, outcome.usage.total_tokens, get_requested_models(server)) == (
        "Hello.",
        15,
        "abcde",
    )
    server.set_replies(build_outage_error(504), "Hello.")
    assert run(run_with_failover()).usage.total_tokens is None


def test_the_judge_fails_over_with_the_existing_answer(server):
    server.set_replies("Hello.", build_outage_error(), build_verdicts(True))
    assert (run_with_failover(ensures("It is polite."))(), get_requested_models(server)) == ("Hello.", "aab")
    server.set_replies(build_outage_error(), build_verdicts(True), build_outage_error(), "Hello.")
    assert (run_with_failover(requires("It is a greeting."))(), get_requested_models(server)) == (
        "Hello.",
        "abab",
    )


def test_an_unjudged_answer_is_not_returned(server):
    server.set_replies(lambda request: build_outage_error() if "response_format" in request else "Hello.")
    assert (
        run_with_failover(ensures("It is polite."), attempts=2, fallback=lambda outcome: "Sorry.")()
        == "Sorry."
    )
    assert get_requested_models(server) == "aabbb"


def test_a_configured_judge_is_never_replaced(server):
    server.set_replies("Hello.", build_outage_error(), "Hi.", build_verdicts(True))
    with configure(judge_model="j"):
        assert (run_with_failover(ensures("It is polite."))(), get_requested_models(server)) == (
            "Hi.",
            "ajbj",
        )


def test_after_an_outage_the_next_model_gets_a_whole_vote(server):
    server.set_replies(*[build_outage_error()] * 3, "odd", "usual")
    assert (run_with_failover(strategy=Vote(3), attempts=6)(), get_requested_models(server)) == (
        "usual",
        "aaabbb",
    )


def test_an_extra_body_stays_with_its_provider(server):
    @contract(models=["a", "anthropic:b"], retry_on=openai.InternalServerError)
    def ask() -> str:
        return prompt("Hi", extra_body={"user_key": "secret"})

    server.set_replies(build_outage_error(), "Hello.")
    ask()
    assert ["user_key" in request for request in server.requests] == [True, False]


def refund() -> str:
    """Pay money back."""
    return "Paid."


def build_langgraph_agent():
    return create_agent(ChatOpenAI(model="m"), [refund]).invoke, {
        "input": {"messages": with_contract("Help.")}
    }


def build_pydantic_ai_agent():
    return Agent("openai-chat:m", tools=[refund]).run_sync, with_contract("Help.").for_pydantic_ai()


@pytest.mark.parametrize("agent", [build_langgraph_agent, build_pydantic_ai_agent])
@pytest.mark.parametrize("keeps_result", [True, False])
def test_an_agent_on_another_thread_passes_no_rule_on_tools_and_runs_once(server, agent, keeps_result):
    def support(agent) -> str:
        ask, kwargs = agent()
        with ThreadPoolExecutor() as pool:
            result = pool.submit(ask, **kwargs).result()
        return result if keeps_result else "bad"

    server.set_replies(build_tool_calls(("refund", {})), "bad")
    with pytest.raises(TypeError, match="could not be watched"):
        ensures(lambda tool_calls: not tool_calls)(support)(agent)
    server.set_replies(build_tool_calls(("refund", {})), "bad")
    assert not run(ensures(lambda result: result == "good")(support), agent).ok
    assert len(server.requests) == 2
