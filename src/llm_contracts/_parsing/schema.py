"""Generate a JSON Schema from a type, and format it compactly for a prompt."""

import json
import re
from collections import Counter
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

type Schema = dict[str, Any]
ENVELOPE_KEY = "value"
"""The key that wraps a non-object answer, since providers require an object at the root."""

KEY_TYPE = "keyType"
"""A keyword of the parsing schema: the type to which a dict's keys are converted."""
_CONVERTED_KEY_TYPES = ("int", "float", "decimal", "bool", "date", "datetime", "time", "timedelta", "uuid")

_STRUCTURAL_KEYWORDS = {
    "type",
    "properties",
    "required",
    "items",
    "prefixItems",
    "anyOf",
    "oneOf",
    "enum",
    "const",
    "$ref",
}
_NON_CONSTRAINT_KEYWORDS = _STRUCTURAL_KEYWORDS | {
    *("title", "description", "discriminator", "$defs"),
    *("additionalProperties", "patternProperties", "propertyNames"),
}


class _RequestSchemaGenerator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}

    def field_title_should_be_set(self, schema: object) -> bool:
        return False

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        bounds = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
        limits = {keyword: float(schema[key]) for key, keyword in bounds.items() if key in schema}  # type: ignore[literal-required]
        if "multiple_of" in schema:
            limits["multipleOf"] = float(schema["multiple_of"])
        digits = {"max_digits": "maxDigits", "decimal_places": "maxDecimalPlaces"}
        limits |= {keyword: schema[key] for key, keyword in digits.items() if key in schema}  # type: ignore[literal-required]
        return {"type": "number", "format": "decimal", **limits}

    def encode_default(self, dft: Any) -> Any:
        # Set order differs between processes, and the prompt must be deterministic.
        return super().encode_default(sorted(dft, key=repr) if isinstance(dft, set | frozenset) else dft)


class _ParsingSchemaGenerator(_RequestSchemaGenerator):
    def dict_schema(self, schema: core_schema.DictSchema) -> JsonSchemaValue:
        keys: Any = schema.get("keys_schema", {})
        while "schema" in keys:
            keys = keys["schema"]
        is_converted = keys.get("type") in _CONVERTED_KEY_TYPES
        return super().dict_schema(schema) | ({KEY_TYPE: keys["type"]} if is_converted else {})

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        factory: Any = schema.get("default_factory")
        return factory() if factory in (list, dict, set, tuple, str) else super().get_default_value(schema)


def generate_schema(adapter: TypeAdapter[Any], is_for_parsing: bool = False) -> Schema:
    """Return the JSON Schema of `adapter`.

    `is_for_parsing` adds key types, and defaults such as `default_factory=list`, which only the parser needs.
    """
    return adapter.json_schema(
        schema_generator=_ParsingSchemaGenerator if is_for_parsing else _RequestSchemaGenerator
    )


def get_value_schema(schema: Schema) -> Schema | bool:
    """Return the schema for the values of undeclared keys, or whether such keys are allowed."""
    pattern_schemas = list(schema.get("patternProperties", {}).values())
    additional_properties: Schema | bool = schema.get("additionalProperties", "properties" not in schema)
    return pattern_schemas[0] if pattern_schemas else additional_properties


def _get_key_schema(schema: Schema) -> Schema | None:
    keys = dict(schema.get("propertyNames", {}))
    if patterns := schema.get("patternProperties"):
        keys["pattern"] = "|".join(patterns)
    return {"type": "string", **keys} if keys else None


def resolve_reference(schema: Schema, root: Schema) -> Schema:
    """Resolve `$ref` against `root`, and keep its sibling keywords."""
    while "$ref" in schema:
        sibling_keywords = {key: value for key, value in schema.items() if key != "$ref"}
        schema = root.get("$defs", {}).get(get_reference_name(schema), {}) | sibling_keywords
    return schema


def is_object(schema: Schema) -> bool:
    return resolve_reference(schema, schema).get("type") == "object"


def build_object_schema(properties: Schema, root: Schema) -> Schema:
    """Return an object schema with exactly `properties`, whose references resolve against `root`."""
    stripped_properties = {
        name: {key: value for key, value in subschema.items() if key != "$defs"}
        for name, subschema in properties.items()
    }
    schema = {
        "type": "object",
        "properties": stripped_properties,
        "required": list(stripped_properties),
        "additionalProperties": False,
    }
    return schema | ({"$defs": root["$defs"]} if "$ref" in json.dumps(stripped_properties) else {})


def format_schema(root: Schema) -> str:
    """Format `root` in the layout of the answer, which takes far fewer tokens than JSON Schema."""
    reference_counts = Counter(re.findall(r'"\$ref": "#/\$defs/([^"]+)"', json.dumps(root)))
    definition_names: list[str] = []

    def format_type(schema: Schema) -> str:
        if "$ref" in schema:
            if reference_counts[name := get_reference_name(schema)] == 1:
                return format_annotated_type(root["$defs"][name])
            if name not in definition_names:
                definition_names.append(name)
            return name
        if options := schema.get("anyOf") or schema.get("oneOf"):
            return " | ".join(map(format_annotated_type, options))
        if "enum" in schema or "const" in schema:
            return " | ".join(map(_to_json, schema.get("enum", [schema.get("const")])))
        if schema.get("type") == "object":
            required = schema.get("required", ())
            fields = []
            for key, value in schema.get("properties", {}).items():
                is_optional = key not in required and "default" not in value
                fields.append(f"{_to_json(key)}: {format_annotated_type(value, is_optional)}")
            if isinstance(value_schema := get_value_schema(schema), dict) or "properties" not in schema:
                key = (
                    f"<key: {format_annotated_type(keys)}>" if (keys := _get_key_schema(schema)) else "<key>"
                )
                value_text = format_annotated_type(value_schema) if isinstance(value_schema, dict) else "any"
                fields.append(f"{key}: {value_text}")
            return "{" + ", ".join(fields) + "}"
        if schema.get("type") == "array":
            item_schemas = schema.get("prefixItems") or [schema.get("items", {})]
            return "[" + ", ".join(map(format_annotated_type, item_schemas)) + "]"
        return str(schema.get("type", "any"))

    def format_annotated_type(schema: Schema, is_optional: bool = False) -> str:
        annotations = format_annotations(schema)
        if is_optional:
            annotations.insert(0, "optional")
        return f"{format_type(schema)} ({'; '.join(annotations)})" if annotations else format_type(schema)

    lines = [format_annotated_type(root)]
    for name in definition_names:  # The loop body may append more names.
        lines.append(f"{name} = {format_annotated_type(root['$defs'][name])}")
    return "\n".join(lines)


def format_annotations(schema: Schema) -> list[str]:
    """Return the description and the constraints of `schema`, one string each."""
    description = [" ".join(schema["description"].split())] if "description" in schema else []
    return description + [
        f"{key} {_to_json(value)}"
        for key, value in schema.items()
        if key not in _NON_CONSTRAINT_KEYWORDS and not (key == "default" and value in (None, []))
    ]


def is_nullable(schema: Schema, root: Schema) -> bool:
    schema = resolve_reference(schema, root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(is_nullable(option, root) for option in options)
    return None in schema["enum"] if "enum" in schema else schema.get("type", "null") == "null"


def get_reference_name(reference: Schema) -> str:
    return str(reference["$ref"]).rpartition("/")[2]


def _to_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
