"""Mapping a node of a validated answer to the JSON that the model generated for it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from pydantic import AnyUrl, BaseModel, Secret, SecretStr

from .._parsing.paths import MISSING, get_child, get_named_children, is_list, unwrap_root_model
from .._values import is_record, to_json_data, walk_values
from .selectors import Node

UNKNOWN: Any = object()
"""The JSON of a value that was not parsed from a reply, or that a validator moved."""


def format_as_string(value: object) -> str | None:
    """Return the JSON string that represents `value`, or None if its JSON is not a string."""
    if isinstance(value, Secret | SecretStr):
        value = value.get_secret_value()
    if isinstance(value, AnyUrl) and value.path == "/":  # Validation appends this slash.
        return str(value).removesuffix("/")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    data = None if isinstance(value, int | float | Decimal) else to_json_data(value, fallback=lambda _: None)
    return data if isinstance(data, str) else None


class GeneratedAnswer:
    """The answer `root`, and the JSON data from which it was validated. `load_data` runs on first use."""

    def __init__(self, root: Node, load_data: Callable[[], Any]) -> None:
        self._root, self._load_data = root, load_data
        self._unmatched_key_flags: dict[int, bool] = {}

    @cached_property
    def _data(self) -> Any:
        return self._load_data()

    def find_data(self, node: Node) -> Any:
        """Return the JSON that became `node`, `MISSING` if the model generated none, or `UNKNOWN`."""
        data = self._follow_path(node)
        has_index = any(type(step) is int for step in node.json_path)
        if has_index and data is not UNKNOWN and data != node.value and self._is_reordered:
            data = UNKNOWN
        return MISSING if data is UNKNOWN and self._is_default(node) else data

    def find_string(self, node: Node) -> str | None:
        """Return the string that the model generated for the leaf `node`, or None if it generated none."""
        data = self.find_data(node)
        if isinstance(data, str):
            return data
        if data is MISSING or not (data is UNKNOWN or isinstance(node.value, str)):
            return None
        return format_as_string(node.value)

    def _follow_path(self, node: Node) -> Any:
        parent, data = self._root, self._data
        for step, key in zip(node.path, node.json_path, strict=False):
            value = parent.value
            if type(data) is list and isinstance(value, Sequence) and len(value) == len(data):
                data = get_child(data, step)
                data = UNKNOWN if data is MISSING else data
            elif type(data) is not dict or is_list(value):
                return UNKNOWN
            elif key in data:
                data = data[key]
            else:
                return UNKNOWN if self._has_unmatched_key(parent, data) else MISSING
            parent = parent.create_child(step, get_child(value, step))
        return data

    def _has_unmatched_key(self, parent: Node, data: dict[str, Any]) -> bool:
        """Return whether `data` has a key that is no child of `parent`, and so may have been renamed."""
        if id(data) not in self._unmatched_key_flags:
            keys = {child.json_path[-1] for child in parent.get_children() or ()}
            self._unmatched_key_flags[id(data)] = not keys.issuperset(data)
        return self._unmatched_key_flags[id(data)]

    @cached_property
    def _is_reordered(self) -> bool:
        """Whether a list item has a string that the model generated for another item."""
        strings = {value for value in walk_values(self._data) if type(value) is str}
        return any(
            isinstance(data, str) and text != data and text in strings
            for text, data in self._iter_item_strings()
        )

    def _iter_item_strings(self) -> Iterator[tuple[str | None, Any]]:
        for node, is_leaf in self._root.walk_tree():
            if is_leaf and any(type(step) is int for step in node.json_path):
                yield format_as_string(node.value), self._follow_path(node)

    def _is_default(self, node: Node) -> bool:
        """Return whether the record that owns `node` shows that it is the default of its field."""
        owner = self._root.value
        for step in node.path[:-1]:
            if not (isinstance(owner, Sequence | Mapping) or get_named_children(owner)):
                return False
            owner = unwrap_root_model(get_child(owner, step))
        if not (node.path and is_record(owner)):
            return False
        name = str(node.path[-1])
        if isinstance(owner, BaseModel):
            info = type(owner).model_fields.get(name)
            return info is not None and not info.is_required() and name not in owner.model_fields_set
        return getattr(owner.__dataclass_fields__.get(name), "default", MISSING) is node.value
