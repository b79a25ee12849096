"""Conversion of decorator arguments to conditions. Invalid arguments raise at decoration time."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._contracts.builtin_condition import BuiltinCondition
from .._contracts.callbacks import Callback
from .._contracts.check import Check
from .._contracts.conditions import CodeCondition, Condition, JudgedCondition
from .._contracts.contract import Contract
from .._contracts.learning import ErrorBound, ShotSource
from .._contracts.quote_conditions import CitationCondition, QuoteCondition
from .._contracts.quotes import CitationCheck, QuoteCheck
from .._contracts.selectors import Selector
from .._effects import is_async
from .._examples.example import Example

__tracebackhide__ = True
_DEFAULT_SHOTS = 4


def get_postcondition_names(contract: Contract) -> list[str]:
    return ["result", "given", *_get_precondition_names(contract)]


def _get_precondition_names(contract: Contract) -> list[str]:
    return list(dict.fromkeys([*contract.signature.parameters, "tool_calls"]))


def build_precondition(
    contract: Contract, check: object, description: str | None, options: dict[str, Any], at: str | None = None
) -> Condition:
    raise_if_check_class(check)
    names, parameters = _get_precondition_names(contract), list(contract.signature.parameters)
    if at is None and isinstance(check, Check):
        candidates = [name for name in parameters if name not in ("self", "cls", check.source)]
        if len(candidates) != 1:
            raise build_contract_error(
                contract, f'Specify which argument {check.stable_form()} applies to, with at="name".'
            )
        at = candidates[0]
    selector = _parse_selector(contract, check, at)
    if selector.steps and selector.steps[0] not in parameters:
        raise build_contract_error(contract, f"at={at!r} must start with one of: {', '.join(parameters)}.")
    allowed_names = list(dict.fromkeys(["result", *names])) if selector.steps else names
    return _build_condition(contract, check, description, allowed_names, options, selector=selector)


def build_postcondition(
    contract: Contract,
    check: object,
    description: str | None,
    options: dict[str, Any],
    at: str | None = None,
    early: bool = False,
) -> Condition:
    selector = _parse_selector(contract, check, at)
    return _build_condition(
        contract,
        check,
        description,
        get_postcondition_names(contract),
        options,
        selector=selector,
        early=early,
    )


def _parse_selector(contract: Contract, check: object, at: str | None) -> Selector:
    if at is not None and isinstance(check, str):
        raise build_contract_error(
            contract, "at= needs a code check. For the judge, name the field in the condition's text."
        )
    try:
        return Selector() if at is None else Selector.parse(at)
    except ValueError as error:
        raise build_contract_error(contract, str(error)) from None


def validate_selectors(contract: Contract) -> None:
    """Validate the `at=` selectors against the types, if those can be resolved yet.

    Otherwise, the first call validates them before it sends a request.
    """
    if any(
        isinstance(condition, CodeCondition) and condition.selector.steps
        for condition in contract.preconditions
    ):
        contract.validate_precondition_selectors()
    if any(
        isinstance(condition, BuiltinCondition)
        or (isinstance(condition, CodeCondition) and condition.selector.steps)
        for condition in contract.postconditions
    ):
        with contextlib.suppress(NameError, AttributeError):
            # If the body returns text or a response object, an outer decorator may still declare the type.
            if (contract.returns is None or contract.output.response_schema) and not contract.type_variables:
                contract.validate_postcondition_selectors()


def raise_if_check_class(check: object) -> None:
    if isinstance(check, type) and issubclass(check, Check):
        raise TypeError(f"{check.__name__} is a check class. Call it: {check.__name__}(...).")


def _build_condition(
    contract: Contract,
    check: object,
    description: str | None,
    allowed_names: list[str],
    options: dict[str, Any],
    **code_options: Any,
) -> Condition:
    if description is not None and not isinstance(description, str):
        raise build_contract_error(
            contract, f"A description is a str, not {description!r}. Give each check its own decorator."
        )
    if isinstance(check, list | tuple | set | frozenset):
        raise build_contract_error(
            contract,
            f"A {type(check).__name__} of checks is not supported. Give each check its own decorator. "
            "For an answer that is a list, write list[Type], and for choices, checks.one_of([...]).",
        )
    if isinstance(check, str):
        if description is not None or not check.strip():
            raise build_contract_error(
                contract, "A judged condition must not be blank, and is its own description."
            )
        return JudgedCondition(description=check, **options)
    options = options | code_options | {"description": description or None}
    if not isinstance(check, Check):
        return CodeCondition(
            predicate=bind_callback(contract, Callback.from_keyword_function, check, allowed_names), **options
        )
    if not callable(check):
        raise build_contract_error(
            contract, f"{type(check).__name__} needs a method `__call__(self, result)`."
        )
    predicate = bind_callback(
        contract,
        Callback.from_keyword_function,
        check.__call__,
        list(dict.fromkeys([*allowed_names, "source"])),
    )
    condition_type: type[BuiltinCondition] = BuiltinCondition
    if isinstance(check, QuoteCheck):
        condition_type = CitationCondition if isinstance(check, CitationCheck) else QuoteCondition
    return condition_type(
        predicate=predicate, check=check, source=_bind_source(contract, check, allowed_names), **options
    )


def _bind_source(contract: Contract, check: Check, allowed_names: list[str]) -> Callback | str | None:
    """Validate and bind `check.source`. In a tool's guard, `given` belongs to the calling function."""
    allowed_names = allowed_names if "given" in allowed_names else [*allowed_names, "given"]
    if callable(check.source):
        return bind_callback(contract, Callback.from_keyword_function, check.source, allowed_names)
    if check.source is not None and check.source not in allowed_names:
        names = ", ".join(name for name in allowed_names if name != "result")
        raise build_contract_error(contract, f"The source of {check.stable_form()} must be one of: {names}.")
    return check.source


def bind_callback(
    contract: Contract,
    binder: Callable[[Any, Collection[str]], Callback],
    function: Any,
    allowed_names: Collection[str],
) -> Callback:
    validate_callable(contract, function)
    try:
        callback = binder(function, allowed_names)
    except LookupError as error:
        message = (
            f"A check asks for {str(error)!r}, but can only take: {', '.join(allowed_names) or 'nothing'}."
        )
        raise build_contract_error(contract, message) from None
    for name in callback.parameter_names or ["result"]:
        if list(allowed_names).count(name) > 1:
            raise build_contract_error(
                contract, f"In a check, `{name}` could mean the parameter or the reserved name. Rename it."
            )
    return callback


def build_example_source(contract: Contract, examples: Any, shots: int | None) -> ShotSource | None:
    if shots is not None and (type(shots) is not int or shots < 1 or examples is None):
        raise build_contract_error(
            contract, f"shots={shots!r} must be an integer of at least 1, and needs examples=.", ValueError
        )
    if examples is None:
        return None
    if callable(examples):
        names = list(contract.signature.parameters)
        return ShotSource((), bind_callback(contract, Callback.from_keyword_function, examples, names), shots)
    items = tuple(examples) if isinstance(examples, Iterable) else (examples,)
    if not all(isinstance(item, Example) for item in items):
        raise build_contract_error(
            contract, "examples must be a list of Example objects, such as load_examples(path) returns."
        )
    if not items:
        raise build_contract_error(contract, "examples is empty. Give at least one, or None.", ValueError)
    return ShotSource(items, None, shots or _DEFAULT_SHOTS)


def build_error_bound(contract: Contract, max_error_rate: Any, calibration: Any) -> ErrorBound | None:
    if max_error_rate is None and calibration is None:
        return None
    if not isinstance(max_error_rate, float) or not 0 < max_error_rate < 1:
        message = f"max_error_rate must be a share between 0 and 1, such as 0.05, not {max_error_rate!r}."
        raise build_contract_error(contract, message, ValueError)
    if not isinstance(calibration, str | os.PathLike):
        message = 'max_error_rate needs the path of a file for calibrate() to write: calibration="name.json".'
        raise build_contract_error(contract, message, ValueError)
    return ErrorBound(max_error_rate, os.fspath(calibration))


def validate_callable(contract: Contract, function: object) -> None:
    if not callable(function):
        raise build_contract_error(contract, f"Expected a callable, not {function!r}.")
    if is_async(function) and not contract.is_async:
        raise build_contract_error(
            contract, "An async check cannot be awaited by a sync function. Make the function async."
        )


def build_contract_error(
    contract: Contract, message: str, error_class: type[Exception] = TypeError
) -> Exception:
    return error_class(f"Bad contract on {contract.name}{contract.signature}: {message}")
