"""The default async client, which spreads requests over several pools."""

import asyncio
import subprocess
import sys
from dataclasses import replace

import pytest
from server import build_completion, build_error

from llm_contracts import contract, prompt, stream


@contract
async def ask(text: str, model: str = "m") -> str:
    return prompt(text, model=model)


@pytest.mark.parametrize("model", ["m", "anthropic:m"])
def test_each_of_many_calls_gets_its_own_answer(server, model):
    async def main():
        return await asyncio.gather(*(ask(f"call {number}", model) for number in range(40)))

    server.set_replies(lambda request: request["messages"][0]["content"])
    assert asyncio.run(main()) == [f"call {number}" for number in range(40)]


def test_every_exit_path_releases_the_pool_slot(server, monkeypatch):
    monkeypatch.setattr("llm_contracts._providers.pools._MAX_CONNECTIONS", 1)

    async def main():
        server.set_replies("A long enough answer.")
        assert [update async for update in stream(ask, "Hi")][-1].outcome.ok
        abandoned_stream = stream(ask, "Hi")
        await anext(abandoned_stream)
        await abandoned_stream.aclose()
        cancelled = asyncio.create_task(ask("Hi"))
        await asyncio.sleep(0)
        cancelled.cancel()
        server.set_replies(build_error(400, "No."))
        with pytest.raises(Exception, match="No."):
            await ask("Hi")
        server.set_replies("Done.")
        return await ask("Hi")

    assert asyncio.run(asyncio.wait_for(main(), 20)) == "Done."


def test_a_proxy_in_the_environment_is_used(server, start_server, monkeypatch):
    proxy = start_server()
    proxy.set_replies("Through the proxy.")
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", proxy.root_url)
    assert asyncio.run(ask("Hi")) == "Through the proxy."


def test_a_gateways_cookie_is_sent_back(server):
    async def main():
        return await ask("Hi"), await ask("Hi")

    server.set_replies(replace(build_completion("Yes."), headers={"set-cookie": "node=7"}))
    asyncio.run(main())
    assert server.headers[1]["cookie"] == "node=7"


def test_default_clients_leave_no_warning(server):
    program = """
import asyncio, gc
from llm_contracts import contract, prompt

async def ask_async():
    return prompt("Hi")

print(contract(lambda: prompt("Hi"))(), asyncio.run(contract(ask_async)()))
gc.collect()
"""
    server.set_replies("ok")
    result = subprocess.run(
        [sys.executable, "-X", "dev", "-W", "error", "-c", program], capture_output=True, text=True
    )
    assert (result.stdout, result.stderr) == ("ok ok\n", "")
