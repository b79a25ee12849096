"""The end of the session on the controller: pruning, gates and the report. Workers only send results."""

import contextlib
import json
import os
import shutil
import threading
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import pytest

from llm_contracts._plugin_api import escape_unprintable

from ..cassettes import files
from ..cassettes.inventory import get_test_id
from ..cassettes.store import CassetteStore
from ..gates import baselines
from ..gates.gate_item import report_failed_gates, report_failure
from ..gates.git import resolve_commit
from ..gates.stored_results import load_from_directory
from ..protocol import BLOCKED_REQUEST_FILENAME
from ..reports import layouts, metrics
from ..reports.call_counts import count_calls, filter_model_calls
from ..reports.rows import build_data_sets
from ..reports.sections import build_sections
from ..results import DataSet, Report, RowRecord, RunRecord, SampleRecord, ScopeRecord
from ..run import Run, format_command
from .miss_summary import MissSummary
from .payloads import Results, StagedCassette

_MAX_TERMINAL_ROW_COUNT = 15


class Summary:
    def __init__(self, run: Run, get_local_orphans: Callable[[], list[str]]) -> None:
        self._run, self._option, self._get_local_orphans = run, run.config.option, get_local_orphans
        self._scopes: dict[tuple[str, bool], ScopeRecord] = {}
        self._samples: list[SampleRecord] = []
        self._rows: dict[str, RowRecord] = {}
        self._outdated_rows = self._rows_not_compared = 0
        self._unused: dict[str, set[int]] = {}
        self._orphans: set[str] = set()
        self._reusable_cassettes: set[str] = set()
        self._adoptable_targets: list[str] = []
        self._misses = MissSummary()
        run.config.pluginmanager.register(self._misses)
        ref = self._option.llm_baseline
        self._commit = (
            None if ref is None else resolve_commit(ref, run.config.rootpath, run.cassette_directory)
        )
        self._baseline: baselines.BaselineResult | None = None
        self._stored = None if run.mode == "replay" else load_from_directory(run.cassette_directory)
        """The results in the cassettes before any test ran."""
        self._run_tests: set[str] = set()
        self._has_missed = False
        self._staged: list[StagedCassette] = []
        self._completed_tests: set[str] = set()
        self._report: Report | None = None
        started_at = datetime.now().astimezone().isoformat(timespec="seconds")
        self._run_record = RunRecord(
            passed=False, mode=run.mode, started_at=started_at, passed_tests=0, failed_tests=[]
        )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._run_record["passed_tests"] += report.passed and report.when == "call"
        if report.when == "call":
            self._run_tests.add(get_test_id(report.nodeid))
        if report.failed:  # A parameter id may hold a secret.
            self._run_record["failed_tests"].append(report.nodeid.partition("[")[0])
        self._has_missed |= hasattr(report, "llm_missed")
        if miss := getattr(report, "llm_missed", None):
            self._misses.add_miss(miss, report)
        if not hasattr(report, "llm_contracts"):
            return
        results = Results.from_dict(report.llm_contracts)
        self._samples += results.samples
        self._rows |= {row["node"]: row for row in results.rows}
        self._rows_not_compared += results.uncompared_row_count
        self._outdated_rows += results.outdated_row_count
        self._reusable_cassettes.update(results.reusable_cassettes)
        self._adoptable_targets += results.adoptable_targets
        self._staged += results.staged_cassettes
        self._completed_tests.update(results.completed_tests)
        # Every worker sets up each session fixture. Count it once.
        for scope in results.scopes:
            key = scope.owner, scope.is_teardown
            if key not in self._scopes or scope.sent_count >= self._scopes[key].sent_count:
                self._scopes[key] = scope
        for cassette_key, indexes in results.unused_indexes.items():
            self._unused[cassette_key] = self._unused.get(cassette_key, {*indexes}) & {*indexes}

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._orphans.update(getattr(node, "workeroutput", {}).get("llm_orphans", []))

    @pytest.hookimpl(specname="pytest_sessionfinish", tryfirst=True)
    def pytest_sessionfinish_before_reporters(self, session: pytest.Session) -> None:
        rows = list(self._rows.values())
        if self._option.setuponly or self._option.setupplan:
            return
        report_failed_gates(session, build_data_sets(rows), rows)
        if self._commit:
            scopes = [self._scopes[key] for key in sorted(self._scopes)]
            self._baseline = baselines.compare_with_commit(scopes, rows, self._commit, self._run_tests)
            for name, lines in self._baseline.failures.items():
                report_failure(session, f"{name}[baseline]", lines)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        scopes = [self._scopes[key] for key in sorted(self._scopes)]
        samples = sorted(self._samples, key=lambda sample: sample["test"])
        report = metrics.build_report(scopes, samples, list(self._rows.values()), self._run_record)
        totals = report["totals"]
        self._add_comparisons(report, scopes)
        self._remove_displaced(session)
        report["notes"] = [
            *self._promote_staged(session, report["data_sets"]),
            *_build_uncovered_notes(scopes),
            *(_build_not_swapped_notes(scopes) if self._option.llm_model else []),
            *self._process_unused_recordings(session),
            *self._build_adopt_notes(),
            *_build_not_compared_notes(self._rows_not_compared),
            *_build_outdated_notes(self._outdated_rows),
            *self._apply_first_try_gate(session, scopes),
        ]
        if (
            any(
                report[key]
                for key in (
                    "notes",
                    "calls",
                    "samples",
                    "mutation",
                    "data_sets",
                    "evaluations",
                    "baseline_notes",
                )
            )
            or totals["replayed"]
            or totals["sent"]
        ):
            self._report = report
        self._run_record["passed"] = session.exitstatus == pytest.ExitCode.OK
        self._run_record["failed_tests"].sort()
        for name in self._option.llm_report:
            _write_report(self._run.config.invocation_params.dir / name, report)

    def _add_comparisons(self, report: Report, scopes: list[ScopeRecord]) -> None:
        """Add to `report` the comparisons with the baseline, or with the cassettes before this run."""
        if self._baseline:
            report["baselines"], report["baseline_notes"] = self._baseline.data_sets, self._baseline.notes
        if self._stored and self._run.mode == "live":
            paired = baselines.pair_evaluations(scopes, self._stored)[0]
            report["live_rows"] += baselines.compare_rows(paired, "recorded", "live")
            self._rows_not_compared += sum(not row["recorded"] for entry in paired for row in entry.rows)
        elif self._stored and not self._baseline:
            report["baselines"] = baselines.find_changes(scopes, list(self._rows.values()), self._stored)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._report is None:
            return
        for section in build_sections(_truncate_for_terminal(self._report)):
            terminalreporter.section(section.title)
            for line in layouts.render_terminal_lines(section):
                terminalreporter.line(line)

    def _process_unused_recordings(self, session: pytest.Session) -> list[str]:
        unused: dict[Path, set[int] | None] = {}
        for cassette_key, indexes in self._unused.items():
            if indexes:
                path = Path(cassette_key.partition(" ")[2])
                unused[path] = indexes | (unused.get(path) or set())
        # If the run was aborted or ran no test, a renamed test could not claim its recordings.
        is_dry_run = self._option.setuponly or self._option.setupplan
        if session.exitstatus in (0, 1, 5) and not (session.shouldfail or session.shouldstop or is_dry_run):
            unused |= dict.fromkeys(
                map(Path, {*self._orphans, *self._get_local_orphans()} - self._reusable_cassettes)
            )
        has_missed = self._has_missed or (self._run.ipc_directory / BLOCKED_REQUEST_FILENAME).exists()
        if has_missed and self._option.llm_prune:
            return ["--llm-prune deleted nothing, since a request had no recording. Record it first."]
        count = 0
        for path, unused_indexes in unused.items():
            with contextlib.suppress(files.CassetteError):
                count += files.delete_recordings(path, unused_indexes, should_write=self._option.llm_prune)
        if not count:
            return []
        recordings = _format_count(count, "unused recording")
        return [
            f"Deleted {recordings}." if self._option.llm_prune else f"{recordings}: delete with --llm-prune."
        ]

    def _promote_staged(self, session: pytest.Session, gates: list[DataSet]) -> list[str]:
        """Replace the cassettes of each re-recorded data set that has passed its gate."""
        passed_gates = {gate["test"] for gate in gates if gate["holds"]}
        notes = []
        for staged in self._staged:
            if staged["gate"] not in passed_gates:
                notes.append(f"The gate of {staged['gate']} did not pass, so its cassettes are unchanged.")
                self._adoptable_targets.append(os.path.relpath(self._run.config.rootpath / staged["gate"]))
                continue
            try:
                directory, root, owner = (
                    self._run.cassette_directory,
                    self._run.relative_root,
                    staged["owner"],
                )
                CassetteStore(
                    directory, owner, root, "adopt", staged["is_teardown"], threading.RLock()
                ).promote_staged(staged["count"])
            except files.CassetteError as error:
                notes.append(f"FAIL: {error}")
                if session.exitstatus == pytest.ExitCode.OK:
                    session.exitstatus = pytest.ExitCode.TESTS_FAILED
        self._adoptable_targets = list(dict.fromkeys(self._adoptable_targets))
        return list(dict.fromkeys(notes))

    def _remove_displaced(self, session: pytest.Session) -> None:
        """Delete the displaced recordings after a passing run, once every row has copied what it needs."""
        if session.exitstatus == pytest.ExitCode.OK:
            for test in self._completed_tests:
                shutil.rmtree(
                    files.get_displaced_directory(self._run.cassette_directory, test), ignore_errors=True
                )

    def _build_adopt_notes(self) -> list[str]:
        if not self._adoptable_targets:
            return []
        tests = _format_count(len(self._adoptable_targets), "failed test")
        adopt_command = escape_unprintable(format_command("--llm-adopt", sorted(self._adoptable_targets)))
        return [f"The new replies of {tests} are staged. To use them: {adopt_command}"]

    def _apply_first_try_gate(self, session: pytest.Session, scopes: list[ScopeRecord]) -> list[str]:
        min_percent = self._option.llm_fail_under
        if min_percent is None:
            return []
        counts = count_calls(
            call for scope in scopes for call in filter_model_calls(scope.calls) if not call["is_stubbed"]
        )
        call_count, first_try_count = counts["calls"], counts["first_try"]
        is_met = 100 * first_try_count >= min_percent * call_count - 1e-9 if call_count else not min_percent
        if not is_met and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        actual = (
            f"{first_try_count / call_count:.1%} of calls passed on the first attempt"
            if call_count
            else "no contracted call reached a model"
        )
        return [f"{'OK' if is_met else 'FAIL'}: {actual}, and --llm-fail-under requires {min_percent:g}%."]


def _truncate_for_terminal(report: Report) -> Report:
    """Return a copy of `report` with only the lowest first-try rates and the most expensive direct calls."""
    report = report.copy()
    omitted_count = len(report["functions"]) - _MAX_TERMINAL_ROW_COUNT
    if omitted_count > 0:
        functions = sorted(report["functions"], key=lambda metrics: metrics["first_try_rate"] or 0)
        report["functions"] = functions[:_MAX_TERMINAL_ROW_COUNT]
        note = f"{omitted_count} functions that did no worse are left out here. --llm-report has them all."
        report["notes"] = [note, *report["notes"]]
    if len(report["direct_calls"]) > _MAX_TERMINAL_ROW_COUNT:
        direct_calls = sorted(report["direct_calls"], key=lambda cost: -(cost["tokens"] or 0))
        report["direct_calls"] = direct_calls[:_MAX_TERMINAL_ROW_COUNT]
        note = "Of the tests with no contract, the cheaper ones are left out here."
        report["notes"] = [note, *report["notes"]]
    return report


def _build_uncovered_notes(scopes: list[ScopeRecord]) -> list[str]:
    counts = [scope.uncovered_count for scope in scopes if scope.uncovered_count]
    if not counts:
        return []
    return [
        f"{_format_count(sum(counts), 'model call')} went out unrecorded, "
        f"from {_format_count(len(counts), 'test')} "
        "with no contract. To cover them, use @pytest.mark.llm, or the ini option llm_cover_all = true."
    ]


def _build_not_compared_notes(count: int) -> list[str]:
    if not count:
        return []
    return [
        f"{_format_count(count, 'row')} could not be compared, "
        "with no recording of their own for the same data."
    ]


def _build_outdated_notes(count: int) -> list[str]:
    if not count:
        return []
    return [
        f"The result of {_format_count(count, 'row')} has changed since the recording, "
        "and --llm-live and --llm-baseline compare "
        "with the old one. --llm-record stores the new one, and sends nothing for that."
    ]


def _build_not_swapped_notes(scopes: list[ScopeRecord]) -> list[str]:
    calls = filter_model_calls(call for scope in scopes for call in scope.calls)
    function_names = {call["function"] for call in calls if call["chose_own_model"]}
    names = ", ".join(
        sorted(function_names | {scope.test or scope.owner for scope in scopes if scope.direct_usage})
    )
    if not names:
        return []
    return [
        escape_unprintable(f"--llm-model could not swap the model of these, which choose their own: {names}")
    ]


def _format_count(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _write_report(path: Path, report: Report) -> None:
    render = {".md": layouts.render_markdown, ".html": layouts.render_html}.get(path.suffix.lower())
    path.parent.mkdir(parents=True, exist_ok=True)
    if render:
        text = render(report)
    else:  # Without the date and mode, the reports of two runs can be compared.
        text = json.dumps(
            {key: value for key, value in report.items() if key != "run"}, indent=1, ensure_ascii=False
        )
    path.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
