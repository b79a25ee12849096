"""Translation of a JSON Schema to each provider's dialect.

Constraints that a dialect cannot express are omitted. They are still shown in the prompt, and validated
locally.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from .._parsing.output_type import ResponseSchema
from .._parsing.schema import Schema, get_reference_name, get_value_schema, is_nullable, resolve_reference

_COMMON_KEYWORDS = {"type", "properties", "required", "items", "anyOf", "enum", "description", "format"}
_OPENAI_KEYWORDS = _COMMON_KEYWORDS | {
    *("const", "pattern", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_ANTHROPIC_KEYWORDS = _COMMON_KEYWORDS | {"const", "pattern", "minItems"}
_GEMINI_KEYWORDS = _COMMON_KEYWORDS | {"prefixItems", "minItems", "maxItems", "minimum", "maximum"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_LOOKAROUND = re.compile(r"\(\?[=!<]")
# The limits of OpenAI's strict mode, each on the whole schema.
_MAX_DEPTH, _MAX_PROPERTY_COUNT, _MAX_ENUM_VALUE_COUNT, _MAX_CHARACTER_COUNT = 10, 5000, 1000, 120_000
_LARGE_ENUM_THRESHOLD, _MAX_LARGE_ENUM_CHARACTER_COUNT = 250, 15_000
# Anthropic's limits.
_MAX_UNION_COUNT, _MAX_OPTIONAL_FIELD_COUNT = 16, 24


class _UnsupportedSchemaError(Exception):
    pass


type SchemaAdjuster = Callable[[Schema, Schema], None]
"""Mutates a translated subschema (the first argument), given the original (the second)."""


def _translate_schema(root: Schema, keywords: set[str], adjust_node: SchemaAdjuster) -> Schema | None:
    def translate_node(schema: Schema) -> Schema:
        if "$ref" in schema:  # `$ref` allows no sibling keywords.
            return {"$ref": schema["$ref"]}
        result = {key: value for key, value in schema.items() if key in keywords}
        if result.get("format") not in _FORMATS:
            result.pop("format", None)
        if options := schema.get("oneOf") or schema.get("anyOf"):
            result["anyOf"] = list(map(translate_node, options))
        if "items" in schema:
            result["items"] = translate_node(schema["items"])
        if "prefixItems" in result:
            result["prefixItems"] = list(map(translate_node, schema["prefixItems"]))
        if "properties" in schema:
            result["properties"] = {
                name: translate_node(subschema) for name, subschema in schema["properties"].items()
            }
        if schema.get("type") == "object":
            value_schema = get_value_schema(schema)
            result["additionalProperties"] = (
                translate_node(value_schema) if isinstance(value_schema, dict) else value_schema
            )
        # A discriminator is required even if it has a default.
        if tags := [name for name, subschema in schema.get("properties", {}).items() if "const" in subschema]:
            required = {*schema.get("required", ()), *tags}
            schema = schema | {"required": [name for name in schema["properties"] if name in required]}
            result["required"] = schema["required"]
        adjust_node(result, schema)
        return result

    try:
        definitions = {name: translate_node(schema) for name, schema in root.get("$defs", {}).items()}
        return translate_node(resolve_reference(root, root)) | ({"$defs": definitions} if definitions else {})
    except _UnsupportedSchemaError:
        return None


def _validate_closed(result: Schema, schema: Schema) -> None:
    """Raise unless every key and value type is declared, as constrained decoding requires."""
    is_open = result.get("additionalProperties", False) is not False or not result.keys() & {"type", "anyOf"}
    if is_open or "prefixItems" in schema or (result.get("type") == "array" and "items" not in result):
        raise _UnsupportedSchemaError


@lru_cache(maxsize=256)
def build_openai_format(form: ResponseSchema) -> dict[str, Any]:
    """Return the `name`, `strict` and `schema` fields of a response format.

    Strict mode requires every field, so a field with a default becomes nullable.
    """
    root = form.schema

    def adjust_node(result: Schema, schema: Schema) -> None:
        _validate_closed(result, schema)
        if _LOOKAROUND.search(result.get("pattern", "")):
            del result["pattern"]
        for name, subschema in schema.get("properties", {}).items():
            if name in schema.get("required", ()):
                continue
            if not is_nullable(subschema, root):
                result["properties"][name] = {"anyOf": [result["properties"][name], {"type": "null"}]}
            elif subschema.get("default", ...) is not None:  # Null cannot mean both itself and the default.
                raise _UnsupportedSchemaError
        if "properties" in result:
            result["required"] = list(result["properties"])

    strict_schema = _translate_schema(root, _OPENAI_KEYWORDS, adjust_node)
    if strict_schema and not _is_within_strict_limits(strict_schema):
        strict_schema = None
    root_schema = resolve_reference(root, root)
    name = re.sub(r"[^A-Za-z0-9-]+", "_", root_schema.get("title", "")).strip("_")[:64] or "Answer"
    return {"name": name, "strict": strict_schema is not None, "schema": strict_schema or root_schema}


@lru_cache(maxsize=256)
def build_anthropic_schema(form: ResponseSchema) -> Schema | None:
    """Return the schema in Anthropic's dialect, or None if it cannot be expressed.

    Fields with a default stay optional, because nullable fields count towards `_MAX_UNION_COUNT`.
    """

    def adjust_node(result: Schema, schema: Schema) -> None:
        _validate_closed(result, schema)
        pattern = result.get("pattern", "")
        if _LOOKAROUND.search(pattern) or re.search(r"\\[bB1-9]|\{\d*,?\d{3}", pattern):
            del result["pattern"]
        if result.get("minItems", 0) > 1:
            result["minItems"] = 1

    schema = _translate_schema(form.schema, _ANTHROPIC_KEYWORDS, adjust_node)
    if schema is None or _is_recursive(schema):
        return None
    subschemas = _list_subschemas(schema)
    if sum("anyOf" in subschema for subschema in subschemas) > _MAX_UNION_COUNT:
        return None
    objects = [subschema for subschema in subschemas if "properties" in subschema]
    optional_count = sum(len(node["properties"]) - len(node.get("required", ())) for node in objects)
    if optional_count > _MAX_OPTIONAL_FIELD_COUNT:
        for subschema in objects:  # The model then writes out the defaults, which the prompt shows.
            subschema["required"] = list(subschema["properties"])
    return schema


@lru_cache(maxsize=256)
def build_gemini_schema(form: ResponseSchema) -> Schema | None:
    def adjust_node(result: Schema, schema: Schema) -> None:
        choices = [schema["const"]] if "const" in schema else result.pop("enum", None)
        if choices and all(type(choice) in (str, int, float) for choice in choices):
            result["enum"] = choices

    return _translate_schema(form.schema, _GEMINI_KEYWORDS, adjust_node)


def _get_children(schema: Schema) -> list[Schema]:
    items = [schema["items"]] if "items" in schema else []
    return [*schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items]


def _list_subschemas(root: Schema) -> list[Schema]:
    subschemas = [root, *root.get("$defs", {}).values()]
    for subschema in subschemas:  # Breadth-first: the list grows during iteration.
        subschemas += _get_children(subschema)
    return subschemas


def _is_recursive(root: Schema) -> bool:
    references = {
        name: {get_reference_name(subschema) for subschema in _list_subschemas(schema) if "$ref" in subschema}
        for name, schema in root.get("$defs", {}).items()
    }
    try:
        TopologicalSorter(references).prepare()
    except CycleError:
        return True
    return False


def _is_within_strict_limits(root: Schema) -> bool:
    definitions, subschemas = root.get("$defs", {}), _list_subschemas(root)
    enums = [
        subschema.get("enum") or [subschema["const"]]
        for subschema in subschemas
        if "enum" in subschema or "const" in subschema
    ]
    names = [name for subschema in subschemas for name in subschema.get("properties", ())]
    sizes = [sum(len(str(choice)) for choice in choices) for choices in enums]
    depths: dict[str, int] = {}

    def get_depth(schema: Schema) -> int:
        if "$ref" not in schema:
            child_depth = max(map(get_depth, _get_children(schema)), default=0)
            return child_depth + 1 if schema.get("type") in ("object", "array") else child_depth
        if (name := get_reference_name(schema)) not in depths:
            depths[name] = 0  # A recursive reference adds no depth.
            depths[name] = get_depth(definitions[name])
        return depths[name]

    large_enum_sizes = [
        size for choices, size in zip(enums, sizes, strict=True) if len(choices) > _LARGE_ENUM_THRESHOLD
    ]
    return (
        len(names) <= _MAX_PROPERTY_COUNT
        and sum(map(len, enums)) <= _MAX_ENUM_VALUE_COUNT
        and sum(sizes) + sum(map(len, [*names, *definitions])) <= _MAX_CHARACTER_COUNT
        and max(large_enum_sizes, default=0) <= _MAX_LARGE_ENUM_CHARACTER_COUNT
        and get_depth(root) <= _MAX_DEPTH
    )
