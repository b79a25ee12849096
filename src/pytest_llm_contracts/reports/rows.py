"""Grouping rows, evaluating their gates, and comparing groups by a parameter or live against recorded."""

from collections import defaultdict
from collections.abc import Sequence

from llm_contracts._plugin_api import (
    compute_fisher_p_value,
    compute_mcnemar_p_value,
    compute_wilson_interval,
    is_min_pass_met,
)

from ..results import Comparison, DataSet, FlippedRow, RowFailure, RowGroup, RowRecord, RowResult
from .costs import compute_cost


def _group_by_test(rows: Sequence[RowRecord]) -> list[list[RowRecord]]:
    tests = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row["plan"]["test"], row["position"])):
        tests[row["plan"]["test"]].append(row)
    return list(tests.values())


def _split_into_groups(rows: Sequence[RowRecord]) -> dict[str, list[RowRecord]]:
    groups = defaultdict(list)
    for row in rows:
        groups[row["group"]].append(row)
    return groups


def build_data_sets(rows: Sequence[RowRecord]) -> list[DataSet]:
    summaries = []
    for test_rows in _group_by_test(rows):
        plan = test_rows[0]["plan"]
        if plan["min_pass"] is None and plan["by"] is None:
            continue
        min_pass = plan["min_pass"] if plan["is_whole"] else None
        rows_by_group = _split_into_groups(test_rows)
        groups = [_summarize_group(name, members, min_pass) for name, members in rows_by_group.items()]
        first, *others = rows_by_group
        unreported_count = plan["rows"] - len(test_rows) if plan["is_whole"] else 0
        verdicts = [group["holds"] for group in groups]
        is_gate_passed = None
        if unreported_count or False in verdicts:
            is_gate_passed = False
        elif all(verdicts):
            is_gate_passed = True
        summaries.append(
            DataSet(
                test=plan["test"],
                min_pass=plan["min_pass"],
                by=plan["by"],
                is_whole=plan["is_whole"],
                unreported=unreported_count,
                holds=None if min_pass is None else is_gate_passed,
                groups=groups,
                comparisons=[
                    _compare_groups(first, rows_by_group[first], name, rows_by_group[name])
                    for name in others
                    if _filter_counted_rows(rows_by_group[name])
                    and _filter_counted_rows(rows_by_group[first])
                ],
            )
        )
    return summaries


def compare_with_recorded(rows: Sequence[RowRecord], old_label: str, new_label: str) -> list[DataSet]:
    """Compare the current and recorded results of the `rows` that have both."""
    summaries = []
    for test_rows in _group_by_test([row for row in rows if row["recorded"] and row["status"] != "skipped"]):
        groups, comparisons = [], []
        for name, current in _split_into_groups(test_rows).items():
            recorded: list[RowRecord] = [row | row["recorded"] for row in current if row["recorded"]]  # type: ignore[misc]
            old_name, new_name = (f"{name}, {label}" if name else label for label in (old_label, new_label))
            groups += [_summarize_group(old_name, recorded, None), _summarize_group(new_name, current, None)]
            comparisons.append(_compare_groups(old_name, recorded, new_name, current))
        summaries.append(
            DataSet(
                test=test_rows[0]["plan"]["test"],
                min_pass=None,
                by=None,
                is_whole=test_rows[0]["plan"]["is_whole"],
                unreported=0,
                holds=None,
                groups=groups,
                comparisons=comparisons,
                flipped=_find_flipped_rows(test_rows),
            )
        )
    return summaries


def get_score(row: RowResult) -> float:
    return row.get("score", float(row["status"] == "passed"))


def _find_flipped_rows(rows: Sequence[RowRecord]) -> list[FlippedRow]:
    flipped = [
        FlippedRow(
            row=f"{row['group']}, {row['name']}" if row["group"] else row["name"],
            is_regression=get_score(row) < get_score(row["recorded"]),
            inputs=row.get("inputs", ""),
            expected=row.get("expected"),
            actual=row.get("actual"),
            reason=row["reason"],
        )
        for row in _filter_counted_rows(rows)
        if row["recorded"] and get_score(row) != get_score(row["recorded"])
    ]
    return sorted(flipped, key=lambda row: not row["is_regression"])


def _filter_counted_rows(rows: Sequence[RowRecord]) -> list[RowRecord]:
    return [row for row in rows if row["status"] in ("passed", "failed")]


def _summarize_group(name: str, rows: Sequence[RowRecord], min_pass: float | None) -> RowGroup:
    counted_rows = _filter_counted_rows(rows)
    passed_names = [row["name"] for row in counted_rows if row["status"] == "passed"]
    is_gate_passed = (
        is_min_pass_met(len(passed_names), len(counted_rows), min_pass)
        if counted_rows and min_pass is not None
        else None
    )
    if min_pass is not None and not counted_rows and not all(row["is_skip_declared"] for row in rows):
        is_gate_passed = False
    unrecorded_count = sum(row["status"] == "unrecorded" for row in rows)
    if unrecorded_count:
        is_gate_passed = None
    if min_pass is not None and any(row["is_placeholder"] for row in rows):
        is_gate_passed = False
    return RowGroup(
        name=name,
        passed=len(passed_names),
        rows=len(counted_rows),
        skipped=len(rows) - len(counted_rows) - unrecorded_count,
        unrecorded=unrecorded_count,
        interval=compute_wilson_interval(len(passed_names), len(counted_rows)),
        holds=is_gate_passed,
        score=sum(map(get_score, counted_rows)) / len(counted_rows) if counted_rows else None,
        passing=passed_names,
        failures=[
            RowFailure(row=row["name"], reason=row["reason"])
            for row in counted_rows
            if row["status"] != "passed"
        ],
        **compute_cost([usage for row in rows for usage in row["spent"]]),
    )


def _compare_groups(
    name: str, rows: list[RowRecord], other_name: str, other_rows: list[RowRecord]
) -> Comparison:
    first, second = _filter_counted_rows(rows), _filter_counted_rows(other_rows)
    second_by_pair = {row["pair"]: row for row in second}
    pairs = [(row, second_by_pair[row["pair"]]) for row in first if row["pair"] in second_by_pair]
    only_first = [row["name"] for row, other in pairs if get_score(row) > get_score(other)]
    only_second = [other["name"] for row, other in pairs if get_score(other) > get_score(row)]
    # Groups of different rows, such as one for each language, share a pair only by chance.
    is_paired = 2 * len(pairs) > max(len(first), len(second))
    if is_paired:
        p_value = compute_mcnemar_p_value(len(only_first), len(only_second))
    else:
        pass_counts = [sum(row["status"] == "passed" for row in side) for side in (first, second)]
        p_value = compute_fisher_p_value(pass_counts[0], len(first), pass_counts[1], len(second))
    return Comparison(
        first=name,
        second=other_name,
        is_paired=is_paired,
        only_first=only_first if is_paired else [],
        only_second=only_second if is_paired else [],
        p=p_value,
    )
