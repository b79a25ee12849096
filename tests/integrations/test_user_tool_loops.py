"""A body with a user-defined tool loop also executes the `refund` tool only once."""

import asyncio
import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest
from google import genai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent
from server import build_tool_calls

from llm_contracts import (
    PostconditionError,
    PreconditionError,
    Vote,
    contract,
    ensures,
    prompt,
    requires,
    run,
    with_contract,
)

lower = ensures(lambda result: result.islower(), "Lower case.")
refunded = ensures(
    lambda tool_calls: [(call.name, call.arguments) for call in tool_calls] == [("refund", {"amount": 42})]
)


def build_reply(request):
    """Call `refund` unless `request` contains its result. Return valid text only after repair feedback."""
    transcript = json.dumps(request.get("messages") or request["contents"])
    if "PAID" not in transcript:
        return build_tool_calls(("refund", {"amount": 42}))
    return "done" if "Rewrite" in transcript else "DONE"


@pytest.fixture
def refund(server, monkeypatch):
    def refund(amount: int) -> str:
        """Pay money back."""
        refund.paid.append(amount)
        return "PAID"

    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    refund.paid = []
    server.set_replies(build_reply)
    return refund


def run_chat_loop(refund, messages):
    while True:
        response = openai.OpenAI().chat.completions.create(model="m", messages=messages)
        messages.append(response.choices[0].message)
        if not messages[-1].tool_calls:
            return response
        for call in messages[-1].tool_calls:
            try:
                result = refund(**json.loads(call.function.arguments))
            except PreconditionError:
                result = "No."
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def run_anthropic_loop(refund, messages):
    while True:
        response = anthropic.Anthropic().messages.create(model="m", max_tokens=9, messages=messages)
        uses = [block for block in response.content if block.type == "tool_use"]
        if not uses:
            return response
        results = [
            {"type": "tool_result", "tool_use_id": use.id, "content": refund(**use.input)} for use in uses
        ]
        messages += [{"role": "assistant", "content": response.content}, {"role": "user", "content": results}]


def run_gemini_loop(refund):
    with genai.Client() as client:
        return client.models.generate_content(model="m", contents="Refund.", config={"tools": [refund]}).text


def run_langgraph_agent(refund, messages):
    return create_agent(ChatOpenAI(model="m"), [refund]).invoke({"messages": messages})


def run_pydantic_ai_agent(refund, **kwargs):
    return asyncio.run(Agent("openai-chat:m", tools=[refund], system_prompt="Be kind.").run(**kwargs))


BODIES = {
    "chat": lambda refund: run_chat_loop(refund, with_contract("Refund.")),
    "chat text": lambda refund: run_chat_loop(refund, with_contract("Refund.")).choices[0].message.content,
    "anthropic": lambda refund: run_anthropic_loop(refund, with_contract("Refund.")),
    "langgraph": lambda refund: run_langgraph_agent(refund, with_contract("Refund.")),
    "langgraph text": lambda refund: (
        run_langgraph_agent(refund, with_contract("Refund."))["messages"][-1].content
    ),
    "pydantic ai": lambda refund: run_pydantic_ai_agent(refund, **with_contract("Refund.").for_pydantic_ai()),
    "pydantic ai text": lambda refund: (
        run_pydantic_ai_agent(refund, **with_contract("Refund.").for_pydantic_ai()).output
    ),
}


@pytest.mark.parametrize("name", BODIES)
def test_a_repair_continues_from_the_transcript(server, refund, name):
    outcome = run(lower(refunded(BODIES[name])), refund)
    assert (outcome.value, refund.paid, len(server.requests)) == ("done", [42], 3)
    if name.startswith(("langgraph", "pydantic")):
        assert outcome.usage.total_tokens == 45
    if name.startswith("pydantic"):
        assert json.dumps(server.requests[-1]).count("Be kind.") == 1


@pytest.mark.parametrize(
    "body",
    [
        lambda refund: run_chat_loop(refund, [*with_contract("Refund.")]),
        lambda refund: (lambda messages: run_chat_loop(refund, list(messages)))(with_contract("Refund.")),
        lambda refund: run_gemini_loop(refund),
        lambda refund: run_chat_loop(
            refund,
            [{"role": "system", "content": "Hi"}] + with_contract("Refund."),  # noqa: RUF005
        ),
        lambda refund: run_chat_loop(refund, [{"role": "user", "content": "Refund."}]),
        lambda refund: run_langgraph_agent(refund, [("user", "Refund.")]),
        lambda refund: run_langgraph_agent(refund, [("user", "Refund.")])["messages"][-1].content,
        lambda refund: run_pydantic_ai_agent(refund, user_prompt="Refund."),
        lambda refund: (
            run_pydantic_ai_agent(refund, user_prompt=with_contract("Refund.")[-1]["content"]).output
        ),
    ],
)
def test_a_body_that_cannot_be_continued_is_not_run_again(refund, body):
    with pytest.raises(PostconditionError, match="not run again"):
        contract(lower(body))(refund)
    assert refund.paid == [42]


def test_a_graph_that_gets_only_the_last_message_is_stopped_before_its_tools(refund):
    with pytest.raises(TypeError, match="whole list"):
        lower(lambda: run_langgraph_agent(refund, with_contract("Refund.")[-1:]))()
    assert refund.paid == [42]


def test_async_samples_of_an_agent_run_sequentially(refund):
    @contract(strategy=Vote(3))
    async def support() -> str:
        return await create_agent(ChatOpenAI(model="m"), [refund]).ainvoke(
            {"messages": with_contract("Refund.")}
        )

    assert (asyncio.run(support()), refund.paid) == ("DONE", [42])


class Result(BaseModel):
    note: str


def test_an_agents_structured_output_is_repaired(server, refund):
    server.set_replies(
        build_tool_calls(("refund", {"amount": 42})),
        *(build_tool_calls(("final_result", {"note": note})) for note in ("NO", "yes")),
    )

    @ensures(lambda result: result.note.islower())
    async def support() -> Result:
        return await Agent("openai-chat:m", tools=[refund], output_type=Result).run(
            **with_contract("Refund.").for_pydantic_ai()
        )

    assert (asyncio.run(support()), refund.paid) == (Result(note="yes"), [42])


@pytest.mark.parametrize("name", ["chat", "langgraph", "pydantic ai"])
def test_a_guard_sees_the_calls_of_the_enclosing_loop(server, refund, name):
    server.set_replies(
        build_tool_calls(("refund", {"amount": 42})), build_tool_calls(("refund", {"amount": 42})), "done"
    )
    try:
        outcome = run(contract(BODIES[name]), requires(lambda tool_calls: not tool_calls)(refund))
    except PreconditionError as error:
        outcome = error.outcome
    assert (refund.paid, len(outcome.tool_calls), len(outcome.refused_tool_calls)) == ([42], 1, 1)


def run_requested_tools_once(refund):
    response = openai.OpenAI().chat.completions.create(model="m", messages=with_contract("Refund."))
    return str(
        [refund(**json.loads(call.function.arguments)) for call in response.choices[0].message.tool_calls]
    )


def run_agent_on_pool(refund):
    with ThreadPoolExecutor(1) as pool:
        [state] = pool.map(run_langgraph_agent, [refund], [with_contract("Refund.")])
    return state["messages"][-1].content


@pytest.mark.parametrize("body", [run_requested_tools_once, run_agent_on_pool])
def test_an_untracked_tool_call_is_not_repeated(refund, body):
    with pytest.raises(PostconditionError, match="not run again"):
        lower(body)(refund)
    assert refund.paid == [42]


def test_a_copy_of_the_list_is_repaired_if_no_tool_ran(server, refund):
    server.set_replies("DONE", "done")
    ask = lower(lambda: run_chat_loop(refund, [*with_contract("Refund.")]).choices[0].message.content)
    assert ask() == "done"


def test_a_task_that_holds_earlier_tool_results_is_repaired(server):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    history = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
        {"role": "user", "content": "And now?"},
    ]
    server.set_replies("DONE", "done")
    assert lower(lambda: run_chat_loop(None, with_contract(history)))() == "done"


def test_samples_that_offer_tools_only_in_a_later_request_run_sequentially(server, refund):
    @contract(strategy=Vote(3))
    async def support() -> str:
        messages = with_contract("Refund.")
        await ChatOpenAI(model="planner").ainvoke("Plan.")
        return await create_agent(ChatOpenAI(model="m"), [refund]).ainvoke({"messages": messages})

    server.set_replies(lambda request: "A plan." if request["model"] == "planner" else build_reply(request))
    assert (asyncio.run(support()), refund.paid) == ("DONE", [42])


def test_litellm_accepts_the_message_list(server, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")  # Otherwise litellm downloads it on import.
    import litellm

    server.set_replies("DONE", "done")
    ask = lower(lambda: litellm.completion("openai/m", with_contract("Hi"), api_base=server.url))
    assert ask() == "done"


def test_the_message_list_can_be_copied_in_any_way():
    def copy_messages() -> bool:
        messages = with_contract("Hi")
        copies = [type(messages)(messages), copy.deepcopy(messages), pickle.loads(pickle.dumps(messages))]
        return all(duplicate == list(messages) for duplicate in copies) and type(messages)() == []

    assert contract(copy_messages)()


@pytest.mark.parametrize(
    "body",
    [
        lambda refund: prompt("Refund.", client=lambda messages: run_chat_loop(refund, messages)),
        lambda refund: (
            run_chat_loop(refund, [{"role": "user", "content": "First."}])
            and run_chat_loop(len, with_contract("PAID"))
        ),
    ],
)
def test_tools_of_a_client_or_of_another_conversation_are_not_repeated(refund, body):
    assert (run(lower(body), refund).ok, refund.paid) == (False, [42])
