"""Rendering the tables that the terminal and Markdown reports also show."""

from ..tables import Section
from .markup import Html, render


def render_table(section: Section) -> Html:
    footer = [t"<p>{line}</p>" for line in section.footer]
    if not section.rows:
        return render(t"{footer}")
    rows = []
    for row in section.rows:
        cells = [t'<td class="{"error" if cell == "FAIL" else ""}">{cell}' for cell in row.cells[1:]]
        rows.append(t'<tr><td class="text">{row.cells[0]}{cells}')
        rows += [t'<tr class="note"><td class="text" colspan="{len(row.cells)}">{note}' for note in row.notes]
    headings = [t"<th>{name}" for name in section.header[1:]]
    return render(t"""<div class="scroll" tabindex="0" role="group" aria-label="{section.title}">
<table class="summary"><tr><th class="text">{section.header[0]}{headings}{rows}</table></div>{footer}""")
