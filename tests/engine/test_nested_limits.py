"""A `token_budget` includes nested calls."""

import asyncio

import openai
import pytest

from llm_contracts import batch, contract, ensures, prompt, run


@contract(fallback=lambda outcome: "fallback")
def summarize(page) -> str:
    return prompt(page)


@contract
def summarize_with_own_client(page) -> str:
    with openai.OpenAI() as client:
        return client.chat.completions.create(model="m", messages=[{"role": "user", "content": page}])


@pytest.mark.parametrize(
    "body",
    [
        lambda pages: [summarize(page) for page in pages],
        lambda pages: [summarize_with_own_client(page) for page in pages],
        lambda pages: [outcome.value for outcome in batch(summarize, pages, concurrency=1)],
        lambda pages: contract(lambda: [summarize(page) for page in pages])(),
    ],
)
def test_no_inner_request_starts_after_the_budget_is_exhausted(server, body):
    server.set_numbered_replies()
    outcome = run(contract(token_budget=20)(body), list("abcdef"))
    assert ("token_budget of 20" in str(outcome.error), len(server.requests)) == (True, 2)


def test_inner_calls_in_a_task_group(server):
    @contract
    async def summarize_async(page) -> str:
        return prompt(page)

    @contract(token_budget=10)
    async def summarize_all() -> None:
        await summarize_async("a")
        async with asyncio.TaskGroup() as group:
            group.create_task(summarize_async("b"))

    server.set_numbered_replies()
    assert ("token_budget" in str(asyncio.run(run(summarize_all)).error), len(server.requests)) == (True, 1)


def test_an_inner_function_that_calls_no_model_still_runs(server):
    server.set_numbered_replies()
    to_upper = ensures(lambda result: result)(lambda text: text.upper())
    assert contract(token_budget=10)(lambda: to_upper(summarize("a")))() == "REPLY 1"
