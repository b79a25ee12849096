"""Converting examples to the parameter types and the return type of a function."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, get_origin

from pydantic import BaseModel, ValidationError

from .._contracts.contract import Contract
from .._contracts.signatures import resolve_parameter_types
from .._contracts.source import unwrap_partials
from .._parsing.context import ParseContext
from .._parsing.errors import ParseError
from .._parsing.output_type import OutputType, get_output_type
from .._parsing.parser import extract_problems
from .._parsing.paths import format_path
from .._secrets import redact_secrets
from .cells import CellConverter
from .example import UNLABELLED, Example, JsonText, PartialAnswer, fold_name, quote_names, quote_value
from .expected import build_expected_converter

_MAX_LISTED_PROBLEM_COUNT = 3
type OtherColumn = Any
"""The annotation of a `**kwargs` that receives the columns that match no parameter."""


@dataclass(frozen=True)
class BoundExample:
    example: Example
    arguments: dict[str, Any]
    """The converted inputs by parameter name, without defaults and without other columns."""
    expected: Any
    """A value of the return type, a `PartialAnswer`, or `UNLABELLED`."""


def bind_examples(
    contract: Contract,
    examples: Iterable[Example],
    bound_arguments: Mapping[str, Any],
    allows_any_expected: bool = False,
) -> list[BoundExample]:
    """Convert `examples`, or raise ValueError for the first one that does not fit.

    allows_any_expected: keep the `expected` of a hand-written example unchanged if it does not fit.
    """
    binder = _Binder(contract, bound_arguments, allows_any_expected)
    bound_examples = []
    for index, example in enumerate(examples):
        if not isinstance(example, Example) or not isinstance(example.inputs, Mapping):
            raise TypeError(
                f"examples[{index}] must be an Example whose inputs map parameter names to values, not "
                f"{quote_value(example)}. For a file, use load_examples(path)."
            )
        try:
            bound_examples.append(binder.bind_example(example))
        except ValueError as error:
            location = f"{example.source} (row {index + 1})" if example.source else f"examples[{index}]"
            raise ValueError(f"{location}: {error}") from error.__cause__
    return bound_examples


class _Binder:
    """Binds examples to one function. It builds each converter once."""

    def __init__(
        self, contract: Contract, bound_arguments: Mapping[str, Any], allows_any_expected: bool
    ) -> None:
        self._contract, self._bound_arguments = contract, bound_arguments
        self._allows_any_expected = allows_any_expected
        self._bound_names = set(bound_arguments)
        self._accepts_any_keyword = self._accepts_any_column = False
        self._parameters = {}
        self._keywords_name = ""
        for name, parameter in contract.signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                self._accepts_any_keyword = True
                self._accepts_any_column = parameter.annotation is OtherColumn
                self._bound_names = self._bound_names - {name} | set(bound_arguments.get(name, ()))
                self._keywords_name = name
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                self._parameters[name] = parameter
        self._defaults = {
            name: parameter.default
            for name, parameter in self._parameters.items()
            if parameter.default is not parameter.empty
        }
        self._outputs: dict[tuple[Any, ...], OutputType] = {}
        self._get_parameter_names = cache(self._match_parameters)
        self._get_converter = cache(self._build_converter)
        self._get_expected_converter = cache(build_expected_converter)

    def bind_example(self, example: Example) -> BoundExample:
        is_loaded = example.source is not None
        arguments = {}
        for key, name in self._get_parameter_names(tuple(example.inputs), is_loaded).items():
            value = example.inputs[key]
            try:
                is_cell = is_loaded and isinstance(value, str)
                arguments[name] = self._get_converter(name).convert_cell(value) if is_cell else value
            except Exception as error:
                raise self._build_error(value, f"the parameter {name!r}", error) from _get_cause(error)
        keywords = example.inputs.get(self._keywords_name) if is_loaded and self._keywords_name else None
        if isinstance(keywords, JsonText) and keywords.startswith("{"):  # As a failure log has `**kwargs`.
            arguments = json.loads(keywords) | arguments
        if example.expected is UNLABELLED or isinstance(example.expected, PartialAnswer):
            return BoundExample(example, arguments, example.expected)
        return BoundExample(example, arguments, self._convert_expected(example, self._get_output(arguments)))

    def _match_parameters(self, keys: tuple[str, ...], is_loaded: bool) -> dict[str, str]:
        """Return the parameter name of each of `keys`, except for the columns that are ignored."""
        function = f"{self._contract.name}()"
        names_by_key = {key: key for key in keys}
        open_names = [name for name in self._parameters if name not in self._bound_names]
        if is_loaded:
            other_names = map(fold_name, keys) if self._accepts_any_column else ()
            names = {fold_name(name): name for name in (*other_names, *self._parameters)}
            names_by_key = {key: names[fold_name(key)] for key in keys if fold_name(key) in names}
        for name in names_by_key.values():
            parameter = self._parameters.get(name)
            if name in self._bound_names:
                raise ValueError(
                    f"the parameter {name!r} of {function} is already bound. Remove the input or the binding."
                )
            if parameter is None and not self._accepts_any_keyword:
                raise ValueError(
                    f"{function} has no parameter {quote_value(name)}. It takes {quote_names(open_names)}."
                )
            if parameter and parameter.kind is parameter.POSITIONAL_ONLY:
                raise ValueError(
                    f"the parameter {name!r} of {function} is positional-only, but inputs are passed "
                    "by name. Remove the / from the signature."
                )
        given_names = {*names_by_key.values(), *self._defaults}
        if missing_names := [name for name in open_names if name not in given_names]:
            raise ValueError(
                f"{function} requires {quote_names(missing_names)}, but the inputs are {quote_names(keys)}. "
                "Add or rename an input, or bind the parameter with functools.partial."
            )
        if keys and not names_by_key:
            raise ValueError(
                f"none of the columns {quote_names(keys)} is a named parameter of {function}. "
                "Rename a column, or declare its parameter."
            )
        return names_by_key

    def _build_converter(self, name: str) -> CellConverter:
        if name not in self._parameters:
            return CellConverter(get_output_type(Any))
        try:
            annotation = resolve_parameter_types(unwrap_partials(self._contract.body), [name])[name]
        except NameError:
            raise ValueError("its type cannot be resolved, so import it outside TYPE_CHECKING") from None
        return CellConverter(get_output_type(annotation))

    def _get_output(self, arguments: dict[str, Any]) -> OutputType:
        """Return the return type, with its type variables resolved from `arguments`."""
        if not self._contract.type_variables:
            return self._contract.output
        key = tuple((name, _get_type_key(value)) for name, value in arguments.items())
        if key not in self._outputs:
            values = {**self._defaults, **self._bound_arguments, **arguments}
            declared = {name: value for name, value in values.items() if name in self._parameters}
            self._outputs[key] = self._contract.specialize(declared).output
        return self._outputs[key]

    def _convert_expected(self, example: Example, output: OutputType) -> Any:
        expected = example.expected
        if type(expected) is output.type and isinstance(expected, BaseModel):
            return expected
        columns = example.source.expected_columns if example.source else ()
        is_cell = bool(columns) and isinstance(expected, dict if len(columns) > 1 else str)
        try:
            if is_cell:
                return self._get_expected_converter(output, columns).convert_expected(expected)
            return output.validate_value(expected, ParseContext()).value
        except Exception as error:
            if self._allows_any_expected and not is_cell:
                return expected
            raise self._build_error(expected, "the return type", error) from _get_cause(error)

    def _build_error(self, value: object, target: str, error: Exception) -> ValueError:
        reason = str(error) if isinstance(error, ValueError) else f"validation raised {error!r}"
        if isinstance(error, ValidationError | ParseError):
            problems = error.problems if isinstance(error, ParseError) else extract_problems(error)
            reason = "; ".join(
                f"{format_path(problem.path)}: {problem.message}" if problem.path else problem.message
                for problem in problems[:_MAX_LISTED_PROBLEM_COUNT]
            )
        return ValueError(
            f"{quote_value(value)} does not fit {target} of {self._contract.name}(): "
            f"{redact_secrets(reason).removesuffix('.')}."
        )


def _get_cause(error: Exception) -> Exception | None:
    """Return `error` if it is a failure of a user's validator, whose traceback is useful."""
    return None if isinstance(error, ValueError | ParseError) else error


def _get_type_key(value: object) -> object:
    """Return what a type variable can depend on: `value` if it is a type, and otherwise its type."""
    if isinstance(value, type) or get_origin(value) or hasattr(value, "__value__"):
        return id(value)  # An annotation need not be hashable. The bound examples keep it alive.
    return getattr(value, "__orig_class__", type(value))
