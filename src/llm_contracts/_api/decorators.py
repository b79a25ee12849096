"""The decorators. Each builds a new contract and a new wrapper, and never mutates its argument."""

import contextlib
import functools
import inspect
import os
import sys
import typing
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import replace
from string.templatelib import Template
from types import MethodType
from typing import Any, NewType, Protocol, TypeForm, overload

from .._contracts.callbacks import Callback
from .._contracts.contract import CONTRACT_ATTRIBUTE, NOT_DECLARED, Contract, Policy, ReturnAnnotation
from .._contracts.signatures import get_signature, set_return_annotation
from .._contracts.strategies import Repair, Strategy
from .._effects import run_steps, run_steps_async
from .._engine.loop import compute_value
from .._engine.state import CallState
from .._examples.example import Example
from .._integration_registry import ExtractedCondition, get_active_integrations
from .._messages import render_templates
from .._parsing.output_type import raise_if_pydantic_v1
from .._types import Outcome
from .binding import (
    bind_callback,
    build_contract_error,
    build_error_bound,
    build_example_source,
    build_postcondition,
    build_precondition,
    get_postcondition_names,
    raise_if_check_class,
    validate_callable,
    validate_selectors,
)
from .plugins import get_hook_relay

__tracebackhide__ = True


class Retype[T](Protocol):
    """The decorator that `ensures(Type)` returns. It keeps the parameters and changes the return type."""

    @overload
    def __call__[**P](
        self, function: Callable[P, Coroutine[Any, Any, Any]], /
    ) -> Callable[P, Coroutine[Any, Any, T]]: ...
    @overload
    def __call__[**P](self, function: Callable[P, Any], /) -> Callable[P, T]: ...


def requires[F: Callable[..., Any]](
    check: str | Template | Callable[..., object],
    description: str | Template | None = None,
    *,
    soft: bool = False,
    repair: bool = True,
    at: str | None = None,
) -> Callable[[F], F]:
    """Declare a pre-condition: a predicate that takes arguments by name, or text for the judge to evaluate.

    A violation raises `PreconditionError` before any generation. On a tool, a violation prevents the tool
    from running, and the reason is sent to the model.

    description: the rule in words, for error messages and for the model.
    soft: if True, a violation is only logged.
    repair: if False, a tool call that violates it fails the whole call, and nothing is sent to the model.
    at: a selector into the arguments, such as "lines[*].price". `check` receives each match as `result`.
    """
    location = _get_caller_location()
    check, text = render_templates(check), render_templates(description)

    def extend_contract(declaration: Contract) -> Contract:
        options = {"location": location, "soft": soft, "repair": repair}
        condition = build_precondition(declaration, check, text, options, at)
        return replace(declaration, preconditions=(condition, *declaration.preconditions))

    return functools.partial(_apply_decorator, extend_contract)


@overload
def ensures[F: Callable[..., Any]](
    check: str | Template,
    description: None = None,
    *,
    hidden: bool = False,
    soft: bool = False,
    repair: bool = True,
    fix: Callable[..., object] | None = None,
) -> Callable[[F], F]: ...
@overload
def ensures[T](check: type[T], description: str | Template | None = None) -> Retype[T]: ...  # type: ignore[overload-overlap]
@overload
def ensures[T](check: TypeForm[T], description: str | Template | None = None) -> Retype[T]: ...  # type: ignore[overload-overlap]
@overload
def ensures[F: Callable[..., Any]](
    check: Callable[..., object],
    description: str | Template | None = None,
    *,
    hidden: bool = False,
    soft: bool = False,
    repair: bool = True,
    fix: Callable[..., object] | None = None,
    early: bool = False,
    at: str | None = None,
) -> Callable[[F], F]: ...
def ensures(
    check: Any,
    description: str | Template | None = None,
    *,
    hidden: bool = False,
    soft: bool = False,
    repair: bool = True,
    fix: Callable[..., object] | None = None,
    early: bool = False,
    at: str | None = None,
) -> Any:
    """Declare a post-condition: the output type, a predicate, or text for the judge to evaluate.

    A predicate takes `result`, `given` and the function's parameters, by name.

    description: the rule in words, for error messages and for the model.
    hidden: if True, the condition is never disclosed to the model.
    soft: if True, a violation is repaired as usual, but only logged if it remains after the last attempt.
    repair: if False, a violation fails the call immediately, and nothing is sent to the model.
    fix: a function that corrects the value locally, after which all checks run again.
    early: if True, more output cannot undo a violation, so `stream` may stop on a partial answer.
    at: a selector into the answer, such as "lines[*].price". `check` receives each match as `result`.
    """
    location = _get_caller_location()
    check, text = render_templates(check), render_templates(description)

    def extend_with_type(declaration: Contract) -> Contract:
        if declaration.returns is None:
            raise build_contract_error(
                declaration, "It declares two output types. Keep one, or join them with `|`."
            )
        if hidden or soft or fix or early or not repair or at is not None:
            raise build_contract_error(
                declaration,
                "hidden, soft, repair, fix, early and at apply to checks, not to the output type.",
            )
        raise_if_pydantic_v1(check)
        return replace(declaration, returns=None, declared_type=check, type_description=text)

    def extend_contract(declaration: Contract) -> Contract:
        if early and isinstance(check, str):
            raise build_contract_error(
                declaration, "early=True needs a code check: a judge sees only complete answers."
            )
        fix_callback = None
        if fix is not None:
            fix_callback = bind_callback(
                declaration, Callback.from_result_function, fix, get_postcondition_names(declaration)
            )
        options = {
            "location": location,
            "hidden": hidden,
            "soft": soft,
            "repair": repair,
            "fix": fix_callback,
        }
        condition = build_postcondition(declaration, check, text, options, at, early)
        return replace(declaration, postconditions=(condition, *declaration.postconditions))

    raise_if_check_class(check)
    is_type = isinstance(check, type | NewType) or typing.get_origin(check) or hasattr(check, "__value__")
    return functools.partial(_apply_decorator, extend_with_type if is_type else extend_contract)


@overload
def contract[F: Callable[..., Any]](function: F, /) -> F: ...
@overload
def contract[F: Callable[..., Any]](
    *,
    attempts: int | None = None,
    strategy: Strategy | None = None,
    models: Sequence[str] | None = None,
    max_steps: int = 10,
    token_budget: int | None = None,
    timeout: float | None = None,
    retry_on: type[BaseException] | Sequence[type[BaseException]] = (),
    fallback: Callable[[Outcome[Any]], object] | None = None,
    examples: Iterable[Example] | Callable[..., Any] | None = None,
    shots: int | None = None,
    max_error_rate: float | None = None,
    calibration: str | os.PathLike[str] | None = None,
) -> Callable[[F], F]: ...
def contract(
    function: Any = None,
    /,
    *,
    attempts: int | None = None,
    strategy: Strategy | None = None,
    models: Sequence[str] | None = None,
    max_steps: int = 10,
    token_budget: int | None = None,
    timeout: float | None = None,
    retry_on: type[BaseException] | Sequence[type[BaseException]] = (),
    fallback: Callable[[Outcome[Any]], object] | None = None,
    examples: Iterable[Example] | Callable[..., Any] | None = None,
    shots: int | None = None,
    max_error_rate: float | None = None,
    calibration: str | os.PathLike[str] | None = None,
) -> Any:
    """Enforce the function's return type, and set its retry policy.

    attempts: the maximum number of generations, including the first. Defaults to 3 (`n` for `BestOf` and
        `Vote`), or to the number of `models` if that is greater.
    strategy: decides the next request and which answer to accept. Defaults to `Repair()`.
    models: the models to escalate through, one per failed attempt. The last one is repeated.
    max_steps: the maximum number of tool call rounds.
    token_budget: the maximum total tokens for generation, judging and reflection.
    timeout: the maximum total seconds for generation, judging and reflection.
    retry_on: exception classes that count as a failed attempt.
    fallback: called with the `Outcome` instead of raising `PostconditionError`.
    examples: labelled examples, of which each request shows the nearest. Or a callable that takes arguments
        by name, and returns the examples to show, nearest first.
    shots: the number of examples to show. Defaults to 4, or to all that a callable returns.
    max_error_rate: the largest share of wrong answers among those returned. `calibrate` certifies it.
    calibration: the path of the file that `calibrate` writes.
    """

    def extend_contract(declaration: Contract) -> Contract:
        effective_strategy = Repair() if strategy is None else strategy
        error_classes = tuple(retry_on) if isinstance(retry_on, Sequence) else (retry_on,)
        if not isinstance(effective_strategy, Strategy):
            raise build_contract_error(
                declaration, f"strategy must be an instance, such as Repair(), not {effective_strategy!r}."
            )
        if attempts is not None and (type(attempts) is not int or attempts < effective_strategy.min_attempts):
            message = (
                f"attempts must be an integer of at least {effective_strategy.min_attempts} "
                f"for {effective_strategy!r}"
            )
            raise build_contract_error(
                declaration, f"{message}, not {attempts!r}. It counts the first generation.", ValueError
            )
        if any(limit is not None and not limit > 0 for limit in (token_budget, timeout)):
            raise build_contract_error(
                declaration, "token_budget and timeout must be positive, or None for no limit.", ValueError
            )
        if type(max_steps) is not int or max_steps < 1:
            raise build_contract_error(
                declaration, f"max_steps must be an integer of at least 1, not {max_steps!r}.", ValueError
            )
        if isinstance(models, str) or (models is not None and not models):
            raise build_contract_error(declaration, f"models must be a list of model names, not {models!r}.")
        if not all(isinstance(error, type) and issubclass(error, Exception) for error in error_classes):
            raise build_contract_error(
                declaration, f"retry_on must contain exception classes, not {retry_on!r}."
            )
        if declaration.declared_policy:
            raise build_contract_error(
                declaration, "It declares two @contract policies. Put the options in one."
            )
        if fallback is not None:
            validate_callable(declaration, fallback)
        score = None
        if effective_strategy.score:
            score = bind_callback(
                declaration,
                Callback.from_result_function,
                effective_strategy.score,
                get_postcondition_names(declaration),
            )
        policy = Policy(
            attempts=attempts or max(effective_strategy.default_attempts, len(models or ())),
            strategy=effective_strategy,
            score=score,
            models=tuple(models or ()),
            max_steps=max_steps,
            token_budget=token_budget,
            timeout=timeout,
            retry_on=error_classes,
            fallback=fallback,
            examples=build_example_source(declaration, examples, shots),
            bound=build_error_bound(declaration, max_error_rate, calibration),
        )
        return replace(declaration, declared_policy=policy, may_rerun=True)

    if function is not None:
        return _apply_decorator(lambda declaration: replace(declaration, may_rerun=True), function)
    return functools.partial(_apply_decorator, extend_contract)


def get_contract(function: Any) -> Contract | None:
    """Return the contract of `function` if it is one of this module's wrappers, else None.

    `functools.wraps` copies `CONTRACT_ATTRIBUTE` to other wrappers, so the identity is checked too.
    """
    declaration, wrapper = getattr(function, CONTRACT_ATTRIBUTE, (None, None))
    return declaration if wrapper is function else None


def has_wrapped_contract(function: Any) -> bool:
    """Return whether `function` is a third-party decorator's wrapper around a contracted function."""
    return hasattr(function, CONTRACT_ATTRIBUTE) or hasattr(
        inspect.unwrap(function, stop=get_contract), CONTRACT_ATTRIBUTE
    )


def _apply_decorator(extend: Callable[[Contract], Contract], function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_apply_decorator(extend, function.__func__))
    if isinstance(function, MethodType) and get_contract(function.__func__):
        return MethodType(_apply_decorator(extend, function.__func__), function.__self__)
    if isinstance(function, functools.partial) and hasattr(function.func, CONTRACT_ATTRIBUTE):
        return functools.partial(_apply_decorator(extend, function.func), *function.args, **function.keywords)
    declaration = extend(get_contract(function) or _create_contract(function))
    validate_selectors(declaration)
    return _build_wrapper(declaration)


def _create_contract(body: Any) -> Contract:
    if not callable(body) or isinstance(body, type):
        raise TypeError(f"A contract decorates a function, not {body!r}. Pass options by keyword.")
    body, extracted_preconditions, extracted_postconditions = _extract_conditions(body)
    signature = get_signature(body)
    declaration = Contract(body, signature, ReturnAnnotation(body, signature.return_annotation))
    if has_wrapped_contract(body):
        raise build_contract_error(
            declaration,
            "Another decorator sits between two contract decorators. Move it above or below them.",
        )
    if inspect.isgeneratorfunction(body) or inspect.isasyncgenfunction(body):
        raise build_contract_error(
            declaration, "A generator has no single result to check. Return prompt(...), and use stream()."
        )
    with contextlib.suppress(NameError, AttributeError):  # The annotation may be a forward reference.
        raise_if_pydantic_v1(declaration.output_type)
    preconditions = tuple(
        build_precondition(declaration, check.function, check.description, {"location": check.location})
        for check in extracted_preconditions
    )
    postconditions = tuple(
        build_postcondition(declaration, check.function, check.description, {"location": check.location})
        for check in extracted_postconditions
    )
    return replace(declaration, preconditions=preconditions, postconditions=postconditions)


def _extract_conditions(body: Any) -> tuple[Any, list[ExtractedCondition], list[ExtractedCondition]]:
    """Return `body` without other packages' contract decorators, and their pre- and post-conditions."""
    all_preconditions, all_postconditions = [], []
    for integration in get_active_integrations():
        body, preconditions, postconditions = integration.extract_conditions(body)
        all_preconditions += preconditions
        all_postconditions += postconditions
    return body, all_preconditions, all_postconditions


def _build_wrapper(declaration: Contract) -> Any:
    def call_sync(*args: Any, **kwargs: Any) -> Any:
        return run_steps(
            compute_value(CallState(declaration, args, kwargs, get_hook_relay, returns_outcome=False))
        )

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await run_steps_async(
            compute_value(CallState(declaration, args, kwargs, get_hook_relay, returns_outcome=False))
        )

    wrapper: Any = functools.update_wrapper(
        call_async if declaration.is_async else call_sync, declaration.body
    )
    if declaration.declared_type is not NOT_DECLARED:
        set_return_annotation(wrapper, declaration.signature, declaration.declared_type)
    setattr(wrapper, CONTRACT_ATTRIBUTE, (declaration, wrapper))
    return wrapper


def _get_caller_location() -> str:
    frame = sys._getframe(2)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
