"""Interpreting the return value of a check.

Most mistakes in a check return a truthy object, so that the check could never fail. Each of those raises a
TypeError that shows the correction.
"""

import ast
import inspect
import re
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import Future
from enum import Enum
from typing import Any

from .._types import Outcome
from .._values import get_fields, is_record, walk_values
from .source import find_function_node, find_returned_expressions, get_plain_function, resolve_name


def parse_verdict(value: Any, subject: str, arguments: Mapping[str, Any]) -> tuple[bool, str | None]:
    """Return whether `value` passes, and the check's reason if any. `subject` names the check in errors."""
    if value is None or type(value) in (bool, str, int):
        return bool(value), None
    raise_if_unevaluated(value, subject)
    ambiguity = _find_ambiguity(value)
    if (is_verdict_pair(value) or ambiguity) and not _is_argument_data(value, arguments):
        if is_verdict_pair(value):
            return bool(value[0]), value[1]
        raise TypeError(f"{subject} gave {ambiguity}")
    try:
        return bool(value), None
    except ValueError as error:
        raise TypeError(
            f"{subject} returned a {type(value).__name__}. Call .all() or .any() on it."
        ) from error


def is_verdict_pair(value: object) -> bool:
    """Return whether `value` has the form `(holds, reason)`."""
    return (
        isinstance(value, tuple)
        and len(value) == 2
        and isinstance(value[1], str | None)
        and _is_boolean_like(value[0])
    )


def _is_argument_data(value: object, arguments: Mapping[str, Any]) -> bool:
    """Return whether `value` is data of the arguments, as in `result.flags` or `Color(result)`."""
    member_value = value.value if isinstance(value, Enum) else None
    return any(
        nested is value
        or (isinstance(member_value, str) and isinstance(nested, str) and nested == member_value)
        for nested in walk_values(list(arguments.values()))
    )


def raise_if_unevaluated(value: object, subject: str) -> None:
    """Raise TypeError if `value` must first be called, awaited or iterated to give a verdict."""
    if inspect.isawaitable(value) or isinstance(value, Future):
        if inspect.iscoroutine(value):
            value.close()
        raise TypeError(f"{subject} returned a value that was never awaited. Add `await`, in an `async def`.")
    if isinstance(value, Iterator | AsyncIterator):
        type_name = type(value).__name__
        raise TypeError(f"{subject} returned a {type_name}, which is always true. Wrap it in all() or any().")
    if inspect.isroutine(value) or isinstance(value, type):
        name = getattr(value, "__name__", "f")
        raise TypeError(f"{subject} gave `{name}` itself, which is always true. Call it: `{name}(...)`.")


def _is_boolean_like(value: object) -> bool:
    # NumPy's booleans are not instances of bool.
    return value is None or isinstance(value, re.Match) or type(value).__name__ in ("bool", "bool_")


def _has_boolean_item(item: object) -> bool:
    return isinstance(item, list | tuple) and any(type(element) is bool for element in item)


def _find_ambiguity(value: Any) -> str | None:
    type_name = type(value).__name__
    if isinstance(value, BaseException):
        return f"a {type_name}, which is always true. Raise it, or return (False, reason)."
    if isinstance(value, Outcome):
        return "an Outcome, which is always true. Return its .value or its .ok."
    if isinstance(value, Enum) and value and "__bool__" not in vars(type(value)):
        return f"{value}, which is true like any member of an enum. Compare it with the one that passes."
    if isinstance(value, float) and value != value:
        return "NaN, which is always true. Return a comparison."
    if value is NotImplemented or value is Ellipsis:
        return f"{value!r}, which is no verdict. Return True or False."
    if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], str):
        return "a pair that does not start with True or False. Return (bool(...), reason)."
    if isinstance(value, list | tuple | set | frozenset | type({}.values())):
        if any(
            _is_boolean_like(item) or inspect.isawaitable(item) or _has_boolean_item(item) for item in value
        ):
            return f"a {type_name} of verdicts, which is true whatever they are. Wrap it in all() or any()."
        return None
    if isinstance(value, Mapping):
        keys = [key for key, item in value.items() if type(item) is bool]
        if keys:
            return f"a dict, which is true whatever it holds. Return [{keys[0]!r}], or all() of its values."
        return None
    if not hasattr(value, "__bool__") and not hasattr(value, "__len__"):
        fields = get_fields(value) if is_record(value) else getattr(value, "__dict__", {})
        if any(type(item) is bool and not name.startswith("_") for name, item in fields.items()):
            return f"a {type_name}, which is always true. Return one of its fields, or `... is not None`."
    return None


def can_return_value(function: Callable[..., object]) -> bool | None:
    """Return whether `function` can return anything but None and False, or None without its source."""
    node = find_function_node(get_plain_function(function))
    if node is None:
        return None
    return any(
        not isinstance(expression, ast.Constant) or expression.value
        for expression in find_returned_expressions(node)
    )


def find_source_defect(function: Callable[..., object]) -> str | None:
    """Return a message on why the source of `function` can never fail, with the correction, or None."""
    function = get_plain_function(function)
    tree = find_function_node(function)
    if tree is None:
        return None
    for value in find_returned_expressions(tree):
        if isinstance(value, ast.JoinedStr) or (
            isinstance(value, ast.Constant) and type(value.value) is str and value.value
        ):
            return "returns a message, which is always true. Return (False, message)."
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and sys.flags.optimize:
            return "uses `assert`, which `python -O` removes. Raise ValueError instead."
        for expression in _get_tested_expressions(node):
            match expression:
                case ast.Call(ast.Name(name)) if inspect.iscoroutinefunction(resolve_name(name, function)):
                    return f"tests {name}(...) without awaiting it, which is always true. Add `await`."
    return None


def _get_tested_expressions(node: ast.AST) -> list[ast.expr]:
    """Return the expressions whose truth value `node` tests."""
    match node:
        case ast.Assert(test) | ast.If(test) | ast.IfExp(test) | ast.UnaryOp(ast.Not(), test):
            return [test]
        case ast.BoolOp(_, values):
            return values[:-1]
        case ast.comprehension(ifs=tests):
            return tests
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp(test) | ast.ListComp(test)]):
            return [test]
    return []
