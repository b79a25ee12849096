"""Comparing an answer with the expected one: as a whole, and leaf by leaf."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Set
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, RootModel

from .._values import get_fields, is_record, to_text
from .example import PartialAnswer

type Leaf = tuple[tuple[Hashable, ...], Hashable]
"""The path of a non-null scalar, without list indexes, and its key."""


def get_members(value: Any) -> Mapping[Any, Any] | None:
    """Return the fields of a record or the items of a mapping, or None for any other `value`."""
    if isinstance(value, RootModel):
        return get_members(value.root)
    if isinstance(value, BaseModel):  # Iteration omits cached properties.
        return dict(iter(value))
    if is_record(value):
        return get_fields(value)
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return value if isinstance(value, Mapping) else None


def select_labelled_fields(answer: Any, expected: Any) -> Any:
    """Return `answer`, reduced to the fields that `expected` has if that is partial."""
    if isinstance(expected, PartialAnswer) and (members := get_members(answer)) is not None:
        return PartialAnswer({name: members.get(name) for name in expected})
    return answer


def build_key(value: Any) -> Hashable:
    """Return a key that is equal for equal answers. Lists compare as multisets, and tuples in order."""
    if value is None or type(value) is str:
        return value
    if isinstance(value, RootModel):
        return build_key(value.root)
    if (members := get_members(value)) is not None:
        record_type: Any = (
            type(value) if is_record(value) else None
        )  # Union members may have the same fields.
        return record_type, frozenset((name, build_key(member)) for name, member in members.items())
    if isinstance(value, list | Set):
        return list, frozenset(Counter(map(build_key, value)).items())
    if isinstance(value, tuple):
        return tuple, tuple(map(build_key, value))
    if isinstance(value, bool):  # Python has True == 1.
        return bool, value
    if isinstance(value, float | Decimal) and value != value:
        return float, "NaN"
    return value if isinstance(value, Hashable) else to_text(value)


def iter_leaves(value: Any, path: tuple[Hashable, ...] = ()) -> Iterator[Leaf]:
    if isinstance(value, RootModel):
        yield from iter_leaves(value.root, path)
    elif (members := get_members(value)) is not None:
        for name, member in members.items():
            yield from iter_leaves(member, (*path, name))
    elif isinstance(value, list | Set):
        for item in value:
            yield from iter_leaves(item, path)
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from iter_leaves(item, (*path, index))
    elif value is not None:
        yield path, build_key(value)


def split_by_field(value: Any) -> dict[str, Any]:
    """Return the top-level fields of `value`. In a list of records, each has the list of its values."""
    if isinstance(value, RootModel):
        return split_by_field(value.root)
    if (members := get_members(value)) is not None:
        return {str(name): member for name, member in members.items()}
    fields: dict[str, Any] = {}
    for item in value if isinstance(value, list | Set) else ():
        for name, member in split_by_field(item).items():
            fields.setdefault(name, []).append(member)
    return fields


def is_label(value: object) -> bool:
    return isinstance(value, str | int | Enum | None)
