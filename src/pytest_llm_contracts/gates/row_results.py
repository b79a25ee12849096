"""The results of rows as a cassette stores them, for comparison with those of a later run."""

from collections import defaultdict
from collections.abc import Sequence

from ..cassettes.files import EVALUATIONS_KEY, ROW_KEY, Json
from ..cassettes.usage import read_response_usage
from ..reports.costs import build_usage_record, sum_usage_by_model
from ..results import EvaluationRecord, RowResult
from ..scopes import Scope


def _has_failed(scope: Scope) -> bool:
    return hasattr(scope.item, "callspec") and not scope.sample_number and scope.failure_reason is not None


def build_row_outcome(scope: Scope) -> Json:
    row: Json = {"failed": _has_failed(scope), "fingerprint": scope.fingerprint}
    if scope.row_key:
        row["key"] = scope.row_key
    return {ROW_KEY: row} if any(row.values()) else {}


def round_score(score: float) -> float:
    """Return `score` at the stored precision. Only a correct row has 1."""
    return 1.0 if score == 1 else min(round(score, 4), 0.9999)


def _encode_evaluation(evaluation: EvaluationRecord) -> Json:
    """Return the stored form of `evaluation`: one line for each key, with the scores of its rows."""
    scores = defaultdict(list)
    for row in evaluation["rows"]:
        if row["score"] is not None:
            scores[row["key"]].append(f"{round_score(row['score']):g}")
    rows = {key: " ".join(sorted(scores[key])) for key in sorted(scores)}
    return {"function": evaluation["function"], "spent": evaluation["spent"], "rows": rows}


def build_evaluation_outcomes(scope: Scope, stored_outcomes: Json | None = None) -> Json:
    """Return the results of the evaluations of `scope`, and those in `stored_outcomes` that did not run."""
    stored = (stored_outcomes or {}).get(EVALUATIONS_KEY, [])
    replaced_indexes = set(match_evaluations(scope.evaluations, stored).values())
    entries = list(map(_encode_evaluation, scope.evaluations))
    entries += [entry for index, entry in enumerate(stored) if index not in replaced_indexes]
    return {EVALUATIONS_KEY: entries} if entries else {}


def match_evaluations(evaluations: Sequence[EvaluationRecord], stored: Sequence[Json]) -> dict[int, int]:
    """Map indexes of `evaluations` to those of `stored`, by function and then by the most rows in common."""
    candidates = []
    for index, evaluation in enumerate(evaluations):
        keys = {row["key"] for row in evaluation["rows"]}
        for stored_index, entry in enumerate(stored):
            common_count = len(keys & entry["rows"].keys())
            is_renamed = entry["function"] != evaluation["function"]
            if common_count or not is_renamed:
                candidates.append((not common_count, is_renamed, -common_count, index, stored_index))
    matches: dict[int, int] = {}
    for *_, index, stored_index in sorted(candidates):
        if index not in matches and stored_index not in matches.values():
            matches[index] = stored_index
    return matches


def count_outdated_rows(scope: Scope, outcomes: Json) -> int:
    """Return the number of rows of `scope` whose result differs from that in `outcomes`, or is absent."""
    stored = outcomes.get(EVALUATIONS_KEY, [])
    matches = match_evaluations(scope.evaluations, stored)
    count = int(outcomes.get(ROW_KEY, {}).get("failed", False) != _has_failed(scope))
    for index, evaluation in enumerate([] if scope.is_teardown else scope.evaluations):
        stored_rows = stored[matches[index]]["rows"] if index in matches else {}
        count += len(_encode_evaluation(evaluation)["rows"].items() - stored_rows.items())
    return count


def get_recorded_result(scope: Scope, cassette: Json) -> RowResult | None:
    """Return the row result in `cassette`, or None if it is empty or a different row had this id then."""
    row = cassette.get("outcomes", {}).get(ROW_KEY, {})
    is_different_row = scope.fingerprint and row.get("fingerprint") not in (None, scope.fingerprint)
    return None if not cassette["recordings"] or is_different_row else read_row_result(cassette)


def read_row_result(cassette: Json) -> RowResult:
    row = cassette.get("outcomes", {}).get(ROW_KEY, {})
    return RowResult(
        status="failed" if row.get("failed") else "passed",
        reason="failed" if row.get("failed") else "",
        spent=sum_usage_by_model(
            build_usage_record(*read_response_usage(recording["response"]))
            for recording in cassette["recordings"]
        ),
    )
