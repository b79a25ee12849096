"""Resolving a return type such as `T` or `list[T]` from the arguments of a call."""

from collections.abc import Iterator, Mapping
from types import get_original_bases
from typing import Any, TypeForm, TypeVar, get_args, get_origin

_GENERIC_METADATA_ATTRIBUTE = "__pydantic_generic_metadata__"


def find_type_variables(annotation: object) -> list[TypeVar]:
    if isinstance(annotation, TypeVar):
        return [annotation]
    if isinstance(annotation, type):
        return list(getattr(annotation, _GENERIC_METADATA_ATTRIBUTE, {}).get("parameters", ()))
    return [variable for argument in get_args(annotation) for variable in find_type_variables(argument)]


def bind_type_variables(types: Mapping[str, Any], arguments: Mapping[str, Any]) -> dict[TypeVar, Any]:
    """Return the type bound to each variable, from parameters typed `type[T]` or `T`, and from `self`."""
    bindings: dict[TypeVar, Any] = {}
    for name, annotation in types.items():
        if isinstance(annotation, TypeVar):
            bindings[annotation] = bindings.get(annotation, type(arguments[name])) | type(arguments[name])
    if "self" in arguments:
        bindings.update(_find_class_bindings(arguments["self"]))
    for name, annotation in types.items():
        if get_origin(annotation) in (type, TypeForm) and isinstance(get_args(annotation)[0], TypeVar):
            bindings[get_args(annotation)[0]] = arguments[name]
    return bindings


def _find_class_bindings(instance: object) -> Iterator[tuple[TypeVar, Any]]:
    """Yield the bindings of `Extractor[Person]()`, or of a subclass of `Extractor[Person]`."""
    bases = [base for owner in type(instance).__mro__ for base in get_original_bases(owner)]
    for alias in (*bases, getattr(instance, "__orig_class__", None)):
        parameters = getattr(get_origin(alias), "__parameters__", ())
        for variable, argument in zip(parameters, get_args(alias), strict=False):
            if not find_type_variables(argument):
                yield variable, argument


def substitute_type_variables(annotation: Any, bindings: Mapping[TypeVar, Any]) -> Any:
    """Return `annotation` with its variables replaced. Raises KeyError for one that is unbound."""
    variables = find_type_variables(annotation)
    if not variables:
        return annotation
    if isinstance(annotation, TypeVar):
        return bindings[annotation]
    if isinstance(annotation, type):  # A generic model. Without type arguments, it may stay unparametrized.
        if getattr(annotation, _GENERIC_METADATA_ATTRIBUTE)["origin"] is None and not bindings.keys() >= set(
            variables
        ):
            return annotation
        return annotation[tuple(bindings[variable] for variable in variables)]  # type: ignore[index]
    arguments = tuple(substitute_type_variables(argument, bindings) for argument in get_args(annotation))
    return get_origin(annotation)[arguments]
