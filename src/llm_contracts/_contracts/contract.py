"""The contract of one function: its checks, its output type and its policy."""

import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import FrameType, SimpleNamespace
from typing import Any, TypeVar

from .._effects import is_async
from .._errors import ContractError, FakeModelError
from .._parsing.output_type import OutputType, get_output_type
from .._parsing.type_tree import TypeNode
from .builtin_condition import BuiltinCondition
from .callbacks import Callback
from .conditions import CodeCondition, Condition, JudgedCondition
from .descriptions import format_description
from .learning import ErrorBound, ShotSource
from .signatures import resolve_parameter_types_or_any
from .source import unwrap_partials
from .strategies import Repair, Strategy
from .type_variables import bind_type_variables, find_type_variables, substitute_type_variables

CONTRACT_ATTRIBUTE = "__llm_contract__"
"""The name of the attribute in which a wrapper stores its contract."""
NOT_DECLARED: Any = inspect.Signature.empty


@dataclass(frozen=True)
class Policy:
    attempts: int = 3
    strategy: Strategy = field(default_factory=Repair)
    score: Callback | None = None
    models: tuple[str, ...] = ()
    max_steps: int = 10
    token_budget: int | None = None
    timeout: float | None = None
    retry_on: tuple[type[BaseException], ...] = ()
    fallback: Callable[..., Any] | None = None
    examples: ShotSource | None = None
    bound: ErrorBound | None = None

    def is_retryable(self, error: Exception) -> bool:
        """Return whether `error` matches `retry_on`. A ContractError matches only a ContractError class."""
        matching_types = [error_type for error_type in self.retry_on if isinstance(error, error_type)]
        if isinstance(error, FakeModelError):
            return False
        if isinstance(error, ContractError):
            return any(issubclass(error_type, ContractError) for error_type in matching_types)
        return bool(matching_types)


class ReturnAnnotation:
    """A function's return type, resolved lazily. No other annotation is evaluated."""

    def __init__(self, body: Callable[..., Any], annotation: Any) -> None:
        self.annotation = annotation
        self.is_declared = annotation is not NOT_DECLARED
        function = _unwrap_function(body)
        self._name = getattr(function, "__qualname__", "")
        self._globals: dict[str, Any] | None = getattr(function, "__globals__", {})
        self._type_parameters = getattr(function, "__type_params__", ())
        self._frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame and "." in self._name:
            if frame.f_globals is self._globals and self._name.startswith(frame.f_code.co_qualname + "."):
                self._frames.insert(0, frame)
            frame = frame.f_back

    def resolve(self) -> Any:
        if self._globals is not None and self.annotation is not NOT_DECLARED:
            local_namespace = {
                name: value for frame in self._frames for name, value in frame.f_locals.items()
            }
            local_namespace |= {parameter.__name__: parameter for parameter in self._type_parameters}
            holder = SimpleNamespace(__annotations__={"return": self.annotation})
            try:
                annotations = typing.get_type_hints(
                    holder, self._globals, local_namespace, include_extras=True
                )
            except NameError as error:
                raise NameError(
                    f"The return type of {self._name}() cannot be resolved: {error}. It is enforced at "
                    "run time, so import it outside TYPE_CHECKING, or declare it with @ensures(Type)."
                ) from error
            self.annotation = annotations["return"]
        self._globals, self._frames = None, []
        return self.annotation


@dataclass(frozen=True, eq=False)
class Contract:
    body: Callable[..., Any]
    signature: inspect.Signature
    returns: ReturnAnnotation | None
    declared_type: Any = NOT_DECLARED
    type_description: str | None = None
    preconditions: tuple[Condition, ...] = ()
    postconditions: tuple[Condition, ...] = ()
    declared_policy: Policy | None = None
    may_rerun: bool = False
    """Whether the function has `@contract`, which declares that its body is safe to run again."""

    @cached_property
    def name(self) -> str:
        """The function's qualified name."""
        function = _unwrap_function(self.body)
        return str(getattr(function, "__qualname__", type(function).__qualname__))

    @cached_property
    def is_async(self) -> bool:
        return is_async(self.body) or is_async(inspect.unwrap(self.body))

    @cached_property
    def positional_names(self) -> tuple[str, ...]:
        """The names of all parameters, or () unless each accepts exactly one positional argument."""
        parameters = self.signature.parameters
        is_positional = all(
            parameter.kind <= parameter.POSITIONAL_OR_KEYWORD for parameter in parameters.values()
        )
        return tuple(parameters) if is_positional else ()

    @cached_property
    def type_variables(self) -> list[TypeVar]:
        return find_type_variables(self.output_type)

    def specialize(self, arguments: Mapping[str, Any]) -> Contract:
        """Return this contract with the type variables of its output type resolved from `arguments`."""
        types = resolve_parameter_types_or_any(_unwrap_function(self.body), self.signature, arguments)
        try:
            output_type = substitute_type_variables(self.output_type, bind_type_variables(types, arguments))
        except KeyError as error:
            raise TypeError(
                f"The return type of {self.name}() depends on {error}, which no argument determines. Add a "
                f"parameter of type `type[{error}]`, or declare the type with @ensures(Type)."
            ) from None
        return replace(self, returns=None, declared_type=output_type)

    @cached_property
    def is_confidential(self) -> bool:
        """Whether a rejected answer may contain text that must be withheld."""
        return any(check.is_confidential and not check.is_shadow for check in self.postconditions)

    @cached_property
    def policy(self) -> Policy:
        return self.declared_policy or Policy()

    @property
    def has_declared_type(self) -> bool:
        return self.returns.is_declared if self.returns else self.declared_type is not NOT_DECLARED

    @property
    def output_type(self) -> Any:
        if not self.has_declared_type:
            return Any
        return self.returns.resolve() if self.returns else self.declared_type

    @cached_property
    def output(self) -> OutputType:
        return get_output_type(self.output_type)

    @cached_property
    def answer_type_node(self) -> TypeNode:
        type_node = TypeNode(self.output_type)
        self._validate_selectors(type_node, self.postconditions)
        return type_node

    @cached_property
    def arguments_type_node(self) -> TypeNode:
        type_node = TypeNode(dict)
        selected_names = {
            condition.selector.steps[0]
            for condition in self.preconditions
            if isinstance(condition, CodeCondition) and condition.selector.steps
        }
        types = resolve_parameter_types_or_any(_unwrap_function(self.body), self.signature, selected_names)
        type_node.fields = {name: TypeNode(annotation) for name, annotation in types.items()}
        self._validate_selectors(type_node, self.preconditions)
        return type_node

    def validate_postcondition_selectors(self) -> TypeNode:
        """Return the type tree of the answer, or raise TypeError if a selector does not exist in it."""
        return self.answer_type_node

    def validate_precondition_selectors(self) -> TypeNode:
        """Return the type tree of the arguments, or raise TypeError if a selector does not exist in it."""
        return self.arguments_type_node

    def _validate_selectors(self, type_node: TypeNode, conditions: tuple[Condition, ...]) -> None:
        for condition in conditions:
            try:
                if isinstance(condition, CodeCondition):
                    condition.validate_selector(type_node)
            except LookupError as error:
                raise TypeError(f"Bad contract on {self.name}(): {error}") from None

    @cached_property
    def builtin_conditions(self) -> list[BuiltinCondition]:
        """The built-in post-conditions that may narrow the schema and normalize the answer."""
        return [
            condition
            for condition in self.postconditions
            if isinstance(condition, BuiltinCondition) and not condition.is_shadow
        ]

    @cached_property
    def has_judged_precondition(self) -> bool:
        return any(isinstance(check, JudgedCondition) for check in self.preconditions)

    @cached_property
    def code_conditions(self) -> list[CodeCondition]:
        return [check for check in self.postconditions if isinstance(check, CodeCondition)]

    @cached_property
    def judged_conditions(self) -> list[JudgedCondition]:
        return [check for check in self.postconditions if isinstance(check, JudgedCondition)]

    @cached_property
    def has_rules(self) -> bool:
        return bool(self.type_description) or any(check.is_in_initial_prompt for check in self.postconditions)

    def format_rules(self, arguments: Mapping[str, Any], use_stable_form: bool = False) -> list[str]:
        """Return the rules that are included in the initial prompt."""
        rules = [format_description(self.type_description, arguments)] if self.type_description else []
        for condition in self.postconditions:
            if condition.is_in_initial_prompt:
                rules.append(
                    condition.format_stable_rule(arguments)
                    if use_stable_form
                    else condition.format_rule(arguments)
                )
        return rules

    def __getstate__(self) -> dict[str, Any]:
        # cloudpickle serializes a function of `__main__` by value. Frames and caches cannot be pickled.
        state = {name: getattr(self, name) for name in self.__dataclass_fields__}
        declared_type = self.output_type if self.has_declared_type else NOT_DECLARED
        return state | {"returns": None, "declared_type": declared_type}


def is_contracted(value: object) -> bool:
    return inspect.isfunction(value) and CONTRACT_ATTRIBUTE in vars(value)


def _unwrap_function(function: Any) -> Any:
    return inspect.unwrap(unwrap_partials(function))
