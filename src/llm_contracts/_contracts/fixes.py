"""Applying a `fix`, which either returns the new value or mutates its argument."""

import ast
from collections.abc import Callable, MutableMapping, MutableSequence, MutableSet
from types import MethodDescriptorType
from typing import Any

from .._effects import Steps
from .._errors import AmbiguousFixError
from .._parsing.type_tree import TypeNode
from .._values import is_record, to_text, walk_values
from .callbacks import Callback
from .check_context import CheckContext
from .signatures import get_signature
from .source import find_function_node, find_lambda_source, find_returned_expressions, get_plain_function


def apply_fix(
    fix: Callback, value: Any, type_node: TypeNode, context: CheckContext, location: str
) -> Steps[Any]:
    """Return `value` after applying `fix`. `type_node` is its declared type."""
    text_before, nested_values = to_text(value), list(walk_values(value))
    return_value = yield fix.build_invocation(context.values | {"result": value}, context.deadline)
    if to_text(value) != text_before:  # The result of list.sort() or dict.pop() is not the answer.
        is_new = isinstance(return_value, type(value)) and not any(
            return_value is nested for nested in nested_values
        )
        return return_value if is_new else value
    is_mutable = isinstance(value, MutableSequence | MutableMapping | MutableSet) or is_record(value)
    if return_value is not None or not is_mutable:
        return return_value
    if type_node.is_nullable or type_node.is_unconstrained:
        return None if _is_none_the_new_value(fix.function, location) else value
    return value


def _is_none_the_new_value(function: Callable[..., object], location: str) -> bool:
    """Return whether None is the new value, for a fix that mutated nothing and whose type allows None."""
    if isinstance(function, MethodDescriptorType):  # Such as list.sort.
        return False
    signature = get_signature(function)
    if signature.return_annotation is not signature.empty:
        return signature.return_annotation not in (None, "None")
    source = find_lambda_source(function)
    if source and isinstance(source.node.body, ast.Constant):
        return True
    node = find_function_node(get_plain_function(function))
    if node and not any(find_returned_expressions(node)):
        return False
    raise AmbiguousFixError(
        f"The fix at {location} changed nothing and returned None, which the type also allows as an answer. "
        "Write it as a `def`, annotated `-> None` if it works in place, or with the type that it returns."
    )
