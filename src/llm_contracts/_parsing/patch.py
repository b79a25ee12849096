"""Repair an answer by requesting only its invalid values and merging them in. Valid values are kept."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

from .. import _prompt_templates as templates
from .._types import Attempt, Path, Violation
from .._values import to_text
from .content_loss import find_lists, has_content_loss
from .errors import ParseError
from .output_type import ResponseSchema
from .parser import Parser, ParseResult
from .paths import format_path, get_value
from .schema import Schema, build_object_schema
from .schema_tree import SchemaNode
from .syntax import parse_strict_json

_MIN_ANSWER_LENGTH = 400
_MAX_PATCH_FRACTION = 0.3
_MAX_PATH_COUNT = 12
_MAX_LABEL_COUNT = 3
_LABEL = re.compile(r'[^"\\\n]{1,80}')


@dataclass
class Patch:
    answer_schema: ResponseSchema
    previous_attempt: Attempt
    paths: list[Path]
    removable_paths: frozenset[Path] = frozenset()
    """Paths of list items that may be hallucinated. A null replacement removes the item."""

    @staticmethod
    def build_if_applicable(
        answer_schema: ResponseSchema, previous_attempt: Attempt, violations: Sequence[Violation]
    ) -> Patch | None:
        """Return a patch if every violation has a path, and replacing only those values can suffice."""
        if not all(violation.paths for violation in violations):
            return None
        violation_paths = dict.fromkeys(path for violation in violations for path in violation.paths)
        paths = [
            path
            for path in violation_paths
            if not any(path[:end] in violation_paths for end in range(len(path)))
        ]
        if len(paths) > _MAX_PATH_COUNT or () in paths:
            return None
        invented_paths = {
            path for violation in violations if violation.may_be_hallucinated for path in violation.paths
        }
        patch, length = Patch(answer_schema, previous_attempt, paths), len(previous_attempt.original_answer)
        is_source_copy_only = patch._is_source_copy_only(violations)
        if length < _MIN_ANSWER_LENGTH and not is_source_copy_only:
            return None
        try:
            patch.removable_paths = frozenset(filter(patch._is_removable_item, invented_paths))
            patch_length = len(templates.quote_value(patch.invalid_values))
            # Checks ran on the validated value, which a validator may have reordered.
            if previous_attempt.value is None:
                checked_data = patch.data
            else:
                checked_data = parse_strict_json(to_text(previous_attempt.value))
            is_aligned = all(
                get_value(checked_data, path, allow_missing_key=True)
                == get_value(patch.data, path, allow_missing_key=True)
                for path in paths
            )
            has_schemas = all(patch._get_schema_node(path).schema for path in paths)
        except LookupError, TypeError, ValueError:
            return None
        if (
            is_aligned
            and has_schemas
            and (is_source_copy_only or patch_length <= _MAX_PATCH_FRACTION * length)
        ):
            return patch
        return None

    def _is_source_copy_only(self, violations: Sequence[Violation]) -> bool:
        """Return whether every invalid value must be copied from a source.

        Any other value may have fields that depend on it.
        """
        item_field_paths = [path for path in self.paths if type(path[-1]) is str and int in map(type, path)]
        return not item_field_paths and all(violation.may_be_hallucinated for violation in violations)

    def _is_removable_item(self, path: Path) -> bool:
        parent_node = self._get_schema_node(path[:-1])
        is_positional = any(node.prefix_items for node in (parent_node, *parent_node.options))
        return type(path[-1]) is int and not (is_positional or self._get_schema_node(path).is_nullable)

    @cached_property
    def data(self) -> Any:
        return parse_strict_json(self.previous_attempt.original_answer)

    @cached_property
    def _reply_paths(self) -> dict[Path, Path]:
        """The path of each value in the patch reply: in its item if that has labels, else top-level."""
        return {
            path: (format_path(path[:-1]), path[-1]) if self._get_labels(path[:-1]) else (format_path(path),)
            for path in self.paths
        }

    def _get_labels(self, parent_path: Path) -> dict[str, Any]:
        return self._labels_by_item[parent_path]

    @cached_property
    def _labels_by_item(self) -> dict[Path, dict[str, Any]]:
        return {path[:-1]: self._choose_labels(path[:-1]) for path in self.paths}

    def _choose_labels(self, parent_path: Path) -> dict[str, Any]:
        """Return short, valid fields that distinguish the item at `parent_path` from its siblings.

        The model writes these labels first, which tells it which item it is repairing.
        """
        valid_fields = self._get_valid_fields(parent_path).items()
        short_fields = {
            name: value
            for name, value in valid_fields
            if type(value) is int or (type(value) is str and _LABEL.fullmatch(value))
        }
        labels: dict[str, Any] = {}
        while len(labels) < min(_MAX_LABEL_COUNT, len(short_fields)):
            siblings = self._find_matching_siblings(parent_path, labels)
            name = min(
                (name for name in short_fields if name not in labels),
                key=lambda name: sum(other.get(name) == short_fields[name] for other in siblings),
            )
            labels[name] = short_fields[name]
        return {name: value for name, value in short_fields.items() if name in labels}

    def _get_valid_fields(self, parent_path: Path) -> dict[str, Any]:
        fields = get_value(self.data, parent_path)
        if not parent_path or type(fields) is not dict:
            return {}
        return {name: value for name, value in fields.items() if (*parent_path, name) not in self.paths}

    def _find_matching_siblings(self, parent_path: Path, labels: dict[str, Any]) -> list[dict[str, Any]]:
        """Return the other items of the same list that also match `labels`."""
        item, siblings = get_value(self.data, parent_path), get_value(self.data, parent_path[:-1])
        if type(siblings) is not list:
            return []
        return [
            sibling
            for sibling in siblings
            if sibling is not item and type(sibling) is dict and sibling.items() >= labels.items()
        ]

    @cached_property
    def ambiguous_items(self) -> dict[str, Any]:
        """The valid fields of each item that its labels do not identify uniquely."""
        return {
            format_path(parent_path): self._get_valid_fields(parent_path)
            for parent_path, labels in self._labels_by_item.items()
            if self._get_valid_fields(parent_path) and self._find_matching_siblings(parent_path, labels)
        }

    def _build_layout(
        self, get_entry: Callable[[Path], Any], convert_label: Callable[[Any], Any]
    ) -> dict[str, Any]:
        layout: dict[Any, Any] = {}
        for path, (key, *nested_keys) in self._reply_paths.items():
            if nested_keys:
                labels = {name: convert_label(value) for name, value in self._get_labels(path[:-1]).items()}
                layout.setdefault(key, labels)[nested_keys[0]] = get_entry(path)
            else:
                layout[key] = get_entry(path)
        return layout

    @cached_property
    def response_schema(self) -> ResponseSchema:
        root = self.answer_schema.schema
        item_keys = {reply_path[0] for reply_path in self._reply_paths.values() if reply_path[1:]}
        layout = self._build_layout(
            self._get_schema,
            lambda value: {"type": "string" if type(value) is str else "integer", "const": value},
        )
        properties = {
            key: build_object_schema(subschema, root) if key in item_keys else subschema
            for key, subschema in layout.items()
        }
        return ResponseSchema(build_object_schema(properties, root))

    @cached_property
    def invalid_values(self) -> dict[str, Any]:
        """The current invalid values, in the layout of a patch reply."""
        return self._build_layout(partial(get_value, self.data, allow_missing_key=True), lambda value: value)

    def parse_reply(self, reply: str, answer_parser: Parser) -> ParseResult:
        """Merge `reply` into the previous answer, and validate the result.

        A complete new answer is also accepted if it has lost no valid content.
        """
        try:
            patch_result = Parser(
                self.response_schema.root_node, self._validate_patch_reply, answer_parser.context
            ).parse_reply(reply)
        except ParseError as error:
            with contextlib.suppress(ParseError, LookupError, TypeError):
                result = answer_parser.parse_reply(reply)
                if not has_content_loss(self.previous_attempt, result.answer, answer_parser.root_node):
                    return result
                if all(type(step) is str for path in self.paths for step in path):
                    data = parse_strict_json(result.answer)
                    replacements = {path: get_value(data, path) for path in self.paths}
                    return self._merge_replacements(replacements, result, answer_parser)
            raise ParseError(*(replace(problem, path=()) for problem in error.problems)) from None
        replacements = {path: get_value(patch_result.value, self._reply_paths[path]) for path in self.paths}
        return self._merge_replacements(replacements, patch_result, answer_parser)

    def _merge_replacements(
        self, replacements: dict[Path, Any], result: ParseResult, answer_parser: Parser
    ) -> ParseResult:
        merged = parse_strict_json(self.previous_attempt.original_answer)
        removed_paths = [
            path for path in self.removable_paths if path in replacements and replacements[path] is None
        ]
        if any(self._has_parallel_list(path[:-1]) for path in removed_paths):
            raise ParseError(templates.MISALIGNED_LISTS)
        # Use descending index order, so that removing an item does not shift the remaining paths.
        for path in sorted(
            replacements, key=lambda path: [step for step in path if type(step) is int], reverse=True
        ):
            parent = get_value(merged, path[:-1])
            parent[path[-1]] = replacements[path]
            if path in removed_paths:
                del parent[path[-1]]
        if self._count_duplicates(merged) > self._count_duplicates(self.data):
            raise ParseError(templates.NO_DUPLICATES)
        return answer_parser.parse_data(
            merged, [*result.recoveries, f"merged in {', '.join(map(format_path, self.paths))}"]
        )

    def _has_parallel_list(self, path: Path) -> bool:
        """Return whether another list has the length of the list at `path`, and so may be parallel to it."""
        length = len(get_value(self.data, path))
        return any(
            len(items) == length and other[: len(path)] != path and path[: len(other)] != other
            for other, items in find_lists(self.data)
        )

    def _count_duplicates(self, data: Any) -> int:
        """Count duplicate items in the lists that the patch changes. Tuples may contain duplicates."""
        changed_paths = {path[:end] for path in self.paths for end in range(len(path))}
        keys_by_list = [
            [templates.quote_value(item) for item in items if item is not None]
            for path, items in find_lists(data)
            if path in changed_paths and not self._get_schema_node(path).prefix_items
        ]
        return sum(len(keys) - len(set(keys)) for keys in keys_by_list)

    def _validate_patch_reply(self, text: bytes) -> Any:
        data = parse_strict_json(text.decode())
        if type(data) is not dict or data.keys() != self.invalid_values.keys():
            raise ParseError(templates.format_expected_schema(self.response_schema.prompt_text))
        is_exact = True
        for path, (key, *nested_keys) in self._reply_paths.items():
            if nested_keys:  # Different labels identify a different item.
                item, valid_fields = data[key], self._get_valid_fields(path[:-1])
                labels = {name: value for name, value in valid_fields.items() if type(value) in (str, int)}
                is_exact &= (
                    type(item) is dict
                    and nested_keys[0] in item
                    and (labels | item).items() >= labels.items()
                )
        if not is_exact:
            raise ParseError(templates.format_expected_schema(self.response_schema.prompt_text))
        return data

    def _get_schema(self, path: Path) -> Schema:
        schema = self._get_schema_node(path).schema
        return {"anyOf": [schema, {"type": "null"}]} if path in self.removable_paths else schema

    def _get_schema_node(self, path: Path) -> SchemaNode:
        return reduce(SchemaNode.get_child, path, self.answer_schema.root_node)
