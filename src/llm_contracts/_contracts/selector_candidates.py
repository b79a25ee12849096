"""The selectors of a type to which a built-in check could be applied."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from .._parsing.type_tree import TypeNode

_MAX_NODE_COUNT = 200
_MAX_DEPTH = 6


@dataclass(frozen=True)
class SelectorCandidate:
    selector: str
    kind: Literal["text", "number", "list"]
    root_key: str
    """The JSON key of the outermost field in `selector`."""


def find_selector_candidates(root: TypeNode) -> list[SelectorCandidate]:
    candidates, queue = [], [("", "", 0, root)]
    for selector, root_key, depth, type_node in queue:  # Grows during the iteration.
        if type_node.is_unconstrained or depth > _MAX_DEPTH or len(queue) > _MAX_NODE_COUNT:
            continue
        if type_node.is_text:
            candidates.append(SelectorCandidate(selector, "text", root_key))
        elif any(member in (int, float, Decimal) for member in type_node.members):
            candidates.append(SelectorCandidate(selector, "number", root_key))
        elif type_node.fields:
            for name, child_type in type_node.fields.items():
                child_selector = (
                    f"{selector}.{name}".removeprefix(".") if name.isidentifier() else f"{selector}['{name}']"
                )
                queue.append(
                    (child_selector, root_key or type_node.json_keys.get(name, name), depth + 1, child_type)
                )
        elif (child_type := type_node.get_child(0)).members:
            if type_node.item_type.members:
                candidates.append(SelectorCandidate(selector, "list", root_key))
            queue.append((f"{selector}[*]", root_key or "result", depth + 1, child_type))
    return candidates
