"""Align a parsed value with its schema before Pydantic validates it.

Alignment normalizes unambiguous variants (a key or choice in another spelling, a wrapper object), and rejects
input that Pydantic would silently alter: a dropped key, `true` as a number, a number as a date. All other
input is left unchanged for Pydantic and the user's validators.
"""

import contextlib
import math
import re
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from .. import _prompt_templates as templates
from .._types import Path
from . import unions
from .choices import find_matching_choices
from .context import ParseContext
from .errors import MAX_NESTING_DEPTH, ParseError, ParseProblem
from .paths import format_path
from .schema import KEY_TYPE
from .schema_tree import ANY_NODE, SchemaNode, fold_key
from .syntax import parse_strict_json
from .wrappers import unwrap_value

NULL_WORDS = frozenset({"null", "NULL", "None"})
_JSON_TYPES: dict[type, tuple[str, ...]] = {
    dict: ("object",),
    list: ("array",),
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    Decimal: ("number", "integer"),
    type(None): ("null",),
}
_NUMBER = re.compile(r"\s*[+-]?(?:\d++\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?\s*")
_MAX_EXPONENT = 308


@dataclass
class Aligner:
    context: ParseContext
    is_from_text: bool = True
    recoveries: list[str] = field(default_factory=list)
    problems: list[ParseProblem] = field(default_factory=list)
    selections: dict[Path, unions.MemberSelection] = field(default_factory=dict)
    _branch_cache: dict[tuple[int, SchemaNode], tuple[Any, Any, Aligner]] = field(default_factory=dict)

    def align_value(self, value: Any, node: SchemaNode, path: Path = ()) -> Any:
        if type(value) is str and self.is_from_text:
            value = self._decode_string(value, node, path)
        value_type = type(value)
        if value_type is node.passthrough_type:
            return value
        if len(path) > MAX_NESTING_DEPTH:
            raise ParseError(templates.format_depth_exceeded(MAX_NESTING_DEPTH))
        if node.kind == "union":
            return self._align_union(value, node, path)
        if value_type is dict:
            return self._align_object(value, node, path)
        if value_type is list:
            return [self.align_value(item, node.get_child(i), (*path, i)) for i, item in enumerate(value)]
        if node.kind == "choice":
            if len(matches := find_matching_choices(value, node.choices)) == 1:
                if matches[0] != value:
                    self.recoveries.append(f"read {value!r} as {matches[0]!r}")
                return matches[0]
            if value_type is bool:
                return self._reject(templates.format_invalid_choice(node.choices), path, value)
        elif node.kind in ("integer", "number"):
            return self._align_number(value, node, path)
        elif node.is_temporal and _NUMBER.fullmatch(str(value)):
            return self._reject(templates.NOT_A_DATE, path, value)
        return self._convert_to_float(value, path) if value_type is Decimal and self.is_from_text else value

    def _reject(self, message: str, path: Path, value: object) -> object:
        self.problems.append(ParseProblem(message, path))
        return value

    def _decode_string(self, text: str, node: SchemaNode, path: Path) -> Any:
        """Return the null, list or object that `text` encodes if `node` expects one, else `text`."""
        if node.kind == "any":
            return text
        options = node.options or [node]
        if text in NULL_WORDS and not any(find_matching_choices(text, option.choices) for option in options):
            is_also_text = text != "null" and any(option.passthrough_type is str for option in options)
            if node.is_nullable and is_also_text and self.context.is_tool_call:
                return text
            if node.is_nullable and is_also_text and self.context.has_exact_word(text):
                return self._reject(templates.NULL_OR_TEXT, path, text)
            if node.is_nullable:
                self.recoveries.append(f"read {text!r} as null")
                return None
            is_field = bool(path) and isinstance(path[-1], str)
            if is_field and text != "None" and not self.context.has_word("null"):
                return self._reject(templates.NULL_AS_TEXT, path, text)
        if (
            path
            and text.startswith(("[", "{"))
            and all(option.kind in ("array", "object", "null") for option in options)
        ):
            with contextlib.suppress(ValueError):
                value = parse_strict_json(text)
                self.recoveries.append(f"decoded {format_path(path)} from a string")
                return value
        return text

    def _convert_to_float(self, value: Decimal, path: Path) -> object:
        number = float(value)
        if not math.isfinite(number) or (value and not number):
            return self._reject(templates.NOT_A_NUMBER, path, str(value))
        return number

    def _align_number(self, value: Any, node: SchemaNode, path: Path) -> Any:
        value_type = type(value)
        if value_type is str and _NUMBER.fullmatch(value):
            self.recoveries.append("read a number from a string")
            try:
                value, value_type = Decimal(value), Decimal
            except InvalidOperation:
                return self._reject(templates.NOT_A_NUMBER, path, value)
        elif value_type is bool or (
            value_type in (str, float) and re.fullmatch(r"(?i)\W*(nan|inf(inity)?)\W*", str(value))
        ):
            return self._reject(templates.NOT_A_NUMBER, path, value)
        if value_type is not Decimal and value_type is not int:
            return value
        if node.schema.get("format") == "decimal":
            return str(value) if self.is_from_text else Decimal(value)
        if node.kind == "number" and -(2**53) <= value <= 2**53:
            return value if value_type is int else self._convert_to_float(value, path)
        if (exact := Decimal(value)).adjusted() > _MAX_EXPONENT:
            return self._reject(templates.NOT_A_NUMBER, path, str(value))
        if node.kind == "integer":
            if exact != int(exact):
                return self._reject(templates.NOT_AN_INTEGER, path, float(exact))
            return int(exact)
        if Decimal(repr(float(exact))) != exact and float(exact) != exact:
            return self._reject(templates.TOO_MANY_DIGITS, path, str(value))
        return float(exact)

    def _align_object(self, value: dict[Any, Any], node: SchemaNode, path: Path) -> Any:
        if node.kind != "object":
            return {key: self.align_value(item, ANY_NODE, (*path, key)) for key, item in value.items()}
        fields = node.fields
        if KEY_TYPE in node.schema and (repeated := _find_repeated_key(value, node.schema[KEY_TYPE])):
            return self._reject(templates.format_duplicate_key(repeated), path, value)
        if fields and value.keys() != fields.keys():
            inner = unwrap_value(value, node, self.context, str(path[-1]) if path else "")
            if inner is not value and type(inner) is dict:
                self.recoveries.append(f"unwrapped {format_path((*path, *value))}")
                return self._align_object(inner, node, path)
            value = self._normalize_keys(value, node, path)
        result = {}
        for key, item in value.items():
            field_node = fields.get(key) or node.additional_values or ANY_NODE
            if type(item) is field_node.passthrough_type and item not in NULL_WORDS:
                result[key] = item
            elif (
                item is None
                and self.context.is_null_default
                and not field_node.is_nullable
                and key in fields.keys() - node.required
            ):
                self.recoveries.append(f"read null as the default of {format_path((*path, key))}")
            else:
                result[key] = self.align_value(item, field_node, (*path, key))
        return result

    def _normalize_keys(self, value: dict[Any, Any], node: SchemaNode, path: Path) -> dict[Any, Any]:
        result = {}
        for key, item in value.items():
            if key == "$schema" and key not in node.fields and type(item) is str:
                continue
            name = (
                key if key in node.fields else node.field_names_by_folded_key.get(fold_key(str(key))) or key
            )
            if name in result:
                self._reject(templates.format_duplicate_key(name), path, value)
            elif name != key:
                self.recoveries.append(f"read the key {key!r} as {name!r}")
            result[name] = item
        unknown_keys = [key for key in result if key not in node.fields]
        defaulted_fields = [name for name in node.fields if name not in result and name not in node.required]
        if (
            unknown_keys
            and defaulted_fields
            and (node.additional_values is None or len(unknown_keys) == len(result))
        ):
            # An unknown key may be a misnamed field, which its default would silently replace.
            self._reject(templates.format_unknown_keys(unknown_keys, list(node.fields)), path, value)
        return result

    def _align_union(self, value: Any, node: SchemaNode, path: Path) -> Any:
        if value is None:
            return None
        if type(value) is dict and len(node.object_options) > 1:
            return self._align_object_union(value, node.object_options, path)
        options = [option for option in node.options if _is_compatible(option, value)]
        if not options:
            options = [
                option
                for option in node.options
                if option.kind != "null" and (type(value) is dict) == (option.kind == "object")
            ]
        json_types = _JSON_TYPES.get(type(value), ())
        options.sort(key=lambda option: (option.kind not in json_types[:1], "format" in option.schema))
        branches = [self._align_branch(value, option, path) for option in options or [ANY_NODE]]
        if type(value) is list:
            branches.sort(key=lambda branch: bool(branch[1].recoveries))
        return self._merge_branch(*min(branches, key=lambda branch: bool(branch[1].problems)))

    def _align_object_union(self, value: dict[Any, Any], members: list[SchemaNode], path: Path) -> Any:
        if named_member := unions.find_named_member(value, members):
            self.recoveries.append(f"unwrapped {format_path((*path, *value))}")
            [value], best_members = value.values(), [named_member]
        elif problem := unions.find_unknown_tag_problem(value, members, path):
            self.problems.append(problem)
            return value
        else:
            best_members = unions.find_best_members(value, members)
        branches = sorted(
            ((*self._align_branch(value, member, path), member) for member in best_members),
            key=lambda branch: (bool(branch[1].problems), bool(branch[1].recoveries), len(branch[2].fields)),
        )
        aligned, best_aligner, member = branches[0]
        self._merge_branch(aligned, best_aligner)
        if best_aligner.problems or not member.fields:
            return aligned
        tied_branches = [branch for branch in branches[1:] if not branch[1].problems]
        if best_aligner.recoveries and any(other != aligned for other, _, _ in tied_branches):
            return self._reject(templates.MULTIPLE_ANSWERS, path, aligned)
        if any(
            (aligned.keys() - member.fields.keys()) & other.fields.keys() for _, _, other in tied_branches
        ):
            titles = [other.title for _, _, other in branches]
            return self._reject(templates.format_ambiguous_union(titles), path, aligned)
        equivalent_members = unions.find_equivalent_members(
            aligned, member, [other for _, _, other in tied_branches]
        )
        # If a class and its subclass both match, the value has only base fields: select the base.
        if equivalent_members and not all(
            member.fields.keys() < other.fields.keys() for other in equivalent_members
        ):
            titles = [other.title for other in (member, *equivalent_members)]
            return self._reject(templates.format_ambiguous_union(titles), path, aligned)
        if len(tied_branches) > len(equivalent_members):
            # The members differ in field types or constraints, so Pydantic selects one.
            return aligned
        alternatives = [other for other in members if other is not member]
        distinct = unions.add_distinguishing_defaults(aligned, member, alternatives)
        if distinct is None:
            return self._reject(
                templates.format_ambiguous_union([other.title for other in members]), path, aligned
            )
        self.selections[path] = unions.MemberSelection(
            member, alternatives, frozenset(distinct.keys() & member.fields.keys())
        )
        return distinct

    def _align_branch(self, value: Any, node: SchemaNode, path: Path) -> tuple[Any, Aligner]:
        """Align `value` with a separate `Aligner`, and return the result and that aligner.

        Results are memoized, since a recursive union would otherwise take exponential time.
        """
        key = (id(value), node)
        if type(value) not in (dict, list) or key not in self._branch_cache:
            branch_aligner = Aligner(self.context, self.is_from_text, _branch_cache=self._branch_cache)
            # Keep a reference to `value`, so that its id is not reused.
            self._branch_cache[key] = value, branch_aligner.align_value(value, node, path), branch_aligner
        return self._branch_cache[key][1:]

    def _merge_branch(self, aligned: Any, branch_aligner: Aligner) -> Any:
        self.recoveries += branch_aligner.recoveries
        self.problems += branch_aligner.problems
        self.selections |= branch_aligner.selections
        return aligned


def _is_compatible(node: SchemaNode, value: object) -> bool:
    """Return whether `value` matches the JSON type or the choices of the union member `node`."""
    if node.kind == "choice":
        return bool(find_matching_choices(value, node.choices))
    return node.kind == "any" or node.kind in _JSON_TYPES.get(type(value), ())


def _find_repeated_key(value: dict[Any, Any], key_type: str) -> str | None:
    """Return a key that equals an earlier one once both are converted, as "01" equals "1"."""
    seen = set()
    for key in value:
        with contextlib.suppress(ValidationError):
            converted = _build_key_validator(key_type).validate_python(key)
            if converted in seen:
                return str(key)
            seen.add(converted)
    return None


@cache
def _build_key_validator(key_type: str) -> SchemaValidator:
    schema: Any = {"type": key_type}
    return SchemaValidator(schema)
