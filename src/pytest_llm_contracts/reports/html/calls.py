"""Rendering calls and their attempts."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from string.templatelib import Template

lazy from rapidfuzz.distance import Levenshtein

from ...results import AttemptRecord, ReportedCall, ToolRecord
from ..sections import format_tool_call
from .markup import Html, PageSection, render
from .row_list import ListRow, render_row_list

_MAX_EDIT_DISTANCE = 5000


class UnlistedCalls:
    """The calls that no section has listed yet, so that each call appears once."""

    def __init__(self, calls: Sequence[ReportedCall]) -> None:
        self._calls = dict(enumerate(calls))
        self._indexes_by_test: dict[str, list[int]] = defaultdict(list)
        self._indexes_by_exchange: dict[tuple[str, ...], deque[int]] = defaultdict(deque)
        for index, call in self._calls.items():
            self._indexes_by_test[call["test"]].append(index)
            self._indexes_by_exchange[_build_exchange_key(call["test"], call["attempts"])].append(index)

    def has_test(self, test: str) -> bool:
        return test in self._indexes_by_test

    def pop_by_test(self, test: str) -> list[ReportedCall]:
        return [self._calls.pop(index) for index in self._indexes_by_test[test] if index in self._calls]

    def pop_by_attempts(self, test: str, attempts: Sequence[AttemptRecord]) -> ReportedCall | None:
        indexes = self._indexes_by_exchange.get(_build_exchange_key(test, attempts))
        return self._calls.pop(indexes.popleft(), None) if indexes else None

    def get_remaining(self) -> list[ReportedCall]:
        return list(self._calls.values())


def _build_exchange_key(test: str, attempts: Sequence[AttemptRecord]) -> tuple[str, ...]:
    return (test, *(text for attempt in attempts for text in (attempt["prompt"], attempt["reply"])))


def build_call_sections(calls: Sequence[ReportedCall]) -> list[PageSection]:
    if not calls:
        return []
    rows = list(map(_build_call_row, calls))
    return [PageSection("Calls", render_row_list(["Function", "Test", "Last reply"], rows))]


def _build_call_row(call: ReportedCall) -> ListRow:
    problems = [] if call["ok"] else ["The call returned no answer."]
    if not call["test_passed"]:
        problems.append("The test failed.")
    status = "passed" if call["first_try"] else "repaired"
    if problems:
        status = "failed"
    if any(tool_call["refused_for"] for tool_call in call["tool_calls"]):
        problems.append("A tool call was refused.")
    reply = call["attempts"][-1]["reply"] if call["attempts"] else ""
    cells = [
        t"{call['function']}",
        t'{call["test"]} <span class="error">{" ".join(problems)}</span>',
        t'<span class="value">{reply}</span>',
    ]
    return ListRow(status, cells, render_attempts(call["attempts"], call["tool_calls"]))


def render_attempts(attempts: Sequence[AttemptRecord], tool_calls: Sequence[ToolRecord]) -> Html:
    fragments = [
        t'<pre class="{"error" if tool_call["refused_for"] else ""}">{format_tool_call(tool_call)}</pre>'
        for tool_call in tool_calls
    ]
    for index, attempt in enumerate(attempts):
        texts = {"Prompt": attempt["prompt"], "Request": attempt["request"]}
        entries = [_render_entry(label, text) for label, text in texts.items() if text]
        entries.append(_render_entry("Reply", attempt["reply"]))
        if index:
            entries.append(_render_entry("Diff", render_diff(attempts[index - 1]["reply"], attempt["reply"])))
        entries += [t'<dt>Violation<dd class="error">{violation}' for violation in attempt["violations"]]
        fragments.append(t"<h4>Attempt {index + 1} of {len(attempts)}</h4><dl>{entries}</dl>")
    return render(t"{fragments or t'<p>No reply was received.</p>'}")


def _render_entry(label: str, text: str) -> Template:
    return t'<dt>{label}<dd class="code">{text}'


def render_diff(before: str, after: str) -> Html:
    old_tokens, new_tokens = (re.findall(r"[^\s,]+[\s,]*|[\s,]+", text) for text in (before, after))
    # With `score_hint`, the time is proportional to the length times the edit distance.
    if (
        Levenshtein.distance(old_tokens, new_tokens, score_cutoff=_MAX_EDIT_DISTANCE, score_hint=32)
        > _MAX_EDIT_DISTANCE
    ):
        return Html("Too much changed to show it here.")
    fragments = []
    for opcode, old_start, old_end, new_start, new_end in Levenshtein.opcodes(
        old_tokens, new_tokens, score_hint=32
    ).as_list():
        removed, added = "".join(old_tokens[old_start:old_end]), "".join(new_tokens[new_start:new_end])
        fragments.append(t"{added}" if opcode == "equal" else t"<del>{removed}</del><ins>{added}</ins>")
    return render(t"{fragments}")
