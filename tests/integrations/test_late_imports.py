"""Agent frameworks that are first imported while the body runs. Each case needs a new process."""

import subprocess
import sys
import textwrap

import pytest
from server import build_tool_calls

AGENTS = {
    "langchain": """
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI
        return create_agent(ChatOpenAI(model="m"), [refund]).invoke({"messages": with_contract("Help.")})
    """,
    "pydantic_ai": """
        from pydantic_ai import Agent
        return Agent("openai-chat:m", tools=[refund]).run_sync(**with_contract("Help.").for_pydantic_ai())
    """,
}
PROGRAM = """
from llm_contracts import *

def refund() -> str:
    "Pay money back."
    print("paid")
    return "Paid."

def agent() -> str:{agent}

def late_agent() -> str:
    messages = with_contract("Help."){late_agent}

try:
    outcome = run(ensures(lambda {check})({body}))
    print(outcome.ok, len(outcome.tool_calls), outcome.error)
except TypeError as error:
    print(error)
"""


@pytest.fixture(params=AGENTS.values(), ids=list(AGENTS))
def run_program(server, request):
    def run_program(check, body):
        server.set_replies(build_tool_calls(("refund", {})), "bad", "good")
        agent = textwrap.indent(textwrap.dedent(request.param), "    ")
        program = PROGRAM.format(
            agent=agent,
            late_agent=agent.replace('with_contract("Help.")', "messages"),
            check=check,
            body=body,
        )
        return subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=True
        ).stdout

    return run_program


def test_an_import_in_the_body_is_detected_before_it_runs(run_program):
    assert run_program("result: result == 'good'", "agent").split() == ["paid", "True", "1", "None"]


def test_an_import_in_a_helper_is_detected(run_program):
    assert run_program("result: result == 'good'", "lambda: agent()").split() == ["paid", "True", "1", "None"]


def test_an_import_after_with_contract_repeats_no_tool(run_program):
    text = run_program("result: result == 'good'", "late_agent")
    assert (text.count("paid"), "False" in text, "not run again" in text) == (1, True, True)


def test_a_late_import_does_not_let_a_tool_call_check_pass(run_program):
    assert "needs tool_calls" in run_program("tool_calls: not tool_calls", "late_agent")


def test_an_import_between_the_calls_start_and_its_body(run_program):
    body = "requires(lambda: bool(__import__('pydantic_ai') and __import__('langchain.agents')))(lambda: agent())"
    assert run_program("result: result == 'good'", body).split() == ["paid", "True", "1", "None"]
