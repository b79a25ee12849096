"""Binding the arguments of a call to the parameters of the contracted function."""

from typing import Any

from .._contracts.contract import Contract


def bind_arguments(contract: Contract, args: tuple[object, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return `args` and `kwargs` by parameter name, defaults included."""
    names = contract.positional_names
    if names and len(names) == len(args) and not kwargs:  # `Signature.bind` is slow.
        return dict(zip(names, args, strict=True))
    try:
        bound = contract.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{contract.name}() {error}") from None
    bound.apply_defaults()
    return bound.arguments
