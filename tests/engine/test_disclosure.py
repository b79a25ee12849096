"""Values that are excluded from requests, logs and error messages."""

import json
import logging

import pytest
from pydantic import BaseModel, Field
from server import build_tool_calls, build_verdicts

from llm_contracts import PostconditionError, checks, contract, ensures, prompt, requires, run

SECRET = "4111 1111 1111 1111"


def get_time() -> str:
    return "noon"


@pytest.mark.parametrize("tools", [[], [get_time]])
@pytest.mark.parametrize(
    "check",
    [
        ensures(checks.excludes(SECRET), hidden=True),
        ensures(lambda result: "4111 1111 1111 1111" not in result, hidden=True),
        ensures(lambda result: SECRET not in result, f"Never say {SECRET}.", hidden=True),
        ensures(checks.no_pii()),
    ],
)
def test_rejected_text_is_not_repeated(server, caplog, check, tools):
    @check
    @ensures(lambda result: len(result.strip()) < 3 or result.strip() == "ok")
    def ask() -> str:
        return prompt("Hi", temperature=0, **({"tools": tools} if tools else {}))

    caplog.set_level(logging.DEBUG, "llm_contracts")
    server.set_replies(*([build_tool_calls(("get_time", {}))] if tools else []), f"It is {SECRET}.")
    with pytest.raises(PostconditionError) as raised:
        ask()
    assert SECRET not in json.dumps(server.requests) + caplog.text + str(raised.value)
    assert SECRET in raised.value.outcome.attempts[0].reply


class Options(BaseModel):
    password: str = "hunter2"


@pytest.mark.parametrize("options", [Options()])
def test_a_tools_default_that_may_be_a_credential_reaches_no_model(server, options):
    @requires("The query is harmless.")
    @requires(lambda query, login: login.upper() == query or query == "b")
    def search(
        query: str,
        api_key: str = "hunter2",
        url: str = Field("postgresql://app:hunter2@db/prod"),
        login: str = "admin/hunter2",
        options: Options = options,
        unit: str = "celsius",
    ) -> str:
        return login[:5]

    searches = build_tool_calls(("search", {"query": "a"}), ("search", {"query": "b"}))
    server.set_replies(searches, build_verdicts(True), "Done.", build_verdicts(True))
    outcome = run(ensures("It is polite.")(contract(lambda: prompt("Hi", tools=[search]))))
    assert (outcome.value, outcome.tool_calls[0].result) == ("Done.", "admin")
    assert "hunter2" not in json.dumps(server.requests).lower()
    assert "celsius" in json.dumps(server.requests[0])


def test_text_that_a_fix_removed_is_not_sent_to_the_model(server):
    @ensures(checks.no_pii(), fix=lambda result: result.replace(SECRET, "X"))
    @ensures(checks.words(at_most=1))
    def ask() -> str:
        return prompt("Hi")

    server.set_replies(f"It is {SECRET}", "ok")
    assert (ask(), SECRET in json.dumps(server.requests)) == ("ok", False)
