"""Tools that the runtime runs: guarded, in order, and never twice."""

import asyncio
import functools
import json
import types
import uuid
from datetime import date

import openai
import pytest
from pydantic import Field
from server import build_completion, build_error, build_tool_calls, build_verdicts, get_prompt_text

from llm_contracts import (
    BestOf,
    PostconditionError,
    PreconditionError,
    ProviderError,
    Reflect,
    Resample,
    ToolCall,
    Vote,
    checks,
    contract,
    ensures,
    prompt,
    requires,
    run,
)

LOOK_UP, REFUND = ("look_up", {"order": "A"}), ("refund", {"order": "A", "amount": 42})
lower = ensures(lambda result: result.islower(), "Lower case.")


class Shop:
    def __init__(self):
        self.paid, self.limit = [], 4242

    def look_up(self, order: str) -> dict:
        return {"price": 42}

    @requires(
        lambda tool_calls: any(call.name == "look_up" for call in tool_calls), "Look the order up first."
    )
    @requires(lambda self, amount: amount < self.limit)
    def refund(self, order: str, amount: float, reason: str = "none") -> str:
        """Pay money back.

        Args:
            amount: In euros.
        """
        self.paid.append(amount)
        return "paid"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=["sync", "async"])
def support(request, shop):
    def support(*decorators, tools=(shop.look_up, shop.refund), **options):
        def body():
            return prompt("Refund order A.", tools=list(tools), **options)

        async def async_body():
            return body()

        function = body if request.param == "sync" else async_body
        for decorator in reversed(decorators or [contract]):
            function = decorator(function)
        return run(function) if request.param == "sync" else asyncio.run(run(function))

    return support


def test_the_schema_comes_from_the_signature_and_the_docstring(server, support):
    server.set_replies("done")
    support()
    tool_schema = server.requests[0]["tools"][1]["function"]
    assert (tool_schema["name"], tool_schema["description"]) == ("refund", "Pay money back.")
    assert tool_schema["parameters"]["required"] == ["order", "amount"]
    assert tool_schema["parameters"]["properties"]["amount"] == {"description": "In euros.", "type": "number"}


def test_calls_of_one_turn_run_in_order_and_checks_see_them(fake, support, shop):
    fake.set_replies([ToolCall(*REFUND), ToolCall(*LOOK_UP), ToolCall(*REFUND)], "done")
    outcome = support(ensures(lambda tool_calls: [call.name for call in tool_calls] == ["look_up", "refund"]))
    assert outcome.tool_calls[1] == ToolCall("refund", {"order": "A", "amount": 42, "reason": "none"}, "paid")
    assert outcome.refused_tool_calls[0].violations[0].rule == "Look the order up first."
    assert (outcome.ok, len(outcome.attempts), shop.paid) == (True, 1, [42])


@pytest.mark.parametrize(
    ("requested_call", "expected_message"),
    [
        (("refund", {"order": "A", "amount": "lots"}), "amount: should be a valid number"),
        (("refund", {"order": "A", "amount": True}), "amount: must be a finite number"),
        (("refund", {"order": "A", "amount": 1, "iban": "X"}), "iban"),
        (("refund", '{"order": "A", "amount": 4'), "unfinished"),
        (("refund", {"order": "A", "amount": 9999}), "amount was 9999"),
        (("pay", {}), "The tools are look_up, refund."),
    ],
)
def test_an_invalid_call_does_not_run_and_the_model_gets_the_reason(
    server, support, shop, requested_call, expected_message
):
    server.set_replies(build_tool_calls(LOOK_UP, requested_call), "done")
    assert len(support().refused_tool_calls) == 1
    assert expected_message in server.requests[1]["messages"][-1]["content"]
    assert "4242" not in json.dumps(server.requests)
    assert not shop.paid


def test_arguments_are_parsed_leniently_and_partial_bindings_stay_hidden(server, support):
    @requires(lambda token: token != "SECRET")
    def send(token, text: str):
        pass

    async def book(day: date, /, seats: int = 1):
        return day.year, seats

    server.set_replies(
        build_tool_calls(("book", "{'Day': '2030-01-02', seats: null}"), ("send", {"text": "Hi"})), "done"
    )
    outcome = support(tools=[book, functools.partial(send, token="SECRET")])
    assert outcome.tool_calls[0].result == (2030, 1)
    assert "token was" not in json.dumps(server.requests)


def test_a_judged_condition_guards_a_tool_on_the_calls_own_client(server, start_server, support):
    private, sent_texts = start_server(), []

    @requires("The customer asked for this.")
    def mail(text: str):
        sent_texts.append(text)

    private.set_replies(
        build_tool_calls(("mail", {"text": "SPAM"})), build_verdicts(False, reason="Nobody did."), "done"
    )
    outcome = support(tools=[mail], client=openai.OpenAI(base_url=private.url))
    assert all(word in get_prompt_text(private.requests[1]) for word in ("SPAM", "Refund order A."))
    assert "Nobody did." in get_prompt_text(private.requests[2])
    assert (sent_texts, server.requests, outcome.usage.total_tokens) == ([], [], 45)


def test_repair_false_ends_the_call_and_soft_only_logs(fake, support, caplog):
    def pay(amount: int):
        return "paid"

    fake.set_replies(ToolCall("pay", {"amount": 9}), "done")
    outcome = support(tools=[requires(lambda amount: amount < 5, repair=False)(pay)])
    assert (type(outcome.error), len(outcome.refused_tool_calls), len(fake.requests)) == (
        PostconditionError,
        1,
        1,
    )
    fake.set_replies(ToolCall("pay", {"amount": 9}), "done")
    assert support(tools=[requires(lambda amount: amount < 5, soft=True)(pay)]).tool_calls[0].result == "paid"
    assert "soft pre-condition" in caplog.text


@pytest.mark.parametrize("raised", [KeyError, PostconditionError, PreconditionError])
def test_a_tools_own_failure_propagates_with_the_calls_so_far(fake, support, shop, raised):
    runs = []

    @contract
    @ensures(lambda result: False)
    def fail():
        runs.append(1)
        if raised is PreconditionError:
            requires(lambda: False)(lambda: None)()
        if raised is KeyError:
            raise KeyError

    fake.set_replies([ToolCall(*LOOK_UP), ToolCall(*REFUND), ToolCall("fail", {})])
    with pytest.raises(raised) as caught:
        support(contract(retry_on=KeyError), tools=[shop.look_up, shop.refund, fail])
    assert [call.name for call in caught.value.outcome.tool_calls] == ["look_up", "refund", "fail"]
    assert runs == [1]


@pytest.mark.parametrize(
    "policy",
    [
        {"strategy": Resample()},
        {"strategy": Vote(3)},
        {"strategy": BestOf(3, len)},
        {"models": ["small", "anthropic:large"]},
    ],
)
def test_every_strategy_branches_after_the_last_tool(server, support, shop, policy):
    server.set_replies(build_tool_calls(LOOK_UP, REFUND), "DONE", build_tool_calls(REFUND), "done")
    assert support(contract(**policy), lower).value == "done"
    assert shop.paid == [42]
    assert all("paid" in json.dumps(request["messages"]) for request in server.requests[1:])


@pytest.mark.parametrize("strategy", [Vote(2), Reflect("It is kind.")])
def test_no_new_tool_runs_once_an_acceptable_answer_exists(server, support, shop, strategy):
    repeated_call = build_tool_calls(("refund", {"order": "A", "amount": 1}))
    last = "done" if isinstance(strategy, Vote) else {"review": "Yes.", "done": True}
    server.set_replies(build_tool_calls(LOOK_UP, REFUND), "done", repeated_call, last)
    assert support(contract(strategy=strategy)).value == "done"
    assert (shop.paid, server.requests[2]["tool_choice"]) == ([42], "none")


def test_an_answer_from_before_the_last_tool_is_not_returned(fake, support):
    fake.set_replies("nothing was paid", [ToolCall(*LOOK_UP), ToolCall(*REFUND)], "PAID")
    assert not support(contract(attempts=2), lower, ensures(lambda result: len(result) < 9, soft=True)).ok


def test_limits_cover_every_round(fake, support):
    fake.set_replies(ToolCall(*LOOK_UP))
    outcome = support(contract(max_steps=3))
    assert ("max_steps=3" in str(outcome.error), len(outcome.tool_calls)) == (True, 3)
    assert len(support(contract(token_budget=20)).tool_calls) == 2


def test_a_provider_error_reports_the_executed_tool_calls(server, support):
    server.set_replies(build_tool_calls(LOOK_UP, REFUND), build_error(400, "down"))
    with pytest.raises(openai.BadRequestError) as caught:
        support()
    assert len(caught.value.outcome.tool_calls) == 2


def test_a_call_in_a_truncated_reply_does_not_run(server, support):
    tool_call = {"id": "1", "function": {"name": "look_up", "arguments": '{"order": "A"}'}}
    server.set_replies(build_completion(None, "length", tool_calls=[tool_call]), "done")
    assert support().tool_calls == ()


def test_a_tool_may_ask_a_model_itself(fake, support):
    @lower
    def translate(text: str) -> str:
        return prompt(text)

    fake.set_replies(ToolCall("translate", {"text": "Hi"}), "HOLA", "hola", "done")
    assert support(tools=[translate]).tool_calls[0].result == "hola"


def test_a_callable_calls_tools_in_text(support):
    replies = iter(
        [f"<tool_call>{json.dumps({'name': 'look_up', 'arguments': {'order': 'A'}})}</tool_call>", "done"]
    )
    observed = []
    assert support(client=lambda messages: observed.append(messages) or next(replies)).tool_calls[
        0
    ].result == {"price": 42}
    assert "Pay money back." in observed[0][0]["content"]
    assert observed[1][-1] == {"role": "user", "content": '{"price": 42}'}


def test_tools_as_dicts_are_passed_on_and_not_run(fake, support):
    fake.set_replies(ToolCall(*LOOK_UP))
    with pytest.raises(ProviderError, match="the functions themselves"):
        support(tools=[{"type": "function", "function": {"name": "look_up"}}])


def test_a_parameter_named_tool_calls_takes_precedence():
    assert requires(lambda tool_calls: tool_calls == 5)(lambda tool_calls: 1)(5) == 1


def test_a_text_tool_call_runs_only_if_it_is_the_entire_reply(server, support, shop):
    look_up, refund = (
        json.dumps({"name": name, "arguments": arguments}) for name, arguments in (LOOK_UP, REFUND)
    )
    server.set_replies(f"```json\n{look_up}\n```", f"Let me pay:\n{refund}", f"{refund}\nShall I?", "done")
    outcome = support()
    assert ([call.name for call in outcome.tool_calls], shop.paid, outcome.value) == (["look_up"], [], "done")


def test_a_guard_on_a_partial_keeps_its_name_and_hides_what_it_binds(server, support):
    def pay(user: str, amount: int):
        """Pay."""
        return user

    server.set_replies(
        build_tool_calls(("pay", {"amount": 1, "user": "bob"}), ("pay", {"amount": 1})), "done"
    )
    outcome = support(tools=[requires(lambda amount: amount < 5)(functools.partial(pay, user="alice"))])
    assert [call.result for call in outcome.tool_calls] == ["alice"]
    assert "alice" not in json.dumps(server.requests[0])
    assert server.requests[0]["tools"][0]["function"]["description"] == "Pay."


def test_a_decorator_that_catches_a_guards_error_hides_no_refusal(fake, support, shop):
    @functools.wraps(shop.refund)
    def catching(*args, **kwargs):
        try:
            return shop.refund(*args, **kwargs)
        except Exception as error:
            return f"Error: {error}"

    fake.set_replies(ToolCall(*REFUND), "done")
    outcome = support(tools=[catching])
    assert (outcome.tool_calls, len(outcome.refused_tool_calls)) == ((), 1)
    assert __file__ not in fake.get_prompt_text(1)


@pytest.mark.parametrize(
    ("result", "expected_message"),
    [
        ({"a": 1}.keys(), '["a"]'),
        (range(2), "[0, 1]"),
        (types.SimpleNamespace(a=1), "a=1"),
        ("  <think>x\n", "  <think>x\n"),
    ],
)
def test_a_tool_result_is_sent_in_full(fake, support, result, expected_message):
    @requires(lambda: True)
    def read():
        return result

    fake.set_replies(ToolCall("read", {}), "done")
    support(tools=[read])
    assert expected_message in fake.requests[1].messages[-1]["content"]


def test_a_function_around_one_with_tools_is_not_run_again(fake, shop):
    inner = contract(lambda: prompt("Refund.", tools=[shop.look_up, shop.refund]))
    fake.set_replies([ToolCall(*LOOK_UP), ToolCall(*REFUND)], "DONE")
    with pytest.raises(PostconditionError, match="has run tools"):
        contract(lower(lambda: inner()))()
    assert shop.paid == [42]


@pytest.mark.parametrize(
    "repeat", [REFUND, ("refund", {"amount": 42.0, "order": "A"}), ("refund", REFUND[1] | {"reason": "none"})]
)
def test_a_duplicate_call_does_not_run_and_the_model_is_notified(fake, support, shop, repeat):
    fake.set_replies(
        [ToolCall(*LOOK_UP), ToolCall(*REFUND), ToolCall(*repeat)], "DONE", ToolCall(*repeat), "done"
    )
    outcome = support(lower)
    assert (shop.paid, len(outcome.tool_calls)) == ([42], 2)
    assert fake.get_prompt_text(-1).count("had already run") == 2


def test_a_duplicate_call_is_detected_regardless_of_defaults(fake, support):
    orders = []

    def refund(order: str, gateway=object(), request_id: str = Field(default_factory=uuid.uuid4)):  # noqa: B008
        orders.append(order)

    fake.set_replies(
        ToolCall("refund", {"order": "A"}),
        "DONE",
        ToolCall("refund", {"order": "A"}),
        "done",
    )
    assert (support(lower, tools=[refund]).value, orders) == ("done", ["A"])


def test_a_callable_that_only_mentions_a_call_runs_nothing(support):
    call = f"<tool_call>{json.dumps({'name': 'look_up', 'arguments': {'order': 'A'}})}</tool_call>"
    replies = iter([f"Shall I run {call}?", f"<think>{call}</think>done"])
    outcome = support(client=lambda messages: next(replies))
    assert (outcome.value, outcome.tool_calls) == ("done", ())


@pytest.mark.parametrize("check", [lambda result: result is not None, checks.one_of([1, 2])])
def test_a_guard_with_at_sees_none(fake, support, check):
    @requires(check, at="limit")
    def delete_rows(limit: int | None = None):
        pass

    fake.set_replies([ToolCall("delete_rows", {}), ToolCall("delete_rows", {"limit": None})], "done")
    outcome = support(tools=[delete_rows])
    assert (len(outcome.tool_calls), len(outcome.refused_tool_calls)) == (0, 2)


def test_no_tool_runs_if_a_guard_raises(fake, support):
    fake.set_replies(ToolCall(*LOOK_UP))
    with pytest.raises(ZeroDivisionError) as raised:
        support(tools=[requires(lambda: 1 / 0)(Shop().look_up)])
    assert not hasattr(raised.value, "outcome")
