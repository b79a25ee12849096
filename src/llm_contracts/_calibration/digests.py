"""Digests of what a function declares. A calibration is valid only while they are unchanged."""

import ast
import hashlib
import inspect
import json
from collections.abc import Iterable, Sequence
from typing import Any

from .._contracts.builtin_condition import BuiltinCondition
from .._contracts.conditions import CodeCondition, Condition
from .._contracts.contract import Contract
from .._contracts.source import find_function_node, get_display_name, get_plain_function, resolve_name
from .._values import to_text, walk_values


def compute_digest(value: object) -> str:
    return hashlib.sha256(to_text([value]).encode(errors="surrogatepass")).hexdigest()[:16]


def _compute_code_digest(functions: Iterable[Any], includes_constants: bool = False) -> str | None:
    """Return a digest of the statements of `functions`, or None if any has no source.

    It ignores comments, docstrings and formatting.
    """
    parts: list[object] = []
    for function in map(get_plain_function, functions):
        node = find_function_node(function)
        if node is None:
            return None
        statements = (
            [node.body] if isinstance(node, ast.Lambda) else node.body[ast.get_docstring(node) is not None :]
        )
        parts += map(ast.unparse, statements)
        if includes_constants:
            parts.append(_find_constants(function, statements))
    return compute_digest(parts)


def _find_constants(function: Any, statements: Sequence[ast.AST]) -> list[object]:
    """Return the outer numbers and strings that `statements` read and do not assign."""
    nodes = [node for statement in statements for node in ast.walk(statement) if isinstance(node, ast.Name)]
    names = {node.id for node in nodes} - {node.id for node in nodes if not isinstance(node.ctx, ast.Load)}
    values = (resolve_name(name, function) for name in sorted(names))
    return [value for value in values if isinstance(value, str | int | float)]


def _find_validators(contract: Contract) -> list[Any]:
    """Return the user's validators in the return type, in a stable order."""
    nodes = [node for node in walk_values(contract.output.adapter.core_schema) if type(node) is dict]
    functions = [node["function"] for node in nodes if inspect.isroutine(node.get("function"))]
    return sorted(
        (
            function
            for function in functions
            if hasattr(function, "__code__") and not function.__module__.startswith("pydantic")
        ),
        key=lambda function: function.__qualname__,
    )


def _describe_condition(condition: Condition) -> list[object]:
    description = [
        condition.description,
        condition.hidden,
        condition.soft,
        condition.repair,
        bool(condition.fix),
    ]
    if isinstance(condition, BuiltinCondition):
        return [*description, condition.stable_form]
    return [*description, condition.selector.text] if isinstance(condition, CodeCondition) else [*description]


def describe_strategy(contract: Contract) -> list[object]:
    policy = contract.policy
    options = {name: value for name, value in vars(policy.strategy).items() if not callable(value)}
    return [
        type(policy.strategy).__name__,
        options,
        policy.attempts,
        policy.score
        and [
            get_display_name(policy.score.function),
            _compute_code_digest([policy.score.function], includes_constants=True),
        ],
    ]


def compute_declaration_digests(contract: Contract) -> dict[str, str | None]:
    """Return the digests by name. Error messages quote the names, and the file format includes them."""
    policy = contract.policy
    conditions = [condition for condition in contract.postconditions if not condition.is_shadow]
    callbacks = [
        *(condition.predicate for condition in conditions if type(condition) is CodeCondition),
        *(condition.fix for condition in conditions),
    ]
    retriever = policy.examples.retriever if policy.examples else None
    return {
        "function body": _compute_code_digest([contract.body]),
        "return type": compute_digest(json.dumps(contract.output.schema)),
        "validator": _compute_code_digest(_find_validators(contract), includes_constants=True),
        "set of rules": compute_digest([contract.type_description, *map(_describe_condition, conditions)]),
        "code of a rule": _compute_code_digest(
            (callback.function for callback in callbacks if callback), includes_constants=True
        ),
        "strategy": compute_digest(describe_strategy(contract)),
        "list of models": compute_digest(policy.models),
        "example retriever": _compute_code_digest([retriever.function] if retriever else []),
        "number of shots": compute_digest(policy.examples.shots if policy.examples else 0),
    }
