"""The report sections for evaluations, and for comparisons with a baseline."""

from collections.abc import Sequence
from itertools import islice

from ..results import DataSet, EvaluatedRow, EvaluationRecord, FlippedRow, RowGroup, ScoreRecord
from .row_sections import format_comparison
from .tables import Section, TableRow, build_cost_header, format_cost_cells

_MAX_WRONG_ROW_COUNT = 5
_MAX_FIELD_COUNT = 20
_MAX_FLIPPED_ROW_COUNT = 20
_MAX_TOTAL_FLIPPED_ROW_COUNT = 60
_MAX_VALUE_LENGTH = 160


def truncate_value(text: str) -> str:
    """Return the already redacted `text` as one short line."""
    text = " ".join(text.split())
    return text if len(text) <= _MAX_VALUE_LENGTH else text[: _MAX_VALUE_LENGTH - 3] + "..."


def _format_values(expected: str | None, actual: str | None, reason: str) -> list[str]:
    if expected is None:
        return [truncate_value(reason)] if reason else []
    return [
        f"expected: {truncate_value(expected)}",
        f"actual: {truncate_value(reason if actual is None else actual)}",
    ]


def _format_scores(scores: ScoreRecord) -> str:
    return f"precision {scores['precision']:.2f}, recall {scores['recall']:.2f}, F1 {scores['f1']:.2f}"


def _format_wrong_rows(rows: Sequence[EvaluatedRow]) -> list[str]:
    wrong_rows = [(index, row) for index, row in enumerate(rows) if row["score"] not in (None, 1)]
    lines = []
    for index, row in wrong_rows[:_MAX_WRONG_ROW_COUNT]:
        lines.append(f"wrong: rows[{index}] {truncate_value(row['inputs'])}")
        lines += _format_values(row["expected"], row["actual"], row["reason"])
    if len(wrong_rows) > _MAX_WRONG_ROW_COUNT:
        lines.append(f"and {len(wrong_rows) - _MAX_WRONG_ROW_COUNT} more wrong rows")
    return lines


def build_evaluation_section(evaluations: Sequence[EvaluationRecord], lists_rows: bool = False) -> Section:
    cost_columns = build_cost_header(evaluations)
    rows = []
    for evaluation in evaluations:
        score_cells, notes = ["-", "-"], []
        if scores := evaluation["scores"]:
            low, high = scores["interval"]
            score_cells = [f"{scores['accuracy']:.1%}", f"{low:.0%} to {high:.0%}"]
            notes.append(f"all values: {_format_scores(scores)}")
        for name, scores in islice(evaluation["fields"].items(), _MAX_FIELD_COUNT):
            notes.append(
                f"{truncate_value(name)}: accuracy {scores['accuracy']:.1%}, {_format_scores(scores)}"
            )
        cells = [
            ", ".join(filter(None, [evaluation["test"], evaluation["function"]])),
            str(len(evaluation["rows"])),
            *score_cells,
            f"{evaluation['coverage']:.1%}",
            *format_cost_cells(evaluation, cost_columns),
        ]
        rows.append(TableRow(cells, notes + _format_wrong_rows(evaluation["rows"]) if lists_rows else notes))
    header = ["evaluation", "rows", "accuracy", "95% interval", "coverage", *cost_columns]
    return Section("llm evaluations", header, rows)


def format_score(group: RowGroup) -> str:
    return "-" if group["score"] is None else f"{group['score']:.1%}"


def format_flipped_rows(rows: Sequence[FlippedRow], limit: int = _MAX_FLIPPED_ROW_COUNT) -> list[str]:
    lines = []
    for row in rows[:limit]:
        name = (
            row["row"] if row["expected"] is not None else f"[{truncate_value(row['row'])}] {row['inputs']}"
        )
        lines.append(f"{'regressed' if row['is_regression'] else 'improved'}: {name}")
        lines += _format_values(row["expected"], row["actual"], row["reason"])
    if len(rows) > limit:
        lines.append(f"and {len(rows) - limit} more flipped rows. The JSON report lists them all.")
    return lines


def build_baseline_section(data_sets: Sequence[DataSet], notes: list[str]) -> Section:
    cost_columns = build_cost_header([group for data_set in data_sets for group in data_set["groups"]])
    changed_count = sum(bool(data_set["flipped"]) for data_set in data_sets)
    limit = min(_MAX_FLIPPED_ROW_COUNT, _MAX_TOTAL_FLIPPED_ROW_COUNT // max(1, changed_count))
    rows = []
    for data_set in sorted(data_sets, key=lambda data_set: data_set["holds"] is not False):
        groups = data_set["groups"]
        for before, after, comparison in zip(groups[::2], groups[1::2], data_set["comparisons"], strict=True):
            costs = zip(*(format_cost_cells(group, cost_columns) for group in (before, after)), strict=True)
            cells = [
                ", ".join(filter(None, [data_set["test"], after["name"].rpartition(", ")[0]])),
                str(after["rows"]),
                format_score(before),
                format_score(after),
                str(len(comparison["only_first"])),
                str(len(comparison["only_second"])),
                *map(" -> ".join, costs),
                {True: "OK", False: "FAIL", None: "-"}[after["holds"]],
            ]
            rows.append(TableRow(cells, format_comparison(comparison)[:1]))
        rows[-1].notes += format_flipped_rows(data_set["flipped"], limit)
    header = ["test", "rows", "before", "after", "regressed", "improved", *cost_columns, "gate"]
    return Section("llm baseline", header, rows, notes)
