"""Comparing a run's evaluations and data sets with stored results, and the gate of `--llm-baseline`."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from llm_contracts._plugin_api import SIGNIFICANCE

from ..reports.evaluation_sections import format_flipped_rows, format_score
from ..reports.row_sections import format_comparison
from ..reports.rows import compare_with_recorded, get_score
from ..results import DataSet, RowRecord, ScopeRecord
from .git import Commit
from .row_results import match_evaluations
from .stored_results import StoredResults, load_from_commit, pair_data_set_rows, pair_evaluation_rows

_MAX_NOTE_COUNT = 10


@dataclass
class PairedRows:
    """The rows of one evaluation or data set, each with its stored result if it has one."""

    name: str
    rows: list[RowRecord]
    stored_count: int
    owners: set[str]


@dataclass
class BaselineResult:
    data_sets: list[DataSet]
    notes: list[str]
    failures: dict[str, list[str]]
    """The lines of each failure, by the name of its evaluation or data set."""


def pair_evaluations(
    scopes: Sequence[ScopeRecord], stored: StoredResults
) -> tuple[list[PairedRows], list[str]]:
    """Return the paired rows of each evaluation, and the names of the stored ones that did not run."""
    paired, unmatched = [], dict(stored.evaluations)
    for scope in scopes:
        if scope.is_teardown or scope.is_live:
            continue
        entries = stored.evaluations.get(scope.owner, [])
        matches = match_evaluations(scope.evaluations, entries)
        unmatched[scope.owner] = [
            entry for index, entry in enumerate(entries) if index not in matches.values()
        ]
        counts: Counter[str] = Counter()
        for index, evaluation in enumerate(scope.evaluations):
            name = f"{scope.owner}, {evaluation['function']}"
            counts[name] += 1
            name += f" ({counts[name]})" if counts[name] > 1 else ""
            entry = entries[matches[index]] if index in matches else None
            stored_count = sum(map(len, entry["rows"].values())) if entry else 0
            if rows := pair_evaluation_rows(name, evaluation, entry):
                paired.append(PairedRows(name, rows, stored_count, {scope.owner}))
    return paired, [
        f"{owner}, {entry['function']}" for owner, entries in unmatched.items() for entry in entries
    ]


def _pair_data_sets(rows: Sequence[RowRecord], stored: StoredResults) -> list[PairedRows]:
    rows_by_test = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["position"]):
        if "identity" in row and row["status"] in ("passed", "failed"):
            rows_by_test[row["plan"]["test"]].append(row)
    paired = []
    for test, test_rows in sorted(rows_by_test.items()):
        stored_rows, owners = stored.rows.get(test, []), {row["identity"]["owner"] for row in test_rows}
        paired.append(PairedRows(test, pair_data_set_rows(test_rows, stored_rows), len(stored_rows), owners))
    return paired


def compare_rows(paired: Sequence[PairedRows], old_label: str, new_label: str) -> list[DataSet]:
    return compare_with_recorded([row for entry in paired for row in entry.rows], old_label, new_label)


def find_changes(
    scopes: Sequence[ScopeRecord], rows: Sequence[RowRecord], stored: StoredResults
) -> list[DataSet]:
    """Return the evaluations and data sets in which a row has flipped since `stored`."""
    paired = pair_evaluations(scopes, stored)[0] + _pair_data_sets(rows, stored)
    return [data_set for data_set in compare_rows(paired, "before", "after") if data_set["flipped"]]


def compare_with_commit(
    scopes: Sequence[ScopeRecord], rows: Sequence[RowRecord], commit: Commit, run_tests: Collection[str]
) -> BaselineResult:
    """Compare the run with `commit`. `run_tests` has the id of each test function that ran."""
    stored = load_from_commit(commit)
    evaluations, absent_names = pair_evaluations(scopes, stored)
    paired = evaluations + _pair_data_sets(rows, stored)
    names = {entry.name for entry in paired}
    # Only a row with a key is known to belong to a data set.
    absent_names += [
        test
        for test, stored_rows in stored.rows.items()
        if test not in names
        and (test not in run_tests or any(identity["key"] for identity, _ in stored_rows))
    ]
    data_sets = compare_rows(paired, "before", "after")
    failures = {data_set["test"]: lines for data_set in data_sets if (lines := _apply_gate(data_set, commit))}
    errors = [f"The baseline is unreadable. {error}" for error in stored.errors]
    errors += [
        f"{entry.name} has a cassette with no results at {commit.ref}. "
        "Run pytest --llm-record there, and commit."
        for entry in paired
        if entry.owners & stored.unfinished_owners
    ]
    if errors:
        failures["cassettes"] = _limit_notes(errors)
    notes = [
        f"Compared with {commit.ref} ({commit.object_id[:12]}).",
        *_limit_notes([f"FAIL: {error}" for error in errors]),
        *_limit_notes([note for entry in paired if (note := _describe_unpaired_rows(entry, commit.ref))]),
        *_limit_notes(
            [f"{name} is at {commit.ref}, but has no result in this run." for name in sorted(absent_names)]
        ),
    ]
    if not paired:
        notes.append("No evaluation or data set has a result in this run, so nothing was compared.")
    return BaselineResult(data_sets, notes, failures)


def _apply_gate(data_set: DataSet, commit: Commit) -> list[str]:
    """Set the verdicts of `data_set`, and return the lines that describe its regression, if any."""
    lines, groups = [], data_set["groups"]
    for before, after, comparison in zip(groups[::2], groups[1::2], data_set["comparisons"], strict=True):
        is_worse = len(comparison["only_first"]) > len(comparison["only_second"])
        after["holds"] = not (is_worse and comparison["p"] < SIGNIFICANCE)
        if not after["holds"]:
            lines += [
                f"A regression against {commit.ref}: {format_score(before)} -> {format_score(after)}.",
                format_comparison(comparison)[0],
            ]
    data_set["holds"] = not lines
    return lines and lines + format_flipped_rows(data_set["flipped"], limit=5)


def _describe_unpaired_rows(entry: PairedRows, ref: str) -> str | None:
    if not entry.stored_count:
        score = sum(map(get_score, entry.rows)) / len(entry.rows)
        return f"{entry.name} is new: it has no results at {ref}, and scores {score:.1%}."
    paired_count = sum(row["recorded"] is not None for row in entry.rows)
    if paired_count == len(entry.rows) == entry.stored_count:
        return None
    return (
        f"{entry.name}: {paired_count} of {len(entry.rows)} rows were compared, and {ref} has "
        f"{entry.stored_count}. A row is compared only if its inputs and label are in both."
    )


def _limit_notes(notes: list[str]) -> list[str]:
    omitted_count = len(notes) - _MAX_NOTE_COUNT
    return (
        notes
        if omitted_count <= 0
        else [*notes[:_MAX_NOTE_COUNT], f"The same applies to {omitted_count} more."]
    )
