"""Aggregating the records of a run into the `Report` that every format renders."""

from collections import Counter, defaultdict

from llm_contracts._plugin_api import is_significant_difference

from ..results import (
    CallCounts,
    CallRecord,
    DirectCalls,
    Drift,
    Metrics,
    MutationFindings,
    MutationSummary,
    Report,
    ReportedCall,
    RowRecord,
    RunRecord,
    SampleRecord,
    ScopeRecord,
    Survivor,
    UsageRecord,
)
from . import rows as row_metrics
from .call_counts import count_calls, filter_model_calls, group_by_function, merge_counts
from .costs import compute_cost
from .proposals import build_proposals


def build_report(
    scopes: list[ScopeRecord], samples: list[SampleRecord], rows: list[RowRecord], run: RunRecord
) -> Report:
    calls = filter_model_calls(call for scope in scopes for call in scope.calls)
    totals, direct_usage = (
        _compute_metrics(calls),
        [usage for scope in scopes for usage in scope.direct_usage],
    )
    if direct_usage:
        totals.update(compute_cost([*direct_usage, *(usage for call in calls for usage in call["spent"])]))  # type: ignore[typeddict-item]
    replayed_count, sent_count = (
        sum(scope.replayed_count for scope in scopes),
        sum(scope.sent_count for scope in scopes),
    )
    return Report(
        run=run,
        totals={**totals, "replayed": replayed_count, "sent": sent_count},
        functions=[
            {"function": name, **_compute_metrics(group)} for name, group in group_by_function(calls).items()
        ],
        direct_calls=_summarize_direct_calls(scopes),
        samples=samples,
        data_sets=row_metrics.build_data_sets(rows),
        calibrations=[calibration for scope in scopes for calibration in scope.calibrations],
        evaluations=[evaluation for scope in scopes for evaluation in scope.evaluations],
        baselines=[],
        baseline_notes=[],
        live_rows=row_metrics.compare_with_recorded(rows, "recorded", "live"),
        mutation=_summarize_mutations(scopes),
        drift=_compute_drift(scopes),
        calls=[
            _build_reported_call(scope, call) for scope in scopes for call in filter_model_calls(scope.calls)
        ],
        notes=[],
    )


def _summarize_direct_calls(scopes: list[ScopeRecord]) -> list[DirectCalls]:
    by_test: dict[str, list[UsageRecord]] = defaultdict(list)
    for scope in scopes:
        by_test[scope.test or scope.owner] += scope.direct_usage
    return [DirectCalls(test=test, **compute_cost(usage)) for test, usage in by_test.items() if usage]


def _build_reported_call(scope: ScopeRecord, call: CallRecord) -> ReportedCall:
    return ReportedCall(
        test=scope.owner,
        test_passed=scope.passed,
        function=call["function"],
        ok=call["ok"],
        first_try=call["first_try"],
        tokens=call["tokens"],
        attempts=call["attempts"],
        tool_calls=call["tool_calls"],
    )


def _compute_metrics(calls: list[CallRecord]) -> Metrics:
    counts = count_calls(calls)
    cost = compute_cost([usage for call in calls for usage in call["spent"]])
    return {
        **counts,
        "first_try_rate": counts["first_try"] / counts["calls"] if calls else None,
        "repaired": counts["passed"] - counts["first_try"],
        "failed": counts["calls"] - counts["passed"],
        "refused": dict(
            Counter(name for call in calls for name in call["refused"] * call["count"]).most_common()
        ),
        "requests": cost["requests"],
        "dollars": cost["dollars"],
    }


def _summarize_mutations(scopes: list[ScopeRecord]) -> list[MutationSummary]:
    rows, calls = [], [call for scope in scopes for call in scope.calls]
    failed_test_call_ids = {id(call) for scope in scopes if not scope.passed for call in scope.calls}
    for name, group in group_by_function(calls).items():
        answers = [
            (call["mutation"], id(call) not in failed_test_call_ids) for call in group if "mutation" in call
        ]
        if answers:
            violated_checks = {check for call in group for check in call["broke"]}
            row = _summarize_findings(
                name, [findings for findings, _ in answers], violated_checks, is_tool=False
            )
            row["proposals"] = build_proposals(answers)
            row["answers_not_run"] = max(0, answers[0][0]["recorded"] - len(answers))
            rows.append(row)
    by_tool = defaultdict(list)
    for call in calls:
        for name, tool_findings in call.get("tool_mutation", ()):
            by_tool[name].append(tool_findings)
    violated_tool_checks = {rejection.partition(": ")[2] for call in calls for rejection in call["refused"]}
    return rows + [
        _summarize_findings(name, by_tool[name], violated_tool_checks, is_tool=True)
        for name in sorted(by_tool)
    ]


def _summarize_findings(
    name: str, all_findings: list[MutationFindings], violated_checks: set[str], is_tool: bool
) -> MutationSummary:
    mutant_count = sum(findings["mutants"] for findings in all_findings)
    survivors = Counter(
        (field, description) for findings in all_findings for field, description in findings["survivors"]
    )
    failed_checks = {check for findings in all_findings for check in findings["broken"]}
    failed_checks |= violated_checks
    checks = dict.fromkeys(check for findings in all_findings for check in findings["checks"])
    return MutationSummary(
        function=name,
        is_tool=is_tool,
        mutants=mutant_count,
        caught=mutant_count - survivors.total(),
        survivors=[
            Survivor(field=field, damage=description, count=count)
            for (field, description), count in sorted(survivors.items())
        ],
        not_measured=list(
            dict.fromkeys(check for findings in all_findings for check in findings["not_measured"])
        ),
        never_broken=[check for check in checks if check not in failed_checks],
        proposals=[],
        answers_not_run=0,
    )


def _compute_drift(scopes: list[ScopeRecord]) -> list[Drift]:
    """Compare each function's live and recorded call counts, over the scopes that have both."""
    pairs: dict[str, list[tuple[CallCounts, CallCounts]]] = {}
    for scope in scopes:
        for name, group in group_by_function(filter_model_calls(scope.calls)).items():
            if name in scope.recorded_counts:
                pairs.setdefault(name, []).append((scope.recorded_counts[name], count_calls(group)))
    rows = []
    for name in sorted(pairs):
        recorded, live = (merge_counts(side) for side in zip(*pairs[name], strict=True))
        significant = {
            "first_try": is_significant_difference(
                recorded["first_try"], recorded["calls"], live["first_try"], live["calls"]
            ),
            "passed": is_significant_difference(
                recorded["passed"], recorded["calls"], live["passed"], live["calls"]
            ),
        }
        newly_violated = {
            check: count for check, count in live["broke"].items() if check not in recorded["broke"]
        }
        rows.append(
            Drift(
                function=name,
                recorded=recorded,
                live=live,
                significant=significant,
                newly_broken=newly_violated,
            )
        )
    return rows
