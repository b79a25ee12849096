"""Introspection of user values, such as answers and arguments, and their conversion to JSON data."""

import dataclasses
import json
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from enum import Enum
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, RootModel
from pydantic_core import to_json, to_jsonable_python

_CONTAINERS = (list, tuple, set, frozenset)


class TypeName(str):
    """The placeholder for a value that has no text representation."""


def is_record(value: object) -> bool:
    """Return whether `value` is an instance of a Pydantic model or a dataclass."""
    return isinstance(value, BaseModel) or hasattr(type(value), "__dataclass_fields__")


def get_fields(record: Any) -> dict[str, Any]:
    """Return the fields of `record` that are set, by name."""
    if isinstance(record, BaseModel):
        return vars(record) | (record.__pydantic_extra__ or {})
    names = [field.name for field in dataclasses.fields(record)]
    return {name: getattr(record, name) for name in names if hasattr(record, name)}


def get_children(value: object) -> Iterable[Any]:
    """Return the direct children of a container or record, or nothing for any other `value`."""
    if isinstance(value, dict | frozendict):
        return value.values()
    if isinstance(value, _CONTAINERS):
        return value
    return get_fields(value).values() if is_record(value) else ()


def walk_values(value: object) -> Iterator[Any]:
    """Yield `value` and all of its descendants, each object once."""
    stack, visited_ids = [value], set()
    while stack:
        value = stack.pop()
        if id(value) not in visited_ids:
            visited_ids.add(id(value))
            yield value
            stack += get_children(value)


def is_typed_dict(annotation: object) -> bool:
    """Return whether `annotation` is a TypedDict. `typing.is_typeddict` misses typing-extensions' class."""
    return isinstance(annotation, type) and hasattr(annotation, "__required_keys__")


def _get_type_name(value: object) -> str:
    return type(value).__name__


def to_json_data(
    value: object,
    fallback: Callable[[Any], object] = _get_type_name,
    bytes_mode: Literal["utf8", "base64"] = "utf8",
    inf_nan_mode: Literal["constants", "strings"] = "constants",
) -> Any:
    """Return `value` as JSON data. `fallback` converts each object that has no JSON representation."""
    return to_jsonable_python(value, fallback=fallback, bytes_mode=bytes_mode, inf_nan_mode=inf_nan_mode)


def to_text(value: object) -> str:
    """Return a string unchanged and any other `value` as JSON, or "" if serialization fails."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=_to_serializable)
    except TypeError, ValueError, RecursionError:
        return ""


def _to_serializable(value: object) -> object:
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, Iterator):  # Iterating would exhaust it.
        return _get_type_name(value)
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, warnings=False)
    return to_json_data(value)


def to_reply_text(value: object) -> str:
    """Return a `str` unchanged, and any other `value` as the JSON that a model would write for it."""
    if isinstance(value, str) and not isinstance(value, Enum):
        return value
    return to_reply_json(value)


def to_reply_json(value: object) -> str:
    return to_json(_to_input_data(value)).decode()


def _to_input_data(value: Any) -> Any:
    """Return `value` with each record replaced by its input fields, which a serializer may alter or omit."""
    if isinstance(value, RootModel):
        return _to_input_data(value.root)
    if is_record(value):
        field_infos = getattr(type(value), "__pydantic_fields__", {})
        fields = get_fields(value)
        if isinstance(value, BaseModel):  # `vars` also has the cached properties.
            names = [*field_infos, *(value.__pydantic_extra__ or ())]
        else:
            names = [field.name for field in dataclasses.fields(value) if field.init]
        return {
            get_input_key(name, field_infos.get(name)): _to_input_data(fields[name])
            for name in names
            if name in fields
        }
    if isinstance(value, Mapping):
        return {key: _to_input_data(item) for key, item in value.items()}
    if isinstance(value, _CONTAINERS):
        items = sorted(value, key=repr) if isinstance(value, Set) else value
        return list(map(_to_input_data, items))
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def get_input_key(name: str, field_info: Any) -> str:
    alias = field_info.validation_alias if field_info else None
    aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((alias for alias in aliases if isinstance(alias, str)), name)


def to_shallow_data(value: Any, find_excluded_fields: Callable[[Any], Collection[str]]) -> Any:
    """Return `value` as a mapping, a sequence, a set or text. Its children are not converted.

    `find_excluded_fields` names the fields to omit from a record. An opaque `value` becomes a `TypeName`.
    """
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, Set | Sequence):
        return value
    if is_record(value):
        excluded_names = find_excluded_fields(value)
        return {name: child for name, child in get_fields(value).items() if name not in excluded_names}
    if isinstance(value, Mapping):
        return value
    if any("__str__" in vars(base) for base in type(value).__mro__[:-1]):
        return str(value)
    if attributes := _get_public_attributes(value):
        return attributes
    text = to_text(value)
    return TypeName(text) if text == f'"{_get_type_name(value)}"' else text


def _get_public_attributes(value: object) -> dict[str, Any]:
    """Return the public attributes, and the private ones that a property of the same name exposes."""
    if callable(value) or type(value).__module__.partition(".")[0] in sys.stdlib_module_names - {"types"}:
        return {}
    slots = [name for base in type(value).__mro__ for name in vars(base).get("__slots__", ())]
    attributes = {name: getattr(value, name) for name in slots if hasattr(value, name)}
    attributes |= getattr(value, "__dict__", {})
    return {
        name.lstrip("_"): child
        for name, child in attributes.items()
        if not name.startswith("_") or hasattr(type(value), name[1:])
    }
