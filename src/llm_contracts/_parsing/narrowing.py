"""Narrow a schema, so that selected paths allow only the values that pass their checks."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from .output_type import ResponseSchema
from .schema import Schema, resolve_reference

type Narrowing = tuple[tuple[Any, ...], tuple[Any, ...]]
"""The steps of a selector, with `...` for every item, and the values that are allowed there."""

# These are well below every provider's limits, and cheap where the schema is billed as input tokens.
MAX_CHOICE_COUNT, _MAX_TOTAL_CHOICE_LENGTH = 250, 7500
_PYTHON_TYPES = {"string": (str,), "integer": (int,), "number": (int, float)}
_GRAMMAR_UNSAFE_CHARACTER = re.compile(r'["\\\x00-\x1f]')


def narrow_schema(response_schema: ResponseSchema, narrowings: Sequence[Narrowing]) -> ResponseSchema | None:
    """Return `response_schema` with `narrowings` applied, or None if none applies.

    Each list of choices is applied completely or not at all, since a subset would mislead the model.
    """
    selected, choice_count, total_length = [], 0, 0
    for steps, choices in narrowings:
        if choice_count + len(choices) <= MAX_CHOICE_COUNT and all(
            type(choice) in (str, int, float) for choice in choices
        ):
            text = "".join(map(str, choices))
            if total_length + len(text) <= _MAX_TOTAL_CHOICE_LENGTH and not _GRAMMAR_UNSAFE_CHARACTER.search(
                text
            ):
                selected.append((steps, choices))
                choice_count, total_length = choice_count + len(choices), total_length + len(text)
    return _apply_narrowings(response_schema, tuple(selected), repr(selected)) if selected else None


@lru_cache(maxsize=64)
def _apply_narrowings(
    response_schema: ResponseSchema, narrowings: tuple[Narrowing, ...], narrowings_repr: str
) -> ResponseSchema | None:
    """Apply `narrowings`. `narrowings_repr` distinguishes 1 from 1.0 in the cache key."""
    schema = response_schema.schema
    for steps, choices in narrowings:
        schema = _add_enum(schema, steps, choices, response_schema.schema)
    return None if schema is response_schema.schema else ResponseSchema(schema)


def _add_enum(original: Schema, steps: tuple[Any, ...], choices: tuple[Any, ...], root: Schema) -> Schema:
    """Return a copy of `original` with `choices` as the enum at `steps`, or `original` if unchanged.

    A referenced definition is inlined, since other paths share it.
    """
    schema = resolve_reference(original, root)

    def replace_keyword(key: str, subschema: object) -> Schema:
        return original if subschema == schema.get(key) else schema | {key: subschema}

    for union_keyword in {"anyOf", "oneOf"} & schema.keys():
        if not steps and sum(option.get("type") != "null" for option in schema[union_keyword]) > 1:
            return original  # It may be a recursive type alias.
        return replace_keyword(
            union_keyword, [_add_enum(option, steps, choices, root) for option in schema[union_keyword]]
        )
    if "items" in schema and (not steps or steps[0] is ...):
        if not steps and "$ref" in schema["items"]:
            return original
        return replace_keyword("items", _add_enum(schema["items"], steps[1:], choices, root))
    if steps:
        fields = schema.get("properties", {})
        if steps[0] not in fields:
            return original
        return replace_keyword(
            "properties", fields | {steps[0]: _add_enum(fields[steps[0]], steps[1:], choices, root)}
        )
    allowed_choices = [
        choice for choice in choices if type(choice) in _PYTHON_TYPES.get(schema.get("type", ""), ())
    ]
    is_unconstrained = {"enum", "const", "format"}.isdisjoint(schema)
    return (
        schema | {"enum": allowed_choices}
        if is_unconstrained and allowed_choices and len(allowed_choices) == len(choices)
        else original
    )
