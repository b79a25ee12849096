"""Signatures of users' functions, whose annotations may contain forward references."""

import contextlib
import inspect
from annotationlib import Format
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, get_type_hints


def get_signature(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)


def set_return_annotation(wrapper: Any, signature: inspect.Signature, annotation: object) -> None:
    wrapper.__signature__ = signature.replace(return_annotation=annotation)
    annotations = {name: parameter.annotation for name, parameter in signature.parameters.items()}
    declared = {name: value for name, value in annotations.items() if value is not signature.empty}
    wrapper.__annotations__ = declared | {"return": annotation}


def resolve_parameter_types(function: Any, names: Iterable[str]) -> dict[str, Any]:
    """Return the types of only the parameters in `names`, since other annotations may be unresolvable."""
    parameters, function = get_signature(function).parameters, inspect.unwrap(function)
    annotations = {name: parameters[name].annotation for name in names}
    holder = SimpleNamespace(
        __annotations__={
            name: Any if annotation is inspect.Parameter.empty else annotation
            for name, annotation in annotations.items()
        }
    )
    try:
        type_parameters = {
            variable.__name__: variable for variable in getattr(function, "__type_params__", ())
        }
        namespace = getattr(function, "__globals__", {})
        return get_type_hints(holder, namespace, type_parameters, include_extras=True)
    except NameError as error:
        raise NameError(
            f"A parameter's type of the tool {function.__name__}() cannot be resolved: {error}"
        ) from None


def resolve_parameter_types_or_any(
    function: Any, signature: inspect.Signature, names: Iterable[str]
) -> dict[str, Any]:
    """Return the types of `names`, with Any for an unresolvable annotation, `*args` and `**kwargs`."""
    types: dict[str, Any] = {}
    for name in names:
        parameter = signature.parameters[name]
        types[name] = Any
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            with contextlib.suppress(NameError, KeyError):
                types |= resolve_parameter_types(function, [name])
    return types
