"""The source code of a user's function, and the values of its free names.

Source is read only to format a message, to locate a repair, or for static analysis. Every caller has a safe
fallback for a function whose source is missing.
"""

import ast
import contextlib
import inspect
import linecache
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from types import CodeType, LazyImportType
from typing import Any

type FunctionNode = ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef

_warnings_lock = threading.RLock()  # `catch_warnings` changes process-wide state.


@dataclass(frozen=True)
class LambdaSource:
    node: ast.Lambda
    text: str
    """The source of the lambda's body, on one line."""


def find_lambda_source(function: Callable[..., Any]) -> LambdaSource | None:
    """Return the source of a lambda.

    Return None for any other callable, and if the source is missing or was edited since import.
    """
    if not inspect.isfunction(function) or function.__code__.co_name != "<lambda>":
        return None
    return _find_lambda(function.__code__, function.__code__.co_filename)


def unwrap_partials(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    return function


def get_display_name(function: Callable[..., Any]) -> str:
    """Return a lambda's body, or another callable's name. Never use a repr, which shows bound arguments."""
    function = unwrap_partials(function)
    if source := find_lambda_source(function):
        return source.text
    name: str = getattr(function, "__name__", type(function).__name__)
    return "a check whose source is not available" if name == "<lambda>" else name


def get_docstring_summary(function: Callable[..., Any]) -> str | None:
    """Return the first line of the docstring of `function`, if it is a function or a method."""
    function = unwrap_partials(function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return None
    return (function.__doc__ or "").strip().partition("\n")[0].strip() or None


def resolve_name(name: str, function: Any) -> Any:
    """Return the value of `name` in the scope of `function`, or None if it is local or unbound."""
    code = function.__code__
    if name in code.co_freevars:
        with contextlib.suppress(ValueError):
            return function.__closure__[code.co_freevars.index(name)].cell_contents
        return None
    if name in code.co_cellvars or name in code.co_varnames:
        return None
    value = function.__globals__.get(name, function.__builtins__.get(name))
    if isinstance(value, LazyImportType):
        with contextlib.suppress(ImportError):
            return value.resolve()
    return value


def get_plain_function(function: Any) -> Any:
    """Return the function under any partials, decorators and `__call__`."""
    function = inspect.unwrap(unwrap_partials(function))
    return function if inspect.isroutine(function) else inspect.unwrap(type(function).__call__)


def find_function_node(function: object) -> FunctionNode | None:
    """Return the syntax of `function` as its file has it now, or None."""
    code = getattr(function, "__code__", None)
    return _find_node(code, code.co_filename) if code else None


def is_source_current(function: Any) -> bool:
    """Return whether the file of `function` still compiles to the code that runs."""
    return _is_source_current(function.__code__, function.__code__.co_filename)


def find_returned_expressions(node: ast.AST) -> Iterator[ast.expr]:
    """Yield each expression that a function can return, excluding those of the functions inside it."""
    if isinstance(node, ast.Lambda):
        yield from _find_branches(node.body)
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return):
            if child.value:
                yield from _find_branches(child.value)
        elif not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.expr):
            yield from find_returned_expressions(child)


def _find_branches(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.IfExp):
        return [*_find_branches(node.body), *_find_branches(node.orelse)]
    if isinstance(node, ast.BoolOp):
        return [*node.values[:-1], *_find_branches(node.values[-1])]
    return [node]


def compile_lambda(node: ast.Lambda, original: CodeType) -> CodeType:
    """Compile `node` with the file name and free variables of `original`. Nothing is executed."""
    node = ast.copy_location(ast.Lambda(node.args, node.body), node)
    with _warnings_lock, warnings.catch_warnings(action="ignore"):
        outer: Any = ast.parse(f"lambda {', '.join(original.co_freevars)}: 0", mode="eval")
        outer.body.body = node
        code = compile(ast.fix_missing_locations(outer), original.co_filename, "eval")
    for _ in range(2):  # A default may be a lambda too, and is compiled first.
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return code.replace(co_qualname=original.co_qualname)


@lru_cache(maxsize=1024)
def _find_lambda(code: CodeType, filename: str) -> LambdaSource | None:
    node = _find_node(code, filename)
    if not isinstance(node, ast.Lambda) or not _is_source_current(code, filename):
        return None
    text = ast.get_source_segment(_read_source(filename), node.body)
    return LambdaSource(node, text if text and "\n" not in text else ast.unparse(node.body))


@lru_cache(maxsize=1024)
def _find_node(code: CodeType, filename: str) -> FunctionNode | None:
    nodes = _parse_source(_read_source(filename))[1].get((code.co_name, code.co_firstlineno), [])
    if code.co_name != "<lambda>":
        return nodes[0] if nodes else None
    # One line may hold several lambdas. This one is the innermost that encloses all of its positions.
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]
    enclosing = [
        node
        for node in nodes
        if isinstance(node, ast.Lambda)
        and all(_get_start_position(node) <= start and end <= _get_end_position(node) for start, end in spans)
        and any(_get_start_position(node.body) <= start for start, _ in spans)
    ]
    return max(enclosing, key=_get_start_position, default=None)


@lru_cache(maxsize=1024)
def _is_source_current(code: CodeType, filename: str) -> bool:
    module = _parse_source(_read_source(filename))[0]
    # A notebook compiles each statement alone. That is also faster, so it is tried first.
    statements = [node for node in module.body if (node.end_lineno or 0) >= code.co_firstlineno][:1]
    return code in _compile_statements(*statements) or code in _compile_statements(*module.body)


@lru_cache(maxsize=64)
def _compile_statements(*statements: ast.stmt) -> list[CodeType]:
    """Return the code of `statements` and of every function in them. Nothing is run."""
    try:
        with _warnings_lock, warnings.catch_warnings(action="ignore"):
            module = ast.Module(list(statements), [])
            codes = [compile(module, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)]
    except SyntaxError:
        return []
    for code in codes:  # Grows during the iteration.
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return codes


def _read_source(filename: str) -> str:
    linecache.checkcache(filename)
    return "".join(linecache.getlines(filename))


@lru_cache(maxsize=16)
def _parse_source(source: str) -> tuple[ast.Module, dict[tuple[str, int], list[FunctionNode]]]:
    """Return the module, and its functions by name and first line."""
    try:
        with _warnings_lock, warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
    except SyntaxError:
        return ast.Module([], []), {}
    functions: dict[tuple[str, int], list[FunctionNode]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Lambda):
            functions.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            functions[node.name, min(header_node.lineno for header_node in (node, *node.decorator_list))] = [
                node
            ]
    return module, functions


def _get_start_position(node: ast.expr) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _get_end_position(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0
