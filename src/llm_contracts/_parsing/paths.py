"""Paths into a value: get the value at a path, copy a value with changes, and format a path."""

import copy
from collections.abc import Mapping, Sequence, Set
from typing import Any

from pydantic import RootModel

from .._types import Path
from .._values import get_fields, is_record

MISSING: Any = object()
"""The value at a path that does not exist."""
REMOVED: Any = object()
"""The new value that makes `apply_changes` omit an item."""
_JSON_CONTAINERS = (dict, list, tuple, frozendict)


def format_path(path: Path) -> str:
    """Return `path` in Python notation, such as `lines[3].price`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def is_list(value: object) -> bool:
    """Return whether `value` is a sequence or a set, other than text."""
    return isinstance(value, Sequence | Set) and not isinstance(value, str | bytes)


def unwrap_root_model(value: object) -> Any:
    """Return the root value of a `RootModel`, which adds no step to a path, or else `value`."""
    while type(value) is not str and isinstance(value, RootModel):
        value = value.root
    return value


def get_named_children(value: object) -> Mapping[Any, Any] | None:
    """Return the entries of a mapping or the fields of a record, or None for any other `value`."""
    if isinstance(value, dict):  # The fields of a partial answer may shadow the dict's methods.
        return value if type(value) is dict else dict(dict.items(value))
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return get_fields(value) if is_record(value) else None


def get_child(value: Any, step: object) -> Any:
    """Return the child of `value` at the index, key or field name `step`, or `MISSING`."""
    if isinstance(value, dict):
        return dict.get(value, step, MISSING)
    if isinstance(step, int) and (type(value) is list or is_list(value)):
        items = value if isinstance(value, Sequence) else list(value)
        return items[step] if -len(items) <= step < len(items) else MISSING
    children = get_named_children(value)
    return children[step] if children is not None and step in children else MISSING


def find_value(value: Any, json_path: Path) -> Any:
    """Return the value at `json_path` in JSON data or in the value validated from it, or `MISSING`."""
    for step in json_path:
        if not isinstance(value, _JSON_CONTAINERS):
            value = unwrap_root_model(value)
            if is_record(value):
                fields = getattr(type(value), "__pydantic_fields__", {})
                step = next((name for name, info in fields.items() if info.validation_alias == step), step)
            elif not isinstance(value, _JSON_CONTAINERS):  # A set, for example, loses the JSON's indexes.
                return MISSING
        value = get_child(value, step)
    return unwrap_root_model(value)


def get_value(value: Any, json_path: Path, allow_missing_key: bool = False) -> Any:
    """Return the value at `json_path`, or raise LookupError.

    With `allow_missing_key`, return None if only the last key is missing from its dict.
    """
    descendant = find_value(value, json_path)
    if descendant is not MISSING:
        return descendant
    if allow_missing_key and type(find_value(value, json_path[:-1])) is dict:
        return None
    raise LookupError(f"There is no value at {format_path(json_path)}.")


def apply_changes(value: Any, changes: Mapping[Path, Any]) -> Any:
    """Return a copy of `value` with each path in `changes` replaced. A `REMOVED` item is omitted."""
    if () in changes and not isinstance(value, RootModel):
        return changes[()]
    if isinstance(value, RootModel):
        return value.model_copy(update={"root": apply_changes(value.root, changes)})
    changes_by_step: dict[Any, dict[Path, Any]] = {}
    for path, new_value in changes.items():
        changes_by_step.setdefault(path[0], {})[path[1:]] = new_value
    if isinstance(value, Mapping):
        entries = {
            key: apply_changes(child, changes_by_step[key]) if key in changes_by_step else child
            for key, child in value.items()
        }
        return frozendict(entries) if isinstance(value, frozendict) else entries
    if is_record(value):
        record_copy = copy.copy(value)
        for name, child_changes in changes_by_step.items():
            extra_fields = getattr(record_copy, "__pydantic_extra__", None) or {}
            if name in extra_fields:
                extra_fields[name] = apply_changes(extra_fields[name], child_changes)
            else:
                object.__setattr__(record_copy, name, apply_changes(getattr(value, name), child_changes))
        return record_copy
    field_names = getattr(value, "_fields", ())
    changes_by_step = {
        field_names.index(step) if step in field_names else step: child_changes
        for step, child_changes in changes_by_step.items()
    }
    items = [
        apply_changes(item, changes_by_step[index]) if index in changes_by_step else item
        for index, item in enumerate(value)
    ]
    items = [item for item in items if item is not REMOVED]
    return type(value)(*items) if field_names else type(value)(items)
