"""Field access that treats an SDK's objects and plain JSON alike."""

from collections.abc import Callable
from typing import Any


def get_field(owner: object, name: str) -> Any:
    """Return the key or attribute `name` of `owner`, or None if it is absent."""
    return owner.get(name) if isinstance(owner, dict) else getattr(owner, name, None)


def bind_getter(owner: object) -> Callable[[str], Any]:
    """Return `get_field` bound to `owner`, which is faster for reading many fields."""
    if isinstance(owner, dict):
        return owner.get
    return lambda name: getattr(owner, name, None)
