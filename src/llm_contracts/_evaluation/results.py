"""The result of `evaluate`: its rows, and the scores that are computed from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._examples.comparison import build_key, is_label, iter_leaves, select_labelled_fields, split_by_field
from .._examples.example import UNLABELLED, Example
from .._statistics import compute_wilson_interval
from .._types import Outcome, Usage
from .summary import format_summary


@dataclass(frozen=True)
class EvaluationRow[T]:
    """The result of one example."""

    example: Example
    outcome: Outcome[T] = field(repr=False)
    score: float | None
    """0 to 1, or None if the example has no `expected`."""
    arguments: dict[str, Any] = field(repr=False)
    """The example's inputs, converted to the parameter types."""
    expected: Any = field(repr=False)
    """The example's `expected`, converted to the return type."""

    @property
    def correct(self) -> bool | None:
        """Whether `score` is 1, or None if the example has no `expected`."""
        return None if self.score is None else self.score == 1

    @cached_property
    def actual(self) -> Any:
        """The part of the answer that is compared with `expected`, or None if the contract was violated."""
        return select_labelled_fields(self.outcome.value, self.expected) if self.outcome.ok else None

    @cached_property
    def _field_pairs(self) -> dict[str, _Pair]:
        expected, actual = split_by_field(self.expected), split_by_field(self.actual)
        return {
            name: _Pair(
                expected.get(name),
                actual.get(name),
                self.outcome.ok and build_key(expected.get(name)) == build_key(actual.get(name)),
            )
            for name in expected | actual
        }

    @property
    def wrong_fields(self) -> list[str]:
        """The top-level fields that differ from the expected ones."""
        if self.expected is UNLABELLED:
            return []
        return [name for name, pair in self._field_pairs.items() if not pair.score]


@dataclass(frozen=True, slots=True)
class _Pair:
    expected: Any
    actual: Any
    score: float


class Confusion(Counter[Any]):
    """Row counts by `(expected, actual)`. A label alone selects the counts by `actual` for that label."""

    def __missing__(self, key: Any) -> Any:
        if isinstance(key, tuple):
            return 0
        return Counter({actual: count for (expected, actual), count in self.items() if expected == key})


class Scores:
    """The scores of the labelled rows, for the whole answer or for one field."""

    def __init__(self, pairs: Sequence[_Pair]) -> None:
        self._labelled_pairs = pairs

    @property
    def _pairs(self) -> Sequence[_Pair]:
        if not self._labelled_pairs:
            raise ValueError("No example has an `expected` value, so there is no score but `coverage`.")
        return self._labelled_pairs

    @property
    def labelled_count(self) -> int:
        """The number of rows that the scores are based on."""
        return len(self._labelled_pairs)

    @cached_property
    def accuracy(self) -> float:
        """The mean score. Without `score=`, that is the share of rows that equal the expected value."""
        return sum(pair.score for pair in self._pairs) / len(self._pairs)

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% Wilson interval of `accuracy`."""
        return compute_wilson_interval(sum(pair.score for pair in self._pairs), len(self._pairs))

    @cached_property
    def _leaf_counts(self) -> tuple[int, int, int]:
        """The numbers of matching, actual and expected leaves."""
        match_count = actual_count = expected_count = 0
        for pair in self._pairs:
            actual, expected = Counter(iter_leaves(pair.actual)), Counter(iter_leaves(pair.expected))
            match_count += (actual & expected).total()
            actual_count += actual.total()
            expected_count += expected.total()
        return match_count, actual_count, expected_count

    def _compute_share(self, match_count: int, total: int) -> float:
        if total:
            return match_count / total
        return 0.0 if any(self._leaf_counts) else self.accuracy

    @property
    def precision(self) -> float:
        """The share of the answers' non-null leaf values that are expected."""
        match_count, actual_count, _ = self._leaf_counts
        return self._compute_share(match_count, actual_count)

    @property
    def recall(self) -> float:
        """The share of the expected non-null leaf values that the answers have."""
        match_count, _, expected_count = self._leaf_counts
        return self._compute_share(match_count, expected_count)

    @property
    def f1(self) -> float:
        """The harmonic mean of `precision` and `recall`."""
        match_count, actual_count, expected_count = self._leaf_counts
        return self._compute_share(2 * match_count, actual_count + expected_count)

    @cached_property
    def confusion(self) -> Confusion:
        """Row counts by `(expected, actual)`. It is empty unless every value is a label."""
        labels = [(pair.expected, pair.actual) for pair in self._labelled_pairs]
        return Confusion(labels if all(is_label(label) for pair in labels for label in pair) else ())

    def __repr__(self) -> str:
        names = ("accuracy", "precision", "recall", "f1")
        return f"Scores({', '.join(f'{name}={getattr(self, name):.3f}' for name in names)})"


class Evaluation[T](Scores):
    """The rows of `evaluate`, and their scores. Its text is a summary, with the first wrong rows."""

    def __init__(self, name: str, rows: Iterable[EvaluationRow[T]]) -> None:
        self.name = name
        """The function's name."""
        self.rows = list(rows)
        """One row for each example, in order."""
        super().__init__(
            [_Pair(row.expected, row.actual, row.score) for row in self.rows if row.score is not None]
        )

    @property
    def coverage(self) -> float:
        """The share of all rows that kept the contract."""
        return sum(row.outcome.ok for row in self.rows) / len(self.rows)

    @cached_property
    def usage(self) -> Usage:
        """The tokens of all rows, with repairs and judges."""
        return Usage.from_sum(row.outcome.usage for row in self.rows)

    @cached_property
    def fields(self) -> dict[str, Scores]:
        """The scores of each top-level field, over the rows in which either value has that field."""
        pairs_by_field: dict[str, list[_Pair]] = defaultdict(list)
        for row in self.rows:
            for name, pair in row._field_pairs.items() if row.score is not None else ():
                pairs_by_field[name].append(pair)
        return {name: Scores(pairs) for name, pairs in pairs_by_field.items()}

    def __repr__(self) -> str:
        return format_summary(self)
