"""The always-active plugin: it tracks the current test or fixture, and activates the other parts lazily.

A suite that uses no contract imports no further module, and gets only one more environment variable.
"""

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pytest

from .. import bridge
from ..protocol import BLOCKED_REQUEST_FILENAME, IPC_DIRECTORY_VARIABLE
from ..run import Run
from ..scopes import FixtureScope, TestScope, get_public_name

if TYPE_CHECKING:
    from ..interception.interceptor import Interceptor
    from .phases import PhaseHooks
    from .recorder import Recorder
    from .summary import Summary


class _Components(NamedTuple):
    """The objects that are created on activation."""

    recorder: Recorder
    interceptor: Interceptor
    phase_hooks: PhaseHooks


class ScopeTracker:
    def __init__(self, config: pytest.Config) -> None:
        self.config, self.run = config, Run(config)
        self._fixture_params: dict[str, tuple[str, ...]] = {}
        self._collected: dict[str, list[pytest.Item | pytest.Collector]] = {}
        self._preexisting_threads = set(threading.enumerate())
        self._outer_ipc_directory = os.environ.get(IPC_DIRECTORY_VARIABLE)
        self._components: _Components | None = None
        self._activation_lock = threading.RLock()
        self._cleanups = ExitStack()
        self._has_started = False
        self._has_placeholder_keys = False
        self._is_summary_initialized = False
        self._create_ipc_directory()
        self.run.shared_directory = self.ipc_directory
        bridge.runs.append(self)
        config.add_cleanup(self._release_resources)
        if self.run.has_cassettes:  # A conftest may build a client as it is imported.
            self._install_placeholder_keys()

    def _create_ipc_directory(self) -> None:
        self.pid, self.ipc_directory = os.getpid(), Path(tempfile.mkdtemp(prefix="llm-contracts-"))
        self.run.ipc_directory = self.ipc_directory
        os.environ[IPC_DIRECTORY_VARIABLE] = str(self.ipc_directory)

    def _install_placeholder_keys(self) -> None:
        if self._has_placeholder_keys:
            return
        from ..interception import placeholder_keys

        if not self.run.can_send:
            self._cleanups.callback(placeholder_keys.install_wrappers(bridge.get_current_interceptor))
        self._has_placeholder_keys = True

    def on_runtime_import(self) -> None:
        """Install the placeholder keys while the runtime is being imported.

        Full activation has to wait, because it needs the completely imported runtime.
        """
        self._install_placeholder_keys()

    @property
    def interceptor(self) -> Interceptor:
        return (self._components or self._activate()).interceptor

    def _activate(self) -> _Components:
        from ..cassettes.inventory import Inventory
        from ..gates.samples import Sampler
        from ..interception.interceptor import Interceptor
        from .phases import PhaseHooks
        from .recorder import Recorder
        from .result_collector import ResultCollector

        with self._activation_lock:
            if self._components is None:
                inventory = Inventory(
                    self.config, self.run.cassette_directory, self.run.relative_root, get_public_name
                )
                collector = ResultCollector(self.run)
                recorder = Recorder(self.run, inventory, collector)
                interceptor = Interceptor(recorder, bridge.get_current_interceptor, is_child=False)
                phase_hooks = PhaseHooks(self.run, recorder, collector, interceptor, inventory)
                self._components = _Components(recorder, interceptor, phase_hooks)
                sampler = Sampler(self.run, phase_hooks.add_sample_record, phase_hooks.close_test)
                for plugin in (phase_hooks, inventory, sampler):
                    self.config.pluginmanager.register(plugin)
                self._start_ipc_server(recorder)
                self._install_placeholder_keys()
                if self._has_started:
                    self.register_summary()
            return self._components

    def _start_ipc_server(self, recorder: Recorder) -> None:
        from ..interception.ipc import IpcServer

        self._ipc_server = IpcServer(recorder, self.ipc_directory)

    def register_summary(self) -> Summary | None:
        """Register and return the summary plugin. Return None on later calls, or if none is needed.

        Only the controller has a summary. xdist workers send it their results on their test reports.
        """
        if self._is_summary_initialized:
            return None
        from .summary import Summary

        self._is_summary_initialized = True
        if hasattr(self.config, "workerinput") or self.config.option.collectonly:
            return None
        summary = Summary(self.run, lambda: self._components.phase_hooks.orphans if self._components else [])
        self.config.pluginmanager.register(summary)
        return summary

    def _release_resources(self) -> None:
        bridge.runs.remove(self)
        if self._components:
            self._ipc_server.close()
            self._components.recorder.environment.close()
        shutil.rmtree(self.ipc_directory, ignore_errors=True)
        # A thread or child process that is still running finds no IPC directory, and so sends nothing.
        if not bridge.runs and self._is_main_program():
            return
        os.environ.pop(IPC_DIRECTORY_VARIABLE, None)
        if self._outer_ipc_directory:
            os.environ[IPC_DIRECTORY_VARIABLE] = self._outer_ipc_directory
        self._cleanups.close()
        remaining_threads = set() if bridge.runs else set(threading.enumerate()) - self._preexisting_threads
        bridge.register_orphaned_threads(remaining_threads, self.ipc_directory)
        if self._components and not remaining_threads:
            self._components.interceptor.uninstall_transports()

    def _is_main_program(self) -> bool:
        """Return False if a program called `pytest.main()`, and so may call a model afterwards."""
        program = Path(sys.argv[0] if sys.argv else "")
        is_pytest = program.stem in ("pytest", "py.test") or program.parts[-2:] == ("pytest", "__main__.py")
        return is_pytest or hasattr(self.config, "workerinput")

    def pytest_sessionstart(self) -> None:
        self._has_started = True
        option = self.config.option
        if worker := getattr(self.config, "workerinput", None):
            self.run.shared_directory = Path(worker.get("llm_shared_directory", self.ipc_directory))
        if self.run.has_cassettes or self.run.mode != "replay" or self.config.getini("llm_cover_all"):
            self._activate()
        if (
            self._components
            or option.llm_report
            or option.llm_fail_under is not None
            or option.llm_baseline is not None
        ):
            self.register_summary()

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["llm_shared_directory"] = str(self.ipc_directory)
        if not self.config.pluginmanager.has_plugin("llm-contracts-relay"):
            self.config.pluginmanager.register(_ReportRelay(self), "llm-contracts-relay")

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if isinstance(collector, pytest.Module | pytest.Class):
            self._collected[collector.nodeid] = list(report.result)
        return report

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        is_marked = any(item.get_closest_marker("llm") for item in session.items)
        if self._components or is_marked or "llm_contracts" in sys.modules:
            self._activate().phase_hooks.prepare_session(session, self._collected)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if self.pid != os.getpid():  # pytest-forked runs each test in a process of its own.
            self._create_ipc_directory()
            if self._components:
                self._start_ipc_server(self._components.recorder)
        scopes = self.run.scopes
        if not (scopes and scopes[0].item is item and scopes[0].sample_number):
            scopes[:] = [TestScope(item)]
        self._update_environment()

    def _update_environment(self) -> None:
        if self._components:
            self._components.recorder.update_environment()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[object], request: pytest.FixtureRequest
    ) -> Generator[None, object, object]:
        scopes = self.run.scopes
        if request.scope == "function" or not scopes:
            return (yield)
        setup = FixtureScope(scopes[0].item, fixturedef, request, self._fixture_params)
        teardown = setup.copy_for_teardown()
        # Finalizers run in reverse order, so these two enclose those of the fixture.
        request.addfinalizer(lambda: self._exit_scope(teardown, passed=setup.has_passed))
        self._enter_scope(setup)
        try:
            result = yield
            setup.has_passed = True
            return result
        finally:
            request.addfinalizer(lambda: self._enter_scope(teardown))
            self._exit_scope(setup, setup.has_passed)

    def _enter_scope(self, scope: FixtureScope) -> None:
        self.run.scopes.append(scope)
        self._update_environment()

    def _exit_scope(self, scope: FixtureScope, passed: bool) -> None:
        self.run.scopes.remove(scope)
        if self._components:
            self._components.phase_hooks.end_fixture(scope, passed)
        self._update_environment()

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Fail the session if a model call was rejected and no test or active recorder could report it."""
        blocked_request_path = self.ipc_directory / BLOCKED_REQUEST_FILENAME
        if blocked_request_path.exists():
            output = getattr(self.config, "workeroutput", None)
            if output is not None:
                output["llm_blocked_request"] = blocked_request_path.read_text(encoding="utf-8")
            elif session.exitstatus == pytest.ExitCode.OK:
                session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        if message := getattr(node, "workeroutput", {}).get("llm_blocked_request"):
            (self.ipc_directory / BLOCKED_REQUEST_FILENAME).write_text(message, encoding="utf-8")

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if (blocked_request_path := self.ipc_directory / BLOCKED_REQUEST_FILENAME).exists():
            terminalreporter.line(f"FAIL: {blocked_request_path.read_text(encoding='utf-8')}")


class _ReportRelay:
    """Registers the controller's summary at the first results, since only xdist workers import the tests."""

    def __init__(self, tracker: ScopeTracker) -> None:
        self._tracker = tracker

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        has_results = hasattr(report, "llm_contracts") or hasattr(report, "llm_missed")
        if not has_results:
            return
        summary = self._tracker.register_summary()
        if summary:  # It was registered too late for pytest to pass it this report.
            summary.pytest_runtest_logreport(report)
