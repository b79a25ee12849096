"""A declared `Check`: the nodes it selects, and how it normalizes and checks them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property, partial
from typing import Any

from .. import _prompt_templates as templates
from .._effects import Invoke, Steps
from .._parsing.iterators import guard_iterator
from .._parsing.paths import MISSING, REMOVED
from .._parsing.type_tree import TypeNode
from .._types import Path, Violation
from .callbacks import Callback
from .check import Check
from .check_context import CheckContext, Failure
from .conditions import MAX_EXPLAINED_FAILURE_COUNT, CodeCondition
from .generated_answer import UNKNOWN
from .selectors import WILDCARD, Change, Node


@dataclass(frozen=True, eq=False, kw_only=True)
class BuiltinCondition(CodeCondition):
    check: Check
    source: Callback | str | None

    @cached_property
    def name(self) -> str:
        return self.description or self.stable_form

    @cached_property
    def stable_form(self) -> str:
        return self.check.stable_form() + (f" at {self.selector.text}" if self.selector.text else "")

    @property
    def is_confidential(self) -> bool:
        return self.hidden or self.check._is_confidential

    def _is_located(self, failure: Failure) -> bool:
        return True

    @property
    def _label(self) -> str:
        return self.public_name if self.hidden else self.stable_form

    @property
    def is_in_initial_prompt(self) -> bool:
        return self.repair and not self.hidden

    @property
    def _is_name_source_code(self) -> bool:
        return False

    def format_rule(self, arguments: Mapping[str, Any]) -> str:
        if self.description:
            return super().format_rule(arguments)
        return templates.prefix_with_path(self.selector.text, self.check.describe())

    def format_stable_rule(self, arguments: Mapping[str, Any]) -> str:
        return f"{self.format_rule(arguments)} ({self.stable_form})" if self.description else self.stable_form

    @property
    def can_narrow(self) -> bool:
        """Whether the check has choices that are known before the request is sent."""
        has_choices = type(self.check).choices is not Check.choices
        return (
            has_choices
            and self.is_in_initial_prompt
            and not self.soft
            and {"result", "tool_calls"}.isdisjoint(self._source_names)
        )

    def has_parameter(self, name: str) -> bool:
        return super().has_parameter(name) or name in self._source_names

    @property
    def is_waivable(self) -> bool:
        return super().is_waivable or self.check.drop

    def validate_selector(self, type_node: TypeNode) -> None:
        type_node, _ = self.selector.resolve_type(type_node)
        looks_at = self.check.looks_at
        if looks_at == "strings" and not (
            type_node.literals or type_node.can_contain(lambda inner: inner.is_text)
        ):
            raise LookupError(f"{self._label} applies to strings, but the selected type has none.")
        is_list = WILDCARD in self.selector.steps or type_node.can_contain(
            lambda inner: bool(inner.item_type.members)
        )
        if looks_at == "lists" and not is_list:
            raise LookupError(f"{self._label} applies to lists, but the selected type has none.")

    @property
    def _source_names(self) -> Sequence[str]:
        if isinstance(self.source, Callback):
            return self.source.parameter_names or ()
        return [self.source or ""]

    @property
    def _source_key(self) -> object:
        """The key in `source_cache`.

        Built-in checks of one class on one argument share an entry. A user's subclass does not, since its
        `prepare` may depend on the instance.
        """
        is_builtin = type(self.check).__module__.startswith("llm_contracts.")
        return (type(self.check), self.source) if is_builtin and isinstance(self.source, str) else self

    def prepare_source(self, context: CheckContext) -> Steps[Any]:
        """Return the result of `Check.prepare`, cached until an input or the tool call count changes."""
        names = self._source_names
        inputs = [context.values.get(name) for name in names if name != "tool_calls"]
        version = (*map(id, inputs), len(context.values["tool_calls"]))  # A tool may mutate an input.
        key = self._source_key
        if context.source_cache.get(key, (None,))[0] != version:
            if "given" in names and context.values.get("given") is None:
                raise TypeError(f"{self._label} needs `given`. Pass given= to prompt() or with_contract().")
            if isinstance(self.source, Callback):
                raw_source = yield self.source.build_invocation(context.values, context.deadline)
            elif self.source:
                raw_source = guard_iterator(self.source, context.values[self.source])
            else:
                raw_source = None
            previous = context.source_cache[key][2] if key in context.source_cache else None
            if self.source == "tool_calls":  # The model wrote the arguments, so only results count.
                raw_source = [call.result for call in raw_source]
            # Keep a reference to `inputs`, so that no other object reuses an id in `version`.
            context.source_cache[key] = (
                version,
                inputs,
                self.check._prepare_incrementally(raw_source, previous),
            )
        return context.source_cache[key][2]

    def _select_nodes(self, context: CheckContext) -> Iterator[Node]:
        nodes = self.selector.select_nodes(context.root, context.is_precondition)
        looks_at = self.check.looks_at
        if (
            looks_at == "lists"
            and WILDCARD in self.selector.steps
            and not any(node.is_list for node in nodes)
        ):
            yield from (node for node in nodes if node.value is MISSING)
            yield Node((), [node.value for node in nodes], context.type_node, (self.selector.text,))
            return
        for node in nodes:
            if node.value is MISSING or looks_at == "value":
                yield node
            elif looks_at == "items":
                is_collection = node.is_list and not hasattr(node.value, "_fields")
                items = (node.get_children() or []) if is_collection else [node]
                yield from (item for item in items if item.value is not None or context.is_precondition)
            else:
                yield from self._select_descendants(node)

    def _select_descendants(self, root: Node) -> Iterator[Node]:
        looks_at = self.check.looks_at
        for node, is_leaf in root.walk_tree(include_defaults=self.source is None):
            value = node.value
            if looks_at == "lists":
                if node.is_list or (node is root and is_leaf):
                    yield node
                    if node is root:
                        return
            elif not is_leaf:
                if looks_at == "everything" and isinstance(value, Mapping) and not node.type_node.fields:
                    yield from (node._replace(value=key, is_key=True) for key in value)
            elif node is root:
                yield node._replace(value=value.value) if isinstance(value, Enum) else node
            elif isinstance(value, Enum) or value in node.type_node.literals:
                # The type defines this value, so it need not occur in a source or match a format.
                if looks_at == "everything" and self.source is None:
                    yield node._replace(value=getattr(value, "value", value), is_key=True)
            elif value is not None and (looks_at == "everything" or isinstance(value, str)):
                yield node

    def _find_type_mismatch(self, node: Node) -> str | None:
        if node.value is MISSING:
            return templates.IS_MISSING
        if self.check.looks_at == "strings" and not isinstance(node.value, str):
            return templates.NOT_TEXT
        if self.check.looks_at == "lists" and not node.is_list:
            return templates.NOT_A_LIST
        return None

    def find_normalizations(self, context: CheckContext) -> Steps[list[Change]]:
        changes = []
        if type(self.check).mend is not Check.mend:
            source = yield from self.prepare_source(context)
            for node in self._select_nodes(context):
                if not (node.is_key or self._find_type_mismatch(node)):
                    normalized_value = self.check.mend(node.value, source)
                    if normalized_value is not node.value and normalized_value != node.value:
                        changes.append((node, normalized_value))
        return changes

    def find_removals(self, context: CheckContext) -> Steps[list[Change]]:
        """Return a change that removes each failing node that is optional, if `check.drop` is set."""
        if not self.check.drop:
            return []
        failures = yield from self.find_failures(context)
        nodes = [failure.node for failure in failures if failure.node.is_optional]
        return [(node, REMOVED if node.is_removable_item else None) for node in nodes]

    def find_failures(self, context: CheckContext) -> Steps[list[Failure]]:
        source = yield from self.prepare_source(context)
        values = {"source": None, **context.values}
        if source is not None:
            values["source"] = source
        failures = []
        for node in self._select_nodes(context):
            reason: str | None = self._find_type_mismatch(node)
            if context.is_partial and reason is None:
                reason = yield from self._evaluate_partial_node(node, values, source, context)
            elif context.is_partial:
                continue
            elif reason is None:
                reason = yield from self._evaluate_node(node, values, source, context)
            if reason is not None:
                failures.append(Failure(node, reason))
        return failures

    def _evaluate_node(
        self, node: Node, values: dict[str, Any], source: object, context: CheckContext
    ) -> Steps[str | None]:
        value = self.check.mend(node.value, source) if self.is_shadow else node.value
        uses_generated_value = self.check._uses_generated_value and not node.is_key
        if uses_generated_value and self.check.looks_at == "everything":
            # `str(value)` may differ from the generated string, or mask it.
            if not isinstance(value, str | int | float):
                value = context.generated.find_string(node) or value
            return (yield from self._evaluate_value(value, values, context))
        reason = yield from self._evaluate_value(value, values, context)
        if reason is not None and uses_generated_value:
            data = context.generated.find_data(node)
            # Only strings reveal that a validator has reordered a list.
            is_paired = isinstance(data, str) or not any(type(step) is int for step in node.json_path)
            if is_paired and not (data is UNKNOWN or data is MISSING or data == value):
                return (yield from self._evaluate_value(self.check.mend(data, source), values, context))
        return reason

    def _evaluate_value(
        self, result: object, values: dict[str, Any], context: CheckContext
    ) -> Steps[str | None]:
        explanation = yield from self._evaluate_predicate(values | {"result": result}, context)
        return None if explanation is None else explanation.reason

    def _evaluate_partial_node(
        self, node: Node, values: dict[str, Any], source: object, context: CheckContext
    ) -> Steps[str | None]:
        if context.is_incomplete(node):
            verdict = yield Invoke(partial(self.check.so_far, node.value, source))
            is_passing, reason = verdict if isinstance(verdict, tuple) else (verdict, "")
            return None if is_passing else reason
        return (yield from self._evaluate_value(self.check.mend(node.value, source), values, context))

    def explain_failures(self, failures: Sequence[Failure], context: CheckContext) -> Violation:
        source = context.source_cache[self._source_key][2]
        reasons = [
            self._explain_failure(failure, source, context)
            for failure in failures[:MAX_EXPLAINED_FAILURE_COUNT]
        ]
        violation = self._merge_failures(failures, reasons, context)
        repeat_paths = tuple(
            path for failure in failures for path in self._find_repeat_paths(failure.node, context)
        )
        return replace(
            violation, duplicate_paths=repeat_paths, may_be_hallucinated=self.check.source is not None
        )

    def _find_repeat_paths(self, node: Node, context: CheckContext) -> list[Path]:
        indexes = self.check._find_duplicate_indexes(node.value) if node.is_list else []
        # For a selector such as `lines[*].id`, the list was collected from several nodes.
        if indexes and node.json_path == (self.selector.text,) and WILDCARD in self.selector.steps:
            nodes = self.selector.select_nodes(context.root, context.is_precondition)
            return [nodes[index].json_path for index in indexes]
        return [(*node.json_path, index) for index in indexes]

    def _explain_failure(self, failure: Failure, source: object, context: CheckContext) -> str:
        node = failure.node
        if self._find_type_mismatch(node) or not self.is_in_initial_prompt:
            return failure.reason
        if context.is_precondition and node.path and node.path[0] not in context.disclosed_names:
            return failure.reason
        suggestions = self._filter_suggestions(self.check.nearest(node.value, source), context)
        if self.source is None and not suggestions:
            return failure.reason
        return node.format_rejection(failure.reason, suggestions)

    def _filter_suggestions(self, values: Sequence[Any], context: CheckContext) -> Sequence[Any]:
        if not (values and self.check.is_from_prompt):
            return values
        return [value for value in values if context.prompt_index.find(str(value))]
