"""Parsing JSON Lines into rows of text cells."""

import json
from collections.abc import Iterator
from typing import Any

from .example import (
    FAILURE_LOG_VERSION,
    FAILURE_LOG_VERSION_KEY,
    JsonString,
    JsonText,
    fold_name,
    quote_value,
)

_FAILURE_LOG_KEYS = (FAILURE_LOG_VERSION_KEY, "function", "time", "inputs", "outcome")


def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the JSON object of `pairs`, or raise ValueError for a duplicate key."""
    members: dict[str, Any] = {}
    for key, value in pairs:
        if key in members:
            raise ValueError(f"the key {quote_value(key)} is a duplicate")
        members[key] = value
    return members


_DECODER = json.JSONDecoder(
    parse_int=JsonText, parse_float=JsonText, parse_constant=JsonText, object_pairs_hook=build_object
)


def parse_json_lines(text: str, path: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield the line number and the cells of each non-empty line. Numbers keep their spelling."""
    for line_number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            members = _DECODER.decode(line)
            if not isinstance(members, dict):
                raise ValueError(f"{quote_value(line)} is not an object")
            if FAILURE_LOG_VERSION_KEY in members:
                members = _flatten_failure(members)
            build_object([(fold_name(name), None) for name in members])
            cells = {name: _to_cell(value) for name, value in members.items()}
        except (ValueError, RecursionError) as error:
            cause = str(error)
            if isinstance(error, json.JSONDecodeError):
                cause = f"invalid JSON at column {error.colno} ({error.msg})"
            raise ValueError(
                f"{path}, line {line_number}: {cause}. Write one JSON object with distinct keys on each line."
            ) from None
        if cells:
            yield line_number, cells


def _flatten_failure(record: dict[str, Any]) -> dict[str, Any]:
    """Return the inputs of a line of a failure log, and the keys that a person has added to it."""
    if record[FAILURE_LOG_VERSION_KEY] != str(FAILURE_LOG_VERSION) or not isinstance(
        record.get("inputs"), dict
    ):
        raise ValueError(
            f"it is not a failure log of version {FAILURE_LOG_VERSION}, which this release reads"
        )
    added_members = [(name, value) for name, value in record.items() if name not in _FAILURE_LOG_KEYS]
    return build_object([*record["inputs"].items(), *added_members])


def _to_cell(value: Any) -> str:
    if type(value) is str:
        return JsonString(value)
    return JsonText("" if value is None else _format_json(value))


def _format_json(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_json, value))}]"
    if isinstance(value, dict):
        members = (f"{_format_json(key)}: {_format_json(member)}" for key, member in value.items())
        return f"{{{', '.join(members)}}}"
    return value if isinstance(value, JsonText) else json.dumps(value, ensure_ascii=False)
