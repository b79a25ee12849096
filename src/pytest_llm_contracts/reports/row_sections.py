"""The report sections for data sets."""

from collections.abc import Sequence
from math import floor

from llm_contracts._plugin_api import SIGNIFICANCE

from ..results import Comparison, DataSet, RowGroup
from .tables import Section, TableRow, build_cost_header, format_cost_cells

_MAX_LISTED_FAILURE_COUNT = 30
_MAX_LISTED_ROW_COUNT = 12


def build_data_set_section(data_sets: Sequence[DataSet]) -> Section:
    cost_columns = build_cost_header([group for data_set in data_sets for group in data_set["groups"]])
    rows = []
    for data_set in data_sets:
        for group in data_set["groups"]:
            min_pass_cell = "-" if data_set["min_pass"] is None else f"{100 * data_set['min_pass']:g}%"
            verdict = {True: "OK", False: "FAIL", None: "-"}[group["holds"]]
            name = (
                f"{data_set['test']}, {data_set['by']}={group['name']}"
                if data_set["by"]
                else data_set["test"]
            )
            notes = [f"{group['skipped']} skipped, and not counted"] if group["skipped"] else []
            if group["unrecorded"]:
                notes.append(f"{group['unrecorded']} with no recorded answer, so there is no verdict")
            notes += [f"failed: {line}" for line in format_failures(group)]
            rows.append(
                TableRow(
                    [
                        name,
                        *_format_rate_cells(group),
                        min_pass_cell,
                        verdict,
                        *format_cost_cells(group, cost_columns),
                    ],
                    notes,
                )
            )
        rows[-1].notes += [
            line for comparison in data_set["comparisons"] for line in format_comparison(comparison)
        ]
        if data_set["min_pass"] is not None and not data_set["is_whole"]:
            rows[-1].notes.append(
                "Only some rows were selected, so they ran as ordinary tests, with no gate."
            )
    return Section(
        "llm data sets", ["test", "passed", "rate", "95% interval", "min_pass", "gate", *cost_columns], rows
    )


def build_live_section(data_sets: Sequence[DataSet]) -> Section:
    cost_columns = build_cost_header([group for data_set in data_sets for group in data_set["groups"]])
    rows = []
    for data_set in data_sets:
        differences = {
            comparison["second"]: format_comparison(comparison) for comparison in data_set["comparisons"]
        }
        for group in data_set["groups"]:
            cells = [
                f"{data_set['test']}, {group['name']}",
                *_format_rate_cells(group),
                *format_cost_cells(group, cost_columns),
            ]
            rows.append(TableRow(cells, differences.get(group["name"], [])))
    return Section(
        "llm rows: recorded and live", ["test", "passed", "rate", "95% interval", *cost_columns], rows
    )


def _format_rate_cells(group: RowGroup) -> list[str]:
    if not group["rows"]:
        return ["0/0", "-", "-"]
    # Round down, so that a rate below min_pass is never displayed as meeting it.
    rate = floor(1000 * group["passed"] / group["rows"] + 1e-9) / 10
    low, high = group["interval"]
    return [f"{group['passed']}/{group['rows']}", f"{rate:g}%", f"{low:.0%} to {high:.0%}"]


def format_verdict(group: RowGroup, min_pass: float | None) -> str:
    if not group["rows"]:
        return "The data set has no rows, or every row was skipped."
    count, rate, interval = _format_rate_cells(group)
    return (
        f"{count} rows passed = {rate} (95% interval {interval}), and min_pass is {100 * (min_pass or 0):g}%."
    )


def format_failures(group: RowGroup) -> list[str]:
    lines = [
        f"[{failure['row']}] {failure['reason']}" for failure in group["failures"][:_MAX_LISTED_FAILURE_COUNT]
    ]
    omitted_count = len(group["failures"]) - len(lines)
    if omitted_count:
        lines.append(f"{omitted_count} more rows. The HTML and JSON reports list them all.")
    return lines


def format_comparison(comparison: Comparison) -> list[str]:
    first, second, p_value = comparison["first"], comparison["second"], comparison["p"]
    if comparison["is_paired"] and not (comparison["only_first"] or comparison["only_second"]):
        return [f"{second} against {first}: no row differs"]
    conclusion = "is more than noise" if p_value < SIGNIFICANCE else "could be noise"
    test_name = (
        "McNemar's exact test on paired rows" if comparison["is_paired"] else "Fisher's exact test, unpaired"
    )
    p_value_text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
    lines = [f"{second} against {first}: the difference {conclusion} ({p_value_text}, {test_name})"]
    for name, rows in ((first, comparison["only_first"]), (second, comparison["only_second"])):
        if rows:
            row_names = ", ".join(f"[{row[:60]}]" for row in rows[:_MAX_LISTED_ROW_COUNT])
            suffix = (
                f" and {len(rows) - _MAX_LISTED_ROW_COUNT} more" if len(rows) > _MAX_LISTED_ROW_COUNT else ""
            )
            lines.append(f"{len(rows)} passed only under {name}: {row_names}{suffix}")
    return lines
