"""A list of expandable rows, with the filter and search controls that report.js operates."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from string.templatelib import Template

from .markup import Html, render

_RANK_BY_STATUS = {"regressed": 0, "improved": 1, "wrong": 2, "failed": 2, "repaired": 3}


@dataclass(frozen=True)
class ListRow:
    status: str
    cells: Sequence[Template | str]
    details: Html
    name: str = ""
    tags: Sequence[int] = ()
    """The ids of the confusion matrix cells that count this row."""


def render_row_list(columns: Sequence[str], rows: Sequence[ListRow]) -> Html:
    """Render `rows`, with the wrong ones first and one filter button for each status."""
    rows = sorted(rows, key=lambda row: _RANK_BY_STATUS.get(row.status, len(_RANK_BY_STATUS)))
    buttons = [
        t'<button data-status="{status}" aria-pressed="false">{status.capitalize()} <b>{count:,}</b></button>'
        for status, count in Counter(row.status for row in rows).items()
    ]
    headings = [t"<span>{column}</span>" for column in columns]
    return render(t"""<div class="list"><div class="toolbar"><div role="group" aria-label="Filter by result">
<button data-status="" aria-pressed="true">All <b>{len(rows):,}</b></button>{buttons}
<button class="tag" hidden></button></div>
<input type="search" placeholder="Search" aria-label="Search the rows"><output></output></div>
<div class="line heading" aria-hidden="true"><span>Result</span>{headings}</div>
{[_render_row(columns, row) for row in rows]}<button class="more" hidden>Show more</button></div>""")


def _render_row(columns: Sequence[str], row: ListRow) -> Html:
    cells = [
        t'<span data-column="{column}">{cell}</span>' for column, cell in zip(columns, row.cells, strict=True)
    ]
    line = t'<span><b class="status {row.status}">{row.status}</b> <small>{row.name}</small></span>{cells}'
    attributes = t'class="row" data-status="{row.status}" data-tags="{" ".join(map(str, row.tags))}"'
    if not row.details:
        return render(t'<div {attributes}><div class="line">{line}</div></div>\n')
    return render(
        t'<details {attributes}><summary class="line">{line}</summary>'
        t'<div class="attempts">{row.details}</div></details>\n'
    )
