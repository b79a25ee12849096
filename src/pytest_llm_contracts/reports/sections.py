"""Converting a `Report` to titled tables."""

from typing import Literal

from ..results import DirectCalls, Drift, MutationSummary, Proposal, Report, Survivor, ToolRecord
from .calibrations import build_calibration_section
from .evaluation_sections import build_baseline_section, build_evaluation_section
from .proposals import MIN_DISTINCT_ANSWER_COUNT
from .row_sections import build_data_set_section, build_live_section
from .tables import Section, TableRow, build_cost_header, format_cost_cells

_MAX_LISTED_CONDITION_COUNT = 3
_PROPOSAL_INSTRUCTIONS = [
    "Paste those lines above the function, with `from llm_contracts import checks, ensures`.",
    "They are added to the prompt, so run `pytest --llm-record`, or add `hidden=True` to omit them.",
]
_ADJECTIVES = {
    "can be negative": "a negative",
    "can be positive": "a positive",
    "can be 100 times larger": "a 100 times larger",
    "can be empty": "an empty",
    "can be an invented name": "an invented",
    "can be cut short": "a cut-off",
    "can be flipped": "a flipped",
    "can be another choice": "another",
}


def build_sections(report: Report) -> list[Section]:
    samples = [TableRow([sample["test"]], [sample["verdict"]]) for sample in report["samples"]]
    mutation_header = ["function", "caught", "mutants"]
    drift_header = ["function", "first try", "passed", "tokens per call"]
    instructions = _PROPOSAL_INSTRUCTIONS if any(entry["proposals"] for entry in report["mutation"]) else []
    optional_sections = [
        _build_direct_calls_section(report["direct_calls"]),
        Section("llm samples", ["test"], samples),
        build_evaluation_section(report["evaluations"]),
        *map(build_calibration_section, report["calibrations"]),
        build_data_set_section(report["data_sets"]),
        build_live_section(report["live_rows"]),
        Section(
            "llm mutation",
            mutation_header,
            [_build_mutation_row(entry) for entry in report["mutation"]],
            instructions,
        ),
        Section(
            "llm drift: recorded -> live",
            drift_header,
            [_build_drift_row(entry) for entry in report["drift"]],
        ),
    ]
    baseline = build_baseline_section(report["baselines"], report["baseline_notes"])
    return [
        *([baseline] if baseline.rows or baseline.footer else []),
        _build_contracts_section(report),
        *(section for section in optional_sections if section.rows),
    ]


def _build_contracts_section(report: Report) -> Section:
    cost_columns = build_cost_header(report["functions"])
    header = ["function", "calls", "first try", "repaired", "failed", *cost_columns]
    rows = []
    for metrics in report["functions"]:
        counts = [
            metrics["calls"],
            f"{metrics['first_try_rate']:.0%}",
            metrics["repaired"],
            metrics["failed"],
        ]
        notes = [f"{count}x {name}" for name, count in metrics["broke"].items()][:_MAX_LISTED_CONDITION_COUNT]
        notes += [f"{count}x refused {name}" for name, count in metrics["refused"].items()]
        rows.append(
            TableRow(
                [metrics["function"], *map(str, counts), *format_cost_cells(metrics, cost_columns)], notes
            )
        )
    totals = report["totals"]
    footer = [f"Model calls: {totals['replayed']} replayed, {totals['sent']} sent.", *report["notes"]]
    return Section("llm contracts", header, rows, footer)


def _build_direct_calls_section(tests: list[DirectCalls]) -> Section:
    cost_columns = build_cost_header(tests)
    rows = [
        TableRow([test["test"], str(test["requests"]), *format_cost_cells(test, cost_columns)])
        for test in tests
    ]
    return Section("llm calls with no contract", ["test", "requests", *cost_columns], rows)


def _build_mutation_row(summary: MutationSummary) -> TableRow:
    by_field: dict[str, list[str]] = {}
    for survivor in summary["survivors"]:
        by_field.setdefault(survivor["field"], []).append(survivor["damage"])
    notes = [f"`{name}` {', '.join(descriptions)}" for name, descriptions in by_field.items()]
    if summary["is_tool"]:
        notes = [_format_tool_survivor(summary["function"], survivor) for survivor in summary["survivors"]]
    notes += [f"not measured: {name}" for name in summary["not_measured"]]
    notes += [f"never broken: {name}" for name in summary["never_broken"]]
    if summary["proposals"]:
        caught_count = summary["caught"] + sum(proposal["catches"] for proposal in summary["proposals"])
        notes += [
            f"To catch {caught_count}/{summary['mutants']}, add:",
            *map(_format_proposal, summary["proposals"]),
        ]
        if summary["answers_not_run"]:
            notes.append(
                f"{summary['answers_not_run']} more answers are recorded. Run every test to try them."
            )
    # Round down, so that 100% means that every mutant was caught.
    percentage = f"{100 * summary['caught'] // summary['mutants']}%" if summary["mutants"] else "-"
    return TableRow([summary["function"], percentage, f"{summary['caught']}/{summary['mutants']}"], notes)


def _format_proposal(proposal: Proposal) -> str:
    details = [
        f"holds on {proposal['answers']} of {proposal['answers']} answers",
        f"catches {proposal['catches']} more mutant{'' if proposal['catches'] == 1 else 's'}",
    ]
    if proposal["refuses"]:
        details.append(f"refuses {proposal['refuses']} of failing tests")
    if proposal["telling_answers"] < MIN_DISTINCT_ANSWER_COUNT:
        details.append(f"too few answers to trust ({proposal['telling_answers']} distinct)")
    return f"{proposal['line']}  # {'; '.join(details)}"


def _format_tool_survivor(tool: str, survivor: Survivor) -> str:
    name, description = survivor["field"], survivor["damage"]
    if description in _ADJECTIVES:
        return f"`{tool}` accepts {_ADJECTIVES[description]} `{name}`"
    return f"`{tool}` accepts any `{name}`: it {description}"


def format_tool_call(tool_call: ToolRecord) -> str:
    outcome = (
        f"was refused: {'; '.join(tool_call['refused_for'])}"
        if tool_call["refused_for"]
        else f"gave {tool_call['result']}"
    )
    return f"tool {tool_call['name']}({tool_call['arguments']}) {outcome}"


def _build_drift_row(drift: Drift) -> TableRow:
    sides = drift["recorded"], drift["live"]
    cells, notes = [drift["function"]], []
    rates: dict[Literal["first_try", "passed"], str] = {"first_try": "first-try", "passed": "final"}
    for rate, label in rates.items():
        before, after = (side[rate] / side["calls"] for side in sides)
        cells.append(
            " -> ".join(
                f"{counts[rate] / counts['calls']:.0%} ({counts[rate]}/{counts['calls']})" for counts in sides
            )
        )
        if drift["significant"][rate]:
            notes.append(f"the {label} rate {'fell' if after < before else 'rose'} (p < 0.05)")
        elif before != after:
            notes.append(f"the sample is too small to support the difference in the {label} rate")
    cells.append(
        " -> ".join(
            "?" if counts["tokens"] is None else str(round(counts["tokens"] / counts["calls"]))
            for counts in sides
        )
    )
    return TableRow(
        cells, notes + [f"newly broken: {count}x {name}" for name, count in drift["newly_broken"].items()]
    )
