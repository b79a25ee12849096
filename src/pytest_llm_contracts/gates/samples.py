"""`@pytest.mark.llm(samples=..., min_pass=...)`: run a test many times, and report it once."""

from collections.abc import Callable
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from llm_contracts._plugin_api import compute_wilson_interval, describe_rate, is_min_pass_met

from ..results import SampleRecord
from ..run import Run
from ..scopes import TestScope, get_marker_options


class Sampler:
    def __init__(
        self,
        run: Run,
        add_record: Callable[[SampleRecord], None],
        close_test: Callable[[TestScope, pytest.TestReport, bool], None],
    ) -> None:
        """Store the callbacks that run after a test's last sample.

        `add_record` receives the pass rate. `close_test` receives the scope, the teardown report, and whether
        the test passed.
        """
        self._run = run
        self._add_record = add_record
        self._close_test = close_test

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        options = get_marker_options(item)
        if not options or options["samples"] == 1:
            return None
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        scope, runs = TestScope(item), []
        for sample_number in range(1, options["samples"] + 1):
            scope.sample_number = sample_number
            self._run.scopes[:] = [scope]
            scope.first_call_index = len(scope.calls)
            # With the parent as `nextitem`, only function-scoped fixtures are torn down.
            next_node: Any = nextitem if scope.sample_number == options["samples"] else item.parent
            runs.append(runtestprotocol(item, log=False, nextitem=next_node))
            _reset_item(item)
        reports, record = _aggregate_samples(
            scope.owner, runs, 1.0 if options["min_pass"] is None else options["min_pass"]
        )
        if record:
            self._add_record(record)
        self._close_test(scope, reports[-1], _has_passed(reports))
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True


def _has_passed(reports: list[pytest.TestReport]) -> bool:
    return all(report.passed for report in reports)


def _reset_item(item: pytest.Item) -> None:
    """Clear the captured output and the test class instance of `item`, so the next sample gets new ones."""
    item._report_sections.clear()
    if isinstance(item, pytest.Function) and item.cls is not None:
        vars(item).pop("_instance", None)
        item._obj = None


def _aggregate_samples(
    test: str, runs: list[list[pytest.TestReport]], min_pass: float
) -> tuple[list[pytest.TestReport], SampleRecord | None]:
    """Return the reports of the sample that represents all `runs`, and the pass rate if there is one."""
    for run in runs:
        if any(hasattr(report, "llm_missed") for report in run) or run[-1].failed:
            return run, None
    skipped_runs = [run for run in runs if any(report.skipped for report in run)]
    expected_failures = [run for run in skipped_runs if any(hasattr(report, "wasxfail") for report in run)]
    has_failure = any(report.failed for run in runs for report in run)
    if not has_failure and (expected_failures or len(skipped_runs) == len(runs)):
        return (expected_failures or skipped_runs)[0], None
    # A skipped sample is excluded, and an expected failure counts as a failure.
    runs = [run for run in runs if run not in skipped_runs or run in expected_failures]
    pass_count = sum(map(_has_passed, runs))
    is_gate_passed = is_min_pass_met(pass_count, len(runs), min_pass)
    selected_run = next(
        (run for run in runs if _has_passed(run) == is_gate_passed and run not in skipped_runs), runs[0]
    )
    call_report = selected_run[-2]
    call_report.duration = sum(run[-2].duration for run in runs)
    verdict = f"{describe_rate(pass_count, len(runs))} of samples passed; min_pass is {min_pass:.0%}"
    if is_gate_passed:
        call_report.outcome, call_report.longrepr = "passed", None
    else:
        heading = f"{verdict}. The first to fail, sample {runs.index(selected_run) + 1}:"
        call_report.longrepr = f"{heading}\n\n{call_report.longreprtext}"
    return selected_run, SampleRecord(
        test=test,
        passed=pass_count,
        samples=len(runs),
        min_pass=min_pass,
        interval=compute_wilson_interval(pass_count, len(runs)),
        verdict=verdict,
    )
