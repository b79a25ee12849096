"""Filtering, grouping and counting call records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from ..results import CallCounts, CallRecord


def filter_model_calls(calls: Iterable[CallRecord]) -> list[CallRecord]:
    """Return the `calls` that queried a model. A contract may also guard a function that uses none."""
    return [call for call in calls if call["asked_a_model"]]


def group_by_function(calls: Iterable[CallRecord]) -> dict[str, list[CallRecord]]:
    groups = defaultdict(list)
    for call in calls:
        groups[call["function"]].append(call)
    return dict(sorted(groups.items()))


def sum_counts(counts: Sequence[int | None]) -> int | None:
    """Return the sum of `counts`, or None if any count is None."""
    return None if None in counts else sum(filter(None, counts))


def count_calls(calls: Iterable[CallRecord]) -> CallCounts:
    return merge_counts(
        [
            CallCounts(
                calls=call["count"],
                first_try=call["count"] * call["first_try"],
                passed=call["count"] * call["ok"],
                tokens=call["tokens"],
                broke={name: call["count"] * call["broke"].count(name) for name in call["broke"]},
            )
            for call in calls
        ]
    )


def merge_counts(all_counts: Sequence[CallCounts]) -> CallCounts:
    violation_counts: Counter[str] = Counter()
    for counts in all_counts:
        violation_counts.update(counts["broke"])
    return CallCounts(
        calls=sum(counts["calls"] for counts in all_counts),
        first_try=sum(counts["first_try"] for counts in all_counts),
        passed=sum(counts["passed"] for counts in all_counts),
        tokens=sum_counts([counts["tokens"] for counts in all_counts]),
        broke=dict(sorted(violation_counts.items(), key=lambda item: (-item[1], item[0]))),
    )
