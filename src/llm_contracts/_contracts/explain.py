"""Instrumenting a lambda, to explain which values made it fail and where they are in the answer.

The lambda must run only once, since it may call a model or a database. An instrumented copy therefore runs in
its stead. It captures the values of subexpressions, and passes them to a `Trace` when a test does not return
the expected bool. For `len(result) < 5`, the copy is roughly `(size := len(result)) < 5 or
trace.record_test(size)`.

A value is disclosed only if it was computed from the answer alone, so no other argument, global or closure
variable can be sent to the model.
"""

import ast
import copy
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from .. import _prompt_templates as templates
from .source import compile_lambda, find_lambda_source, resolve_name
from .trace import PURE_GLOBALS, AtomicTest, LoopIndex, Measurement, PathTemplate, Trace

_TRACE_PARAMETER = "__trace__"
_FRAME_DEPENDENT_BUILTINS = {"locals", "eval", "exec", "dir", "super"}
_SCOPE_NODES = (ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp, ast.Lambda)
_UNMEASURED_NODES = (ast.Compare, ast.GeneratorExp, ast.Starred, ast.Slice, ast.FormattedValue, ast.Tuple)
_REFLECTED_OPERATORS: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.Gt,
    ast.LtE: ast.GtE,
    ast.Gt: ast.Lt,
    ast.GtE: ast.LtE,
    ast.Eq: ast.Eq,
}
type DisclosedNames = Mapping[str, PathTemplate | None]
"""The names whose values may be disclosed, each with its path in the answer, or None if that is unknown."""


@dataclass(frozen=True)
class InstrumentedLambda:
    """A copy of a lambda that reports to a `Trace`."""

    function: Callable[..., Any]
    tests: list[AtomicTest]

    def start_trace(self, arguments: Mapping[str, Any]) -> tuple[Trace, dict[str, Any]]:
        """Return a new trace, and the keyword arguments for `function`."""
        trace = Trace(self.tests, lambda name: arguments.get(name, resolve_name(name, self.function)))
        return trace, {**arguments, _TRACE_PARAMETER: trace}


def instrument_lambda(
    check: Any, disclosed_names: Collection[str], is_answer: bool
) -> InstrumentedLambda | None:
    """Return an instrumented copy of `check`, or None if it must be called unchanged.

    Only a lambda whose source is available can be instrumented.
    """
    source = find_lambda_source(check)
    if source is None or _FRAME_DEPENDENT_BUILTINS & _find_names(source.node) or "vars()" in source.text:
        return None
    if re.search(r"\b__\w*[^\W_]\b", source.text):  # A class mangles such a name, and the copy would not.
        return None
    pure_names = frozenset(
        name
        for name in _find_names(source.node) & PURE_GLOBALS.keys()
        if resolve_name(name, check) is PURE_GLOBALS[name]
    )
    try:
        code, tests = _compile_instrumented(
            check.__code__, source.node, tuple(disclosed_names), is_answer, pure_names
        )
    except SyntaxError:  # A subexpression cannot be assigned, such as `*row` in a comprehension.
        return None
    cells = dict(zip(check.__code__.co_freevars, check.__closure__ or (), strict=True))
    closure = tuple(cells[name] for name in code.co_freevars)
    instrumented = FunctionType(code, check.__globals__, check.__name__, check.__defaults__, closure)
    instrumented.__kwdefaults__ = check.__kwdefaults__
    return InstrumentedLambda(instrumented, tests)


@lru_cache(maxsize=1024)
def _compile_instrumented(
    original: CodeType,
    node: ast.Lambda,
    disclosed_names: tuple[str, ...],
    is_answer: bool,
    pure_names: frozenset[str],
) -> tuple[CodeType, list[AtomicTest]]:
    node = copy.deepcopy(node)
    rebound_names = {child.target.id for child in ast.walk(node) if isinstance(child, ast.NamedExpr)}
    name_paths: DisclosedNames = {
        name: () if is_answer else None for name in disclosed_names if name not in rebound_names
    }
    rewriter = _Rewriter(pure_names - rebound_names)
    node.body = rewriter.rewrite_verdict(node.body, name_paths, is_result=True)
    node.args.kwonlyargs.append(ast.arg(_TRACE_PARAMETER))
    node.args.kw_defaults.append(None)
    return compile_lambda(node, original), rewriter.tests


class _Rewriter:
    def __init__(self, pure_names: frozenset[str]) -> None:
        self.tests: list[AtomicTest] = []
        self._pure_names = pure_names
        self._slot_count = 0
        self._unlocated_names: set[str] = set()
        """The loop variables whose values derive from the answer, but whose paths are unknown."""

    def rewrite_verdict(
        self, node: ast.expr, disclosed_names: DisclosedNames, is_result: bool = False
    ) -> ast.expr:
        """Rewrite `node`, an expression that must be true for the check to pass."""
        match node:
            case ast.BoolOp(operator, [*operands, last]):
                node.values = [self.rewrite_verdict(operand, disclosed_names) for operand in operands]
                node.values.append(self.rewrite_verdict(last, disclosed_names, is_result))
                if isinstance(operator, ast.And):
                    return node
                return _build_trace_call(
                    Trace.finish_disjunction, node, _build_trace_call(Trace.get_failure_count, node), node
                )
            case ast.IfExp():
                node.body = self.rewrite_verdict(node.body, disclosed_names, is_result)
                node.orelse = self.rewrite_verdict(node.orelse, disclosed_names, is_result)
                return node
            case ast.Call(ast.Name("all"), [ast.GeneratorExp() | ast.ListComp() as items], []) if (
                "all" in self._pure_names
            ):
                return self._rewrite_quantifier(items, disclosed_names, expected=True)
            case ast.UnaryOp(
                ast.Not(), ast.Call(ast.Name("any"), [ast.GeneratorExp() | ast.ListComp() as items], [])
            ) if "any" in self._pure_names:
                return self._rewrite_quantifier(items, disclosed_names, expected=False)
        return self._rewrite_test(node, disclosed_names, expected=True, is_result=is_result)

    def _rewrite_quantifier(
        self, items: ast.GeneratorExp | ast.ListComp, disclosed_names: DisclosedNames, expected: bool
    ) -> ast.expr:
        outer_unlocated_names = self._unlocated_names
        calls = [child.func for child in ast.walk(items) if isinstance(child, ast.Call)]
        loop_names = {name for loop in items.generators for name in _find_names(loop.target)}
        local_names = loop_names | set(disclosed_names)
        callees = tuple(_identify_callee(function, local_names) for function in calls)
        if any(isinstance(child, ast.NamedExpr) for child in ast.walk(items)):
            callees += ((None, None),)  # An assignment is a side effect, like an unknown call.
        for loop in items.generators:
            names, template = _find_names(loop.target), _get_path_template(loop.iter, disclosed_names)
            can_disclose = self._can_disclose(loop.iter, disclosed_names)
            uses_answer = not _find_free_names(loop.iter).isdisjoint({"result", *self._unlocated_names})
            is_unlocated = template is None and uses_answer
            self._unlocated_names = (
                self._unlocated_names | names if is_unlocated else self._unlocated_names - names
            )
            disclosed_names = {name: path for name, path in disclosed_names.items() if name not in names}
            if template is not None and isinstance(loop.target, ast.Name):
                slot = self._allocate_slot()
                disclosed_names[loop.target.id] = (*template, LoopIndex(slot))
                loop.iter = _build_trace_call(Trace.enumerate_items, loop.iter, loop.iter)
                loop.target = ast.Tuple([_build_slot_variable(slot, ast.Store()), loop.target], ast.Store())
            elif can_disclose:
                disclosed_names |= dict.fromkeys(names)
        if expected:
            items.elt = self.rewrite_verdict(items.elt, disclosed_names)
        else:
            items.elt = self._rewrite_test(items.elt, disclosed_names, expected=False)
        self._unlocated_names = outer_unlocated_names
        return _build_trace_call(Trace.evaluate_quantifier, items, items, expected, callees)

    def _rewrite_test(
        self, node: ast.expr, disclosed_names: DisclosedNames, expected: bool, is_result: bool = False
    ) -> ast.expr:
        templates, text = tuple(_find_path_templates(node, disclosed_names)), ast.unparse(node)
        unlocated = {
            self._allocate_slot(): name for name in sorted(_find_free_names(node) & self._unlocated_names)
        }
        searched_name = (
            _find_searched_name(node, {*disclosed_names, *self._unlocated_names}) if expected else None
        )
        node, measurements = self._capture_values(
            node, disclosed_names, _find_bounds(node) if expected else {}
        )
        self.tests.append(
            AtomicTest(text, expected, is_result, measurements, templates, tuple(unlocated), searched_name)
        )
        slots = [
            *_collect_slots(measurements),
            *(step.slot for template in templates for step in template if isinstance(step, LoopIndex)),
        ]
        captured_values = ast.Dict(
            [ast.Constant(slot) for slot in (*slots, *unlocated)],
            [
                *(_build_slot_variable(slot, ast.Load()) for slot in slots),
                *(ast.Name(name, ast.Load()) for name in unlocated.values()),
            ],
        )
        verdict_slot = self._allocate_slot()
        is_expected = ast.Compare(
            ast.NamedExpr(_build_slot_variable(verdict_slot, ast.Store()), node),
            [ast.Is()],
            [ast.Constant(expected)],
        )
        record_call = _build_trace_call(
            Trace.record_test,
            node,
            len(self.tests) - 1,
            _build_slot_variable(verdict_slot, ast.Load()),
            captured_values,
        )
        return ast.copy_location(ast.IfExp(is_expected, ast.Constant(expected), record_call), node)

    def _capture_values(
        self, node: Any, disclosed_names: DisclosedNames, bounds: dict[ast.AST, str]
    ) -> tuple[Any, list[Measurement]]:
        """Return `node` rewritten to capture each disclosable subexpression, and their measurements."""
        is_value = isinstance(node, ast.expr) and not isinstance(node, _UNMEASURED_NODES)
        text = ast.unparse(node) if is_value and self._can_disclose(node, disclosed_names) else None
        children: list[Measurement] = []

        def visit_child(child: object) -> Any:
            if isinstance(child, list):
                return [visit_child(item) for item in child]
            if not isinstance(child, ast.AST):
                return child
            child, measurements = self._capture_values(child, disclosed_names, bounds)
            children.extend(measurements)
            return child

        # A short-circuited operand is not captured: it would keep the value of an earlier iteration.
        if isinstance(node, ast.Compare):
            node.left, node.comparators[0] = visit_child(node.left), visit_child(node.comparators[0])
        elif isinstance(node, ast.BoolOp):
            node.values[0] = visit_child(node.values[0])
        elif not isinstance(node, (*_SCOPE_NODES, ast.IfExp)):
            for name, child in ast.iter_fields(node):
                setattr(node, name, visit_child(child))
        if text is None:
            return node, children
        slot = self._allocate_slot()
        measurement = Measurement(slot, text, bounds.get(node), children)
        return ast.NamedExpr(_build_slot_variable(slot, ast.Store()), node), [measurement]

    def _can_disclose(self, node: ast.expr, disclosed_names: DisclosedNames) -> bool:
        names = _find_free_names(node)
        return not names.isdisjoint(disclosed_names) and names <= disclosed_names.keys() | self._pure_names

    def _allocate_slot(self) -> int:
        self._slot_count += 1
        return self._slot_count


def _find_searched_name(node: ast.expr, answer_names: set[str]) -> str | None:
    """Return "text" if `node` is `value in text`, in any letter case, and `value` uses `answer_names`."""
    match node:
        case ast.Compare(
            value,
            [ast.In()],
            [ast.Name(name) | ast.Call(ast.Attribute(ast.Name(name), "lower" | "casefold"))],
        ) if name not in answer_names and _find_free_names(value) & answer_names:
            return name
    return None


def _build_slot_variable(slot: int, context: ast.expr_context) -> ast.Name:
    return ast.Name(f"__slot_{slot}__", context)


def _collect_slots(measurements: list[Measurement]) -> list[int]:
    return [
        slot
        for measurement in measurements
        for slot in (measurement.slot, *_collect_slots(measurement.children))
    ]


def _build_trace_call(method: Callable[..., object], location: ast.expr, *arguments: Any) -> ast.expr:
    """Return the syntax of a call of `method` on the trace, at the source position of `location`."""
    nodes = [value if isinstance(value, ast.expr) else ast.Constant(value) for value in arguments]
    function = ast.Attribute(ast.Name(_TRACE_PARAMETER, ast.Load()), method.__name__, ast.Load())
    return ast.copy_location(ast.Call(function, nodes, []), location)


def _identify_callee(function: ast.expr, local_names: set[str]) -> tuple[str | None, str | None]:
    """Return the free name at the root of `function`, and its method name. Either may be None."""
    if isinstance(function, ast.Name):
        return function.id, None
    if not isinstance(function, ast.Attribute):
        return None, None
    root = function.value
    while isinstance(root, ast.Attribute | ast.Subscript):
        root = root.value
    if isinstance(root, ast.Name) and root.id not in local_names:
        return root.id, function.attr
    return None, function.attr


def _find_names(node: ast.AST) -> set[str]:
    return {child.id for child in ast.walk(node) if isinstance(child, ast.Name)}


def _find_free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    names = set().union(*map(_find_free_names, ast.iter_child_nodes(node)))
    if loops := getattr(node, "generators", None):
        names -= set().union(*(_find_free_names(loop.target) for loop in loops))
        names |= _find_free_names(loops[0].iter)
    return names


def _find_bounds(node: ast.expr) -> dict[ast.AST, str]:
    """Return the description of the bounds on each operand that `node` compares with a numeric literal."""
    bounds: dict[ast.AST, list[str]] = {}
    if isinstance(node, ast.Compare):
        operands = [node.left, *node.comparators]
        for left, operator, right in zip(operands, map(type, node.ops), operands[1:], strict=False):
            if operator in _REFLECTED_OPERATORS:
                for operand, relation, limit in (
                    (left, operator, right),
                    (right, _REFLECTED_OPERATORS[operator], left),
                ):
                    if isinstance(limit, ast.Constant) and type(limit.value) in (int, float):
                        bounds.setdefault(operand, []).append(
                            templates.format_bound(relation.__name__, limit.value)
                        )
    return {operand: ", ".join(descriptions) for operand, descriptions in bounds.items()}


def _get_path_template(node: ast.AST, disclosed_names: DisclosedNames) -> PathTemplate | None:
    match node:
        case ast.Name(name):
            return disclosed_names.get(name)
        case ast.Attribute(owner, key) | ast.Subscript(owner, ast.Constant(str(key) | int(key))):
            base = _get_path_template(owner, disclosed_names)
            return None if base is None else (*base, key)
    return None


def _find_path_templates(node: ast.AST, disclosed_names: DisclosedNames) -> Iterator[PathTemplate]:
    if (template := _get_path_template(node, disclosed_names)) is not None:
        yield template
        return
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.Call) and child is node.func and isinstance(child, ast.Attribute):
            child = child.value  # A method name is not a path step.
        yield from _find_path_templates(child, disclosed_names)
