"""An exception in a hook does not fail the call."""

import contextlib

import pytest

from llm_contracts import ensures, hookimpl, plugins, prompt


@pytest.fixture
def register():
    with contextlib.ExitStack() as stack:

        def register_hook(name, function):
            plugin = type("Plugin", (), {f"llm_contracts_{name}": hookimpl(function)})()
            plugins().register(plugin)
            stack.callback(plugins().unregister, plugin)

        yield register_hook


@ensures(lambda result: result)
def ask() -> str:
    return prompt("Hi", client=lambda messages: "Hello.")


@pytest.mark.parametrize("name", ["checked", "attempt_finished", "call_finished"])
def test_a_failing_hook_is_logged_and_the_others_still_run(register, caplog, name):
    calls = []
    register(name, lambda self: calls.append(name))
    register(name, lambda self: 1 / 0)
    assert (ask(), calls) == ("Hello.", [name])
    assert "ZeroDivisionError" in caplog.text


def test_a_hook_context_that_raises_on_exit_does_not_fail_the_call(register):
    @contextlib.contextmanager
    def fail_on_exit():
        yield
        raise OSError

    register("around", lambda self: fail_on_exit())
    assert ask() == "Hello."


def test_an_async_hook_is_rejected(register):
    async def note_call(self):
        pass

    with pytest.raises(TypeError, match="never awaited"):
        register("call_finished", note_call)
    assert ask() == "Hello."
