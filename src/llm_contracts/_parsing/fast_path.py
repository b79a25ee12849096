"""The fast path: a regex that matches JSON that needs no alignment, so that only Pydantic parses it.

The regex accepts object keys only in schema order, which also excludes duplicates. Commas and escapes are
validated by the JSON parser.
"""

import json
import re
from collections.abc import Callable

from pydantic_core import SchemaError, SchemaValidator, core_schema

from .alignment import NULL_WORDS
from .schema import KEY_TYPE
from .schema_tree import SchemaNode
from .syntax import parse_strict_json

_SPACE = r"[ \t\r\n]*"
_COMMA = f"{_SPACE},?{_SPACE}"
_STRING_TAIL = r'(?:[^"\\]|\\.)*"'
_END_OF_NUMBER = r"(?-u:\b)"  # Otherwise a long number would match as two.
_SCALAR_PATTERNS = {
    "string": '"' + _STRING_TAIL,
    "integer": r"-?[0-9]{1,18}" + _END_OF_NUMBER,
    # A float represents every integer of up to 15 digits exactly.
    "number": r"-?[0-9]{1,15}(?:\.[0-9]{1,24})?" + _END_OF_NUMBER,
    "boolean": "(?:true|false)",
    "null": "null",
}
_DATE_OR_TIME = '"[0-9]+[-:][0-9]' + _STRING_TAIL
_MAX_PATTERN_LENGTH = 100_000


class _AlignmentRequired(Exception):
    pass


def _compile_matcher(pattern: str) -> Callable[[str], bool]:
    """Compile `pattern` with pydantic-core's engine, which is linear-time and much faster than `re`."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python


# Strings that may denote null, or be a placeholder for an omitted value.
_WORDS, _ELLIPSES = "|".join((*NULL_WORDS, "string")), r"\.\.\.|…"
_has_null_word_or_placeholder = _compile_matcher(rf'"(?:{_WORDS})"|"<|,{_SPACE}"(?:{_ELLIPSES})"')
# That search stops at every quote and comma. This prefilter matches a superset, with rare literals only.
_may_have_null_word_or_placeholder = _compile_matcher(f'(?:{_WORDS}|{_ELLIPSES})"|"<')


def build_fast_path_predicate(node: SchemaNode) -> Callable[[str], bool] | None:
    """Return a predicate for JSON text that conforms to `node` without alignment.

    Return None if values may nest without limit, need exact decimal digits, or belong to one of several
    classes.
    """
    builder = _PatternBuilder()
    try:
        is_match = _compile_matcher(f"^{builder.build_pattern(node, ())}$")
    except _AlignmentRequired, SchemaError:
        return None
    has_dicts = builder.has_dicts

    def can_skip_alignment(text: str) -> bool:
        if not is_match(text):
            return False
        if _may_have_null_word_or_placeholder(text) and _has_null_word_or_placeholder(text):
            return False
        return not (has_dicts and _has_duplicate_key(text))

    return can_skip_alignment


def _has_duplicate_key(text: str) -> bool:
    try:
        parse_strict_json(text, float_mode="float")
    except ValueError:
        return True
    return False


class _PatternBuilder:
    has_dicts = False

    def build_pattern(self, node: SchemaNode, ancestors: tuple[SchemaNode, ...]) -> str:
        is_untagged_union = len(node.object_options) > 1 and "discriminator" not in node.schema
        if (
            node in ancestors
            or node.prefix_items
            or KEY_TYPE in node.schema
            or node.schema.get("format") == "decimal"
            or is_untagged_union
        ):
            raise _AlignmentRequired
        return _validate_pattern_length(self._build_type_pattern(node, (*ancestors, node)))

    def _build_type_pattern(self, node: SchemaNode, ancestors: tuple[SchemaNode, ...]) -> str:
        if node.options:
            return _build_alternation([self.build_pattern(option, ancestors) for option in node.options])
        if node.choices and all(type(choice) is str for choice in node.choices):
            return _build_alternation(list(map(_build_string_pattern, node.choices)))
        if node.fields:
            return self._build_object_pattern(node, ancestors)
        if node.kind == "array":
            return rf"\[{_build_repetition(self.build_pattern(node.get_child(0), ancestors))}\]"
        if node.kind == "object" and node.additional_values:
            self.has_dicts = True
            value_pattern = self.build_pattern(node.additional_values, ancestors)
            member_pattern = _build_member_pattern(_SCALAR_PATTERNS["string"], value_pattern)
            return rf"\{{{_build_repetition(member_pattern)}\}}"
        if node.is_temporal:
            return _DATE_OR_TIME
        if node.kind not in list(_SCALAR_PATTERNS):
            raise _AlignmentRequired
        return _SCALAR_PATTERNS[node.kind]

    def _build_object_pattern(self, node: SchemaNode, ancestors: tuple[SchemaNode, ...]) -> str:
        members = ""
        for name, field_node in node.fields.items():
            member = (
                _build_member_pattern(_build_string_pattern(name), self.build_pattern(field_node, ancestors))
                + _COMMA
            )
            members = _validate_pattern_length(
                members + (member if name in node.required else f"(?:{member})?")
            )
        return rf"\{{{_SPACE}{members}\}}"


def _validate_pattern_length(pattern: str) -> str:
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise _AlignmentRequired
    return pattern


def _build_string_pattern(text: str) -> str:
    return re.escape(json.dumps(text, ensure_ascii=False))


def _build_member_pattern(key: str, value: str) -> str:
    return f"{key}{_SPACE}:{_SPACE}{value}"


def _build_alternation(patterns: list[str]) -> str:
    return f"(?:{'|'.join(patterns)})"


def _build_repetition(item: str) -> str:
    return f"{_SPACE}(?:{item}{_COMMA})*"
