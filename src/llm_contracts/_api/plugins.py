"""The plugin manager."""

import os
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import pluggy

from .. import _integrations  # noqa: F401  # Importing it registers the integrations.
from .._hooks import Hooks, hookimpl
from .._integration_registry import get_active_integrations, integrations_by_package
from .._providers.registry import parse_response
from .._types import Reply
from .logging_plugin import LoggingPlugin
from .plugin_manager import PluginManager


class _BuiltinResponseParser:
    @hookimpl(trylast=True)
    def llm_contracts_read(self, response: object) -> Reply | None:
        if reply := parse_response(response):
            return reply
        for integration in get_active_integrations():
            if reply := integration.parse_response(response):
                return reply
        return None


class _BuiltinHooks(LoggingPlugin, _BuiltinResponseParser):
    """A replacement for pluggy's slower hook relay, used while only the built-in plugins are active."""

    def _ignore_hook(self, **arguments: object) -> None:
        pass

    def _get_no_contexts(self, **arguments: object) -> tuple[()]:
        return ()

    llm_contracts_call_started = llm_contracts_attempt_started = llm_contracts_setting = _ignore_hook
    llm_contracts_evaluated = llm_contracts_calibrated = _ignore_hook
    llm_contracts_around = llm_contracts_around_tool = _get_no_contexts


_ALWAYS_ACTIVE_PLUGINS = (_BuiltinResponseParser(), LoggingPlugin())


@cache
def plugins() -> pluggy.PluginManager:
    """Return the plugin manager, with the built-in plugins and `llm_contracts` entry points registered."""
    manager = PluginManager("llm_contracts")
    manager.add_hookspecs(Hooks)
    for plugin in _ALWAYS_ACTIVE_PLUGINS:
        manager.register(plugin)
    for integration in integrations_by_package.values():
        if (integration_plugin := integration.create_plugin()) is not None:
            manager.register(integration_plugin)
    manager.load_setuptools_entrypoints("llm_contracts")
    return manager


def get_hook_relay() -> Any:
    """Return the object on which a call invokes its hooks. A plugin is skipped only if it reports idle."""
    manager = plugins()
    active_plugins = [
        plugin
        for _, plugin in manager.list_name_plugin()
        if not getattr(plugin, "_llm_contracts_is_idle", lambda: False)()
    ]
    return _BuiltinHooks() if tuple(active_plugins) == _ALWAYS_ACTIVE_PLUGINS else manager.hook


def notify_test_runner() -> None:
    """Tell a test runner's plugin that the runtime was imported, in a test or in its child process."""
    if "LLM_CONTRACTS_PYTEST" in os.environ:
        for entry_point in entry_points(group="llm_contracts.on_test_import"):
            entry_point.load()()
