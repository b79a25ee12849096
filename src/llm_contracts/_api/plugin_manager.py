"""A plugin manager that logs errors from notification hooks instead of raising, and rejects async hooks."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import pluggy

from .._hooks import logger

# These run after a reply was billed or a tool had side effects, so their errors must not fail the call.
_NOTIFICATION_HOOKS = {
    "llm_contracts_checked",
    "llm_contracts_tool_called",
    "llm_contracts_attempt_finished",
    "llm_contracts_call_finished",
}
_CONTEXT_HOOKS = {"llm_contracts_around", "llm_contracts_around_tool"}


class PluginManager(pluggy.PluginManager):
    def register(self, plugin: object, name: str | None = None) -> str | None:
        for attribute in dir(plugin):
            if self.parse_hookimpl_opts(plugin, attribute) is not None:
                _raise_if_async(inspect.unwrap(getattr(plugin, attribute)), attribute)
        registered_name = super().register(plugin, name)
        for caller in self.get_hookcallers(plugin) or ():
            for hook in caller.get_hookimpls():
                if hook.plugin is plugin and not (hook.wrapper or hook.hookwrapper):
                    hook.function = _isolate_hook(hook.function, caller.name)  # type: ignore[misc]
        return registered_name


def _raise_if_async(function: object, name: str) -> None:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"The hook {name} is async, but hooks are never awaited. "
            "Make it a plain `def`, and start a task in it if it has async work."
        )


def _isolate_hook(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def call_hook(*arguments: object) -> object:
        try:
            result = function(*arguments)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"The hook {name} returned a coroutine, but hooks are never awaited.")
        except Exception:
            if name not in _NOTIFICATION_HOOKS:
                raise
            logger.exception("The hook %s failed", name)
            return None
        return _log_exit_errors(result, name) if result and name in _CONTEXT_HOOKS else result

    return call_hook


@contextmanager
def _log_exit_errors(context: AbstractContextManager[object], name: str) -> Iterator[None]:
    has_succeeded = False
    try:
        with context:
            yield
            has_succeeded = True
    except Exception:
        if not has_succeeded:
            raise
        logger.exception("The context of the hook %s failed on exit", name)
