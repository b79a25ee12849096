"""The section of an evaluation: its scores, confusion matrices and rows."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import count
from string.templatelib import Template
from typing import Any

from ...results import EvaluatedRow, EvaluationRecord, ScoreRecord
from .calls import UnlistedCalls, render_attempts
from .confusion import LabelPair, render_confusion, render_label_scores
from .markup import PageSection, format_count, format_percentage, render
from .row_list import ListRow, render_row_list

_MAX_COLLAPSED_FIELD_COUNT = 6
_MAX_VISIBLE_MATRIX_COUNT = 2
_EMPTY_STRING = '""'


def build_evaluation_section(evaluation: EvaluationRecord, calls: UnlistedCalls) -> PageSection:
    confusions, tags_by_index = _render_confusions(evaluation)
    rows = []
    for index, row in enumerate(evaluation["rows"]):
        # The call has the same attempts as the row, with the request parameters in addition.
        source = calls.pop_by_attempts(evaluation["test"], row["attempts"]) or row
        details = render_attempts(source["attempts"], source["tool_calls"])
        name = f"#{index}" + (f", score {row['score']:.3g}" if 0 < (row["score"] or 0) < 1 else "")
        cells = _render_cells(row, has_fields=bool(evaluation["fields"]))
        rows.append(ListRow(_get_status(row), cells, details, name, tags_by_index[index]))
    visible, collapsed = confusions[:_MAX_VISIBLE_MATRIX_COUNT], confusions[_MAX_VISIBLE_MATRIX_COUNT:]
    overflow = t"""<details class="overflow"><summary>Confusion matrices of
{format_count(len(collapsed), "more field")}</summary><div class="panels">{collapsed}</div></details>"""
    body = t"""{_render_totals(evaluation)}
<div class="panels">{_render_scores(evaluation)}{visible}</div>{overflow if collapsed else ""}
{render_row_list(["Input", "Expected", "Actual"], rows)}"""
    return PageSection(f"Evaluation of {evaluation['function']}", render(body), evaluation["test"])


def describe_result(evaluation: EvaluationRecord) -> str:
    rows, scores = evaluation["rows"], evaluation["scores"]
    if scores is None:
        return f"coverage {format_percentage(evaluation['coverage'])} on {format_count(len(rows), 'row')}"
    statuses = Counter(map(_get_status, rows))
    labelled_rows = format_count(statuses["wrong"] + statuses["correct"], "row")
    return f"accuracy {format_percentage(scores['accuracy'])}, {statuses['wrong']:,} of {labelled_rows} wrong"


def _get_status(row: EvaluatedRow) -> str:
    if row["score"] is None:
        return "failed" if row["actual"] is None else "unlabelled"
    return "correct" if row["score"] == 1 else "wrong"


def _render_totals(evaluation: EvaluationRecord) -> Template:
    totals = []
    if scores := evaluation["scores"]:
        interval = "95% interval {:.0%} to {:.0%}".format(*scores["interval"])
        totals.append(("Accuracy", format_percentage(scores["accuracy"]), interval))
    totals.append(("Coverage", format_percentage(evaluation["coverage"]), "kept the contract"))
    totals.append(("Rows", f"{len(evaluation['rows']):,}", format_count(evaluation["requests"], "request")))
    if evaluation["tokens"] is not None:
        cost = "" if evaluation["dollars"] is None else f"${evaluation['dollars']:.4f}"
        totals.append(("Tokens", f"{evaluation['tokens']:,}", cost))
    entries = [
        t"<div><dt>{name}<dd><b>{value}</b><small>{note}</small></div>" for name, value, note in totals
    ]
    return t'<dl class="totals">{entries}</dl>'


def _render_scores(evaluation: EvaluationRecord) -> Template:
    if evaluation["scores"] is None:
        return t"<p>No row has an expected value, so there are no scores.</p>"
    rows = [
        _render_score_row(t"<b>Overall</b>", evaluation["scores"]),
        *(_render_score_row(t"{name}", scores) for name, scores in evaluation["fields"].items()),
    ]
    return t"""<div class="panel"><h3>Scores</h3>
<div class="scroll scores"><table>
<tr><th class="text">Field<th>Accuracy<th>Precision<th>Recall<th>F1{rows}</table></div>
{render_label_scores(evaluation["scores"]["confusion"])}</div>"""


def _render_score_row(name: Template, scores: ScoreRecord) -> Template:
    return t"""<tr><td class="text">{name}<svg class="bar" aria-hidden="true">
<rect width="{scores["accuracy"]:.2%}" height="100%"/></svg><td>{format_percentage(scores["accuracy"])}
<td>{scores["precision"]:.2f}<td>{scores["recall"]:.2f}<td>{scores["f1"]:.2f}"""


def _render_confusions(evaluation: EvaluationRecord) -> tuple[list[Template], dict[int, list[int]]]:
    """Return one panel for each confusion matrix, and by row index, the ids of the cells that count it."""
    panels, tag_ids = [], count()
    tags_by_index: dict[int, list[int]] = defaultdict(list)
    values = {
        index: (row["expected"], "null" if row["actual"] is None else row["actual"])
        for index, row in enumerate(evaluation["rows"])
        if row["expected"] is not None
    }
    records = {index: tuple(map(_parse_json, pair)) for index, pair in values.items() if evaluation["fields"]}
    fields = sorted(evaluation["fields"].items(), key=lambda item: item[1]["accuracy"])
    for field, scores in [(None, evaluation["scores"]), *fields]:
        counts: Counter[LabelPair] = Counter()
        for expected, actual, row_count in scores["confusion"] if scores else ():
            counts[expected, actual] += row_count
        # A field whose expected values seldom repeat holds free text, and not labels.
        if not counts or (field is not None and 2 * len({label for label, _ in counts}) > counts.total()):
            continue
        indexes_by_pair = defaultdict(list)
        for index, pair in values.items():
            if field is not None:
                pair = _get_label(records[index][0], field), _get_label(records[index][1], field)
            indexes_by_pair[pair].append(index)
        tags = {pair: next(tag_ids) for pair in counts if len(indexes_by_pair[pair]) == counts[pair]}
        for pair, tag in tags.items():
            for index in indexes_by_pair[pair]:
                tags_by_index[index].append(tag)
        title = "Confusion matrix" if field is None else f"Confusion matrix: {field}"
        note = t"<small>A row that violated the contract counts as null.</small>"
        panels.append(
            t'<div class="panel"><h3>{title}</h3>{render_confusion(counts, tags)}'
            t"{note if evaluation['coverage'] < 1 else ''}</div>"
        )
    return panels, tags_by_index


def _parse_json(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return None


def _get_label(record: object, field: str) -> str:
    value = record.get(field) if isinstance(record, dict) else None
    return value if isinstance(value, str) else json.dumps(value)


def _render_cells(row: EvaluatedRow, has_fields: bool) -> list[Template]:
    expected, actual = t"<small>no label</small>", t'<span class="error">{row["reason"]}</span>'
    if row["expected"] is not None:
        expected = _render_answer(row["expected"], row, has_fields, "expected")
    if row["actual"] is not None:
        actual = _render_answer(row["actual"], row, has_fields, "actual")
    return [t'<span class="value">{row["inputs"]}</span>', expected, actual]


def _render_answer(text: str, row: EvaluatedRow, has_fields: bool, side: str) -> Template:
    is_wrong = _get_status(row) == "wrong" and row["actual"] is not None
    value = _parse_json(text) if has_fields else None
    records: list[Any] = value if isinstance(value, list) else [value]
    if not (records and all(isinstance(record, dict) and record for record in records)):
        return _render_value(t"{text or _EMPTY_STRING}", side if is_wrong else None)
    wrong_fields = row["wrong_fields"] if is_wrong else []
    return t"{[_render_record(record, wrong_fields, side) for record in records]}"


def _render_record(record: dict[str, object], wrong_fields: Sequence[str], side: str) -> Template:
    lines, omitted_count, wrong_names = [], 0, set(wrong_fields)
    for index, (name, value) in enumerate(record.items()):
        content = t"<i>{name}:</i> {json.dumps(value, ensure_ascii=False)}"
        line = _render_value(content, side if name in wrong_names else None)
        if index >= _MAX_COLLAPSED_FIELD_COUNT and name not in wrong_names:
            line, omitted_count = t'<span class="when-open">{line}</span>', omitted_count + 1
        lines.append(line)
    if omitted_count:
        lines.append(t'<small class="when-closed">{format_count(omitted_count, "more field")}</small>')
    return t'<span class="record">{lines}</span>'


def _render_value(content: Template, mark_class: str | None) -> Template:
    if mark_class:
        return t'<mark class="value {mark_class}">{content}</mark> '
    return t'<span class="value">{content}</span> '
