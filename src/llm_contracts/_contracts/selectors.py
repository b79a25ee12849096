"""Selectors for `at=`, such as `citations[*].document`, and the nodes of a value that they match."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from .. import _prompt_templates as templates
from .._parsing.iterators import guard_iterator
from .._parsing.paths import MISSING, format_path, get_child, get_named_children, is_list, unwrap_root_model
from .._parsing.type_tree import TypeNode
from .._types import Path

WILDCARD: Any = ...
"""The selector step `[*]`."""
_STEP = re.compile(r"""(?:^|(?<=.)\.)([^\W\d]\w*)|\[(?:(\*)|(-?\d+)|"([^"]*)"|'([^']*)')]""")


class Node(NamedTuple):
    path: Path
    value: Any
    type_node: TypeNode
    json_path: Path = ()
    """`path` with JSON keys instead of field names."""
    is_removable_item: bool = False
    """Whether this is an item that can be removed from its list or set."""
    is_key: bool = False
    """Whether `value` is only a label of the node at `path`, and so cannot be assigned to `path`."""

    @property
    def label(self) -> str:
        return format_path(self.json_path)

    def create_child(self, step: Any, value: object) -> Node:
        type_node, key, is_item = self.type_node.get_child(step), step, False
        if isinstance(self.value, Mapping) and type(step) is not str:
            key = str(templates.to_prompt_data(step))
        elif isinstance(step, str):
            key = self.type_node.json_keys.get(step, step)
        else:  # If indexes are significant, removing an item would shift the others.
            is_item = not (self.type_node.has_fixed_length or type_node.is_nullable)
        return Node((*self.path, step), unwrap_root_model(value), type_node, (*self.json_path, key), is_item)

    @property
    def is_optional(self) -> bool:
        """Whether the type allows this node to be removed or set to None."""
        return (
            self.value is not MISSING
            and not self.is_key
            and (self.is_removable_item or self.type_node.is_nullable)
        )

    def get_descendant(self, relative_path: Path) -> Node:
        node = self
        for step in relative_path:
            matches = _apply_step(node, step)
            node = matches[0] if matches else node.create_child(step, MISSING)
        return node

    def format_rejection(self, reason: str, suggestions: Sequence[Any]) -> str:
        return templates.format_rejected_value(
            self.value, reason, suggestions, self.is_removable_item, self.type_node.is_nullable
        )

    @property
    def is_list(self) -> bool:
        return is_list(self.value)

    def get_children(self) -> list[Node] | None:
        """Return the child nodes, or None for a leaf."""
        if type(self.value) is str:
            return None
        if isinstance(self.value, Iterator):
            iter(guard_iterator(self.label, self.value))  # Raises, since iterating would exhaust it.
        if is_list(self.value):
            return [self.create_child(index, item) for index, item in enumerate(self.value)]
        named_children = get_named_children(self.value)
        return (
            None
            if named_children is None
            else [self.create_child(name, value) for name, value in named_children.items()]
        )

    def walk_tree(self, include_defaults: bool = True) -> Iterator[tuple[Node, bool]]:
        """Yield this node and its descendants in pre-order, each with whether it is a leaf."""
        stack = [self]
        while stack:
            node = stack.pop()
            children = node.get_children()
            yield node, children is None
            if children and not include_defaults and isinstance(node.value, BaseModel):
                children = [child for child in children if not _is_default(child, node.value)]
            stack += reversed(children or ())


type Change = tuple[Node, Any]
"""A node and its new value."""


def _is_default(node: Node, owner: BaseModel) -> bool:
    info = type(owner).model_fields.get(str(node.path[-1]))
    return info is not None and node.path[-1] not in owner.model_fields_set and node.value is info.default


def create_root_node(value: object, type_node: TypeNode) -> Node:
    return Node((), unwrap_root_model(value), type_node)


@dataclass(frozen=True)
class Selector:
    text: str = ""
    steps: tuple[Any, ...] = ()

    @staticmethod
    def parse(text: object) -> Selector:
        """Parse the `at=` argument `text`. Raises ValueError if it is not a selector."""
        matches = list(_STEP.finditer(text)) if isinstance(text, str) else []
        if not matches or "".join(match[0] for match in matches) != text:
            raise ValueError(
                f'at={text!r} is not a valid selector. Write one such as "title" or "lines[*].price".'
            )
        return Selector(str(text), tuple(map(_parse_step, matches)))

    def resolve_type(self, type_node: TypeNode) -> tuple[TypeNode, tuple[Any, ...]]:
        """Return the selected type, and the steps with JSON keys instead of field names.

        Raises LookupError if the selector does not exist in `type_node`.
        """
        json_steps = []
        for step in self.steps:
            child_type = type_node.get_child(0 if step is WILDCARD else step)
            if not child_type.members:
                expected = f"field {step!r}" if isinstance(step, str) else "items"
                advice = f" Its fields are {', '.join(type_node.fields)}." if type_node.fields else ""
                if type_node.item_type.members:
                    advice += " Put [*] before it, for each item."
                type_names = " | ".join(
                    member.__name__ if isinstance(member, type) else str(member)
                    for member in type_node.members
                )
                raise LookupError(
                    f"at={self.text!r} does not exist, since {type_names} has no {expected}.{advice}"
                )
            json_steps.append(type_node.json_keys.get(step, step))
            type_node = child_type
        return type_node, tuple(json_steps)

    def select_nodes(self, root: Node, include_none: bool = False) -> list[Node]:
        """Return the nodes under `root` that match.

        With `include_none`, None values are included, and a field of None is None too. None never has items.
        """
        nodes = [root]
        for step in self.steps:
            children = []
            for node in nodes:
                if node.value is not None:
                    children += _apply_step(node, step)
                elif step is not WILDCARD:
                    children.append(node.create_child(step, None))
            nodes = children
        return [node for node in nodes if include_none or node.value is not None]


def _parse_step(match: re.Match[str]) -> Any:
    name, wildcard, index, double_quoted_key, single_quoted_key = match.groups()
    if wildcard:
        return WILDCARD
    if index:
        return int(index)
    return name or double_quoted_key or single_quoted_key or ""


def _apply_step(node: Node, step: Any) -> list[Node]:
    """Return the children of `node` that match `step`.

    An absent child is skipped if the type allows its absence. Otherwise its value is `MISSING`.
    """
    if node.value is MISSING:
        return [node]
    if step is WILDCARD:
        if is_list(node.value) or isinstance(node.value, Mapping | Iterator):
            return node.get_children() or []
        return [node.create_child(0, MISSING)]
    child = get_child(node.value, step)
    if child is MISSING and step in node.type_node.json_keys:  # A partial answer still has the JSON's keys.
        child = get_child(node.value, node.type_node.json_keys[step])
    if child is not MISSING:
        if isinstance(step, int) and step < 0 and node.is_list:
            step += len(node.value)
        return [node.create_child(step, child)]
    if step in node.type_node.fields and get_named_children(node.value) is not None:
        return []
    return [node.create_child(step, MISSING)]
