"""Rendering the report for a terminal, as Markdown and as one HTML page. Each escapes the model's text."""

import re

from llm_contracts._plugin_api import escape_unprintable

from ..results import Report
from .html.page import render_html
from .sections import build_sections
from .tables import Section

__all__ = ["render_html", "render_markdown", "render_terminal_lines"]

_PLAIN_TEXT = re.compile(r"(?!.*www\.)[A-Za-z0-9][A-Za-z0-9 .,:;%$()'-]*")


def _collapse_whitespace(text: str) -> str:
    return escape_unprintable(" ".join(text.split()).replace(") # ", ")  # "), 1000)


def render_terminal_lines(section: Section) -> list[str]:
    table = [section.header, *([_collapse_whitespace(cell) for cell in row.cells] for row in section.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells, notes in zip(table, [[], *(row.notes for row in section.rows)], strict=True):
        padded = [cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=True)]
        lines += ["  ".join([cells[0].ljust(widths[0]), *padded]).rstrip()]
        lines += [f"    {_collapse_whitespace(note)}" for note in notes]
    return (lines if section.rows else []) + list(map(_collapse_whitespace, section.footer))


def render_markdown(report: Report) -> str:
    def format_code_span(text: str) -> str:
        """Return `text` as a code span, in which nothing is parsed as a link, a mention or a tag."""
        text = _collapse_whitespace(text).replace("|", "\\|")
        fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
        return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"

    lines = []
    for section in build_sections(report):
        lines += [f"### {section.title}", ""]
        if section.rows:
            lines += [
                f"| {' | '.join(section.header)} | notes |",
                "|---" + "|--:" * (len(section.header) - 1) + "|---|",
            ]
        for row in section.rows:
            notes = "<br>".join(map(format_code_span, row.notes))
            cells = [format_code_span(row.cells[0]), *row.cells[1:], notes]
            lines.append(f"| {' | '.join(cells)} |")
        lines += [
            "",
            *(
                f"{line if _PLAIN_TEXT.fullmatch(line) else format_code_span(line)}\n"
                for line in section.footer
            ),
        ]
    return "\n".join(lines)
