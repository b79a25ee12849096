"""The scope of `configure()` across threads and tasks."""

import asyncio
import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from llm_contracts import ConfigurationError, configure, contract, prompt


@contract
def get_model() -> str:
    return prompt("Hi", client=lambda messages, model: model)


def call_on_other_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_a_call_applies_to_every_thread_even_if_its_result_is_kept(server):
    handles = [configure(model="process")]
    assert call_on_other_thread(get_model) == "process"
    with configure(model="block"):
        assert (get_model(), call_on_other_thread(get_model)) == ("block", "process")
    assert (get_model(), len(handles)) == ("process", 1)


def test_a_block_is_never_visible_to_another_thread(server):
    is_done = threading.Event()

    def enter_blocks():
        while not is_done.is_set():
            with configure(model="tenant"), contextlib.ExitStack() as stack:
                stack.enter_context(configure(model="tenant"))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(2) as pool:
        futures = [pool.submit(enter_blocks) for _ in range(2)]
        try:
            models = {get_model() for _ in range(1000)}
        finally:
            is_done.set()
            sys.setswitchinterval(interval)
    assert (models, [future.exception() for future in futures]) == ({"test-model"}, [None, None])


def test_a_missing_setting_names_a_block_in_another_task(server, monkeypatch):
    monkeypatch.delenv("LLM_CONTRACTS_MODEL")

    async def run_lifespan(started):
        with configure(model="m"):
            started.set()
            await asyncio.Event().wait()

    async def main():
        lifespan = asyncio.create_task(run_lifespan(started := asyncio.Event()))
        await started.wait()
        with pytest.raises(ConfigurationError, match="open in another thread or task"):
            contract(lambda: prompt("Hi"))()
        lifespan.cancel()

    asyncio.run(main())
