"""Conditions: how each is evaluated, and how its failure is explained."""

import linecache
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from inspect import Signature
from pathlib import PurePath
from typing import Any, ClassVar, Literal

from .. import _prompt_templates as templates
from .._effects import Invoke, Steps
from .._errors import ContractError
from .._parsing.paths import MISSING, apply_changes
from .._parsing.type_tree import TypeNode
from .._types import Path, Violation
from .callbacks import Callback
from .check_context import RESULT_ONLY, CheckContext, Failure
from .descriptions import format_description
from .explain import InstrumentedLambda, instrument_lambda
from .fixes import apply_fix
from .selectors import Selector
from .signatures import get_signature
from .source import get_display_name, get_docstring_summary, get_plain_function
from .span_index import SpanIndex
from .trace import Explanation
from .verdicts import can_return_value, find_source_defect, parse_verdict

MAX_EXPLAINED_FAILURE_COUNT = 12
# pytest rewrites a test module's asserts to show every operand, which may be an argument.
_ASSERT_INTROSPECTION = re.compile(r"(?:^|\n)assert .*", re.DOTALL)


@dataclass(frozen=True, eq=False, kw_only=True)
class Condition:
    """A declared condition. Each subclass is evaluated differently."""

    kind: ClassVar[Literal["check", "judge"]]
    description: str | None
    location: str
    hidden: bool = False
    soft: bool = False
    repair: bool = True
    fix: Callback | None = None

    def __getstate__(self) -> dict[str, Any]:
        # Cached properties are omitted, and recomputed after unpickling.
        return {field_info.name: getattr(self, field_info.name) for field_info in fields(self)}

    @property
    def name(self) -> str:
        return self.description or ""

    @property
    def public_name(self) -> str:
        """The name for logs, spans and error messages. A hidden check's `name` may contain its values."""
        return f"hidden check at {PurePath(self.location).name}" if self.hidden else self.name

    @property
    def is_confidential(self) -> bool:
        """Whether an answer that violates this condition may contain text that must be withheld."""
        return self.hidden

    @property
    def is_shadow(self) -> bool:
        return self.soft and not self.repair

    @property
    def is_in_initial_prompt(self) -> bool:
        return self.description is not None and self.repair and not self.hidden

    @property
    def _is_name_source_code(self) -> bool:
        return False

    def format_rule(self, arguments: Mapping[str, Any]) -> str:
        """Return the name, with each `{parameter}` of a description replaced from `arguments`."""
        return self.name if self.description is None else format_description(self.description, arguments)

    def format_stable_rule(self, arguments: Mapping[str, Any]) -> str:
        """Return the rule as a recording stores it, or "" if the name is source code.

        A check without a description is run again on replay instead.
        """
        return "" if self._is_name_source_code else self.format_rule(arguments)

    def create_violation(
        self, arguments: Mapping[str, Any], reason: str, paths: tuple[Path, ...] = ()
    ) -> Violation:
        return Violation(
            rule=self.format_rule(arguments),
            reason=reason,
            kind=self.kind,
            name=self.name,
            location=self.location,
            hidden=self.hidden,
            soft=self.soft,
            repairable=self.repair,
            paths=paths,
            rule_is_source=self._is_name_source_code,
            check_id=id(self),
            stable_rule=self.format_stable_rule(arguments),
            redacted_name=self.public_name if self.hidden else "",
            confidential=self.is_confidential,
        )

    def run_fix(self, failures: Sequence[Failure], context: CheckContext) -> Steps[Any]:
        """Return the answer after applying `fix`."""
        assert self.fix
        return (yield from apply_fix(self.fix, context.answer, context.type_node, context, self.location))


@dataclass(frozen=True, eq=False, kw_only=True)
class JudgedCondition(Condition):
    """A condition in natural language, which a judge model evaluates."""

    kind = "judge"


@dataclass(frozen=True, eq=False, kw_only=True)
class CodeCondition(Condition):
    """A condition whose verdict is the return value of `predicate`."""

    kind = "check"
    predicate: Callback
    early: bool = False
    selector: Selector = field(default_factory=Selector)

    @cached_property
    def name(self) -> str:
        """The description as declared, else a docstring's first line, a lambda's source or a `def`'s name."""
        function = self.predicate.function
        return self.description or templates.prefix_with_path(
            self.selector.text, get_docstring_summary(function) or get_display_name(function)
        )

    @cached_property
    def _is_name_source_code(self) -> bool:
        return not (self.description or get_docstring_summary(self.predicate.function))

    @cached_property
    def _error_subject(self) -> str:
        return f"The check at {self.location}"

    @cached_property
    def _instrumented_lambdas(self) -> dict[frozenset[str], InstrumentedLambda | None]:
        if defect := find_source_defect(self.predicate.function):
            raise TypeError(f"{self._error_subject} {defect}")
        return {}

    def _get_instrumented_lambda(
        self, disclosed_names: frozenset[str], is_answer: bool
    ) -> InstrumentedLambda | None:
        if disclosed_names not in self._instrumented_lambdas:
            names = sorted(disclosed_names.intersection(self.predicate.parameter_names or ()))
            self._instrumented_lambdas[disclosed_names] = instrument_lambda(
                self.predicate.function, names, is_answer
            )
        return self._instrumented_lambdas[disclosed_names]

    @cached_property
    def _is_none_passing(self) -> bool:
        """Whether returning None passes, which requires `-> None`. Raises TypeError if None is ambiguous."""
        function = self.predicate.function
        annotation = get_signature(function).return_annotation
        if annotation in (None, "None"):
            return True
        if getattr(get_plain_function(function), "__name__", None) == "<lambda>":
            return False
        has_value = can_return_value(function)
        if has_value is False:
            raise TypeError(
                f"{self._error_subject} never returns True, so nothing could pass it. "
                "End it with `return True`, or annotate it `-> None` if it fails by raising."
            )
        if has_value is None and annotation is Signature.empty:
            raise TypeError(
                f"{self._error_subject} returned None, which could mean either verdict. "
                "Annotate it `-> None` if it fails by raising. Otherwise return True or False."
            )
        return False

    def has_parameter(self, name: str) -> bool:
        return name in (self.predicate.parameter_names or ())

    @property
    def is_waivable(self) -> bool:
        return self.soft or self.fix is not None

    def validate_selector(self, type_node: TypeNode) -> None:
        """Raise LookupError unless `selector` matches a checkable value in `type_node`."""
        self.selector.resolve_type(type_node)

    def find_violation(self, context: CheckContext) -> Steps[Violation | None]:
        failures = yield from self.find_failures(context)
        return self.explain_failures(failures, context) if failures else None

    def find_failures(self, context: CheckContext) -> Steps[list[Failure]]:
        if not self.selector.steps:
            explanation = yield from self._evaluate_predicate(context.values, context)
            return [Failure(context.root, *explanation)] if explanation else []
        failures = []
        for node in self.selector.select_nodes(context.root, context.is_precondition):
            if node.value is not MISSING:
                explanation = yield from self._evaluate_predicate(
                    context.values | {"result": node.value}, context
                )
                if explanation:
                    failures.append(Failure(node, *explanation))
            elif not context.is_partial:
                failures.append(Failure(node, templates.IS_MISSING))
        return failures

    def _evaluate_predicate(
        self, values: Mapping[str, Any], context: CheckContext
    ) -> Steps[Explanation | None]:
        """Call the predicate with `values`, and return why it failed, or None if it passed."""
        disclosed_names = context.disclosed_names
        if context.is_precondition and self.selector.steps and self.selector.steps[0] in disclosed_names:
            disclosed_names |= RESULT_ONLY
        function, trace = self.predicate.function, None
        arguments = self.predicate.select_arguments(values)
        kwargs = arguments
        if instrumented := self._get_instrumented_lambda(
            disclosed_names, is_answer=not context.is_precondition
        ):
            function = instrumented.function
            trace, kwargs = instrumented.start_trace(arguments)
        try:
            verdict = yield Invoke(partial(function, **kwargs), context.deadline)
        except ContractError:
            raise
        except (ValueError, AssertionError) as error:
            return Explanation(_extract_reason(error, [values[name] for name in disclosed_names]))
        # Searching all arguments for each of many selected nodes would take quadratic time.
        returnable_values = arguments if values is context.values else {"result": values["result"]}
        is_passing, reason = parse_verdict(verdict, self._error_subject, returnable_values)
        if is_passing or (verdict is None and self._is_none_passing):
            return None
        explanation = trace.build_explanation(values.get("result")) if trace else Explanation("")
        return explanation._replace(reason=reason or explanation.reason)

    def explain_failures(self, failures: Sequence[Failure], context: CheckContext) -> Violation:
        text, explained_failures = failures[0].searched_text, failures[:MAX_EXPLAINED_FAILURE_COUNT]
        # A searched text that the model has not received is an argument, which must not be disclosed.
        if (
            text is None
            or self.hidden
            or not any(text in visible_text for visible_text in context.get_model_visible_texts())
        ):
            return self._merge_failures(failures, [failure.reason for failure in explained_failures], context)
        span_index = SpanIndex([text])
        violation = self._merge_failures(
            failures,
            [_explain_with_suggestions(failure, span_index) for failure in explained_failures],
            context,
        )
        return replace(violation, may_be_hallucinated=True)

    def _merge_failures(
        self, failures: Sequence[Failure], reasons: Sequence[str], context: CheckContext
    ) -> Violation:
        messages = [
            templates.prefix_with_path(failure.node.label, reason)
            for failure, reason in zip(failures, reasons, strict=False)
        ]
        if len(failures) > len(reasons):
            messages.append(templates.format_omitted_count(len(failures) - len(reasons)))
        paths = [
            failure.node.get_descendant(relative_path).json_path
            for failure in failures
            for relative_path in failure.relative_paths or [()]
        ]
        unique_paths = tuple(dict.fromkeys(paths)) if all(map(self._is_located, failures)) else ()
        return self.create_violation(context.arguments, "; ".join(messages), unique_paths)

    def _is_located(self, failure: Failure) -> bool:
        return bool(failure.relative_paths or failure.node.path)

    def run_fix(self, failures: Sequence[Failure], context: CheckContext) -> Steps[Any]:
        """Return the answer after applying `fix`.

        With `at=`, it is applied to each selected node that failed.
        """
        if not self.selector.steps:
            return (yield from super().run_fix(failures, context))
        assert self.fix
        changes = {}
        failing_paths = {failure.node.path[: len(self.selector.steps)] for failure in failures}
        for node in self.selector.select_nodes(context.root):
            if node.value is not MISSING and node.path in failing_paths:
                changes[node.path] = yield from apply_fix(
                    self.fix, node.value, node.type_node, context, self.location
                )
        return apply_changes(context.answer, changes) if changes else context.answer


def _explain_with_suggestions(failure: Failure, span_index: SpanIndex) -> str:
    """Return the reason for a failed `value in text`, with similar spans of `span_index` as suggestions."""
    nodes = [
        failure.node.get_descendant(relative_path)
        for relative_path in failure.relative_paths[:MAX_EXPLAINED_FAILURE_COUNT] or [()]
    ]
    messages = [
        templates.prefix_with_path(
            "" if node is failure.node else node.label,
            node.format_rejection(templates.NOT_IN_SOURCE, span_index.find_nearest(node.value)),
        )
        for node in nodes
        if isinstance(node.value, str)
    ]
    return "; ".join(messages) or failure.reason


def _extract_reason(error: Exception, disclosed_values: list[object]) -> str:
    """Return the message of `error`, or its class name if the message could leak an undisclosed value.

    A message that the user wrote is always returned. A built-in such as `int()` quotes its argument.
    """
    text = _ASSERT_INTROSPECTION.sub("", str(error))
    if isinstance(error, AssertionError) or _is_raised_explicitly(error):
        return text
    quoted_values, disclosed_text = re.findall(r"'([^']*)'|^(\S+) is not in", text), repr(disclosed_values)
    return (
        text if all("".join(groups) in disclosed_text for groups in quoted_values) else type(error).__name__
    )


def _is_raised_explicitly(error: Exception) -> bool:
    """Return whether the source shows that a `raise` outside the standard library raised `error`."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    if str(frame.f_globals.get("__name__")).partition(".")[0] in sys.stdlib_module_names:
        return False
    position = traceback.extract_tb(error.__traceback__, limit=-1)[0]
    line = linecache.getline(position.filename, position.lineno or 0)
    return re.match(rb"raise\b", line.encode()[position.colno :]) is not None
