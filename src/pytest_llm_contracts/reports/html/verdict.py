"""The top of the page: whether the run passed, why not, its mode and its date."""

from collections import Counter
from datetime import datetime

from ...results import DataSet, Report, RowGroup
from ..row_sections import format_verdict
from .evaluations import describe_result
from .markup import Html, format_count, render

_MAX_VISIBLE_LINE_COUNT = 6


def get_verdict(report: Report) -> str:
    return "Passed" if report["run"]["passed"] else "Failed"


def render_verdict(report: Report) -> Html:
    run, totals, verdict = report["run"], report["totals"], get_verdict(report)
    lines = [t'<li class="error">{reason}' for reason in _list_failure_reasons(report)]
    lines += [
        t"<li>{evaluation['function']}: {describe_result(evaluation)}" for evaluation in report["evaluations"]
    ]
    lines += [
        t"<li>{_format_group_name(data_set, group)}: {group['passed']:,} of "
        t"{format_count(group['rows'], 'row')} passed"
        for data_set in report["data_sets"]
        for group in data_set["groups"]
        if group["holds"] is not False
    ]
    visible_lines, other_lines = lines[:_MAX_VISIBLE_LINE_COUNT], lines[_MAX_VISIBLE_LINE_COUNT:]
    overflow = t"<details><summary>{len(other_lines):,} more</summary><ul>{other_lines}</ul></details>"
    started_at = datetime.fromisoformat(run["started_at"])
    return render(t"""<header class="{verdict.lower()}"><h1>{verdict}</h1>
<p class="facts"><span>{format_count(run["passed_tests"], "test")} passed,
{len(run["failed_tests"]):,} failed</span> <span>Mode: <b>{run["mode"]}</b></span>
<span>{totals["replayed"]:,} replayed, {totals["sent"]:,} sent</span>
<time datetime="{run["started_at"]}">{started_at:%Y-%m-%d %H:%M %Z}</time></p>
<ul>{visible_lines}</ul>{overflow if other_lines else ""}</header>""")


def _format_group_name(data_set: DataSet, group: RowGroup) -> str:
    return data_set["test"] + (f", {data_set['by']}={group['name']}" if data_set["by"] else "")


def _list_failure_reasons(report: Report) -> list[str]:
    if report["run"]["passed"]:
        return []
    reasons = [note.removeprefix("FAIL: ") for note in report["notes"] if note.startswith("FAIL: ")]
    failure_counts = Counter(report["run"]["failed_tests"])
    for data_set in report["data_sets"]:
        for group in data_set["groups"]:
            name = _format_group_name(data_set, group)
            if group["holds"] is False:
                reasons.append(f"{name} failed its gate: {format_verdict(group, data_set['min_pass'])}")
            if group["unrecorded"]:
                reasons.append(f"{name} has no recording for {format_count(group['unrecorded'], 'row')}.")
        if any(group["holds"] is False for group in data_set["groups"]):
            failure_counts[data_set["test"]] -= 1  # pytest counts the gate as one more test.
    for baseline in report["baselines"]:
        if baseline["holds"] is False:
            reasons.append(f"{baseline['test']} regressed against the baseline.")
            failure_counts[baseline["test"].partition("[")[0]] -= 1
    reasons += [
        f"{test} failed{f' {count:,} times' if count > 1 else ''}."
        for test, count in (+failure_counts).items()
    ]
    return reasons or ["No test failed, but pytest exited with an error. Its output has the cause."]
