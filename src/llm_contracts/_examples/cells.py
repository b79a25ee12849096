"""Converting a cell to a type: `CellDecoder` turns its text into JSON data, which Pydantic then validates."""

import json
import math
import re
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_origin

from pydantic import AwareDatetime, FutureDate, FutureDatetime, NaiveDatetime, PastDate, PastDatetime

from .._parsing.alignment import Aligner
from .._parsing.context import ParseContext
from .._parsing.errors import ParseError
from .._parsing.iterators import materialize_iterables
from .._parsing.output_type import OutputType
from .._parsing.schema_tree import ANY_NODE, SchemaNode
from .._parsing.type_tree import TypeNode
from .example import JsonString, JsonText, quote_names
from .json_lines import build_object

_BOOLEANS = {"true": True, "false": False, "yes": True, "no": False, "1": True, "0": False}
_INTEGER = re.compile(r"([+-]?[0-9]++)(?:\.00?)?")  # 1.000 may mean 1000.
_NUMBER = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_JSON_SCALAR = re.compile(r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?|true|false", re.IGNORECASE)
_NUMBER_TYPES = (int, float, Decimal)
_TEMPORAL_TYPES = (
    date,
    time,
    timedelta,
    AwareDatetime,
    NaiveDatetime,
    PastDate,
    PastDatetime,
    FutureDate,
    FutureDatetime,
)


def _parse_float(text: str) -> float | Decimal:
    """Return `text` as a float, unless that would lose digits."""
    number = float(text)
    return number if math.isfinite(number) and Decimal(repr(number)) == Decimal(text) else Decimal(text)


_DECODER = json.JSONDecoder(parse_float=_parse_float, object_pairs_hook=build_object)


class CellDecoder:
    """Decodes cells for one type, without running a validator."""

    def __init__(self, type_node: TypeNode) -> None:
        self.type_node = type_node
        self._is_text = type_node.is_text
        labels = list(type_node.literals)
        self._members = []
        for member in type_node.members:
            if isinstance(member, type) and issubclass(member, Enum):
                labels += member
            elif member is not NoneType and get_origin(member) is not Literal:
                self._members.append(member)
        self.is_nullable = type_node.is_nullable or None in labels
        values = [label.value if isinstance(label, Enum) else label for label in labels]
        self._labels = {str(value): value for value in values if value is not None}
        self._folded_labels: dict[str, list[Any]] = {}
        for text, value in self._labels.items():
            self._folded_labels.setdefault(text.casefold(), []).append(value)
        for label in labels:
            if isinstance(label, Enum):
                self._folded_labels.setdefault(label.name.casefold(), [label.value])
        self._is_only_text = all(TypeNode(member).is_text for member in self._members)
        classes = [member for member in self._members if isinstance(member, type)]
        self._is_temporal = any(issubclass(member, _TEMPORAL_TYPES) for member in classes)
        self._is_container = bool(
            type_node.fields or type_node.item_type.members or type_node.value_type.members
        )

    def decode_cell(self, cell: str) -> Any:
        """Return the JSON data of `cell`, or raise ValueError."""
        text = cell.strip()
        if not text and self.is_nullable and not (self._is_text and isinstance(cell, JsonString)):
            return None
        if self.type_node.is_unconstrained:
            return json.loads(cell or "null") if isinstance(cell, JsonText) else str(cell)
        for spelling in (cell, text):
            if spelling in self._labels:
                return self._labels[spelling]
        if len(matches := self._folded_labels.get(text.casefold(), [])) == 1:
            return matches[0]
        if not self._members:
            raise ValueError(f"write exactly one of {quote_names(self._labels)}")
        if not self._is_text:
            return self._decode_non_text(text)
        # In a union with `str`, only JSON of another member is converted, so 007 stays text.
        may_convert = not self._is_only_text and not isinstance(cell, JsonString)
        if may_convert and (_JSON_SCALAR.fullmatch(text) or text.startswith(("[", "{"))):
            try:
                value = self._decode_non_text(text)
            except ValueError:
                return str(cell)
            return value if not isinstance(value, str) else str(cell)
        return str(cell)

    def _decode_non_text(self, text: str) -> Any:
        if not text:
            raise ValueError("fill in the empty cell, or allow None in the type")
        if self._is_container and text.startswith(("[", "{")):
            try:
                return _DECODER.decode(text)
            except json.JSONDecodeError as error:
                raise ValueError(f"write valid JSON ({error})") from None
        members = self._members
        if int in members and (integer := _INTEGER.fullmatch(text)):
            return int(integer[1])
        if _NUMBER.fullmatch(text):
            if Decimal in members:
                return Decimal(text)
            if float in members and math.isfinite(float(text)):
                return float(text)
        if bool in members and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if self._is_temporal and _NUMBER.fullmatch(text):
            raise ValueError("write a date or time in ISO 8601, such as 2025-01-31")
        if float in members or Decimal in members:
            remedy = "write a finite number with a decimal point and no digit grouping, such as 1234.5"
        elif int in members:
            remedy = "write an integer with all its digits, without digit grouping or an exponent"
        elif bool in members:
            remedy = "write true or false"
        elif self._is_container and len(members) == 1:
            remedy = 'write it as JSON, such as ["a", "b"] or {"name": "a"}'
        else:
            return text
        # Pydantic would accept 1_000 or nan as a number, so only other text may go to another member.
        if (
            all(member in (*_NUMBER_TYPES, bool) for member in members)
            or len(members) == 1
            or _is_float(text)
        ):
            raise ValueError(remedy)
        return text


def _is_float(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def get_schema_node(output: OutputType) -> SchemaNode:
    return output.root_node if output.response_schema else ANY_NODE


def align_data(data: Any, node: SchemaNode) -> Any:
    """Return `data` with its keys and labels in their declared spelling. Reject what Pydantic would drop."""
    if not isinstance(data, list | dict):
        return data
    aligner = Aligner(ParseContext(), is_from_text=False)
    data = aligner.align_value(data, node)
    if aligner.problems:
        raise ParseError(*aligner.problems)
    return data


def format_json(data: Any) -> str:
    """Return `data` as JSON, in which even a strict type accepts dates, decimals and enum values."""
    return json.dumps(data, default=str)


class CellConverter(CellDecoder):
    def __init__(self, output: OutputType) -> None:
        super().__init__(TypeNode(output.type))
        self._output = output
        self._needs_validation = output.type is not str and not self.type_node.is_unconstrained

    def convert_cell(self, cell: str) -> Any:
        data = self.decode_cell(cell)
        if not self._needs_validation:
            return data
        data = align_data(data, get_schema_node(self._output))
        return materialize_iterables(self._output.adapter.validate_json(format_json(data)))
