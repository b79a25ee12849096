"""Type-preserving mutations of an answer that imitate the errors of models."""

import copy
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from llm_contracts._plugin_api import SchemaNode

_INVENTED_NAME = "Zebulon Quarrington"
_APOLOGY = "I'm sorry, but I can't help with that."


def generate_mutants(value: Any, schema_node: SchemaNode, field: str = "") -> Iterator[tuple[str, str, Any]]:
    """Yield the field name, a description and the whole mutated `value` for each mutation."""
    schema_node = _select_union_member(value, schema_node)
    for description, mutant in _mutate_value(value, schema_node):
        yield field or "result", description, mutant
    keys: list[Any] = []
    if isinstance(value, dict):
        keys = list(value)
        if not schema_node.fields and schema_node.kind != "any" and len(keys) > 2:
            keys = [keys[0], keys[-1]]
    elif isinstance(value, list):
        # Mutate only the first and last items, so that a large answer stays fast.
        keys = [
            index for index in range(len(value)) if schema_node.prefix_items or index in (0, len(value) - 1)
        ]
    for key in keys:
        is_named = isinstance(key, str) and (schema_node.fields or schema_node.kind == "any")
        child_field = f"{field}.{key}".lstrip(".") if is_named else f"{field or 'result'}[]"
        for name, description, mutant in generate_mutants(
            value[key], schema_node.get_child(key), child_field
        ):
            parent_copy = copy.copy(value)
            parent_copy[key] = mutant
            yield name, description, parent_copy


def _select_union_member(value: Any, schema_node: SchemaNode) -> SchemaNode:
    json_types = {
        dict: "object",
        list: "array",
        str: "string",
        bool: "boolean",
        int: "integer",
        float: "number",
    }
    for option in schema_node.options:
        if value in option.choices or (
            option.kind == json_types.get(type(value))
            and (not option.fields or option.required <= value.keys())
        ):
            return option
    return next((option for option in schema_node.options if option.kind != "null"), schema_node)


def _mutate_value(value: Any, schema_node: SchemaNode) -> Iterator[tuple[str, Any]]:
    schema_format = schema_node.schema.get("format")
    if schema_node.choices:
        other_choices = [choice for choice in schema_node.choices if choice != value]
        for choice in other_choices[:3]:
            yield "can be another choice", choice
    elif isinstance(value, bool):
        yield "can be flipped", not value
    elif isinstance(value, int | float) or (schema_format == "decimal" and value is not None):
        number, convert = (Decimal(value), str) if isinstance(value, str) else (value, type(value))
        yield "can be negative" if number >= 0 else "can be positive", convert(-number or -1)
        yield "can be 100 times larger", convert(number * 100 or 100)
    elif isinstance(value, str) and schema_format in ("date", "date-time"):
        yield "can be 40 years off", f"{abs(int(value[:4]) - 40):04}{value[4:]}"
    elif isinstance(value, str) and not schema_format:
        yield "can be empty", ""
        yield "can be an invented name", _INVENTED_NAME
        yield "can be an apology", _APOLOGY
        yield "can be cut short", value[: max(1, len(value) // 2)]
    elif isinstance(value, list) and not schema_node.prefix_items:
        yield "can be empty", []
        if len(value) > 1:
            yield "can lose an item", value[:-1]
        if value and not schema_node.schema.get("uniqueItems"):
            yield "can hold an item twice", [*value, value[0]]
        if schema_node.get_child(0).passthrough_type is str:
            yield "can hold a name that was never in the answer", [*value, _INVENTED_NAME]
    elif isinstance(value, dict) and schema_node.kind == "object" and not schema_node.fields:
        yield "can be empty", {}
        yield "can lose an item", dict(list(value.items())[:-1])
