"""A finished call retains no references, so its arguments and answer are freed immediately."""

import asyncio
import gc
import weakref

import openai
import pytest
from fastapi.encoders import jsonable_encoder
from pydantic import BaseModel

from llm_contracts import batch, contract, ensures, hookimpl, plugins, prompt, run, stream, with_contract


class Page(BaseModel):
    text: str


@ensures(lambda result: result.text.islower())
def rewrite(page: Page) -> Page:
    return prompt(page.text)


@contract
async def rewrite_async(page: Page) -> Page:
    return prompt(page.text)


@contract
def rewrite_with_user_client(page: Page) -> Page:
    return openai.OpenAI().chat.completions.create(model="m", messages=with_contract(page.text))


async def rewrite_in_batch(page):
    return [outcome.value async for outcome in batch(rewrite_async, [page])][0]  # noqa: RUF015


@pytest.mark.parametrize(
    "call",
    [
        rewrite,
        rewrite_with_user_client,
        lambda page: asyncio.run(rewrite_async(page)),
        lambda page: list(stream(rewrite, page))[-1].outcome.value,
        lambda page: asyncio.run(rewrite_in_batch(page)),
    ],
)
def test_argument_and_answer_are_freed_without_garbage_collection(server, call):
    server.set_replies("No JSON.", {"text": "new"})
    gc.disable()
    try:
        page = Page(text="old")
        references = [weakref.ref(page), weakref.ref(call(page))]
        del page
        assert [weak_reference() for weak_reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_plugin_may_retain_its_hook_arguments(server):
    observed = []

    class RetainingPlugin:
        @hookimpl
        def llm_contracts_attempt_started(self, trial):
            observed.append((trial, trial.call))

    server.set_replies({"text": "new"})
    plugins().register(plugin := RetainingPlugin())
    try:
        rewrite(Page(text="old"))
    finally:
        plugins().unregister(plugin)
    [(trial, call)] = observed
    assert (trial.call is call, call.arguments["page"].text, call.attempts[0].value.text) == (
        True,
        "old",
        "new",
    )


def test_a_failed_outcome_has_no_reference_cycle(server):
    server.set_replies("No JSON.")
    gc.disable()
    try:
        outcome = run(rewrite, Page(text="old"))
        assert outcome.error.outcome.attempts == outcome.attempts
        reference = weakref.ref(outcome)
        del outcome
        assert reference() is None
    finally:
        gc.enable()
    assert jsonable_encoder(run(rewrite, Page(text="old")))["attempts"][0]["reply"] == "No JSON."
