"""Serializing and comparing the parameters of a parametrized test."""

import json
import zlib
from dataclasses import is_dataclass
from datetime import date
from decimal import Decimal
from enum import Enum

import pytest


def get_identity(value: object) -> str:
    """Return `value` as JSON or, if it is not serializable, its `id()`.

    `repr` is not enough: two agents, or two dataclasses that hide a field, may differ and have the same repr.
    """
    return _to_json(value) or str(id(value))


def _to_json(value: object) -> str | None:
    try:
        return json.dumps(value, default=_serialize_scalar)
    except TypeError, ValueError:
        return None


def _serialize_scalar(value: object) -> str:
    if isinstance(value, Enum | date | Decimal):
        return str(value)
    raise TypeError


def compute_fingerprint(item: pytest.Item) -> int:
    """Return a checksum of the JSON-serializable parameters of `item`.

    The test id does not identify a row: `row3` names another row once one is inserted before it.
    """
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return zlib.crc32(ascii([_to_json(value) for _, value in sorted(params.items())]).encode())


def select_data_parameters(item: pytest.Item, excluded_name: str | None) -> dict[str, object]:
    """Return the parameters of `item` that are data, unlike a client or a function."""
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return {
        name: value
        for name, value in sorted(params.items())
        if name != excluded_name
        and (
            isinstance(value, dict | list | tuple)
            or is_dataclass(value)
            or hasattr(value, "model_dump")
            or _to_json(value)
        )
    }


def get_parameter_texts(item: pytest.Item) -> list[str]:
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return [value if isinstance(value, str) else _to_json(value) or repr(value) for value in values]
