"""The conditions that apply `quoted_from` and `cited_from` to the strings that the model generated."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from types import NoneType
from typing import Any, Literal, get_origin

from pydantic import Secret, SecretStr

from .. import _prompt_templates as templates
from .._effects import Steps
from .._parsing.paths import MISSING, get_named_children
from .._parsing.type_tree import TypeNode
from .._values import to_json_data
from .builtin_condition import BuiltinCondition
from .check_context import CheckContext, Failure
from .generated_answer import format_as_string
from .quotes import CitationCheck, Quote, QuoteSource
from .selectors import Change, Node
from .similarity import find_similar_indexes


def format_document_key(key: object) -> str:
    """Return `key` as the key of a JSON object, so that 7 and "7" name the same document."""
    return str(to_json_data(key, fallback=str))


def _can_be_json_string(type_node: TypeNode) -> bool:
    """Return whether a member of `type_node` is text, or a scalar such as a URL or a date."""
    for member in type_node.members:
        origin = get_origin(member) or member
        is_scalar = isinstance(origin, type) and not (
            issubclass(origin, int | float | NoneType | Enum | Iterable) or TypeNode(member).fields
        )
        if origin is not Literal and (is_scalar or origin is bytes):
            return True
    return type_node.is_text


def _iter_leaves(root: Node) -> Iterator[Node]:
    """Yield the leaves of `root`, except None and the nested values that the type defines."""
    for node, is_leaf in root.walk_tree(include_defaults=False):
        value = node.value
        if is_leaf and node is root:
            yield node._replace(value=value.value) if isinstance(value, Enum) else node
        elif is_leaf and not (value is None or isinstance(value, Enum) or value in node.type_node.literals):
            yield node


def _is_flat(node: Node) -> bool:
    """Return whether `node` is a leaf, or an untyped dict of leaves."""
    children = node.get_children()
    if children is None:
        return True
    is_untyped_dict = isinstance(node.value, Mapping) and not node.type_node.fields
    return is_untyped_dict and bool(children) and all(child.get_children() is None for child in children)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuoteCondition(BuiltinCondition):
    def validate_selector(self, type_node: TypeNode) -> None:
        if not self.selector.resolve_type(type_node)[0].can_contain(_can_be_json_string):
            super().validate_selector(type_node)

    def find_normalizations(self, context: CheckContext) -> Steps[list[Change]]:
        source = yield from self.prepare_source(context)
        return [
            change
            for root in self.selector.select_nodes(context.root)
            for change in self._iter_normalizations(root, source, context)
        ]

    def _iter_normalizations(self, root: Node, source: Any, context: CheckContext) -> Iterator[Change]:
        for node in _iter_leaves(root):
            if isinstance(node.value, str):
                text = self.check.mend(node.value, source)
                if text != node.value and context.generated.find_data(node) is not MISSING:
                    yield node, text

    def find_failures(self, context: CheckContext) -> Steps[list[Failure]]:
        if context.is_partial:  # A partial answer is still JSON.
            return (yield from super().find_failures(context))
        source = yield from self.prepare_source(context)
        roots = self.selector.select_nodes(context.root, context.is_precondition)
        return (yield from self._check_strings(roots, source, context))

    def _check_strings(
        self, roots: Sequence[Node], source: QuoteSource, context: CheckContext
    ) -> Steps[list[Failure]]:
        failures = []
        values = {**context.values, "source": source}
        for root in roots:
            for node in _iter_leaves(root):
                is_root = node.path == root.path
                if failure := (yield from self._check_leaf(node, is_root, values, context)):
                    failures.append(failure)
        return failures

    def _check_leaf(
        self, node: Node, is_root: bool, values: dict[str, Any], context: CheckContext
    ) -> Steps[Failure | None]:
        """Check the string `node`. If it fails or has another type, check the string that became it."""
        source, is_text = values["source"], isinstance(node.value, str)
        text: str | None = None
        reason: str | None = self._find_type_mismatch(node)
        if node.value is MISSING:
            return Failure(node, templates.IS_MISSING)
        if is_text:
            text = self.check.mend(node.value, source) if self.is_shadow else node.value
            reason = yield from self._evaluate_value(text, values, context)
        if reason is not None:
            text = context.generated.find_string(node)
            if text is None:
                is_mismatch = is_root and context.generated.find_data(node) is not MISSING
                return Failure(node, reason) if is_mismatch else None
            if text != node.value:
                # If the value does not contain `text`, the two may belong to different items of a list.
                is_removable = text.strip().casefold() in (format_as_string(node.value) or "").casefold()
                is_removable |= not any(type(step) is int for step in node.json_path)
                is_secret = isinstance(node.value, Secret | SecretStr)
                node = node._replace(value=node.value if is_secret else text, is_key=not is_removable)
                # A converted value cannot be normalized, and in a URL or a path case is significant.
                text = self.check.mend(text, source) if is_text else text
                reason = yield from self._evaluate_value(text, values, context)
        if reason is not None:
            return Failure(node, reason)
        assert text is not None
        context.quotes.append(Quote(node.json_path, text, source.texts))
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class CitationCondition(QuoteCondition):
    check: CitationCheck

    def validate_selector(self, type_node: TypeNode) -> None:
        if not self.selector.resolve_type(type_node)[0].can_contain(self._can_be_citation):
            raise LookupError(
                f"{self._label} applies to objects with the field {self.check.key_field!r} and the string "
                f"field {self.check.quote_field!r}, and the type has none there."
            )

    def _can_be_citation(self, type_node: TypeNode) -> bool:
        key_type, quote_type = map(type_node.get_child, (self.check.key_field, self.check.quote_field))
        return bool(key_type.members) and quote_type.can_contain(_can_be_json_string)

    def _is_citation(self, node: Node) -> bool:
        children = get_named_children(node.value)
        if children is None:
            return False
        names = {self.check.key_field, self.check.quote_field}
        if not node.type_node.fields:  # An untyped dict.
            return any(name in children for name in names)
        # In a union, a record of another class is not a citation.
        return names <= node.type_node.fields.keys() and (
            isinstance(node.value, Mapping) or names <= children.keys()
        )

    def _iter_citations(self, context: CheckContext) -> Iterator[tuple[Node, Node, Node]]:
        """Yield each selected citation, with its key and its quote."""
        for root in self.selector.select_nodes(context.root):
            for node, is_leaf in root.walk_tree():
                # A selected value that contains no object must not pass unchecked.
                is_malformed = node is root and bool(self.selector.steps) and _is_flat(node)
                if is_malformed or (not is_leaf and self._is_citation(node)):
                    key, quote = (
                        node.get_descendant((name,))
                        for name in (self.check.key_field, self.check.quote_field)
                    )
                    yield node, key, quote

    def _find_document(self, key: Node, documents: Mapping[str, QuoteSource]) -> QuoteSource | None:
        if key.value is None or key.value is MISSING:
            return None
        return documents.get(format_document_key(key.value))

    def find_normalizations(self, context: CheckContext) -> Steps[list[Change]]:
        documents = yield from self.prepare_source(context)
        return [
            change
            for _, key, quote in self._iter_citations(context)
            if (document := self._find_document(key, documents))
            for change in self._iter_normalizations(quote, document, context)
        ]

    def find_failures(self, context: CheckContext) -> Steps[list[Failure]]:
        """Return one failure per invalid citation. A repair replaces it whole: either field may be wrong."""
        if context.is_partial:
            return []
        documents = yield from self.prepare_source(context)
        failures: list[Failure] = []
        for citation, key, quote in self._iter_citations(context):
            if key.value is None and quote.value is None:
                continue
            document = self._find_document(key, documents)
            if document is None:
                reason = templates.IS_MISSING if key.value is MISSING else templates.NOT_A_DOCUMENT_KEY
                failures.append(_CitationFailure(citation, reason, cause=key))
            elif quote.value is not None:
                for failure in (yield from self._check_strings([quote], document, context))[:1]:
                    failures.append(
                        _CitationFailure(citation, failure.reason, cause=failure.node, document=document)
                    )
        return failures

    def _explain_failure(self, failure: Failure, source: object, context: CheckContext) -> str:
        assert isinstance(failure, _CitationFailure)
        cause, reason = failure.cause, failure.reason
        is_undisclosed = context.is_precondition and cause.path[0] not in context.disclosed_names
        if failure.document:
            # Null or an omission replaces the citation, which is the node that a repair requests.
            node = failure.node._replace(value=cause.value)
            reason = super()._explain_failure(replace(failure, node=node), failure.document, context)
        elif cause.value is not MISSING and self.is_in_initial_prompt and not is_undisclosed:
            assert isinstance(source, Mapping)
            keys = list(source)
            indexes = find_similar_indexes(str(cause.value), keys, full_match=False)
            suggestions = self._filter_suggestions([keys[index] for index in indexes], context)
            reason = failure.node._replace(value=cause.value).format_rejection(reason, suggestions)
        return templates.prefix_with_path(str(cause.json_path[len(failure.node.json_path)]), reason)


@dataclass(frozen=True, kw_only=True)
class _CitationFailure(Failure):
    cause: Node
    """The key or the quote of the citation `node`."""
    document: QuoteSource | None = None
