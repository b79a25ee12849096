"""The hooks for each test's setup, call and teardown, which add the recorder's results to its reports."""

import re
from collections.abc import Callable, Generator, Mapping, Sequence

import pytest

from llm_contracts import PostconditionError
from llm_contracts._plugin_api import escape_unprintable, format_value

from ..cassettes.inventory import Inventory
from ..cassettes.misses import summarize_misses
from ..cassettes.privacy import digest_row, unescape_id
from ..cassettes.redaction import get_environment_keys
from ..gates.data_sets import Row, build_rows, get_test_function_id, is_wrong_answer
from ..interception.interceptor import Interceptor
from ..mutation.runner import Mutator
from ..parameters import select_data_parameters
from ..protocol import BLOCKED_REQUEST_FILENAME
from ..reports import calls, layouts
from ..reports.call_counts import filter_model_calls
from ..reports.costs import sum_usage_by_model
from ..reports.evaluation_sections import build_evaluation_section, truncate_value
from ..results import EvaluationRecord, RowIdentity, RowRecord, RowStatus, SampleRecord
from ..run import Run, format_command
from ..scopes import FixtureScope, TestScope
from .payloads import MissRecord, Results
from .recorder import Recorder
from .result_collector import ResultCollector

_MAX_MISS_CALL_COUNT = 5
_TRANSIENT_ERROR_MESSAGE = (
    "The provider rejected the key, was out of quota or was unavailable. That is no wrong answer, so it is "
    "neither counted nor stored. pytest --llm-record sends the request again."
)
_TRUNCATED_TOKEN_PATTERN = re.compile(r"""[^\s'"]{0,200}\.\.\.[^\s'"]*""")
_TRUNCATED_OR_ESCAPED_VALUES_PATTERN = re.compile(r"""['"](?=.{0,500}?(?:\.\.\.|\\)).*""")


class PhaseHooks:
    def __init__(
        self,
        run: Run,
        recorder: Recorder,
        collector: ResultCollector,
        interceptor: Interceptor,
        inventory: Inventory,
    ) -> None:
        self.orphans: list[str] = []
        self._run, self._config = run, run.config
        self._recorder, self._interceptor, self._inventory = recorder, interceptor, inventory
        self._collector, self._redactor = collector, collector.redactor
        self._mutator: Mutator | None = None
        self._rows: dict[pytest.Item, Row] = {}
        self._should_intercept = self._is_installed = self._is_in_body = False
        self._pending_fixtures: list[FixtureScope] = []
        self._fixture_evaluations: dict[str, list[EvaluationRecord]] = {}
        self._confirmed_fixtures: dict[str, str | None] = {}
        """By owner id, the data set whose row first passed with the fixture, or None for any other test."""

    def prepare_session(
        self, session: pytest.Session, collected: Mapping[str, Sequence[pytest.Item | pytest.Collector]]
    ) -> None:
        """Build the rows of `session`, and install the interceptor, since contracts are in use.

        Installing it before any test runs ensures that a test's own mocks wrap it, and not the reverse.
        """
        self._rows = build_rows(session.items, collected)
        self._should_intercept = not self._config.option.collectonly
        self._is_installed = False
        if self._should_intercept:
            self._is_installed = self._interceptor.install_transports()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Generator[None]:
        if self._config.option.llm_mutate and self._mutator is None:
            self._mutator = Mutator(
                self._run.cassette_directory, bool(self._config.hook.pytest_llm_redact.get_hookimpls())
            )
            self._interceptor.on_accepted = self._mutator.enqueue_call
            self._interceptor.before_model_call = self._mutator.raise_if_running
        if not self._is_installed:  # The wrappers may have been installed during a test, on top of a mock.
            self._is_installed = self._interceptor.install_transports()
        try:
            return (yield)
        finally:
            self._identify_row()

    def _identify_row(self) -> None:
        """Set the key of the running row of a data set, before the test can mutate its parameters."""
        scope = self._run.scopes[0] if self._run.scopes else None
        if isinstance(scope, TestScope) and (row := self._rows.get(scope.item)) and row.is_in_data_set:
            # A group is identified by its name, since its value may be the prompt that changes.
            text = format_value(select_data_parameters(scope.item, row.plan["by"]))
            secrets = get_environment_keys().values()
            scope.row_key = digest_row([unescape_id(row.group), text], scope.redaction_hooks, secrets)
            scope.row_inputs = text

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None]:
        self._is_in_body = True
        try:
            return (yield)
        finally:
            self._is_in_body = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        scope = self._run.scopes[0] if self._run.scopes else None
        if not isinstance(scope, TestScope):
            return report
        row, error = self._rows.get(scope.item), call.excinfo.value if call.excinfo else None
        may_tolerate = row is not None and row.is_failure_tolerated and report.when == "call"
        if self._is_in_body:
            _record_subtest(scope, report, error, may_tolerate and is_wrong_answer(error))
            return report
        is_wrong = is_wrong_answer(error)
        if scope.subtest_failure and not report.failed and not hasattr(report, "wasxfail"):
            report.outcome, report.longrepr, is_wrong = "failed", scope.subtest_failure, True
        scope.subtest_failure = None
        if self._mutator:
            self._mutator.process_queue()
        self._report_recorder_failures(scope, report)
        if scope.is_gated and (report.when == "call" or not report.passed):
            self._exclude_transient_error(scope, report)
        if report.failed or (report.skipped and hasattr(report, "wasxfail")):
            scope.failure_reason = scope.failure_reason or _format_failure_reason(scope, report, error)
        elif report.skipped:
            scope.was_skipped = True
            is_marked = any(map(scope.item.get_closest_marker, ("skip", "skipif")))
            scope.is_skip_declared = is_marked and report.when == "setup"
        if may_tolerate and is_wrong and report.failed and not hasattr(report, "llm_missed"):
            report.outcome = "skipped"
            vars(report)["wasxfail"] = "min_pass decides: " + escape_unprintable(
                self._redactor.redact(scope.failure_reason or "")
            )
        else:
            if report.failed:
                self._add_failure_details(scope, report)
            scope.has_failed |= not report.passed
            scope.expects_failure |= hasattr(report, "wasxfail")
        scope.has_run |= report.when == "call"
        if report.when == "teardown" and not scope.sample_number:
            self.close_test(scope, report, passed=not scope.has_failed)
        return report

    def _exclude_transient_error(self, scope: TestScope, report: pytest.TestReport) -> None:
        """Fail a row or sample that got a transient error, unless it passed on a later response."""
        has_error = self._collector.has_transient_error(scope, last_only=report.passed)
        if has_error and not hasattr(report, "llm_missed"):
            report.outcome = "failed"
            report.longrepr = f"{_TRANSIENT_ERROR_MESSAGE}\n\n{report.longreprtext}"
            vars(report).pop("wasxfail", None)
            vars(report)["llm_missed"] = {}
            scope.has_missed = True

    def _add_failure_details(self, scope: TestScope, report: pytest.TestReport) -> None:
        lines = []
        fixture_names = getattr(scope.item, "fixturenames", ())
        evaluations = [record for name in fixture_names for record in self._fixture_evaluations.get(name, ())]
        if evaluations := evaluations + scope.evaluations:
            lines += layouts.render_terminal_lines(build_evaluation_section(evaluations, lists_rows=True))
        # The misses of a batch are already summarized.
        is_batch_miss = scope.has_missed and sum(call["count"] for call in scope.calls) > _MAX_MISS_CALL_COUNT
        if scope.calls and not scope.evaluations and not is_batch_miss:
            lines.append(
                calls.format_transcript(scope.calls[scope.first_call_index :], self._redactor.redact)
            )
        if self._collector.has_staged_replies():
            adopt_command = format_command("--llm-adopt", [self._run.get_target(scope.item)])
            lines.append(
                f"The cassette is unchanged. To use the new replies once the test is fixed: {adopt_command}"
            )
        elif self._collector.has_replayed(scope) and not hasattr(report, "llm_missed"):
            lines.append("Recorded replies replay, also under --llm-record. For new ones: --llm-rerecord")
        if any(lines):
            report.sections.append(("llm contracts", "\n".join(lines)))

    def end_fixture(self, scope: FixtureScope, passed: bool) -> None:
        self._recorder.end_scope(scope)
        if not scope.is_teardown:
            self._fixture_evaluations[scope.name] = scope.evaluations
        if passed:
            self._pending_fixtures.append(scope)
        else:
            self._collector.close_scope(scope)

    def add_sample_record(self, record: SampleRecord) -> None:
        self._collector.results.samples.append(record)

    def close_test(self, scope: TestScope, report: pytest.TestReport, passed: bool) -> None:
        recorder, collector = self._recorder, self._collector
        self._run.scopes.clear()
        self._interceptor.clear_running_calls()
        recorder.end_scope(scope)
        passed = passed and scope.has_run and not scope.has_skipped_subtest and not collector.failures
        row = self._rows.get(scope.item)
        gate = row.plan["test"] if row and row.is_failure_tolerated else None
        if passed:
            collector.confirm_scope(scope, gate)
        elif scope.has_failed and collector.has_staged_replies():
            collector.results.adoptable_targets.append(self._run.get_target(scope.item))
        collector.close_scope(scope)
        self._finalize_fixtures(scope.item, passed, gate)
        recorder.update_environment()
        if row and row.plan["is_whole"] and row.index == 0 and self._run.mode == "record":
            collector.results.completed_tests.append(row.plan["test"])
        self._report_recorder_failures(scope, report)
        results, collector.results = collector.results, Results()
        if not scope.sample_number and scope.item in self._rows:
            self._record_row(scope, self._rows[scope.item], results)
        for record in results.scopes:
            if record.owner == scope.owner:
                record.test = get_test_function_id(scope.item)
                record.passed = passed and (scope.failure_reason is None or scope.sample_number > 0)
        if results != Results():
            report.user_properties += calls.build_junit_properties(results.scopes)
            calls.prepare_for_report(
                results.scopes, self._redactor.build_redactor(), bool(self._config.option.llm_report)
            )
            vars(report)["llm_contracts"] = results.to_dict()

    def _record_row(self, scope: TestScope, row: Row, results: Results) -> None:
        recorded_result = self._collector.load_recorded_row(scope) if self._run.mode == "live" else None
        is_reported = recorded_result or row.is_in_data_set
        if self._run.mode == "live" and row.is_in_data_set and not recorded_result:
            results.uncompared_row_count += 1
        if not is_reported or not (scope.has_run or scope.has_failed):  # As under --setup-only.
            return
        redact = self._redactor.build_redactor()
        results.rows.append(
            RowRecord(
                plan=row.plan,
                node=scope.item.nodeid,
                name=_redact_name(row.name, redact, row.pair_index),
                group=_redact_name(row.group, redact, row.group_index),
                position=row.index,
                pair=row.pair_index,
                is_skip_declared=scope.is_skip_declared,
                is_placeholder=row.is_placeholder,
                status=_get_row_status(scope),
                reason=redact(scope.failure_reason or ""),
                spent=sum_usage_by_model(
                    [
                        *scope.direct_usage,
                        *(usage for call in filter_model_calls(scope.calls) for usage in call["spent"]),
                    ]
                ),
                recorded=recorded_result,
                inputs=truncate_value(redact(scope.row_inputs)),
            )
        )
        if scope.row_key and not scope.is_live:
            results.rows[-1]["identity"] = RowIdentity(
                key=scope.row_key, fingerprint=scope.fingerprint, owner=scope.owner
            )

    def _finalize_fixtures(self, item: pytest.Item, passed: bool, gate: str | None) -> None:
        """Confirm the recordings of each wider-scoped fixture once a test has passed with them."""
        pending, self._pending_fixtures = self._pending_fixtures, []
        torn_down_owners = {scope.owner for scope in pending if scope.is_teardown}
        for scope in pending:
            if passed and (scope.item is item or scope.name in getattr(item, "fixturenames", ())):
                self._confirmed_fixtures.setdefault(scope.owner, gate)
            if scope.owner in self._confirmed_fixtures:
                self._collector.confirm_scope(scope, self._confirmed_fixtures[scope.owner])
            elif scope.owner not in torn_down_owners:
                self._pending_fixtures.append(scope)
                continue
            self._collector.close_scope(scope)

    def _report_recorder_failures(self, scope: TestScope, report: pytest.TestReport) -> None:
        failures, self._collector.failures = self._collector.failures, []
        if not failures:
            return
        text, target = summarize_misses(failures), self._run.get_target(scope.item)
        report.outcome, report.longrepr = "failed", text
        vars(report).pop("wasxfail", None)
        miss_record: Mapping[str, object] = {}
        if all(miss.cause for miss in failures):
            report.longrepr = (
                f"{text}\nNothing was sent. To record it: {format_command('--llm-record', [target])}"
            )
            scope.has_missed = True
            miss_record = MissRecord(
                cause=repr(sorted({miss.cause for miss in failures})), text=text, target=target
            )
        vars(report)["llm_missed"] = miss_record

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        for scope in self._run.scopes[::-1]:  # Left open by Ctrl-C.
            self._recorder.end_scope(scope)
        self._run.scopes.clear()
        self._recorder.is_session_finished = True
        self._recorder.update_environment()
        if self._collector.failures:  # No test remains to report them.
            (self._run.ipc_directory / BLOCKED_REQUEST_FILENAME).write_text(
                self._collector.failures[0].text, encoding="utf-8"
            )
        if self._run.has_cassettes and not self._config.pluginmanager.hasplugin("dsession"):
            self.orphans += map(str, self._inventory.find_orphans())
            if hasattr(self._config, "workeroutput"):
                self._config.workeroutput["llm_orphans"] = self.orphans


def _get_row_status(scope: TestScope) -> RowStatus:
    if scope.has_missed:  # The miss has already failed the run, and is no result of the model.
        return "unrecorded"
    if scope.failure_reason is not None:
        return "failed"
    return "skipped" if scope.was_skipped else "passed"


def _redact_name(name: str, redact: Callable[[str], str], index: int) -> str:
    """Return `name` redacted, with `index + 1` appended if it changed, since redacted names may collide."""
    text = unescape_id(name)
    redacted = redact(text)
    return name if redacted == text else f"{redacted} ({index + 1})"


def _format_failure_reason(scope: TestScope, report: pytest.TestReport, error: BaseException | None) -> str:
    """Return a one-line reason for the failure in `report`."""
    while isinstance(error, BaseExceptionGroup) and is_wrong_answer(error):
        error = error.exceptions[0]
    text = str(report.longrepr if error is None or hasattr(report, "llm_missed") else error)
    # pytest truncates long values in the middle, and redaction would not recognize half of a secret.
    text = _TRUNCATED_TOKEN_PATTERN.sub("...", text)
    if scope.redaction_hooks:  # A hook's pattern may span words, and would not match an escaped value.
        text = _TRUNCATED_OR_ESCAPED_VALUES_PATTERN.sub("...", text)
    lines = [line.strip() for line in text.splitlines() if line.strip()] or [""]
    if isinstance(error, PostconditionError):
        return " ".join([lines[0], *[line for line in lines if line.startswith("broke: ")][-1:]])
    if error is None or (is_wrong_answer(error) and lines[0]):
        return lines[0]
    return f"{type(error).__name__}: {lines[0]}"


def _record_subtest(
    scope: TestScope, report: pytest.TestReport, error: BaseException | None, is_tolerated: bool
) -> None:
    scope.has_skipped_subtest |= report.skipped
    if not report.failed:
        return
    scope.has_failed |= not is_tolerated
    scope.failure_reason = scope.failure_reason or _format_failure_reason(scope, report, error)
    if (
        scope.sample_number or is_tolerated
    ):  # It fails only its sample or row. `min_pass` decides the test's result.
        scope.subtest_failure = scope.subtest_failure or report.longrepr
        path, line, _ = report.location
        report.outcome, report.longrepr = "skipped", (path, line or 0, "Counted as a failed sample or row.")
