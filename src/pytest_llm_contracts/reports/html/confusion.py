"""Rendering a confusion matrix, and the most frequent confusions if it has many labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from math import ceil
from string.templatelib import Template

from .markup import Html, format_count, render

_MAX_COMPACT_LABEL_COUNT = 8
_MAX_MATRIX_LABEL_COUNT = 120
_MAX_LISTED_CONFUSION_COUNT = 8
_MAX_LISTED_LABEL_COUNT = 6
_SHADE_COUNT = 4

type LabelPair = tuple[str, str]


def render_confusion(counts: Counter[LabelPair], tags: Mapping[LabelPair, int]) -> Html:
    """Render `counts` by expected and actual label. A pair in `tags` becomes a button that filters rows."""
    expected_labels = sorted({expected for expected, _ in counts})
    labels = expected_labels + sorted({actual for _, actual in counts} - {*expected_labels})
    if len(labels) <= _MAX_COMPACT_LABEL_COUNT:
        return render(_render_matrix(counts, expected_labels, labels, tags))
    confusions = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    rows = [
        t'<tr><td class="text">{pair[0]}<td class="text">{pair[1]}<td>{_render_count(pair, count, tags)}'
        for pair, count in confusions[:_MAX_LISTED_CONFUSION_COUNT]
    ]
    table = t"""<table><caption>The most frequent of {format_count(len(confusions), "confusion")}</caption>
<tr><th class="text">Expected<th class="text">Actual<th>Rows{rows}</table>"""
    matrix = t"<p>{len(labels):,} labels are too many for a matrix. The JSON report has every count.</p>"
    if len(labels) <= _MAX_MATRIX_LABEL_COUNT:
        matrix = t"""<details class="dense"><summary>Matrix of all {len(labels)} labels</summary>
{_render_matrix(counts, expected_labels, labels, {})}</details>"""
    return render(t"{table if rows else t'<p>No label was confused with another.</p>'}{matrix}")


def render_label_scores(confusion: Sequence[tuple[str, str, int]]) -> Html:
    """Render the precision, recall and F1 of the expected labels that have the lowest F1."""
    expected_counts, actual_counts, match_counts = Counter[str](), Counter[str](), Counter[str]()
    for expected, actual, count in confusion:
        expected_counts[expected] += count
        actual_counts[actual] += count
        match_counts[expected] += count if expected == actual else 0
    f1_by_label = {
        label: 2 * match_counts[label] / (count + actual_counts[label])
        for label, count in expected_counts.items()
    }
    rows = []
    for label in sorted(f1_by_label, key=f1_by_label.__getitem__)[:_MAX_LISTED_LABEL_COUNT]:
        precision = f"{match_counts[label] / actual_counts[label]:.2f}" if actual_counts[label] else "-"
        rows.append(
            t'<tr><td class="text">{label}<td>{expected_counts[label]:,}<td>{precision}'
            t"<td>{match_counts[label] / expected_counts[label]:.2f}<td>{f1_by_label[label]:.2f}"
        )
    heading = (
        "Label" if len(rows) == len(f1_by_label) else f"Lowest {len(rows)} of {len(f1_by_label):,} labels"
    )
    table = t"""<table class="labels"><tr><th class="text">{heading}
<th>Rows<th>Precision<th>Recall<th>F1{rows}</table>"""
    return render(table) if rows else Html()


def _render_matrix(
    counts: Counter[LabelPair],
    expected_labels: Sequence[str],
    labels: Sequence[str],
    tags: Mapping[LabelPair, int],
) -> Template:
    rows = []
    for expected in expected_labels:
        total = sum(counts[expected, actual] for actual in labels)
        cells = [_render_cell((expected, actual), counts[expected, actual], total, tags) for actual in labels]
        rows.append(t'<tr><th scope="row" title="{expected}"><span>{expected}</span>{cells}')
    headings = [t'<th scope="col" title="{label}"><span>{label}</span>' for label in labels]
    return t"""<div class="scroll" tabindex="0" role="group" aria-label="Confusion matrix">
<table class="matrix"><thead><tr><td><small>actual →<br>expected ↓</small>{headings}<tbody>{rows}</table>
</div>"""


def _render_cell(pair: LabelPair, count: int, total: int, tags: Mapping[LabelPair, int]) -> Template:
    if not count:
        return t"<td>"
    css_class = f"{'match' if pair[0] == pair[1] else 'mismatch'} shade{ceil(_SHADE_COUNT * count / total)}"
    return t'<td class="{css_class}" title="{pair[0]} → {pair[1]}">{_render_count(pair, count, tags)}'


def _render_count(pair: LabelPair, count: int, tags: Mapping[LabelPair, int]) -> Template:
    if pair not in tags:
        return t"{count:,}"
    return (
        t'<button data-tag="{tags[pair]}" value="{pair[0]} → {pair[1]}" aria-label="Show '
        t'{format_count(count, "row")}: expected {pair[0]}, actual {pair[1]}">{count:,}</button>'
    )
