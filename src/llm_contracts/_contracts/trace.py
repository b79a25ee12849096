"""The values captured in one run of an instrumented lambda. `explain` generates calls of `Trace` methods."""

import builtins
import contextlib
import datetime
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import repeat
from typing import Any, NamedTuple

from .. import _prompt_templates as templates
from .._parsing.type_tree import TypeNode
from .._types import Path
from .selectors import create_root_node
from .verdicts import is_verdict_pair, raise_if_unevaluated

_PURE_BUILTINS = (
    *("abs", "all", "any", "bool", "dict", "enumerate", "float", "int", "isinstance", "len", "list", "map"),
    *("max", "min", "range", "round", "set", "sorted", "str", "sum", "tuple", "zip"),
    *("vars", "filter"),
)
PURE_GLOBALS = {"re": re, "math": math} | {name: getattr(builtins, name) for name in _PURE_BUILTINS}
_PLAIN_DATA_TYPES = (
    str,
    bytes,
    int,
    float,
    Decimal,
    datetime.date,
    tuple,
    list,
    dict,
    set,
    frozenset,
    re.Pattern,
)
_PURE_METHODS = {"get", "keys", "values", "items", "model_dump"}.union(
    *map(dir, (str, float, Decimal, datetime.datetime, frozenset, re.Pattern, re.Match, math))
)
_MAX_MEASUREMENT_COUNT = 6
_MAX_MEASURED_FAILURE_COUNT = 50
_MAX_REPR_LENGTH = 80


@dataclass(frozen=True)
class LoopIndex:
    """A step of a path template: the current index of a loop."""

    slot: int


type PathTemplate = tuple[str | int | LoopIndex, ...]


@dataclass(frozen=True)
class Measurement:
    """An expression whose value may be disclosed. If it is uninformative, `children` are used instead."""

    slot: int
    text: str
    bound: str | None
    children: list[Measurement]


@dataclass(frozen=True)
class AtomicTest:
    """A subexpression of the lambda that is evaluated as a single true or false test."""

    text: str
    expected: bool
    is_result: bool
    """Whether the lambda returns its value. Otherwise only its truth value is used."""
    measurements: list[Measurement]
    path_templates: tuple[PathTemplate, ...]
    unlocated_slots: tuple[int, ...] = ()
    """The slots of values that derive from the answer, but whose paths the source code does not show."""
    searched_name: str | None = None
    """For a test such as `value in text`, the name of the right operand."""


class Explanation(NamedTuple):
    reason: str
    paths: tuple[Path, ...] = ()
    searched_text: str | None = None
    """The text in which the values at `paths` were not found."""


class Trace:
    def __init__(self, tests: Sequence[AtomicTest], resolve_value: Callable[[str], object]) -> None:
        self._tests, self._resolve_name = tests, resolve_value
        self._failures: list[tuple[AtomicTest, dict[int, Any]]] = []

    def record_test(self, test_index: int, value: object, captured_values: dict[int, Any]) -> object:
        """Record a failure if `value` is not as expected, and return the value for the lambda to use.

        `captured_values` maps each slot to a measured value or a loop index.
        """
        test = self._tests[test_index]
        if type(value) is not bool:
            raise_if_unevaluated(value, f"In a check, `{test.text}`")
        if not test.is_result:
            if is_verdict_pair(value):
                raise TypeError(
                    f"In a check, `{test.text}` returned a (holds, reason) pair inside `and`, `or`, all() or "
                    "any(), where every pair is true. Use [0] on it, or give it a decorator of its own."
                )
            value = bool(value)
        if _get_truth_value(value) is (not test.expected):
            self._failures.append((test, captured_values))
        return value

    def get_failure_count(self) -> int:
        return len(self._failures)

    def finish_disjunction(self, previous_failure_count: int, value: object) -> object:
        if _get_truth_value(value):
            del self._failures[previous_failure_count:]
        return value

    def enumerate_items(self, items: Iterable[object]) -> Iterator[tuple[int | None, object]]:
        return enumerate(items) if isinstance(items, list | tuple) else zip(repeat(None), items)

    def evaluate_quantifier(
        self, verdicts: Iterable[object], expected: bool, callees: Sequence[tuple[str | None, str | None]]
    ) -> bool:
        is_passing = all(verdicts) if expected else not any(verdicts)
        if is_passing:
            return True
        # Finding every failing item improves the repair, but only pure code may run after the short circuit.
        if all(self._is_pure(name, method) for name, method in callees):
            with contextlib.suppress(Exception):
                for _ in verdicts:
                    pass
        return False

    def _is_pure(self, name: str | None, method: str | None) -> bool:
        value = self._resolve_name(name) if name else None
        is_builtin = name in PURE_GLOBALS and value is PURE_GLOBALS[name] and name not in ("map", "filter")
        if method is None:
            return is_builtin
        return method in _PURE_METHODS and (name is None or is_builtin or type(value) in _PLAIN_DATA_TYPES)

    def build_explanation(self, answer: object) -> Explanation:
        """Return the explanation of the failures. Its fields may be empty, and the check still fails."""
        descriptions: dict[str, None] = {}
        for test, values in self._failures[:_MAX_MEASURED_FAILURE_COUNT]:
            if len(descriptions) < _MAX_MEASUREMENT_COUNT:
                descriptions.update(dict.fromkeys(_format_measurements(test.measurements, values)))
        paths: dict[Path, None] = {}
        unlocated_values = set()
        for test, captured_values in self._failures:
            unlocated_values |= {
                captured_values[slot]
                for slot in test.unlocated_slots
                if isinstance(captured_values[slot], str)
            }
            for template in test.path_templates:
                path = tuple(
                    captured_values[step.slot] if isinstance(step, LoopIndex) else step for step in template
                )
                if None not in path:  # None is the index of a loop over a non-sequence.
                    paths[path] = None
        if unlocated_values and not paths:
            for node, _ in create_root_node(answer, TypeNode(Any)).walk_tree():
                if isinstance(node.value, str) and node.value in unlocated_values:
                    paths[node.path] = None
        return Explanation(
            "; ".join(list(descriptions)[:_MAX_MEASUREMENT_COUNT]), tuple(paths), self._get_searched_text()
        )

    def _get_searched_text(self) -> str | None:
        names = {test.searched_name for test, _ in self._failures if test.searched_name}
        text = self._resolve_name(names.pop()) if len(names) == 1 else None
        return text if isinstance(text, str) else None


def _get_truth_value(value: object) -> bool | None:
    """Return `bool(value)`, or None if that raises, as for an array. `parse_verdict` reports that."""
    try:
        return bool(value)
    except TypeError, ValueError:
        return None


def _format_measurements(measurements: Sequence[Measurement], values: dict[int, Any]) -> Iterator[str]:
    """Yield a description of each outermost expression whose value is informative."""
    for measurement in measurements:
        value = values[measurement.slot]
        # A string field of the answer adds no information, and the model tends to copy it.
        if isinstance(value, str) and re.fullmatch(r"result(?:\.\w+)*", measurement.text):
            continue
        if value_text := _format_value(value):
            yield templates.format_measurement(measurement.text, value_text, measurement.bound)
        else:
            yield from _format_measurements(measurement.children, values)


def _format_value(value: object) -> str | None:
    """Return `repr(value)` if it is short and informative, or None.

    A bool only repeats the verdict. A long repr is never truncated, because models copy the ellipsis.
    """
    if isinstance(value, bool) or callable(value):
        return None
    with contextlib.suppress(Exception):
        text = repr(value)
        if len(text) <= _MAX_REPR_LENGTH and not re.search(r"<.* at 0x", text):
            return text
    return None
