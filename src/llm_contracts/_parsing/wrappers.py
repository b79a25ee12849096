"""Unwrap an answer from a single-key object, such as `{"result": ...}`."""

from typing import Any

from .context import NEUTRAL_LABELS, ParseContext, extract_word_stems
from .schema import ENVELOPE_KEY
from .schema_tree import SchemaNode, fold_key

_METADATA_KEYS = ("type", "explanation", "reason", "reasoning")
_TYPE_NAMES = ("string", "integer", "number", "boolean", "array")


def unwrap_value(value: Any, node: SchemaNode, context: ParseContext, field: str = "") -> Any:
    """Return the content of the wrapper `value`, or `value` if it is none. `field` is its parent key."""
    if type(value) is not dict:
        return value
    members = [(key, item) for key, item in value.items() if key != "$schema"]
    if len(members) > 1 and all(option.kind != "object" for option in node.options or [node]):
        members = [member for member in members if not _is_metadata(*member)]
    if len(members) != 1:
        return value
    [(key, inner)] = members
    if node.kind == "union":
        if key == ENVELOPE_KEY and not any(ENVELOPE_KEY in option.fields for option in node.options):
            return inner
        options = [option for option in node.options if option.kind != "null"]
        if any(fold_key(str(key)) in option.field_names_by_folded_key for option in options):
            return value
        is_wrapper = all(unwrap_value(value, option, context, field) is inner for option in options)
        return inner if is_wrapper else value
    label = fold_key(str(key))
    if name := node.field_names_by_folded_key.get(label):
        # As in {"answer": {"thought": ..., "answer": ...}}.
        return inner if type(inner) is dict and key in inner and node.fields[name].passthrough_type else value
    if node.kind == "any" or not context.is_answer_label(str(key), f"{node.type_names} {field}"):
        return value
    if node.kind != "object":
        # Under any other key, `false` may answer a different question.
        is_answer_key = label in NEUTRAL_LABELS or extract_word_stems(str(key)) <= extract_word_stems(
            context.function_name
        )
        return value if type(inner) is bool and not is_answer_key else inner
    if type(inner) is list and len(inner) == 1:
        return inner if node.fields and node.additional_values is None else value
    if type(inner) is not dict or not inner:
        return value
    has_non_object_values = node.additional_values is not None and node.additional_values.kind not in (
        "any",
        "object",
        "union",
    )
    return inner if node.fields or has_non_object_values else value


def _is_metadata(key: object, value: object) -> bool:
    """Return whether `key` is a type name or an explanation that a model added to a non-object answer."""
    return key in _METADATA_KEYS and type(value) is str and (key != "type" or value in _TYPE_NAMES)
