"""Converting the expected cells of a row to the return type, or to some of its fields."""

from collections.abc import Mapping
from functools import cache, partial
from types import NoneType
from typing import Any

from pydantic_core import SchemaValidator
from pydantic_core import core_schema as core

from .._parsing.iterators import materialize_iterables
from .._parsing.output_type import OutputType, get_output_type
from .._parsing.type_tree import TypeNode
from .cells import CellConverter, CellDecoder, align_data, format_json, get_schema_node
from .example import UNLABELLED, PartialAnswer, fold_name, quote_names

_FIELD_LIST_TYPES = ("model-fields", "dataclass-args", "typed-dict", "named-tuple")


class AnswerConverter(CellConverter):
    """Converts a column that has the whole answer."""

    def convert_expected(self, cell: str) -> Any:
        return self.convert_cell(cell) if cell.strip() or self.is_nullable else UNLABELLED


class FieldsConverter:
    """Converts columns that each have one field of a record."""

    def __init__(self, output: OutputType, record_type: Any, names_by_column: dict[str, str]) -> None:
        type_node, record_output = TypeNode(record_type), get_output_type(record_type)
        self._output, self._names_by_column = output, names_by_column
        self._decoders = {name: CellDecoder(type_node.fields[name]) for name in names_by_column.values()}
        root_node = get_schema_node(record_output)
        self._schema_nodes = {
            name: root_node.get_child(type_node.json_keys.get(name, name)) for name in self._decoders
        }
        self._field_count = len(type_node.fields)
        self._get_partial_validator = cache(partial(_build_partial_validator, record_output))

    def convert_expected(self, cells: Any) -> Any:
        if isinstance(cells, str):
            cells = dict.fromkeys(self._names_by_column, cells)
        data = {}
        for column, name in self._names_by_column.items():
            decoder, cell = self._decoders[name], cells.get(column)
            if cell is None or not (cell.strip() or decoder.is_nullable):
                continue
            try:
                data[name] = align_data(decoder.decode_cell(cell), self._schema_nodes[name])
            except ValueError as error:
                raise ValueError(f"in the column {column!r}, {error}") from None
        if not data:
            return UNLABELLED
        if len(data) < self._field_count:
            validator = self._get_partial_validator(tuple(data))
            return PartialAnswer(materialize_iterables(validator.validate_json(format_json(data))))
        return materialize_iterables(self._output.adapter.validate_json(format_json(data), by_name=True))


def build_expected_converter(
    output: OutputType, columns: tuple[str, ...]
) -> AnswerConverter | FieldsConverter:
    members = [member for member in TypeNode(output.type).members if member is not NoneType]
    type_node = TypeNode(*members) if len(members) == 1 else TypeNode()
    names_by_key = {fold_name(alias): name for name, alias in type_node.json_keys.items()}
    names_by_key |= {fold_name(name): name for name in type_node.fields}
    names_by_column = {
        column: names_by_key[fold_name(column)] for column in columns if fold_name(column) in names_by_key
    }
    if len(set(names_by_column.values())) == len(columns):
        return FieldsConverter(output, members[0], names_by_column)
    if len(columns) == 1:
        return AnswerConverter(output)
    raise ValueError(
        f"each of the columns {quote_names(columns)} must name a different field of one record type, "
        f"and its fields are: {quote_names(type_node.fields)}"
    )


def _build_partial_validator(output: OutputType, names: tuple[str, ...]) -> SchemaValidator:
    """Return a validator for the fields `names` of a record, without the record's model validators."""
    output.adapter.rebuild()
    node: Any = output.adapter.core_schema
    definitions, config = node.get("definitions", []), None
    while node["type"] not in _FIELD_LIST_TYPES:
        config = node.get("config", config)
        if node["type"] == "definition-ref":
            node = next(item for item in definitions if item["ref"] == node["schema_ref"])
        else:
            node = node["schema"]
    fields, config = node["fields"], node.get("config", config)
    if not isinstance(fields, Mapping):
        fields = {field["name"]: field for field in fields}
    selected = {
        name: core.typed_dict_field(field["schema"]) for name, field in fields.items() if name in names
    }
    schema = core.typed_dict_schema(selected, config=config)
    return SchemaValidator(core.definitions_schema(schema, definitions), config)
