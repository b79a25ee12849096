"""Reporting a failed gate as a synthetic failed test, so that every reporter shows it."""

import pytest

from llm_contracts._plugin_api import escape_unprintable

from ..reports.row_sections import format_failures, format_verdict
from ..results import DataSet, RowRecord


def report_failed_gates(session: pytest.Session, data_sets: list[DataSet], rows: list[RowRecord]) -> None:
    was_aborted = (
        session.exitstatus == pytest.ExitCode.INTERRUPTED or session.shouldfail or session.shouldstop
    )
    for data_set in data_sets:
        if data_set["holds"] is False and not (data_set["unreported"] and was_aborted):
            report_failure(session, f"{data_set['test']}[gate]", _describe_failed_gate(data_set))
            last_failed = _get_last_failed(session)
            data_set_rows = [row for row in rows if row["plan"]["test"] == data_set["test"]]
            last_failed |= {row["node"]: True for row in data_set_rows if row["status"] == "failed"}


def _get_last_failed(session: pytest.Session) -> dict[str, bool]:
    return getattr(session.config.pluginmanager.get_plugin("lfplugin"), "lastfailed", {})


def _describe_failed_gate(data_set: DataSet) -> list[str]:
    lines = []
    if data_set["unreported"]:
        lines.append(f"{data_set['unreported']} of its rows did not run, so the data set cannot pass.")
    for group in data_set["groups"]:
        if group["holds"] is False:
            name = f"{data_set['by']}={group['name']}: " if data_set["by"] else ""
            lines += [
                name + format_verdict(group, data_set["min_pass"]),
                *(f"  {line}" for line in format_failures(group)),
            ]
    return lines


def report_failure(session: pytest.Session, node_id: str, lines: list[str]) -> None:
    file, _, name = node_id.partition("::")
    session.testscollected += 1
    for phase in ("setup", "call", "teardown"):
        report = pytest.TestReport(
            node_id, (file, None, name.replace("::", ".") or file), {}, "passed", None, phase
        )
        if phase == "call":
            report.outcome, report.longrepr = "failed", escape_unprintable("\n".join(lines))
        session.config.hook.pytest_runtest_logreport(report=report)
    _get_last_failed(session).pop(node_id, None)  # --lf must not look for the synthetic test.
    if session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
