"""The sections of parametrized data sets, and of their comparisons with recorded results."""

from collections import Counter, defaultdict
from string.templatelib import Template

from ...results import DataSet
from ..row_sections import build_data_set_section, build_live_section
from .calls import UnlistedCalls, render_attempts
from .markup import Html, PageSection, render
from .row_list import ListRow, render_row_list
from .tables import render_table


def build_gate_section(data_set: DataSet, calls: UnlistedCalls) -> PageSection:
    table = build_data_set_section([data_set])
    for row in table.rows:  # The row list shows every failure.
        row.notes = [note for note in row.notes if not note.startswith("failed: ")]
    body = t"{render_table(table)}{_render_rows(data_set, calls)}"
    return PageSection("Data set", render(body), data_set["test"])


def build_live_rows_section(data_set: DataSet) -> PageSection:
    body = t"{render_table(build_live_section([data_set]))}{_render_rows(data_set, None)}"
    return PageSection("Recorded and live", render(body), data_set["test"])


def build_baseline_rows_section(data_set: DataSet) -> PageSection:
    return PageSection("Rows against the baseline", _render_rows(data_set, None), data_set["test"])


def _render_rows(data_set: DataSet, calls: UnlistedCalls | None) -> Html:
    """Render each row with one column for each group. `calls` is None if the groups are different runs."""
    groups = data_set["groups"]
    reasons_by_row: dict[tuple[str, int], dict[int, str | None]] = defaultdict(dict)
    for index, group in enumerate(groups):
        occurrences: Counter[str] = Counter()
        results: list[tuple[str, str | None]] = [(row["row"], row["reason"]) for row in group["failures"]]
        for name, reason in results + [(name, None) for name in group["passing"]]:
            occurrences[name] += 1
            reasons_by_row[name, occurrences[name]][index] = reason
    comparisons = [] if calls else data_set["comparisons"]
    changes = {name: "improved" for comparison in comparisons for name in comparison["only_second"]}
    changes |= {name: "regressed" for comparison in comparisons for name in comparison["only_first"]}
    rows = []
    for (name, _), reasons in reasons_by_row.items():
        has_passed = all(reason is None for reason in reasons.values())
        status = changes.get(name, "passed" if has_passed else "failed")
        cells = [t"{name}", *(_render_result(reasons, index) for index in range(len(groups)))]
        details = [
            _render_calls(data_set["test"], name, groups[index]["name"], calls) for index in reasons if calls
        ]
        rows.append(ListRow(status, cells, render(t"{details}")))
    columns = ["Row", *(group["name"] or "Outcome" for group in groups)]
    return render_row_list(columns, rows) if rows else Html()


def _render_result(reasons: dict[int, str | None], index: int) -> Template:
    if index not in reasons:
        return t"<small>no result</small>"
    if reasons[index] is None:
        return t"passed"
    return t'<mark class="value actual">{reasons[index] or "failed"}</mark>'


def _render_calls(test: str, row_name: str, group_name: str, calls: UnlistedCalls) -> list[Template]:
    """Render the calls of one row. If its node id is ambiguous, they remain in `calls`."""
    # A row's name is its parameter id without the group's part, which may be at any index.
    parts = row_name.split("-")
    ids = {row_name}
    if group_name:
        ids |= {"-".join([*parts[:index], group_name, *parts[index:]]) for index in range(len(parts) + 1)}
    node_ids = [node_id for parameter_id in ids if calls.has_test(node_id := f"{test}[{parameter_id}]")]
    if len(node_ids) != 1:
        return []
    return [
        t"<h3>{call['function']} <small>{group_name}</small></h3>"
        t"{render_attempts(call['attempts'], call['tool_calls'])}"
        for call in calls.pop_by_test(node_ids[0])
    ]
