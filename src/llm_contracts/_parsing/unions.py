"""Select the member of a union of objects that a value represents.

Pydantic accepts any member that validates, and ignores unknown keys. This module therefore selects the member
by tag and keys, and verifies Pydantic's result against that selection.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _prompt_templates as templates
from .._types import Path
from .choices import find_matching_choices
from .errors import ParseProblem
from .paths import find_value
from .schema_tree import SchemaNode, fold_key


@dataclass(frozen=True)
class MemberSelection:
    member: SchemaNode
    alternatives: Sequence[SchemaNode]
    keys: frozenset[str]

    def is_alternative_location(self, step: object) -> bool:
        """Return whether `step`, from the `loc` of a Pydantic error, names an alternative member."""
        words = re.findall(r"\w+", str(step))
        return self.member.title not in words and any(
            alternative.title in words for alternative in self.alternatives
        )


def find_named_member(value: dict[Any, Any], members: Sequence[SchemaNode]) -> SchemaNode | None:
    """Return the member that a wrapper such as `{"Dog": {...}}` names, or None."""
    if len(value) != 1 or type(next(iter(value.values()))) is not dict:
        return None
    label = fold_key(str(next(iter(value))))
    if any(label in member.field_names_by_folded_key for member in members):
        return None
    return next((member for member in members if fold_key(member.title) == label), None)


def find_best_members(value: dict[Any, Any], members: Sequence[SchemaNode]) -> list[SchemaNode]:
    """Return the best matches for `value`: by tags, then required keys, then fewest unknown keys."""

    def score_mismatch(member: SchemaNode) -> tuple[int, bool, int]:
        fields = _normalize_keys(value, member)
        unknown_count = len(fields.keys() - member.fields.keys()) if member.additional_values is None else 0
        return len(_find_mismatched_tags(fields, member)), not member.required <= fields.keys(), unknown_count

    scores = [score_mismatch(member) for member in members]
    return [member for member, score in zip(members, scores, strict=True) if score == min(scores)]


def find_unknown_tag_problem(
    value: dict[Any, Any], members: Sequence[SchemaNode], path: Path
) -> ParseProblem | None:
    """Return a single problem if the tag of `value` matches no member, else None."""
    mismatched_tags = [_find_mismatched_tags(_normalize_keys(value, member), member) for member in members]
    for name in mismatched_tags[0]:
        if all(name in names for names in mismatched_tags):
            choices = [choice for member in members for choice in member.fields[name].choices]
            return ParseProblem(templates.format_invalid_choice(list(dict.fromkeys(choices))), (*path, name))
    return None


def find_equivalent_members(
    value: dict[Any, Any], member: SchemaNode, others: Sequence[SchemaNode]
) -> list[SchemaNode]:
    """Return those of `others` that accept `value` under the same constraints as `member`."""
    return [
        other
        for other in others
        if other is not member
        and other.required <= value.keys()
        and all(key in other.fields for key in value if key in member.fields)
        and all(
            _get_constraints(other.fields[key]) == _get_constraints(member.fields[key])
            for key in value
            if key in member.fields
        )
    ]


def add_distinguishing_defaults(
    value: dict[Any, Any], member: SchemaNode, alternatives: Sequence[SchemaNode]
) -> dict[Any, Any] | None:
    """Return `value` plus the defaults that make Pydantic select `member`, or None if none do."""
    for alternative in alternatives:
        if not find_equivalent_members(value, member, [alternative]):
            continue
        for name, field_node in member.fields.items():
            is_distinguishing = name not in alternative.fields or (
                field_node.choices and field_node.choices != alternative.fields[name].choices
            )
            if name not in value and "default" in field_node.schema and is_distinguishing:
                value = value | {name: field_node.schema["default"]}
                break
        else:
            if not (member.fields.keys() <= value.keys() < alternative.fields.keys()):
                return None
    return value


def exclude_wider_members(data: Any, selections: Mapping[Path, MemberSelection]) -> bool:
    """Mutate `data` so that a member with more fields, such as a subclass, rejects it.

    Return whether `data` changed. Of two members that match equally, Pydantic selects the first. A null in an
    extra field invalidates the wider member, and the selected member ignores it.
    """
    is_changed = False
    for path, selection in selections.items():
        value, member = find_value(data, path), selection.member
        if "additionalProperties" in member.schema or type(value) is not dict:
            continue
        for alternative in find_equivalent_members(value, member, selection.alternatives):
            extra_fields = [
                name
                for name, field_node in alternative.fields.items()
                if name not in member.fields and not field_node.is_nullable
            ]
            if extra_fields:
                value[extra_fields[0]] = None
                is_changed = True
    return is_changed


def find_selection_mismatches(value: Any, selections: Mapping[Path, MemberSelection]) -> list[ParseProblem]:
    """Return a problem for each path where the selected member was invalid and Pydantic used another."""
    values_by_path = {path: find_value(value, path) for path in selections}
    # Compare counts, since a validator may have reordered a list.
    excess_counts = Counter(type(instance).__name__ for instance in values_by_path.values())
    excess_counts.subtract(selection.member.title for selection in selections.values())
    problems = []
    for path, selection in selections.items():
        name = type(values_by_path[path]).__name__
        is_alternative = excess_counts[name] > 0 and any(
            alternative.title == name for alternative in selection.alternatives
        )
        keys = values_by_path[path].keys() if type(values_by_path[path]) is dict else None
        has_lost_keys = (
            keys is not None
            and keys < selection.keys
            and any(keys <= alternative.fields.keys() for alternative in selection.alternatives)
        )
        # A wider member that could not be excluded loses no data.
        is_wider = any(
            alternative.title == name and alternative.fields.keys() > selection.member.fields.keys()
            for alternative in selection.alternatives
        )
        if (is_alternative and not is_wider) or has_lost_keys:
            problems.append(ParseProblem(templates.format_invalid_union_member(selection.member.title), path))
    return problems


def _normalize_keys(value: dict[Any, Any], member: SchemaNode) -> dict[Any, Any]:
    return {
        member.field_names_by_folded_key.get(fold_key(str(key))) or key: item for key, item in value.items()
    }


def _find_mismatched_tags(fields: dict[Any, Any], member: SchemaNode) -> list[str]:
    return [
        name
        for name, field_node in member.fields.items()
        if field_node.choices
        and fields.get(name) is not None
        and not find_matching_choices(fields[name], field_node.choices)
    ]


def _get_constraints(field_node: SchemaNode) -> dict[str, Any]:
    return {
        key: value
        for key, value in field_node.schema.items()
        if key not in ("description", "default", "title")
    }
