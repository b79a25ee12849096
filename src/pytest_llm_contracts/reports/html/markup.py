"""Building HTML from template strings, which escape every value that is not already `Html`."""

from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from string.templatelib import Template

from llm_contracts._plugin_api import escape_unprintable


class Html(str):
    """Markup that `render` inserts unchanged."""


@dataclass(frozen=True)
class PageSection:
    """A section of the page, with a link in the navigation. `subtitle` names its test, if any."""

    title: str
    body: Html
    subtitle: str = ""


def render(template: Template) -> Html:
    return Html(
        "".join(
            part if isinstance(part, str) else _render_value(part.value, part.format_spec)
            for part in template
        )
    )


def _render_value(value: object, format_spec: str = "") -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, Template):
        return render(value)
    if isinstance(value, Iterable) and not isinstance(value, str):
        return "".join(map(_render_value, value))
    return escape(escape_unprintable(format(value, format_spec)))


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percentage(share: float) -> str:
    """Return `share` rounded down, so that 100% means that no row is wrong."""
    return f"{int(1000 * share + 1e-9) / 10:g}%"
