"""A parametrized test as a data set: its rows, and which of their failures its gate tolerates.

Invariant: a failed row is tolerated only if every row is selected, so that the gate is evaluated on them all.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pytest

from llm_contracts import ContractError, PostconditionError

from ..parameters import get_identity
from ..results import DataSetPlan
from ..scopes import get_marker_options, get_owner_id

_MAX_GROUP_NAME_LENGTH = 40


@dataclass(frozen=True)
class Row:
    plan: DataSetPlan
    name: str
    """The parameter id, without the component that names the group."""
    index: int
    group: str
    pair_index: int
    """Equal for rows of different groups whose other parameters are equal."""
    is_placeholder: bool = False
    group_index: int = 0

    @property
    def is_in_data_set(self) -> bool:
        return self.plan["min_pass"] is not None or self.plan["by"] is not None

    @property
    def is_failure_tolerated(self) -> bool:
        return self.plan["min_pass"] is not None and self.plan["is_whole"]


def is_wrong_answer(error: BaseException | None) -> bool:
    """Return whether `error` indicates a wrong answer, as opposed to a broken test.

    A violated pre-condition is an AssertionError too, but it means that there was no answer.
    """
    if isinstance(error, ContractError):
        return isinstance(error, PostconditionError)
    if isinstance(error, pytest.fail.Exception):
        return not re.match(r"Timeout \(?>\d", str(error))  # The message of pytest-timeout.
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_wrong_answer, error.exceptions))
    return isinstance(error, AssertionError)


def get_test_function_id(item: pytest.Item) -> str:
    """Return the node id of `item` without its parameter id."""
    return get_owner_id(item, is_redacted=False).removesuffix(item.name) + getattr(
        item, "originalname", item.name
    )


def build_rows(
    selected: Sequence[pytest.Item], collected: Mapping[str, Sequence[pytest.Item | pytest.Collector]]
) -> dict[pytest.Item, Row]:
    """Return the `Row` of each parametrized item in `selected`.

    `collected` maps the node id of each module and class to its children before deselection.
    """
    selected_by_test: dict[str, list[pytest.Item]] = defaultdict(list)
    for item in selected:
        options = get_marker_options(item)
        if hasattr(item, "callspec"):
            selected_by_test[get_test_function_id(item)].append(item)
        elif options and (options["by"] or (options["samples"] == 1 and options["min_pass"] is not None)):
            raise pytest.UsageError(
                f"@pytest.mark.llm on {item.nodeid}: min_pass and by need rows, and this test has none. "
                "Add @pytest.mark.parametrize, or for min_pass, samples=."
            )
    collected_by_test: dict[str, list[pytest.Item]] = defaultdict(list)
    for parent in {items[0].parent.nodeid for items in selected_by_test.values() if items[0].parent}:
        for child in collected.get(parent, ()):
            if isinstance(child, pytest.Item) and hasattr(child, "callspec"):
                collected_by_test[get_test_function_id(child)].append(child)
    rows: dict[pytest.Item, Row] = {}
    for test, items in selected_by_test.items():
        rows |= _build_test_rows(test, items, collected_by_test[test])
    return rows


def _build_test_rows(test: str, items: list[Any], collected_items: list[Any]) -> dict[pytest.Item, Row]:
    settings = {_get_gate_options(item) for item in [*items, *collected_items]}
    row_marker_kwargs = [mark.kwargs for item in items for mark in item.callspec.marks if mark.name == "llm"]
    if len(settings) > 1 or any(
        {"min_pass", "by"} & kwargs.keys() and "samples" not in kwargs for kwargs in row_marker_kwargs
    ):
        raise pytest.UsageError(f"The rows of {test} differ in min_pass or by. Mark the test, and not a row.")
    min_pass, by = settings.pop()
    names = {item.name for item in items}
    is_whole = bool(collected_items) and names == {item.name for item in collected_items}
    plan = DataSetPlan(test=test, rows=len(collected_items), min_pass=min_pass, by=by, is_whole=is_whole)
    is_empty = any(repr(value).startswith("<NotSetType") for value in items[0].callspec.params.values())
    if by is None or is_empty:
        indexes = {item.name: index for index, item in enumerate(collected_items or items)}
        return {
            item: Row(plan, item.callspec.id, indexes[item.name], "", indexes[item.name], is_empty)
            for item in items
        }
    if not all(by in item.callspec.params for item in items):
        parameter_names = ", ".join(items[0].callspec.params)
        raise pytest.UsageError(
            f"@pytest.mark.llm on {test}: by={by!r} must be one of its parameters: {parameter_names}."
        )
    # Use collection order, since a plugin may shuffle the run.
    rows_by_name = dict(
        zip(
            (item.name for item in collected_items or items),
            _build_grouped_rows(plan, collected_items or items, by),
            strict=True,
        )
    )
    return {item: rows_by_name[item.name] for item in items}


def _get_gate_options(item: pytest.Item) -> tuple[float | None, str | None]:
    options = get_marker_options(item)
    if options is None or options["samples"] > 1:  # Then min_pass applies to the samples.
        return None, None
    return options["min_pass"], options["by"]


def _build_grouped_rows(plan: DataSetPlan, items: list[Any], by: str) -> list[Row]:
    values = [get_identity(item.callspec.params[by]) for item in items]
    ids = [list(getattr(item.callspec, "_idlist", [item.callspec.id])) for item in items]
    id_index = _find_group_id_index(values, ids)
    names: dict[str, str] = {}
    group_indexes: dict[str, int] = {}
    pair_indexes: dict[tuple[str, int], int] = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    rows: list[Row] = []
    for item, value, id_parts in zip(items, values, ids, strict=True):
        parameter = item.callspec.params[by]
        if id_index is not None:
            name = id_parts.pop(id_index)
        elif _is_scalar(parameter):
            name = str(parameter)
        else:
            name = by
        if value not in names:
            name = name[:_MAX_GROUP_NAME_LENGTH]
            names[value] = f"{name} ({len(names) + 1})" if name in (by, *names.values()) else name
        other_parameters = repr(
            [get_identity(other) for key, other in item.callspec.params.items() if key != by]
        )
        occurrences[value, other_parameters] += 1  # A data set may hold the same row twice.
        pair_index = pair_indexes.setdefault(
            (other_parameters, occurrences[value, other_parameters]), len(pair_indexes)
        )
        rows.append(
            Row(
                plan,
                "-".join(id_parts) or names[value],
                len(rows),
                names[value],
                pair_index,
                group_index=group_indexes.setdefault(value, len(group_indexes)),
            )
        )
    return rows


def _is_scalar(value: object) -> bool:
    return isinstance(value, str | int | float | None)


def _find_group_id_index(values: list[str], ids: list[list[str]]) -> int | None:
    """Return the index of the component of `ids` that maps one-to-one to `values`, or None."""
    for index in range(min(map(len, ids))):
        labels = [id_parts[index] for id_parts in ids]
        if len(set(zip(values, labels, strict=True))) == len(set(values)) == len(set(labels)):
            return index
    return None
