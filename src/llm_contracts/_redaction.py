"""Converting any value to JSON data or text that has no credential."""

import os
from collections.abc import Sequence, Set
from enum import Enum
from typing import Any

from ._secrets import REDACTED, is_secret_name, redact_secrets
from ._values import TypeName, get_input_key, to_json_data, to_shallow_data, to_text

_MAX_DEPTH = 12


def to_redacted_data(value: object) -> Any:
    """Return `value` as JSON data, without credentials."""
    return to_json_data(redact_value(value, is_input=True), inf_nan_mode="strings")


def format_redacted_value(value: object) -> str:
    return to_text(redact_value(value))


def redact_value(value: Any, depth: int = 0, is_input: bool = False) -> Any:
    """Return `value` as plain data. If `is_input`, enums and aliases have the form that Pydantic reads."""
    if is_input and isinstance(value, Enum):
        value = value.value
    if isinstance(value, str):
        return redact_secrets(value)
    if isinstance(value, bytes):
        return redact_secrets(value.decode(errors="replace"))
    if value is None or isinstance(value, int | float):
        return value
    if value is os.environ or is_client(value):
        return type(value).__name__
    if depth > _MAX_DEPTH:
        return TypeName(type(value).__name__)
    field_infos = getattr(type(value), "__pydantic_fields__", None) if is_input else None
    value = to_shallow_data(value, _find_hidden_fields)
    if isinstance(value, str):
        return value if isinstance(value, TypeName) else redact_secrets(value)
    if isinstance(value, Set):
        return sorted((redact_value(item, depth + 1, is_input) for item in value), key=repr)
    if isinstance(value, Sequence):
        if len(value) == 2 and isinstance(value[0], str) and " " not in value[0] and is_secret_name(value[0]):
            return [value[0], REDACTED]
        return [redact_value(item, depth + 1, is_input) for item in value]
    secret_keys = {key for key in value if is_secret_name(str(key)) or str(key).lower().endswith("headers")}
    if isinstance(label := value.get("name"), str) and is_secret_name(label):
        secret_keys.add("value")
    return {
        get_input_key(str(key), field_infos and field_infos.get(key)): REDACTED
        if key in secret_keys
        else redact_value(child, depth + 1, is_input)
        for key, child in value.items()
    }


def _find_hidden_fields(record: object) -> set[str]:
    """Return the fields of `record` that its class excludes from `repr` or from serialization."""
    dataclass_fields = type(record).__dict__.get("__dataclass_fields__", {})
    fields = getattr(type(record), "__pydantic_fields__", None) or dataclass_fields
    return {name for name, field in fields.items() if not field.repr or getattr(field, "exclude", False)}


def is_client(value: object) -> bool:
    return isinstance(getattr(type(value), "base_url", None), property)
