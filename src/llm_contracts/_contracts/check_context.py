"""The input of a condition (`CheckContext`) and its output (`Failure`)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._parsing.type_tree import TypeNode
from .._types import Path
from .generated_answer import UNKNOWN, GeneratedAnswer
from .quotes import Quote
from .selectors import Node, create_root_node
from .span_index import SpanIndex

RESULT_ONLY = frozenset({"result"})
"""The names whose values a post-condition's reason may disclose."""


@dataclass
class CheckContext:
    """The values against which the conditions of one answer, or of one call's arguments, are checked."""

    arguments: Mapping[str, Any]
    reserved_values: Mapping[str, Any]
    """`tool_calls` and `given`, and for a post-condition `result`."""
    type_node: TypeNode
    """The type of the answer, or of the arguments as a dict."""
    disclosed_names: frozenset[str] = RESULT_ONLY
    """The names whose values a reason may disclose."""
    deadline: float | None = None
    is_partial: bool = False
    source_cache: dict[Any, Any] = field(default_factory=dict)
    get_model_visible_texts: Callable[[], list[str]] = list
    load_generated_data: Callable[[], Any] = lambda: UNKNOWN
    """Returns the JSON data from which the answer was validated."""
    quotes: list[Quote] = field(default_factory=list)
    """The values that the conditions have found in their sources."""

    def __post_init__(self) -> None:
        self.values = {**self.reserved_values, **self.arguments}

    @property
    def answer(self) -> Any:
        return self.reserved_values.get("result", self.arguments)

    @property
    def is_precondition(self) -> bool:
        return "result" not in self.reserved_values

    @cached_property
    def root(self) -> Node:
        return create_root_node(self.answer, self.type_node)

    @cached_property
    def generated(self) -> GeneratedAnswer:
        return GeneratedAnswer(self.root, self.load_generated_data)

    @cached_property
    def prompt_index(self) -> SpanIndex:
        """The index of all text that the model has received. It is cached across tool calls."""
        index: SpanIndex = self.source_cache.get(SpanIndex) or SpanIndex([])
        index = index.extend_to(self.get_model_visible_texts())
        self.source_cache[SpanIndex] = index
        return index

    def is_incomplete(self, node: Node) -> bool:
        return self._last_path[: len(node.path)] == node.path

    @cached_property
    def _last_path(self) -> Path:
        last_node = self.root
        while children := last_node.get_children():
            last_node = children[-1]
        return last_node.path


@dataclass(frozen=True)
class Failure:
    node: Node
    reason: str
    relative_paths: tuple[Path, ...] = ()
    """The paths of the failing values relative to `node`, if they are known."""
    searched_text: str | None = None
    """The text in which a lambda searched for those values."""
