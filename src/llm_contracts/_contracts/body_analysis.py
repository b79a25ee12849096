"""Static analysis that proves that a function body only builds a `prompt()`.

The proof follows names to the values that they have in this call. Reading a stored field, formatting data and
iterating over it count as free of effects. So do the calls listed here, and calls of functions that pass this
same proof. Everything else, and any function without source, may have an effect.
"""

import ast
import contextlib
import inspect
import json
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import (
    BuiltinMethodType,
    FunctionType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

from .contract import is_contracted
from .signatures import get_signature
from .source import find_function_node, is_source_current, resolve_name

UNKNOWN: Any = sentinel("UNKNOWN")
"""The placeholder for a value that is not known before the body runs."""

_MAX_CALL_DEPTH = 5
_PURE_NODES = (
    *(ast.Return, ast.If, ast.Pass, ast.Expr, ast.Assign, ast.IfExp, ast.BoolOp, ast.UnaryOp),
    *(ast.Compare, ast.Dict, ast.Tuple, ast.Set, ast.Starred, ast.Slice, ast.FormattedValue, ast.NamedExpr),
    *(ast.TemplateStr, ast.Interpolation),
    *(ast.operator, ast.boolop, ast.unaryop, ast.cmpop, ast.expr_context),
)
_TEXT_FUNCTIONS = (str, repr, format, json.dumps, textwrap.dedent, inspect.cleandoc)
_OTHER_PURE_FUNCTIONS = (len, int, float, bool, round, list, tuple, dict, sorted, enumerate, zip, range)
_IMPLICIT_METHODS = ("__str__", "__format__", "__iter__", "__getitem__")
_MAPPING_READ_METHODS = ("get", "keys", "values", "items")
_SDK_PACKAGES = ("openai", "anthropic")  # Building one of their clients sends nothing.


class _UnknownText(str):
    """The placeholder for a string whose content is not known."""


class _LocalList(list[Any]):
    """The placeholder for a list that the body created, and can therefore mutate without side effects."""


@dataclass
class BodyAnalysis:
    prompt_function: object
    may_have_effects: bool = False
    prompt_keywords: list[dict[str | None, Any]] = field(default_factory=list)
    """The keyword arguments of each call of `prompt`. The key None represents `**kwargs`."""
    _active_functions: set[FunctionType] = field(default_factory=set)

    @property
    def only_builds_prompt(self) -> bool:
        return bool(self.prompt_keywords) and not self.may_have_effects

    def visit_call(
        self, callee: Any, args: Sequence[object], keywords: Mapping[Any, Any], depth: int = 0
    ) -> Any:
        """Record the possible side effects of calling `callee`, and return its result or a placeholder."""
        if callee is self.prompt_function:
            self.prompt_keywords.append(dict(keywords))
        elif _is_pure_callable(callee):
            self.may_have_effects |= any(map(callable, (*args, *keywords.values())))
            is_text_function = any(callee is function for function in _TEXT_FUNCTIONS)
            if is_text_function or isinstance(getattr(callee, "__self__", None), str):
                return _UnknownText()
        elif type(callee) is partial:
            return self.visit_call(
                callee.func, (*callee.args, *args), callee.keywords | dict(keywords), depth
            )
        elif type(callee) is MethodType:
            return self.visit_call(callee.__func__, (callee.__self__, *args), keywords, depth)
        elif type(callee) is FunctionType and depth < _MAX_CALL_DEPTH and not is_contracted(callee):
            self._visit_function(callee, args, keywords, depth)
        else:
            self.may_have_effects = True
        return UNKNOWN

    def _visit_function(
        self, function: FunctionType, args: Sequence[object], keywords: Mapping[Any, Any], depth: int
    ) -> None:
        # Once the proof has failed, only the calls of `prompt` still need to be collected.
        if self.may_have_effects and depth and "prompt" not in function.__globals__:
            return
        if function in self._active_functions:  # `__str__` uses `self`, which visits `__str__` again.
            self.may_have_effects |= function.__name__ not in _IMPLICIT_METHODS
            return
        self._active_functions.add(function)
        node = find_function_node(function)
        self.may_have_effects |= node is None or not is_source_current(function)
        frame = _Frame(self, function, depth + 1)
        with contextlib.suppress(TypeError):
            signature = get_signature(function, follow_wrapped=False)
            bound = signature.bind(*args, **keywords)
            bound.apply_defaults()
            frame.values.update(bound.arguments)
        if node:
            for statement in [node.body] if isinstance(node, ast.Lambda) else node.body:
                frame.evaluate(statement)
        self._active_functions.remove(function)


@dataclass
class _Frame:
    analysis: BodyAnalysis
    function: FunctionType
    depth: int
    values: dict[str, Any] = field(default_factory=dict)

    def evaluate(self, node: ast.AST) -> Any:
        """Record the possible side effects of `node`, and return its value or a placeholder."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name, ast.Load()):
                return self._record_use(self._resolve_name(name))
            case ast.For(target, iterable, body, orelse):
                self._evaluate_loop(target, iterable, [*body, *orelse])
            case ast.ListComp(item, loops) | ast.SetComp(item, loops) | ast.GeneratorExp(item, loops):
                outer_loop, *inner_loops = loops
                loop_body = ast.GeneratorExp(item, inner_loops) if inner_loops else item
                self._evaluate_loop(outer_loop.target, outer_loop.iter, [*outer_loop.ifs, loop_body])
            case ast.Name(name, ast.Store()):
                self.values[name] = UNKNOWN
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                self._assign_name(name, self.evaluate(value))
            case ast.AugAssign(ast.Name(name), _, value):
                self.evaluate(value)
                self.analysis.may_have_effects |= not isinstance(
                    self._resolve_name(name), str | int | _LocalList
                )
                self._assign_name(name, self._resolve_name(name))
            case ast.Attribute(owner, name, ast.Load()):
                return self._record_use(self._get_attribute(self.evaluate(owner), name))
            case ast.Subscript(left, right, ast.Load()) | ast.BinOp(left, _, right):
                is_text = isinstance(self.evaluate(left), str)
                self.evaluate(right)
                return _UnknownText() if is_text else UNKNOWN
            case ast.JoinedStr(elements) | ast.List(elements, ast.Load()):
                for element in elements:
                    self.evaluate(element)
                return _UnknownText() if isinstance(node, ast.JoinedStr) else _LocalList()
            case ast.Call(callee, args, keywords):
                function = self.evaluate(callee)
                values = [self.evaluate(arg) for arg in args]
                kwargs = {keyword.arg: self.evaluate(keyword.value) for keyword in keywords}
                if any(isinstance(arg, ast.Starred) for arg in args):
                    values = [UNKNOWN] * len(values)  # No parameter can be matched with its value.
                return self.analysis.visit_call(function, values, kwargs, self.depth)
            case _:
                self.analysis.may_have_effects |= not isinstance(node, _PURE_NODES)
                for child in ast.iter_child_nodes(node):
                    self.evaluate(child)
        return UNKNOWN

    def _evaluate_loop(self, target: ast.expr, iterable: ast.expr, body: Sequence[ast.AST]) -> None:
        """Evaluate `body` for one item of each type, and twice, to see what the first pass assigns."""
        items = self.evaluate(iterable)
        samples = list({type(item): item for item in items}.values()) if type(items) in (list, tuple) else []
        for sample in (samples or [UNKNOWN]) * 2:
            self.evaluate(target)
            if isinstance(target, ast.Name):
                self.values[target.id] = self._record_use(sample)
            for node in body:
                self.evaluate(node)

    def _record_use(self, value: object) -> object:
        """Record the side effects of formatting, indexing or iterating over `value`, and return it."""
        self.analysis.may_have_effects |= isinstance(value, Iterator) or hasattr(type(value), "__missing__")
        if value is UNKNOWN:
            return value
        for name in _IMPLICIT_METHODS:
            method = inspect.getattr_static(type(value), name, None)
            if type(method) is FunctionType and not _is_library_function(method):
                self.analysis.visit_call(method, [value], {}, self.depth)
        return value

    def _resolve_name(self, name: str) -> object:
        if name in self.values:
            return self.values[name]
        value = resolve_name(name, self.function)
        return UNKNOWN if value is None else value

    def _assign_name(self, name: str, value: object) -> None:
        """Bind `name` to `value`, or to a placeholder if it is bound already: either branch may run."""
        if name not in self.values:
            self.values[name] = value
        elif isinstance(value, str) and isinstance(self.values[name], str):
            self.values[name] = _UnknownText()
        elif isinstance(value, _LocalList) and isinstance(self.values[name], _LocalList):
            self.values[name] = _LocalList()
        else:
            self.values[name] = UNKNOWN

    def _get_attribute(self, owner: object, name: str) -> object:
        if owner is UNKNOWN:
            self.analysis.may_have_effects = True  # It may be a property.
            return UNKNOWN
        attribute = inspect.getattr_static(owner, name, UNKNOWN)
        if isinstance(attribute, property):
            return self.analysis.visit_call(attribute.fget, [owner], {}, self.depth)
        is_plain_descriptor = isinstance(
            attribute, FunctionType | staticmethod | classmethod | MemberDescriptorType | MethodDescriptorType
        )
        if is_plain_descriptor or isinstance(owner, ModuleType):
            return getattr(owner, name, UNKNOWN)
        self.analysis.may_have_effects |= attribute is UNKNOWN or hasattr(type(attribute), "__get__")
        return attribute


def _is_library_function(function: FunctionType) -> bool:
    package = (function.__module__ or "").partition(".")[0]
    return package in sys.stdlib_module_names or package in ("pydantic", *_SDK_PACKAGES)


def _is_pure_callable(callee: object) -> bool:
    if type(callee) is BuiltinMethodType:
        receiver = callee.__self__
        if isinstance(receiver, str | _LocalList):
            return True
        if isinstance(receiver, dict | frozendict):
            return callee.__name__ in _MAPPING_READ_METHODS
    if isinstance(callee, type) and callee.__module__.partition(".")[0] in _SDK_PACKAGES:
        return True
    return any(callee is function for function in _TEXT_FUNCTIONS + _OTHER_PURE_FUNCTIONS)
