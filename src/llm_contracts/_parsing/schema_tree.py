"""A JSON Schema as a tree of nodes, for traversal in parallel with a value."""

import re
from dataclasses import dataclass, field
from typing import Any

from .schema import Schema, get_value_schema, is_nullable, resolve_reference


@dataclass(eq=False)
class SchemaNode:
    schema: Schema
    kind: str = "any"
    choices: list[Any] = field(default_factory=list)
    options: list[SchemaNode] = field(default_factory=list)
    fields: dict[str, SchemaNode] = field(default_factory=dict)
    field_names_by_folded_key: dict[str, str | None] = field(default_factory=dict)
    """Field names by folded key. The value is None where two names fold to the same key."""
    required: frozenset[str] = frozenset()
    prefix_items: list[SchemaNode] = field(default_factory=list)
    additional_values: SchemaNode | None = None
    """The node for a list's items, or for the values of keys that are not declared fields."""
    is_nullable: bool = False
    passthrough_type: type | None = None
    """The type whose exact instances need no alignment."""

    @property
    def is_temporal(self) -> bool:
        return self.schema.get("format") in ("date", "date-time", "time")

    @property
    def title(self) -> str:
        return str(self.schema.get("title", ""))

    @property
    def type_names(self) -> str:
        """The titles of this type, and of its union members or items."""
        items = [self.additional_values, *(self.additional_values.options if self.additional_values else ())]
        return " ".join(node.title for node in (self, *self.options, *items) if node)

    @property
    def object_options(self) -> list[SchemaNode]:
        """The members of a union that are objects."""
        return [option for option in self.options if option.kind == "object"]

    def get_child(self, step: str | int) -> SchemaNode:
        if self.kind == "union":
            non_null_options = [option for option in self.options if option.kind != "null"]
            return non_null_options[0].get_child(step) if len(non_null_options) == 1 else ANY_NODE
        if isinstance(step, int):
            return (
                self.prefix_items[step]
                if step < len(self.prefix_items)
                else self.additional_values or ANY_NODE
            )
        return self.fields.get(step) or self.additional_values or ANY_NODE


ANY_NODE = SchemaNode({}, is_nullable=True)


def fold_key(key: str) -> str:
    return re.sub(r"[\s_-]+", "", key).casefold()


def build_schema_tree(root: Schema) -> SchemaNode:
    nodes_by_reference: dict[str, SchemaNode] = {}

    def build_node(source: Schema) -> SchemaNode:
        # Keywords next to `$ref`, such as a default, apply only to this use of the definition.
        key = repr(source)
        if "$ref" in source and key in nodes_by_reference:
            return nodes_by_reference[key]
        schema = resolve_reference(source, root)
        node = SchemaNode(schema, schema.get("type", "any"), is_nullable=is_nullable(schema, root))
        if "$ref" in source:
            nodes_by_reference[key] = node
        if options := schema.get("anyOf") or schema.get("oneOf"):
            node.kind = "union"
            for option in map(build_node, options):
                node.options += option.options or [option]
        elif "enum" in schema or "const" in schema:
            node.kind, node.choices = "choice", schema.get("enum", [schema.get("const")])
        elif node.kind == "object":
            node.required = frozenset(schema.get("required", ()))
            for name, subschema in schema.get("properties", {}).items():
                node.fields[name] = build_node(subschema)
                node.field_names_by_folded_key[fold_key(name)] = (
                    None if fold_key(name) in node.field_names_by_folded_key else name
                )
            value_schema = get_value_schema(schema)
            if isinstance(value_schema, dict):
                node.additional_values = build_node(value_schema)
            elif value_schema:
                node.additional_values = ANY_NODE
        elif node.kind == "array":
            node.prefix_items = [build_node(subschema) for subschema in schema.get("prefixItems", ())]
            node.additional_values = build_node(schema.get("items", {}))
        elif "format" not in schema and isinstance(node.kind, str):
            node.passthrough_type = {"string": str, "integer": int, "boolean": bool}.get(node.kind)
        return node

    return build_node(root)
