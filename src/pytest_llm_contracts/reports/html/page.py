"""Assembling the page. To add a section, add its `PageSection` in `_build_page_sections`."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files

from ...results import Report
from ..sections import build_sections
from .calibrations import build_calibration_page_section
from .calls import UnlistedCalls, build_call_sections
from .data_sets import build_baseline_rows_section, build_gate_section, build_live_rows_section
from .evaluations import build_evaluation_section
from .markup import Html, PageSection, render
from .tables import render_table
from .verdict import get_verdict, render_verdict

_REPLACED_TABLE_TITLES = ("llm evaluations", "llm calibration", "llm data sets", "llm rows")
"""The title prefixes of the shared tables that have a section of their own on this page."""


def _build_page_sections(report: Report) -> list[PageSection]:
    calls = UnlistedCalls(report["calls"])
    baseline_tables: list[PageSection] = []
    other_tables: list[PageSection] = []
    for table in build_sections(report):
        if not table.title.startswith(_REPLACED_TABLE_TITLES):
            title = table.title.removeprefix("llm ")
            tables = other_tables
            if title.startswith("baseline"):
                tables = baseline_tables
                for row in table.rows:  # After the significance test come rows that the row list shows.
                    del row.notes[1:]
            tables.append(PageSection(title[0].upper() + title[1:], render_table(table)))
    return [
        *baseline_tables,
        *(build_evaluation_section(evaluation, calls) for evaluation in report["evaluations"]),
        *map(build_calibration_page_section, report["calibrations"]),
        *(build_gate_section(data_set, calls) for data_set in report["data_sets"]),
        *map(build_baseline_rows_section, report["baselines"]),
        *map(build_live_rows_section, report["live_rows"]),
        *other_tables,
        *build_call_sections(calls.get_remaining()),
    ]


def render_html(report: Report) -> str:
    style, script = (Html(files().joinpath(name).read_text("utf-8")) for name in ("report.css", "report.js"))
    policy = Html(
        f"default-src 'none'; style-src {_format_hash(style)}; script-src {_format_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    links, sections = [], []
    for index, section in enumerate(_build_page_sections(report)):
        test_name = section.subtitle.split("::", 1)[-1]
        links.append(t'<a href="#section-{index}">{section.title} <small>{test_name}</small></a>')
        heading = t"<h2>{section.title} <small>{section.subtitle}</small></h2>"
        sections.append(t'<section id="section-{index}">{heading}{section.body}</section>\n')
    return render(t"""<!doctype html><html lang="en"><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{get_verdict(report)}: contract report</title><style>{style}</style><script>{script}</script>
{render_verdict(report)}<nav aria-label="Sections">{links}</nav><main>{sections}</main></html>""")


def _format_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
