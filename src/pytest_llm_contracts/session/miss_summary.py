"""The terminal output for tests that missed a recording: each cause once, with its count."""

from collections import defaultdict
from collections.abc import Generator

import pytest

from llm_contracts._plugin_api import escape_unprintable

from ..run import format_command
from .payloads import MissRecord

_MAX_LISTED_TEST_COUNT = 5
_MAX_LISTED_CAUSE_COUNT = 3
type MissGroup = list[tuple[MissRecord, pytest.TestReport]]


class MissSummary:
    def __init__(self) -> None:
        self._groups: dict[str, MissGroup] = defaultdict(list)

    def add_miss(self, miss: MissRecord, report: pytest.TestReport) -> None:
        self._groups[miss["cause"]].append((miss, report))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        """Hide repeated misses from pytest's lists of failures. Its counts and other reporters keep them."""
        groups = sorted(self._groups.values(), key=len, reverse=True)
        listed, omitted = groups[:_MAX_LISTED_CAUSE_COUNT], groups[_MAX_LISTED_CAUSE_COUNT:]
        shared = [group for group in listed if len(group) > 1]
        if not (shared or omitted):
            return (yield)
        hidden_ids = {id(report) for group in omitted for _, report in group}
        for number, group in enumerate(shared, 1):
            for _, report in group:
                report.longrepr, report.sections = f"No recording: see miss {number} under 'llm misses'.", []
            if len(group) > _MAX_LISTED_TEST_COUNT:
                hidden_ids.update(id(report) for _, report in group[1:])
        stats = terminalreporter.stats
        all_reports: dict[str, list[pytest.TestReport]] = {
            category: stats[category] for category in ("failed", "error") if category in stats
        }
        for category, reports in all_reports.items():
            stats[category] = [report for report in reports if id(report) not in hidden_ids]
        try:
            return (yield)
        finally:
            stats.update(all_reports)
            self._print_misses(terminalreporter, shared, sum(map(len, omitted)))

    def _print_misses(
        self, terminal: pytest.TerminalReporter, shared: list[MissGroup], omitted_count: int
    ) -> None:
        terminal.section("llm misses")
        for number, group in enumerate(shared, 1):
            targets = sorted(miss["target"] for miss, _ in group)
            terminal.line(f"Miss {number}, in {len(targets)} tests:")
            for target in targets[:_MAX_LISTED_TEST_COUNT]:
                terminal.line(f"  {escape_unprintable(target)}")
            if len(targets) > _MAX_LISTED_TEST_COUNT:
                terminal.line(f"  and {len(targets) - _MAX_LISTED_TEST_COUNT} more")
            terminal.line(min((miss for miss, _ in group), key=lambda miss: miss["target"])["text"] + "\n")
        targets = sorted(miss["target"] for group in self._groups.values() for miss, _ in group)
        if omitted_count:
            terminal.line(
                f"Not shown: {omitted_count} of the {len(targets)} tests with a miss, for other causes."
            )
        terminal.line(
            escape_unprintable(f"Nothing was sent. To record them: {format_command('--llm-record', targets)}")
        )
