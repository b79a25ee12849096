"""Learn-then-Test (Angelopoulos et al., 2021): choosing a confidence threshold with a certified error rate.

Thresholds are tested from the highest down, each with an exact binomial test, and the last one that passes
before the first failure is certified. A fixed sequence needs no correction for multiple tests. Which
thresholds are tested depends only on the confidences, and never on which answers are correct.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from .._statistics import compute_binomial_cdf

SIGNIFICANCE = 0.1


@dataclass(frozen=True)
class StageResult:
    """What one of `models` gave for one row."""

    confidence: float | None
    """None if no answer passed the checks, or if the answer lacks the signal."""
    is_wrong: bool
    token_count: int


@dataclass(frozen=True)
class Point:
    """The result on the calibration rows if answers below `threshold` are not returned."""

    threshold: float
    answer_counts: tuple[int, ...]
    """The number of rows that each of `models` answers."""
    wrong_count: int
    token_count: int

    @property
    def answer_count(self) -> int:
        return sum(self.answer_counts)


def compute_curve(rows: Sequence[Sequence[StageResult]], stage_count: int) -> list[Point]:
    """Return the point of each distinct confidence in `rows`, from the highest down."""
    stages_by_confidence: dict[float, list[tuple[int, int]]] = defaultdict(list)
    for row_index, row in enumerate(rows):
        for stage_index, stage in enumerate(row):
            if stage.confidence is not None:
                stages_by_confidence[stage.confidence].append((row_index, stage_index))
    costs = [list(accumulate(stage.token_count for stage in row)) for row in rows]
    answering_stages: dict[int, int] = {}
    answer_counts, wrong_count, token_count = [0] * stage_count, 0, sum(cost[-1] for cost in costs if cost)
    points = []
    for threshold in sorted(stages_by_confidence, reverse=True):
        is_changed = False
        for row_index, stage_index in stages_by_confidence[threshold]:
            previous_index = answering_stages.get(row_index)
            if previous_index is not None:
                if previous_index < stage_index:
                    continue
                answer_counts[previous_index] -= 1
                wrong_count -= rows[row_index][previous_index].is_wrong
            token_count -= costs[row_index][-1 if previous_index is None else previous_index]
            answering_stages[row_index], is_changed = stage_index, True
            answer_counts[stage_index] += 1
            wrong_count += rows[row_index][stage_index].is_wrong
            token_count += costs[row_index][stage_index]
        if is_changed:
            points.append(Point(threshold, tuple(answer_counts), wrong_count, token_count))
    return points


def is_certified(answer_count: int, wrong_count: int, max_error_rate: float) -> bool:
    return compute_binomial_cdf(wrong_count, answer_count, max_error_rate) <= SIGNIFICANCE


def find_required_count(wrong_count: int, max_error_rate: float, start: int = 1) -> int:
    """Return the fewest accepted rows, at least `start`, that certify the bound with `wrong_count` errors."""
    return next(
        answer_count
        for answer_count in count(max(start, int(wrong_count / max_error_rate)))
        if is_certified(answer_count, wrong_count, max_error_rate)
    )


def iter_tested_points(curve: Sequence[Point], max_error_rate: float) -> Iterator[Point]:
    """Yield each point that can tolerate one more error than the last, and those that answer the most rows.

    Testing the points between would add chances to fail, and no error would be tolerated there that the next
    point does not tolerate.
    """
    tolerated_count, required_count = -1, find_required_count(0, max_error_rate)
    for point in curve:
        if point.answer_count >= required_count or (
            tolerated_count >= 0 and point.answer_count == curve[-1].answer_count
        ):
            yield point
        while point.answer_count >= required_count:
            tolerated_count += 1
            required_count = find_required_count(tolerated_count + 1, max_error_rate, required_count)


def find_certified_point(curve: Sequence[Point], max_error_rate: float) -> Point | None:
    certified_point = None
    for point in iter_tested_points(curve, max_error_rate):
        if not is_certified(point.answer_count, point.wrong_count, max_error_rate):
            break
        certified_point = point
    return certified_point
