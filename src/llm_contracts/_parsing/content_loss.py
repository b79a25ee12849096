"""Detect a revised answer that lacks content of an earlier reply that had no violation.

Given a list with one invalid item, a model may return only that item, which would pass every check.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, takewhile
from typing import Any

from .._types import Attempt, Path
from .._values import walk_values
from .errors import ParseError
from .incremental import JSON_START
from .output_type import OutputType
from .partials import parse_partial_structure
from .reasoning import strip_leading_reasoning
from .schema_tree import SchemaNode
from .syntax import parse_strict_json

TRUNCATED_REPLY_NAME = "reply cut off"
DROPPED_CONTENT_NAME = "dropped content"
_MAX_START_COUNT = 8
_encode_sorted_json = json.JSONEncoder(sort_keys=True, default=float, ensure_ascii=False).encode
_BLANK_OR_PLACEHOLDER = re.compile(r"(?i)\W*(?:unchanged|same(?: as \w+)?|as before|omitted|string)?\W*")


def has_content_loss(previous: Attempt, answer: str, node: SchemaNode) -> bool:
    """Return whether `answer`, a revision of `previous`, drops an item or blanks a field that passed."""
    try:
        old, new = parse_strict_json(previous.answer), parse_strict_json(answer)
    except ValueError:
        return False
    return _Revision(previous, old, new).has_loss(old, new, node, ())


class _Revision:
    def __init__(self, previous: Attempt, old: object, new: object) -> None:
        violations = [violation for violation in previous.violations if not violation.is_shadow]
        self._old, self._new = old, new
        self._violation_paths = {
            path for violation in violations for path in violation.duplicate_paths or violation.paths
        }
        self._violation_path_prefixes = {
            path[:end] for path in self._violation_paths for end in range(1, len(path) + 1)
        }
        # A violation without a path may apply to any field.
        self._are_violations_located = () not in self._violation_paths and all(
            violation.paths for violation in violations
        )

    @cached_property
    def _violation_indexes_by_length(self) -> dict[int, set[int]]:
        """The indexes with a violation, by list length. Lists of equal length may be parallel."""
        indexes: dict[int, set[int]] = {}
        for path, items in find_lists(self._old):
            violation_indexes = {
                index for index in range(len(items)) if (*path, index) in self._violation_path_prefixes
            }
            indexes.setdefault(len(items), set()).update(violation_indexes)
        return indexes

    @cached_property
    def _new_values(self) -> set[str]:
        return {
            _to_comparison_key(child) for child in walk_values(self._new) if type(child) not in (dict, list)
        }

    def has_loss(self, old: Any, new: Any, node: SchemaNode, path: Path) -> bool:
        options = [option for option in node.options if option.kind != "null"]
        node = options[0] if len(options) == 1 else node
        if type(old) is list and node.kind in ("array", "union", "any"):
            return self._has_list_loss(old, new if type(new) is list else [], node, path)
        if path and path in self._violation_paths:
            return False
        if type(old) is dict and node.kind in ("object", "union", "any"):
            return self._has_object_loss(old, new if type(new) is dict else {}, node, path)
        if not (self._are_violations_located and old) or old == new or old == node.schema.get("default"):
            return False
        is_blank = new is None or (type(new) is str and _BLANK_OR_PLACEHOLDER.fullmatch(new) is not None)
        # The value may have moved to another field.
        return is_blank and _to_comparison_key(old) not in self._new_values

    def _has_object_loss(
        self, old: dict[str, Any], new: dict[str, Any], node: SchemaNode, path: Path
    ) -> bool:
        if node.fields:
            keys = [key for key in old if key in node.fields]
        else:
            dropped_keys = [
                key for key in old if key not in new and (*path, key) not in self._violation_path_prefixes
            ]
            if dropped_keys and len(new) < len(old) and path not in self._violation_paths:
                return True
            keys = [key for key in old if key in new]
        return any(self.has_loss(old[key], new.get(key), node.get_child(key), (*path, key)) for key in keys)

    def _has_list_loss(self, old: list[Any], new: list[Any], node: SchemaNode, path: Path) -> bool:
        has_containers = any(type(item) in (dict, list) for item in old)
        # Duplicates may have replaced other items.
        has_new_duplicates = _has_fewer_distinct_items(old, new)
        if len(new) >= len(old) and has_containers and not has_new_duplicates:
            if len(new) > len(old) or path in self._violation_paths:
                return False
            return any(
                self.has_loss(item, new[item_index], node.get_child(item_index), (*path, item_index))
                for item_index, item in enumerate(old)
            )
        old_keys, new_keys = list(map(_to_comparison_key, old)), Counter(map(_to_comparison_key, new))
        violation_indexes = self._violation_indexes_by_length[len(old)]
        # The violation applies to the whole list, so a subset of its items is allowed.
        if path in self._violation_paths:
            added_count = (new_keys - Counter(old_keys)).total()
            return len(new) < len(old) and (not new or added_count > len(violation_indexes))
        has_invalid_item = self._are_violations_located and (
            not path or path in self._violation_path_prefixes
        )
        if len(new) >= len(old) and not (has_invalid_item or (has_containers and has_new_duplicates)):
            return False
        valid_keys = Counter(key for index, key in enumerate(old_keys) if index not in violation_indexes)
        return not valid_keys <= new_keys


def _has_fewer_distinct_items(old: list[Any], new: list[Any]) -> bool:
    new_count = _count_distinct_items(new)
    return new_count < len(old) and new_count < _count_distinct_items(old)


def _count_distinct_items(items: list[Any]) -> int:
    return len(set(map(_to_comparison_key, items))) if len(items) > 1 else len(items)


def is_shorter_than_truncated(attempts: Sequence[Attempt], answer: str, output: OutputType) -> bool:
    """Return whether `answer` has fewer items than a truncated reply since the last parsable one."""
    for attempt in takewhile(lambda attempt: not attempt.answer, reversed(attempts)):
        if any(violation.name == TRUNCATED_REPLY_NAME for violation in attempt.violations):
            try:
                old = _parse_truncated(strip_leading_reasoning(attempt.reply), output)
                new = parse_strict_json(answer)
            except ValueError, ParseError:
                continue
            if _has_fewer_items(old, new, output.root_node):
                return True
    return False


def _parse_truncated(text: str, output: OutputType) -> Any:
    """Return the partial structure in `text`, which may follow prose or be in JSON Lines."""
    lines = [line.rstrip(", ") for line in text.splitlines() if line.startswith("{")]
    if output.root_node.kind == "array" and len(lines) > 1:
        text = f"[{','.join(lines)}"
    starts = islice(JSON_START.finditer(text), _MAX_START_COUNT)
    return next(
        filter(None, (parse_partial_structure(text[start.start() :], output) for start in starts)), None
    )


def _has_fewer_items(old: Any, new: Any, node: SchemaNode) -> bool:
    if type(old) is list:
        # Ignore duplicates, which a repetition loop produces. The last item may be incomplete.
        distinct_count = _count_distinct_items(old[:-1])
        item_count = len(old) if distinct_count == len(old) - 1 else distinct_count
        expected_count: int = min(item_count, node.schema.get("maxItems", item_count))
        actual_count = len(new) if type(new) is list else 0
        return actual_count < expected_count
    if type(old) is not dict:
        return False
    fields = new if type(new) is dict else {}
    if node.kind == "object" and not node.fields:
        return len(fields) < len(old)
    return any(_has_fewer_items(child, fields.get(key), node.get_child(key)) for key, child in old.items())


def find_lists(data: Any, path: Path = ()) -> Iterator[tuple[Path, list[Any]]]:
    """Yield each list in the JSON `data`, with its path."""
    if type(data) is list:
        yield path, data
    if type(data) in (list, dict):
        for step, child in enumerate(data) if type(data) is list else data.items():
            yield from find_lists(child, (*path, step))


def _to_comparison_key(item: object) -> str:
    """Return a key that ignores what a built-in check may have normalized: letter case and spacing."""
    return "".join(_encode_sorted_json(item).casefold().split())
